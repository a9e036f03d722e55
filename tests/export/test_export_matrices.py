"""A winner that needs matrix units goes only where they are: from a study in Dawn to Dawn, Chromium and C."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.engines import engine_at_hand
from tests.export.page import AS_LAVAPIPE, check_against_the_reference, copy_page, pages_of
from tests.export.support import manifest_of, on_dawn, store, told
from tuner import Observer, Tuner, TunerError
from tuner.device.device import Device
from tuner.kernel.catalog import Catalog
from tuner.model.case import Tensor
from tuner.model.matrix_units import MATRIX_FEATURE
from tuner.nightly.night import maintain
from tuner.run import call

RELAY = Path(__file__).with_name("relay")
PRODUCT = "subgroup-matrix-f16-f32-8x8x8"
CALL = {"op": "Relay", "inputs": {"x": {"dtype": "float32", "shape": [2048]}}}
X = np.arange(2048, dtype=np.float32)
RUN = """
globalThis.dawn = gpu = create(["enable-dawn-features=allow_unsafe_apis"]);
const results = [];
for (const {asks = true, products, edit = ["", ""]} of data.devices) {
  const options = {gpu, engine: "dawn", read: (url) => read(url).replace(...edit)};
  const bundle = await tuner.loadBundle(data.url, options);
  const adapter = await gpu.requestAdapter();
  const device = await adapter.requestDevice(asks ? bundle.deviceDescriptor(adapter) : {});
  if (products) {
    const {vendor, architecture} = device.adapterInfo;
    const value = {vendor, architecture, subgroupMatrixConfigs: products};
    Object.defineProperty(device, "adapterInfo", {value});
  }
  const kernel = await bundle.prepare(device, data.call);
  const [x, y, back] = [0x88, 0x84, 0x9].map((usage) => device.createBuffer({size: 8192, usage}));
  device.queue.writeBuffer(x, 0, Float32Array.from({length: 2048}, (_, i) => i));
  const encoder = device.createCommandEncoder();
  kernel.encode(encoder, {x, y});
  encoder.copyBufferToBuffer(y, 0, back, 0, y.size);
  device.queue.submit([encoder.finish()]);
  await back.mapAsync(1);
  const right = new Float32Array(back.getMappedRange()).every((value, i) => value === i);
  results.push([kernel.choice.config.VARIANT, right, kernel.skipped.join()]);
}
return results;
"""
LOOK_UP = """
#include <stdio.h>
#include "tuner_configs.h"
static bool has(const char *name, uint64_t value, void *lacking) { return !value && strcmp(name, lacking); }
int main(int count, char **words) {
  const int64_t size = 2048;
  const tuner_tensor x = {"x", "float32", &size, 1};
  const tuner_call call = {"Relay", &x, 1, NULL, 0, NULL, 0};
  const tuner_adapter adapter = {0, 0, "mesa", "software", NULL, true, count > 1 ? has : NULL, words[1],
                                 TUNER_ENGINE_DAWN};
  return puts(tuner_knob_of(tuner_find(&call, &adapter, NULL), "VARIANT")->text) < 0;
}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With a winner for each profile, and neither is the default."""
    folder = copy_page(tmp_path_factory.mktemp("site"))
    with engine_at_hand("dawn"), Tuner(folder / "tuner.db", kernel=RELAY) as tuner:
        if not any(PRODUCT in one.features for one in tuner.adapters(engine="dawn")):
            pytest.skip("Dawn has no matrices of 8 x 8 here")
        for limits, variant in (("portable", "backwards"), ("adapter", "matrix8x8x8")):
            tuner.study(engine="dawn", limits=limits, overrides={"VARIANT": [variant]})
        for format in ("bundle", "table", "header"):
            tuner.export(folder / "bundle", format=format, limits="adapter")
        yield folder, tuner


def variants(choices):
    return [choice["config"]["VARIANT"] for choice in choices]


def test_the_module_takes_it_only_with_the_feature_the_product_and_a_compiler_that_agrees(site):
    other = {"componentType": "f16", "resultComponentType": "f16", "M": 8, "N": 8, "K": 8}
    devices = [{}, {"asks": False}, {"products": [other]}, {"edit": [", row_major>", ">"]}]
    url = (site[0] / "bundle" / "manifest.json").as_uri()
    whole, *others = on_dawn(RUN, {"url": url, "call": CALL, "devices": devices})
    assert whole == ["matrix8x8x8", True, ""]
    for found, why in zip(others, (MATRIX_FEATURE, PRODUCT, "does not compile"), strict=True):
        assert found[:2] == ["backwards", True] and why in found[2]


def test_chromium_runs_the_portable_winner(site):
    folder, tuner = site
    with pages_of(folder) as open_page:
        assert '"backwards"' in check_against_the_reference(open_page(AS_LAVAPIPE), tuner, *tuner.cases())


def test_the_table_names_its_needs_and_the_header_asks_for_them(site, tmp_path):
    (listed,) = json.loads((site[0] / "bundle" / "configs.json").read_bytes())["ops"]["Relay"]
    assert variants(listed["choices"]) == ["matrix8x8x8", "backwards", "plain"]
    assert {MATRIX_FEATURE, PRODUCT} < set(listed["choices"][0]["features"])
    (tmp_path / "main.c").write_text(LOOK_UP)
    subprocess.run(["gcc", "-I", site[0] / "bundle", "main.c", "-o", "ask"], cwd=tmp_path, check=True)
    for lacking, variant in ((["-"], "matrix8x8x8"), ([PRODUCT], "backwards"), ([], "backwards")):
        assert subprocess.check_output([tmp_path / "ask", *lacking], text=True).strip() == variant


def test_best_and_run_keep_it_to_its_engine_and_profile(site):
    tuner = site[1]
    for engine, limits in (("dawn", "adapter"), ("dawn", "portable"), ("chrome", "adapter")):
        (guess,) = tuner.best(op="Relay", shape=[4096], engine=engine, limits=limits)
        assert (guess.config["VARIANT"] == "matrix8x8x8") == ((engine, limits) == ("dawn", "adapter"))
    for engine in ("dawn", "wgpu"):
        output = tuner.run("Relay", {"x": X}, engine=engine)
        assert (output.array == X).all() and (output.config["VARIANT"] == "matrix8x8x8") == (engine == "dawn")


def test_run_goes_on_to_the_portable_winner_if_it_no_longer_compiles(site, tmp_path):
    kernel = shutil.copytree(RELAY, tmp_path / "relay")
    shader = kernel / "relay.wgsl.jinja"
    shader.write_text(shader.read_text().replace(", row_major>", ">"))
    with Tuner(site[0] / "tuner.db", kernel=kernel) as tuner:
        assert tuner.run("Relay", {"x": X}, engine="dawn").config["VARIANT"] == "backwards"


def test_a_device_that_has_lost_the_feature_is_not_given_it(site, tmp_path):
    with Tuner(tmp_path / "copy.db", kernel=RELAY) as tuner:
        tuner.merge(site[0] / "tuner.db")
        query, (entry,) = tuner.query(), tuner.cases()
        with Device(engine="dawn", without=[MATRIX_FEATURE]) as device:
            assert (
                call.run(query, device, tuner.catalog, entry.case, {"x": X}).config["VARIANT"] == "backwards"
            )
            assert not maintain(query, device, tuner.catalog, [entry], Observer()).problems
        for asked in ({}, {"op": "Relay", "shape": [4096]}):
            (found,) = tuner.best(engine="dawn", limits="adapter", **asked)
            assert found.config["VARIANT"] in ("plain", "backwards")


@pytest.fixture
def made_up(tmp_path, notices):
    """Gives the Tuner, and a function that stores a study on a card with matrix units."""
    catalog = Catalog([RELAY])

    def study(name, size, trials, limits):
        card = told("chrome", "nvidia", "lovelace", name)
        card = replace(card, features=(*card.features, MATRIX_FEATURE, PRODUCT))
        case = catalog.call("Relay", {"x": Tensor((size,), "float32")}, {})
        changes = [({"VARIANT": variant}, time_us) for variant, time_us in trials.items()]
        store(tuner, card, f"relay-{size}", case, changes, limits=limits, catalog=catalog)

    with Tuner(tmp_path / "tuner.db", kernel=RELAY, spec=RELAY, observer=notices) as tuner:
        yield tuner, study


def test_export_tells_whoever_tuned_only_with_matrix_units_what_others_get(made_up, tuner, notices, out):
    study = made_up[1]
    study("card", 2048, {"matrix8x8x8": 5, "backwards": 10, "plain": 20}, "adapter")
    with pytest.raises(TunerError, match="other than with --limits adapter"):
        tuner.export(out)
    tuner.export(out, limits="adapter")
    (case,) = manifest_of(out)["ops"]["Relay"]["cases"]
    assert variants([*case["choices"], case["fallback"]]) == ["matrix8x8x8", "backwards"]
    assert any("for 1 case, the winner needs matrix units" in text for text in notices.texts)


def test_guesses_and_look_alikes_have_a_portable_plan_behind_it(made_up, out):
    tuner, study = made_up
    for name in ("card", "twin"):
        study(name, 4096, {"backwards": 10, "plain": 20}, "portable")
        study(name, 4096, {"matrix8x8x8": 5}, "adapter")
    for limits, expected in (("adapter", ["matrix8x8x8", "backwards"]), ("portable", ["backwards"])):
        tuner.export(out, limits=limits)
        guessed, tuned = manifest_of(out)["ops"]["Relay"]["cases"]
        assert variants(guessed["choices"]) == 2 * expected
        assert variants(one for one in tuned["choices"] if one["source"] == "look_alikes") == expected
