"""Metal reports no driver and no PCI ids."""

import json

import pytest

from tuner.model.adapter import AdapterClass


@pytest.mark.parametrize(
    ("name", "vendor"),
    [
        ("Apple M2 Max", "apple"),
        ("Intel(R) Iris(TM) Plus Graphics 655", "intel"),
        ("AMD Radeon Pro 5500M", "amd"),
        ("Radeon Pro 580", "amd"),
        ("NVIDIA GeForce GT 750M", "nvidia"),
        ("Some Other GPU", ""),
    ],
)
def test_the_vendor_comes_from_the_name(name, vendor):
    assert AdapterClass(0, 0, name, "Metal", "Darwin", False).vendor == vendor


def test_the_bundle_names_the_vendor_of_a_stored_class(inject, tuner, tmp_path):
    inject("macos('13.6', 'Intel(R) UHD Graphics 630')")
    tuner.study("a", trials=1)
    tuner.export(tmp_path / "bundle")
    adapters = json.loads((tmp_path / "bundle" / "manifest.json").read_bytes())["adapters"]
    assert [adapter["vendor"] for adapter in adapters.values()] == ["intel"]


def test_an_upgrade_of_macos_outdates_the_winners(inject, tuner):
    inject("macos('15.6', 'Apple M2')")
    before = tuner.study("a", "b", trials=1)[0]
    inject("macos('26.0', 'Apple M2')")
    (after,) = tuner.study("a", trials=1)
    assert after.new_trials == 1 and after.class_id == before.class_id
    assert before.driver.startswith("macOS 15.6") and after.driver.startswith("macOS 26.0")
    assert [(result.case, list(result.changed)) for result in tuner.best()] == [("a", []), ("b", ["driver"])]
