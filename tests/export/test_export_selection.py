"""An export holds what its filter picks, and no more."""

import csv

import pytest

from tests.export.support import H100, RADEON, case_of, manifest_of, store
from tests.export.test_export_bundle import write_spec
from tuner.api import Tuner
from tuner.errors import TunerError


@pytest.fixture
def stored(tuner):
    for on in (H100, RADEON):
        store(tuner, on, "clip-f32", case_of("Clip", [1000]), [({}, 10)])
        store(tuner, on, "f16-small", case_of("Clip", [1000], dtype="float16"), [({}, 10)])
        recorder, winner = store(tuner, on, "exp-f16", case_of("Exp", [1000], dtype="float16"), [({}, 10)])
    recorder.event("regressed", "portable", winner, note="slower")
    recorder.commit()
    return tuner


def entries(folder):
    return {
        f"{op}/{one['name']}": one for op, own in manifest_of(folder)["ops"].items() for one in own["cases"]
    }


@pytest.mark.parametrize(
    ("wanted", "labels"),
    [
        ({"op": "ai.onnx.clip"}, {"Clip/clip-f32", "Clip/f16-small"}),
        ({"case": " F16  clip"}, {"Clip/f16-small"}),
        ({"case": "f16"}, {"Clip/f16-small", "Exp/exp-f16"}),
        ({"op": "Exp", "case": "f16"}, {"Exp/exp-f16"}),
        ({"op": "Sin"}, {"Sin/untuned"}),
        ({"case": "alias"}, {"Exp/alias"}),
    ],
)
def test_a_filtered_bundle_is_that_part_of_the_whole(stored, tmp_path, out, wanted, labels):
    cases = {"untuned": case_of("Sin", [1000]), "alias": case_of("Exp", [1000], dtype="float16")}
    with Tuner(tmp_path / "tuner.db", spec=write_spec(tmp_path / "specs", **cases)) as tuner:
        tuner.export(tmp_path / "whole")
        tuner.export(out)
        tuner.export(out, **wanted)
    whole, manifest = entries(tmp_path / "whole"), manifest_of(out)
    assert entries(out) == {label: whole[label] for label in labels}
    plans = {one["plan"] for label in labels for one in (*whole[label]["choices"], whole[label]["fallback"])}
    assert manifest["plans"].keys() == plans
    shaders = {out / step["shader"] for plan in manifest["plans"].values() for step in plan["passes"]}
    assert set(out.glob("shaders/*")) == shaders


def test_regressed_keeps_the_cases_and_adapters_with_an_alarm(stored, cli, tmp_path, out):
    spec = write_spec(tmp_path / "specs", untuned=case_of("Sin", [1000]))
    cli("export", "--out", out, "--regressed", "--spec", spec)
    assert entries(out).keys() == {"Exp/exp-f16"}
    assert manifest_of(out)["adapters"].keys() == {RADEON.kind.id}
    with pytest.raises(TunerError, match="no winner to export of the op 'Clip' among the regressed cases"):
        stored.export(out, op="Clip", regressed=True)


def test_the_trials_take_the_same_filter(stored, cli, out):
    cli("export", "--out", out, "--format", "csv", "--op", "clip", "--case", "f16", "--adapter", "amd")
    rows = csv.DictReader((out / "trials.csv").read_text().splitlines())
    assert [(row["case"], row["adapter"]) for row in rows] == [("f16-small", RADEON.kind.name)]


def test_a_filter_does_not_hide_a_spec_that_cannot_be_read(stored, notices, tmp_path, out):
    spec = write_spec(tmp_path / "specs", untuned=case_of("Sin", [1000]))
    (spec / "Clip.json").write_text("{")
    with Tuner(tmp_path / "tuner.db", spec=spec, observer=notices) as tuner:
        tuner.export(out, case="f16")
    assert sum("Clip.json" in text for text in notices.texts) == 1


def test_a_filter_that_leaves_nothing_is_named(stored, out):
    with pytest.raises(TunerError, match=r"of the op 'Clop' \(did you mean 'Clip'\?\)"):
        stored.export(out, op="Clop")
    with pytest.raises(TunerError, match="for a case that matches 'exp f32'"):
        stored.export(out, case="exp f32")
    assert not out.exists()
