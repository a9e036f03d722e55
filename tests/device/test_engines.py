"""Whole studies in Dawn and Chrome, with their faults, and the search for their programs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.engines import engine_at_hand
from tuner import Observer, Tuner, TunerError
from tuner.device import process, programs
from tuner.device.device import Device
from tuner.device.protocol import DeviceFault
from tuner.device.runs import Contents
from tuner.kernel import Case, Plan, Tensor, make_pass

EXAMPLES = Path(__file__).parents[2] / "examples"
COUNT = """@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn main() { y[0]++; for (var i = 0u; i < STEPS; i++) { y[1] = y[1] * 3 + i; } }"""


def counting(steps):
    case = Case("Count", {}, {"y": Tensor((4,), "uint32")})
    return Plan.of(case, [make_pass(COUNT.replace("STEPS", f"{steps}u"), [1])])


@pytest.fixture(params=["dawn", "chrome"])
def engine(request):
    with engine_at_hand(request.param, whole_browser=True):
        yield request.param


def test_a_study_verifies_as_under_wgpu(engine, tmp_path):
    """Chrome clamps the store that lacks its guard, and the output is then right by luck."""
    kernel = tmp_path / "k"
    kernel.mkdir()
    for file in (EXAMPLES / "quantize").glob("*.*"):
        text = file.read_text().replace("{1: [64, 32, 128, 256]}", '{1: [64], "BUG": [True, False]}')
        bug = "if (BUG) { scales[group.x + 77u] = scales[76]; }\n  if (lane == 0u)"
        (kernel / file.name).write_text(text.replace("if (lane == 0u)", bug))
    with Tuner(tmp_path / "t.db", kernel=kernel) as tuner:
        (result,) = tuner.study(engine=engine)
        (wrong,) = (trial for trial in tuner.trials(result.case) if trial.status == "wrong")
    assert (result.verified, result.config["BUG"], result.protocol) == (True, False, "warm")
    assert "a store to scales is out of bounds" in wrong.detail["message"]


POINTERS = """@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<workgroup> own: array<f32, 64>;
fn put(y: ptr<storage, array<f32>, read_write>, i: u32, value: f32) {
  if (i < arrayLength(y) || BUG == 1) { set_one(&(*y)[i], value); }
}
fn set_one(to: ptr<storage, f32, read_write>, value: f32) { *to = value; }
fn swapped(all: ptr<workgroup, array<f32, 64>>, lane: u32, value: f32) -> f32 {
  all[lane] = value;
  if (BUG != 2) { workgroupBarrier(); }
  return value + 0 * all[lane ^ 1];
}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  put(&y, id.x, swapped(&own, lane, x[min(id.x, 99)]));
}"""


def copying(folder, wgsl, tunables):
    tensor = {"dtype": "float32", "shape": [100]}
    case = {"name": "copy", "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    (folder / "Copy.json").write_text(json.dumps({"cases": [case]}))
    (folder / "copy.wgsl").write_text(wgsl)
    (folder / "kernel.py").write_text(
        "from tuner.kernel import OnePass\nKERNELS = [OnePass(op='Copy', shader='copy.wgsl', "
        f"tunables={tunables}, dispatch=2, reference=lambda x: x)]"
    )
    return Tuner(folder / "t.db", kernel=folder)


def test_pointer_parameters_are_watched(tmp_path):
    """Only Tint takes them."""
    with engine_at_hand("chrome"), copying(tmp_path, POINTERS, {"BUG": [0, 1, 2]}) as tuner:
        assert tuner.study(engine="chrome")[0].config == {"BUG": 0}
        causes = {one.config["BUG"]: one.detail["message"] for one in tuner.trials("copy") if one.detail}
    assert "a store to y is out of bounds" in causes[1] and "data race on own" in causes[2]


IN_A_STRUCT = """@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
struct Ids { @builtin(local_invocation_id) lane: vec3u, @builtin(workgroup_id) group: vec3u }
var<workgroup> own: array<f32, 50>;
@compute @workgroup_size(WG) fn main(ids: Ids) {
  own[49 - ids.lane.x] = x[ids.group.x * 50 + 49 - ids.lane.x];
  workgroupBarrier();
  y[ids.group.x * 50 + ids.lane.x] = own[ids.lane.x];
}"""


def test_built_in_values_may_come_in_a_struct(engine, tmp_path):
    with copying(tmp_path, IN_A_STRUCT, {"WG": [50]}) as tuner:
        assert tuner.study(engine=engine)[0].verified


@pytest.mark.parametrize("slots", [2, 3])
def test_a_case_that_leaves_no_buffer_for_the_watch_is_skipped(tmp_path, monkeypatch, slots):
    real = Device.adapter.fget

    def limited(device):
        return replace(real(device), limits={**real(device).limits, "maxStorageBuffersPerShaderStage": slots})

    monkeypatch.setattr(Device, "adapter", property(limited))
    with copying(tmp_path, IN_A_STRUCT, {"WG": [50]}) as tuner:
        if slots == 3:
            assert tuner.study("copy")[0].verified
        else:
            with pytest.raises(TunerError, match="of 3 to be checked for bounds and races"):
                tuner.study("copy")


def test_chrome_leaves_no_files():
    with engine_at_hand("chrome", whole_browser=True), tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tuner", "adapters", "--engine", "chrome"]
        subprocess.run(command, env=os.environ | {"TMPDIR": folder}, check=True, capture_output=True)
        assert not list(Path(folder).iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_nor_does_it_when_the_tuner_is_terminated_as_it_starts(tmp_path, number):
    command = [sys.executable, "-m", "tuner", "study", "exp-f32-16m", "--engine", "chrome"]
    with engine_at_hand("chrome", whole_browser=True), tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen(
            [*command, "--db", tmp_path / "t.db"],
            env=os.environ | {"TMPDIR": folder},
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as tuner:
            while not any(Path(folder).glob("tuner-chrome-*/Default")):
                assert tuner.poll() is None
                time.sleep(0.01)
            tuner.send_signal(number)
        assert tuner.returncode == -number and not list(Path(folder).glob("tuner-chrome-*"))


def test_a_frozen_engine_times_out_while_it_is_written_to():
    before = set(psutil.Process().children())
    with closing(process.Process()) as frozen:
        (child,) = set(psutil.Process().children()) - before
        child.suspend()
        frozen.send([{"do": "write", "target": (0, 0, 1 << 24)}], [memoryview(bytes(1 << 24))])
        with pytest.raises(DeviceFault, match="did not answer within"):
            frozen.receive(0.5)


def test_a_study_survives_its_engines_death(engine, tmp_path):
    class Killer(Observer):
        kills = 0

        def stored(self, count, best_us):
            for child in psutil.Process().children(recursive=True) if not self.kills else ():
                if any(mark in " ".join(child.cmdline()) for mark in ("dawn.js", "tuner-chrome-")):
                    self.kills += 1
                    child.kill()

    with Tuner(tmp_path / "t.db", kernel=EXAMPLES / "histogram", observer=(killer := Killer())) as tuner:
        (result,) = tuner.study(engine=engine)
        statuses = {trial.status for trial in tuner.trials(result.case)}
    assert killer.kills and result.verified and statuses <= {"ok", "too_slow"}


def test_many_plans_of_many_passes_get_their_first_runs_together(device):
    case, step = Case("Count", {}, {"y": Tensor((4,), "uint32")}), counting(1).passes[0]
    with device.turn():
        device.load("data", Contents({}, {"y": 16}))
        found = device.probes([Plan.of(case, [step] * 100)] * 30, 1e9, check=False)
    assert len(found) == 30 and all(one.comparison for one in found.values())


def test_a_hang_is_blamed_on_its_own_plan(engine):
    with Device(engine=engine, timeout_s=3) as device:
        device.load("data", Contents({}, {"y": 16}))
        spin = COUNT.replace("y[0]++;", "y[0]++; while (y[2] != 1u) { y[3] = y[3] * 5 + 1; }")
        hang = Plan.of(
            Case("Hang", {}, {"y": Tensor((4,), "uint32")}),
            [make_pass(spin.replace("STEPS", "1u"), [65535, 64])],
        )
        found = device.probes([counting(1), hang, counting(2)], 1e12, check=False)
        assert isinstance(found[1], DeviceFault) and found[1].status == "timeout" and 2 not in found
        assert device.probe(counting(2), 1e12, check=False).comparison


def test_no_engine_outlives_a_killed_tuner(engine):
    code = f"from tuner.device.device import *; (d := Device(engine={engine!r})).adapter; print(1); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as tuner:
        tuner.stdout.readline()
        children = psutil.Process(tuner.pid).children(recursive=True)
        os.kill(tuner.pid, signal.SIGKILL)

    def alive():
        return [
            one for one in children if psutil.pid_exists(one.pid) and one.status() != psutil.STATUS_ZOMBIE
        ]

    assert children
    assert any(time.sleep(0.1) or not alive() for _ in range(300)), alive()


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine on which only the programs below `tmp_path` exist."""
    which = programs.shutil.which
    monkeypatch.setattr(
        programs.shutil, "which", lambda name: which(name) if name.startswith(str(tmp_path)) else None
    )
    for name in ("NODE_PATH", "TUNER_NODE", "TUNER_CHROME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_DATA_HOME", "PROGRAMFILES", "LOCALAPPDATA", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.chdir(tmp_path)

    def install(path):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o755)
        return str(file)

    return install


@pytest.mark.parametrize(
    ("system", "command", "place"),
    [
        (
            "darwin",
            "brew install --cask google-chrome",
            "HOME/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
        ),
        ("win32", "winget install Google.Chrome", "LOCALAPPDATA/Google/Chrome/Application/chrome.exe"),
        ("linux", "apt-get install chromium", "elsewhere/chrome"),
    ],
)
def test_chrome_is_found_or_its_installation_is_told(bare, monkeypatch, system, command, place):
    monkeypatch.setattr(programs, "sys", type("Sys", (), {"platform": system}))
    with pytest.raises(TunerError, match=command):
        programs.find_chrome()
    installed = bare(place)
    if system == "linux":
        monkeypatch.setenv("TUNER_CHROME", installed + "x")
        with pytest.raises(TunerError, match="chromex, which is not a program"):
            programs.find_chrome()
        monkeypatch.setenv("TUNER_CHROME", installed)
    assert programs.find_chrome() == installed


def test_node_and_its_package_are_found_or_their_installation_is_told(bare, tmp_path):
    with pytest.raises(TunerError, match="apt-get install nodejs npm"):
        programs.find_dawn()
    node = bare("PROGRAMFILES/nodejs/node.exe")
    with pytest.raises(TunerError, match=f'npm install --prefix "{tmp_path}/XDG_DATA_HOME/tuner" webgpu'):
        programs.find_dawn()
    package = bare("XDG_DATA_HOME/tuner/node_modules/webgpu/index.js")
    assert programs.find_dawn() == (node, Path(package).parent)


def test_a_node_that_never_starts_is_given_up(bare, tmp_path, monkeypatch):
    Path(node := bare("node")).write_text("#!/bin/sh\nexec sleep 100\n")
    bare("node_modules/webgpu/index.js")
    monkeypatch.setenv("TUNER_NODE", node)
    monkeypatch.setattr(process, "START_TIMEOUT_S", 0.5)
    with pytest.raises(DeviceFault, match="did not start Dawn"):
        process.Dawn()
