"""The commands, pages and exports on the examples: above all on the one whose winner is not verified."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape

from tests.web.conftest import _serving
from tuner import Tuner
from tuner.model.display import UNVERIFIED

EXAMPLES = Path(__file__).parents[2] / "examples"
KERNELS = [EXAMPLES / name for name in ("particles", "quantize", "histogram")]
LOOSE, CHECKED = "particles-10k", "quantize-rows-77x1000"
REFERENCE = """
def reference(particles, *, seconds):
    position, velocity = particles[:, :3], particles[:, 4:7]
    velocity += (WORLD["gravity"] + position @ WORLD["swirl"] - 0.1 * velocity) * seconds
    position += velocity * seconds
    particles[:, 3] += seconds
    return particles

KERNELS = [OnePass(reference=reference,"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "tuned.db"
    with Tuner(path, kernel=KERNELS) as tuner:
        tuner.study(trials=2)
    return path


@pytest.fixture
def db(tuned, tmp_path):
    """A copy, which `cli` uses too."""
    return Path(shutil.copy(tuned, tmp_path / "tuner.db"))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize("command", ["best", "show", "trials", "history"])
def test_a_query_says_which_winner_is_not_verified(cli, db, command):
    text = cli(command, LOOSE).stdout
    assert UNVERIFIED in text and "verified" not in text.replace(UNVERIFIED, "")
    assert "not verified" not in cli(command, CHECKED).stdout
    for case in (LOOSE, CHECKED):
        assert {one["verified"] for one in json.loads(cli(command, case, "--json").stdout)} == {
            case == CHECKED
        }


def test_tables_mark_it_too(cli, db):
    assert [LOOSE in line for line in cli("best").stdout.splitlines() if UNVERIFIED in line] == [True]
    assert f"winner; {UNVERIFIED}" in cli("trials", LOOSE).stdout
    assert UNVERIFIED in cli("study", LOOSE, "--kernel", KERNELS[0], "--trials", 2).stdout


def test_show_spells_out_uniforms_groups_and_entry_points(cli, db):
    text = cli("show", LOOSE).stdout
    assert "// pass 1: entry point step_particles; dispatch" in text
    assert (
        "// world = {seconds: 0.02, gravity: [0.0, -9.8, 0.0], drag: 0.1, swirl: [[0.0, 0.0, 1.0], " in text
    )
    assert re.search(r"group 2 binding 7: scales.*; constants @id\(1\)=\d", cli("show", CHECKED).stdout)


def test_the_pages_and_the_api(cli, db, tmp_path):
    with Tuner(db) as tuner, _serving(db) as client:
        for result in tuner.best():
            loose = result.case == LOOSE
            study, history = (
                client.get(f"/{part}/{result.case_id}/{result.class_id}").text
                for part in ("study", "history")
            )
            assert ("<small>verified" in study) != loose
            assert ('class="mark unverified"' in study) == (escape(UNVERIFIED) in history) == loose
            assert ("drag: 0.1" in study and "particles in place" in study) == loose
            assert ("q: int8[77, 1000], scales: float32[77]" in study) == (result.case == CHECKED)
            for path in ("best", "trials", "history"):
                items = client.get(f"/api/{path}", params={"case": result.case}).json()["items"]
                assert {item["verified"] for item in items} == {not loose}
        assert client.get("/").text.count('class="mark unverified"') == 1
        assert "Verified" not in client.get("/openapi.json").json()["info"]["summary"]
    cli("report", "--out", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text("utf-8")
    assert (report.count("<small>verified"), report.count('class="notice unverified"')) == (2, 1)


def test_the_exports_of_a_merged_database(db, any_db, tmp_path):
    with Tuner(any_db.replace("tuner.db", "merged.db")) as tuner:
        tuner.merge(db)
        assert [result.case for result in tuner.best() if not result.verified] == [LOOSE]
        (table,) = tuner.export(tmp_path / "csv", format="csv")
        studies = [json.loads(file.read_bytes()) for file in tuner.export(tmp_path / "t4", format="t4")]
        for case in (LOOSE, CHECKED):
            assert tuner.optuna_study(case).best_trial.user_attrs["verified"] == (case == CHECKED)
    rows = list(csv.DictReader(table.read_text("utf-8").splitlines()))
    assert {(row["case"] == LOOSE, row["verified"]) for row in rows} == {(True, "False"), (False, "True")}
    assert all(row["config.1"] for row in rows if row["case"] == CHECKED) and len(studies) == 3
    for study in studies:
        loose = study["metadata"]["case"] == LOOSE
        assert {(one["invalidity"], one["correctness"]) for one in study["results"]} == {
            ("correct", not loose)
        }
        assert (UNVERIFIED in study["metadata"].get("note", "")) == loose


@pytest.mark.usefixtures("shared_cores")
def test_a_night_names_it(cli, db):
    options = ("nightly", "--kernel", KERNELS[0], "--kernel", KERNELS[1])
    text = cli(*options).stdout
    assert "1 not verified" in text and f"  {LOOSE}: {UNVERIFIED}" in text
    with Tuner(db, kernel=KERNELS[:2]) as tuner:
        assert tuner.nightly()[0].to_json()["unverified"] == [LOOSE]


def test_a_reference_makes_the_winner_stale_and_the_next_one_verified(cli, tmp_path):
    folder = shutil.copytree(KERNELS[0], tmp_path / "particles")
    cli("study", LOOSE, "--kernel", folder, "--trials", 1)
    edit(folder / "kernel.py", "KERNELS = [\n    OnePass(", REFERENCE)
    (result,) = json.loads(cli("best", "--json").stdout)
    assert (result["verified"], result["changed"]) == (False, ["kernel"])
    edit(folder / "particles.wgsl", "one.age += world.seconds", "one.age = one.age + world.seconds")
    (result,) = json.loads(cli("study", LOOSE, "--kernel", folder, "--trials", 1, "--json").stdout)
    assert result["verified"] and not result["stale"]
    assert [point["verified"] for point in json.loads(cli("history", LOOSE, "--json").stdout)] == [
        False,
        True,
    ]
    text = cli("compare", LOOSE).stdout
    assert f"before: {UNVERIFIED}" in text and "now: not" not in text


@pytest.mark.parametrize("file", ["nibbles.inc", "q4_matvec.wgsl"])
def test_an_edit_outside_the_folder_makes_the_winner_stale(cli, tmp_path, file):
    folder, outside = shutil.copytree(EXAMPLES / "q4_matvec", tmp_path / "kernel"), tmp_path / "runtime"
    outside.mkdir()
    for name in ("nibbles.inc", "q4_matvec.wgsl"):
        shutil.move(folder / name, outside)
    edit(folder / "kernel.py", '"q4_matvec.wgsl"', '"../runtime/q4_matvec.wgsl"')
    cli("study", "--all", "--kernel", folder, "--trials", 1)
    assert [result["changed"] for result in json.loads(cli("best", "--json").stdout)] == [[], []]
    with (outside / file).open("a") as source:
        source.write("\nconst ADDED = 1;\n")
    assert [result["changed"] for result in json.loads(cli("best", "--json").stdout)] == [["kernel"]] * 2


def test_run_writes_each_output(cli, db, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, -4, 3, 0]]))
    call = ("run", "QuantizeRows", "--kernel", KERNELS[1], "--input", f"x={tmp_path}/x.npy")
    outputs = ("--output", f"Q={tmp_path}/q.npy", "--output", f"scales={tmp_path}/s.npy")
    assert "not verified" not in cli(*call, *outputs).stderr
    q, scales = np.load(tmp_path / "q.npy"), np.load(tmp_path / "s.npy")
    assert (q.dtype, q.tolist(), scales.tolist()) == ("int8", [[32, -127, 95, 0]], [pytest.approx(4 / 127)])
    # No adapter has this name, so the device cannot have been asked.
    wrong = cli(*call, "--output", f"y={tmp_path}/y.npy", "--adapter", "no such card", status=2)
    assert "are named q, scales, not y" in wrong.stderr
    assert "two names of one" in cli(*call, *outputs, "--output", f"q={tmp_path}/y.npy", status=2).stderr


def test_run_says_when_nothing_verifies_it(cli, db, tmp_path):
    np.save(path := tmp_path / "particles.npy", np.zeros((10001, 8), np.float32))
    files = ("--input", f"particles={path}", "--output", f"particles={path}")
    assert (
        UNVERIFIED in cli("run", "Particles", "--kernel", KERNELS[0], "--attr", "seconds=0.02", *files).stderr
    )
    assert np.load(path)[-1, 3] == np.float32(0.02)
