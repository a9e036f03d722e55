"""Windows' pipes, console, timers, back ends and wheels."""

import _thread
import errno
import io
import signal
import subprocess
import threading
import tomllib
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

from benchmarks.fleet import wait_for
from tuner import Observer, Tuner
from tuner.device.device import Device
from tuner.device.runs import Contents


class Pipe(io.FileIO):
    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None


@pytest.fixture
def children(monkeypatch):
    """Lists the processes that start, which get Windows' pipes and, as there, no session of their own."""
    started = []

    class Popen(subprocess.Popen):
        def __init__(self, *arguments, start_new_session=False, **options):
            super().__init__(*arguments, **options)
            if self.stdin:
                self.real_stdin = self.stdin
                self.stdin = io.BufferedWriter(Pipe(self.stdin.fileno(), "w", closefd=False))
                started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Popen)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield started
    signal.signal(signal.SIGINT, handler)


def test_a_study_outlives_its_device_process(children, tmp_path, spec):
    class Killer(Observer):
        def stored(self, count, best_us):
            children[-1].kill()
            children[-1].wait()

    with Tuner(tmp_path / "t.db", spec=spec, observer=Killer()) as tuner:
        assert tuner.study("a")[0].verified and len(children) > 1
        assert {trial.status for trial in tuner.trials("a")} == {"ok"}


def test_ctrl_c_does_not_end_the_device_process(children):
    with Device() as device:
        device.load("data", Contents({}, {"y": 16}))
        children[0].send_signal(signal.SIGINT)
        for _ in range(3):
            device.load("data", Contents({}, {"y": 16}))
        assert [child.poll() for child in children] == [None]


def test_ctrl_c_ends_the_wait_for_a_hung_device(children):
    with Device() as device:
        device.load("data", Contents({}, {"y": 16}))
        psutil.Process(children[0].pid).suspend()
        # As on Windows, this interrupts no system call.
        threading.Timer(0.5, _thread.interrupt_main).start()
        rescue = threading.Timer(30, children[0].kill)
        rescue.start()
        with pytest.raises(KeyboardInterrupt):
            device.load("data", Contents({}, {"y": 16}))
        assert not rescue.finished.is_set()
        rescue.cancel()


def test_the_card_is_kept_awake_without_waits_that_last_a_tick(card, tmp_path):
    (log := tmp_path / "log").touch()
    card("DiscreteGPU", f"windows({str(log)!r})")
    with Device() as device, device.turn():
        wait_for(lambda: log.read_text().count("submit") > 100)
    assert "tick" not in log.read_text()


def test_a_card_is_tuned_under_one_back_end(inject, tuner):
    def listed(name, device_id, backend):
        return {"device": name, "device_id": device_id, "backend_type": backend}

    twins = listed("Big", 1, "D3D12"), listed("Big", 1, "Vulkan")
    inject(f"adapters(*{(*twins, listed('Old', 2, 'D3D12'))})")
    assert [summary.adapter for summary in tuner.nightly(budget_s=0.001)] == ["Big", "Old"]
    assert {(result.adapter, result.backend) for result in tuner.best()} == {
        ("Big", "Vulkan"),
        ("Old", "D3D12"),
    }
    with Device("Big (D3D12)") as device:
        assert device.adapter.kind.backend == "D3D12"


@pytest.mark.parametrize(
    ("system", "machine", "extras"),
    [("win32", "ARM64", set()), ("win32", "AMD64", {"binary"}), ("darwin", "arm64", {"binary"})],
)
def test_only_windows_on_arm_goes_without_psycopgs_wheel(system, machine, extras):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    where = {"sys_platform": system, "platform_machine": machine}
    needed = [
        one.extras
        for one in map(Requirement, project["dependencies"])
        if one.name == "psycopg" and (one.marker is None or one.marker.evaluate(where))
    ]
    assert needed and set().union(*needed) == extras


@pytest.mark.parametrize(
    "command", [["best"], ["db", "upgrade"], ["worker"], ["fleet"], ["nightly", "--enqueue"]]
)
def test_postgresql_without_libpq_is_a_clear_error(cli, tmp_path, command):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes.util, sys\n"
        "sys.modules['psycopg_binary'] = None\n"
        "ctypes.util.find_library = lambda name: None\n"
    )
    bare = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}", "PATH": ""}
    done = cli(*command, "--db", f"postgresql://me:secret@/db?host={tmp_path}", status=1, env=bare)
    assert "libpq" in done.stderr and "secret" not in done.stderr
