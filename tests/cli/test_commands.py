"""The command line, as a user types it."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tuner.device.locks import machine_lock
from tuner.model.ids import content_id

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
RESULT_KEYS = {
    "op",
    "case",
    "adapter",
    "config",
    "time_us",
    "interval_us",
    "verified",
    "max_abs_error",
    "metrics",
}
RESULT_KEYS |= {"source", "stale", "limits", "driver", "measured_at", "trials"}
FEW = ("--set", "WORKGROUP_SIZE=64", "--set", "items=1")


def exp_case(name, dtype="float32", count=1001, **more):
    tensor = {"dtype": dtype, "shape": [count]}
    metrics = [{"type": "bandwidth", "value": "8 * numel(shapes.x)"}]
    return {
        "name": name,
        "inputs": {"x": tensor},
        "outputs": {"y": tensor},
        "bench": {"metrics": metrics},
        **more,
    }


@pytest.fixture
def spec(tmp_path):
    def write(*cases, op="Exp", **more):
        path = tmp_path / f"{op}.json"
        path.write_text(json.dumps({"cases": cases, **more}))
        return path

    return write


def test_study_then_best_trials_and_show(cli, spec):
    path = spec(exp_case("one"), exp_case("its-twin"), tunableSpace={"TILE": [4]})
    done = cli("study", "--all", "--spec", path, *FEW, "--json")
    first, twin = json.loads(done.stdout)
    assert first.keys() >= RESULT_KEYS and (first["new_trials"], twin["new_trials"]) == (2, 0)
    assert first["verified"] and first["interval_us"][0] <= first["time_us"] <= first["interval_us"][1]
    assert first["metrics"][0]["value"] == pytest.approx(8008 / first["time_us"] / 1e3)
    assert done.stderr.count("knob TILE") == 1 and "one: 2/2 trials" in done.stderr

    again = cli("study", "ONE", "--spec", path, *FEW)
    assert "nothing was measured" in again.stderr and "over the default config" in again.stdout

    no_gpu = {"VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}
    rows = json.loads(cli("best", "--adapter", first["adapter"][:5].upper(), "--json", env=no_gpu).stdout)
    assert [(row["case"], row["config"]) for row in rows] == [
        ("its-twin", first["config"]),
        ("one", first["config"]),
    ]
    assert first["adapter"] in cli("best", "--adapter", "no such card", status=1).stderr
    trials = json.loads(cli("trials", "one", "--json").stdout)
    assert {trial["config"]["VARIANT"] for trial in trials} == {"scalar", "vec4"}
    assert cli("trials", "one").stdout.count("winner") == 1
    assert "@workgroup_size(64)" in cli("show", "one").stdout
    assert "no WebGPU adapter" in cli("study", "one", "--spec", path, env=no_gpu, status=1).stderr


def test_queries_import_no_gpu_or_search_code(cli, spec, tmp_path):
    cli("study", "--all", "--spec", spec(exp_case("one")), "--trials", 1)
    script = "import sys, tuner; tuner.Tuner(sys.argv[1]).best('one'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "tuner.db"], text=True).split()
    assert not {"wgpu", "optuna", "numpy", "tuner.kernel.catalog"} & set(loaded)


def test_a_terminal_gets_a_progress_bar(spec, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tuner", "study", "one", "--spec", spec(exp_case("one")), *FEW]
    environment = os.environ | {"TERM": "xterm", "TUNER_DB": str(tmp_path / "t.db")}
    subprocess.run(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment, check=True, timeout=120
    )
    drawn = os.read(screen, 1 << 16).decode(errors="replace")
    assert "━" in drawn and "2/2 trials" not in drawn


def test_cases_that_cannot_run_are_skipped_with_the_reason(cli, spec):
    path = spec(exp_case("half", "float16"), exp_case("huge", count=2**31 - 1), exp_case("fine"))
    done = cli("study", "--all", "--spec", path, "--trials", 1, "--adapter", "opengl")
    assert "half: skipped: it needs the feature shader-f16" in done.stderr
    assert "huge: skipped: it needs max" in done.stderr and "1 tuned, 2 skipped, 0 failed" in done.stderr
    cli("study", "huge", "--spec", path, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("study clip-f16-8n", "did you mean clip-f16-8m"),
        ("study 1m_f32", "Clip/1m_f32, Sin/1m_f32"),
        ("study", "name a case"),
        ("study scale-add-f32-1m", "need --kernel DIR"),
        ("study --op ScaleAdd", "need --kernel DIR"),
        ("run ScaleAdd --input x=1 --output y=y.npy", "--kernel DIR adds"),
        ("study clip-f16-8m --set ITEM=1", "no knob ITEM"),
        ("study clip-f16-8m --set VARIANT=vec4;x", "scalar, vec4, vec8"),
        ("study clip-f16-8m --set ITEMS=0", "positive whole numbers"),
        ("study clip-f16-8m --budget nan", "budget must be more than 0"),
        ("best --op Clpi --shape 4", "did you mean 'Clip'"),
        ("best --op Clip --shape 4,x,-1", "--shape takes"),
        ("best --op MatMul --shape 2,3 --shape 4,5", "inner sizes"),
        ("run Exp --input x=missing.npy --output y=y.npy", "missing.npy: No such file"),
    ],
)
def test_bad_usage(cli, arguments, message):
    assert message in cli(*arguments.split(), status=2).stderr


def test_an_impossible_output_shape_names_file_case_and_field(cli, spec):
    path = spec(exp_case("odd", outputs={"y": {"dtype": "float32", "shape": [7]}}))
    assert (
        f"{path}: case 'odd': outputs.y.shape: Exp gives [1001], not [7]"
        in cli("cases", "--spec", path, status=2).stderr
    )


@pytest.mark.usefixtures("shared_cores")
def test_a_bad_file_or_case_leaves_the_others_and_shows_in_the_status(cli, spec, tmp_path):
    narrow = {"tunables": {"WORKGROUP_SIZE": 64, "VARIANT": "vec4", "ITEMS": 1}}
    spec(exp_case("fine", **narrow), exp_case("odd", attrs={"alpha": 1}))
    (tmp_path / "Clip.json").write_text("{")
    folder = ("--spec", tmp_path)
    for command in (["cases"], ["study", "--all"], ["nightly"], ["export", "--out", tmp_path / ".bundle"]):
        done = cli(*command, *folder, "--json", status=2)
        assert "Clip.json: not valid JSON" in done.stderr and "case 'odd': attrs.alpha" in done.stderr
        assert len(json.loads(done.stdout)) >= 1 and "odd" not in done.stdout
    assert json.loads(cli("best", "fine", *folder, "--json").stdout)[0]["verified"]
    cli("study", "fine", *folder)
    assert "attrs.alpha" in cli("study", "odd", *folder, status=2).stderr
    assert "Clip.json: not valid JSON" in cli("study", "its-case", *folder, status=2).stderr


def test_a_spec_without_its_kernel_names_the_folder(cli):
    folder = ROOT / "examples" / "rmsnorm"
    assert f"--kernel {folder}" in cli("study", "--all", "--spec", folder, status=1).stderr


@pytest.mark.skipif(not (SHARED / "upstream").is_dir(), reason="../shared is absent")
def test_published_specs_are_supported_or_say_why_not(cli):
    core = json.loads(cli("cases", "--spec", SHARED / "core-specs", "--json").stdout)
    assert [row["supported"] for row in core] == [True] * 35
    rows = json.loads(cli("cases", "--spec", SHARED / "upstream", "--json").stdout)
    without_kernel = {"And", "BitShift", "Loop", "NonZero", "Range"}
    for row in rows:
        assert row["supported"] == (row["op"] not in without_kernel), row
        assert row["supported"] or row["reason"]


def test_run_uses_the_stored_winner(cli, spec, tmp_path):
    x = np.asfortranarray(np.linspace(-3, 3, 1001, dtype=">f4").reshape(7, 143))
    np.save(tmp_path / "x.npy", x)
    files = ("--input", f"x={tmp_path}/x.npy", "--output", f"y={tmp_path}/y.npy")
    assert "(default)" in cli("run", "ReduceSum", *files, "--attr", "axes=[0]").stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x.sum(0, keepdims=True), atol=1e-5)

    tensor = {"dtype": "float32", "shape": [7, 143]}
    path = spec({"name": "it", "inputs": {"x": tensor}, "outputs": {"y": tensor}})
    cli("study", "it", "--spec", path, *FEW, "--set", "VARIANT=scalar")
    assert "VARIANT=scalar ITEMS=1 (measured)" in cli("run", "exp", *files).stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.exp(x), rtol=1e-5)

    np.save(tmp_path / "x.npy", x.astype(float))
    assert "x is float64" in cli("run", "Exp", *files, status=2).stderr


def test_a_new_kernel_tunes_and_exports(cli, tmp_path):
    folder = tmp_path / "my kernel"
    cli("new", folder)
    assert "not empty" in cli("new", folder, status=2).stderr
    assert json.loads(cli("study", "--kernel", folder, "--all", "--trials", 2, "--json").stdout)[0][
        "verified"
    ]
    cli("export", "--out", tmp_path / "bundle")
    assert "ScaleAdd" in (tmp_path / "bundle" / "manifest.json").read_text()

    shader = folder / "scale_add.wgsl.jinja"
    shader.write_text(shader.read_text() + "typo")
    assert "typo" in cli("study", "--kernel", folder, "--all", status=1).stderr
    cli("export", "--out", tmp_path / "bundle", "--kernel", folder)
    (case,) = json.loads((tmp_path / "bundle" / "manifest.json").read_text())["ops"]["ScaleAdd"]["cases"]
    assert case["fallback"]["plan"] == case["choices"][0]["plan"] and case["fallback"]["stale"]

    shader.write_text(shader.read_text().replace("attrs.alpha", "attrs.alpah"))
    assert f"{shader}, line 18" in cli("study", "--kernel", folder, "--all", status=2).stderr


def test_the_example_kernel_tunes(cli):
    done = cli(
        "study", "--kernel", ROOT / "examples" / "rmsnorm", "--all", "--set", "WORKGROUP_SIZE=64", "--json"
    )
    assert [(row["verified"], row["trials"]) for row in json.loads(done.stdout)] == [(True, 2), (True, 1)]
    assert "wrong" not in done.stderr


def test_nightly_in_a_bare_environment_continues_where_it_stopped(spec, tmp_path, own_locks):
    narrow = {"tunables": {"WORKGROUP_SIZE": 64, "VARIANT": "vec4", "ITEMS": 1}}
    cases = [exp_case(f"c{count}", count=count, **narrow) for count in (10, 20, 30)]
    cases[2]["bench"]["primary"] = True
    broken = exp_case("broken", tunables={"WORKGROUP_SIZE": 4096})
    database, bare = tmp_path / "t.db", own_locks | {"TEST_SOFTWARE_MARGIN": "1e6"}

    def night(path, *options, status=0):
        command = [
            sys.executable,
            "-m",
            "tuner",
            "nightly",
            "--spec",
            path,
            "--db",
            database,
            "--json",
            *options,
        ]
        done = subprocess.run(command, env=bare, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    assert [night(spec(*cases), "--budget", "0.001")[0]["tuned"] for _ in range(2)] == [["c30"], ["c10"]]
    (summary,) = night(spec(broken, *cases), status=1)
    assert summary["tuned"] == ["c20"] and [problem["case"] for problem in summary["problems"]] == ["broken"]
    with machine_lock(f"nightly-{content_id(str(database))}-wgpu"):
        assert night(spec(*cases)) == []


def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"tuner", "bin"}

    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "tests" / "startup")]),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "TUNER_DB": "",
    }

    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(site) in output(sys.executable, "-c", "from tuner import paths; print(paths.KERNELS)")
    output(site / "bin" / "tuner", "study", "clip-f16-8m", "--trials", "2")
    assert json.loads(output(site / "bin" / "tuner", "best", "--json"))[0]["case"] == "clip-f16-8m"
    output(site / "bin" / "tuner", "new", "mine")
    output(site / "bin" / "tuner", "export", "--out", "bundle")
    assert (tmp_path / "data" / "tuner" / "tuner.db").is_file()


def test_best_follows_the_spec_it_is_given_and_marks_a_narrowed_winner(cli, spec):
    cli("study", "one", "--spec", spec(exp_case("one")), *FEW)
    (before,) = json.loads(cli("best", "one", "--spec", spec(exp_case("one")), "--json").stdout)
    assert (before["source"], before["complete"]) == ("measured", False)
    (after,) = json.loads(cli("best", "one", "--spec", spec(exp_case("one", count=77)), "--json").stdout)
    assert not after["verified"] and after["case_id"] != before["case_id"]


def test_run_takes_a_number_for_a_bound(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.float16([-3, 1, 9]))
    cli(
        "run",
        "Clip",
        "--input",
        f"input={tmp_path}/x.npy",
        "--input",
        "max=2",
        "--output",
        f"output={tmp_path}/y.npy",
    )
    assert np.load(tmp_path / "y.npy").tolist() == [-3, 1, 2]


def test_a_night_with_no_supported_case_fails(cli, spec):
    path = spec(exp_case("one"), op="Mystery")
    assert "no kernel for Mystery" in cli("nightly", "--spec", path, status=1).stderr
    assert "no kernel for Mystery" in cli("study", "--all", "--spec", path, status=1).stderr
