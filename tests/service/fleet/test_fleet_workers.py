"""Real workers on a real adapter."""

import json
import signal
from dataclasses import replace

import pytest

from benchmarks.fleet import CONFIGS, drill, freeze_mid_job, status_of, wait_for
from benchmarks.kills import contents, kill, small_spec, start
from tests.search.ragged import SMALL_RANGE, assert_covers_the_small_range, write_kernel
from tests.service.fleet.hand import Hand
from tuner import Tuner
from tuner.device.device import Device
from tuner.errors import UsageError
from tuner.model.case import Tensor
from tuner.service.fleet.attempts import MAX_FAILURES
from tuner.service.fleet.enqueue import enqueue

KERNEL = """
import os, signal
from tuner.kernel import OnePass

def reference(x):
    return 2 * x

def dispatch(case, config):
    {prelude}
    return (1, 1, 1)

tunables = {{"WORKGROUP_SIZE": {sizes}}}
KERNELS = [OnePass(op="Twice", shader="twice.wgsl.jinja", tunables=tunables,
    dispatch=dispatch, reference=reference)]
"""
SHADER = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
override WORKGROUP_SIZE: u32;
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(local_invocation_index) lane: u32) {
  for (var i = lane; i < {{ count }}u; i += WORKGROUP_SIZE) { y[i] = FACTOR * x[i]; }
}
"""
# One trial a second, so that there is a middle of the job to stop in.
SLOW_STORE = """
import sys, time
from tuner.search import screening
from tuner.store.recorder import Recorder
if "worker" in sys.argv:  # The tests' own process loads this kernel too.
    screening.COMMIT_S = 0
    Recorder.commit = lambda self, commit=Recorder.commit: commit(self) or time.sleep(1)
"""
QUICK = ("--lost-after", 5)


def twice(tmp_path, *, factor="2.0", prelude="pass", sizes=(32,)):
    """A kernel folder with one case."""
    folder, tensor = tmp_path / "twice", {"dtype": "float32", "shape": [100]}
    folder.mkdir(exist_ok=True)
    (folder / "kernel.py").write_text(KERNEL.format(prelude=prelude, sizes=list(sizes)))
    (folder / "twice.wgsl.jinja").write_text(SHADER.replace("FACTOR", factor))
    case = {"name": "twice", "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    (folder / "Twice.json").write_text(json.dumps({"cases": [case]}))
    return folder


@pytest.fixture
def launch(target, database, tmp_path):
    """Starts a worker, and gives it with its log."""
    started = []

    def run(*options):
        log = tmp_path / f"{len(started)}.log"
        started.append(start("worker", *QUICK, *options, "--db", target, log=log))
        return started[-1], log

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield run
    signal.signal(signal.SIGINT, handler)
    for worker in started:
        worker.kill()


def test_four_workers_drain_the_queue_through_a_kill_and_a_restart(postgres, tmp_path):
    found = drill(postgres, tmp_path, job_count=8, lost_after_s=5)
    assert found.faults == dict.fromkeys(found.faults, 0)
    assert sorted(found.done.values()) == [4, 4] and found.resumed >= 1 and found.trials == 8 * CONFIGS


def test_a_worker_that_is_asked_to_stop_hands_its_job_back(launch, database, target, tmp_path):
    folder = twice(tmp_path, sizes=range(1, 13))
    with (folder / "kernel.py").open("a") as source:
        source.write(SLOW_STORE)
    worker, log = launch("--kernel", folder)
    wait_for(lambda: status_of(database).workers)
    Tuner(target, kernel=folder).enqueue()
    wait_for(lambda: freeze_mid_job(database, [worker]))
    assert kill(worker, signal.SIGTERM) == [] and worker.returncode == 0, log.read_text()
    status, before = status_of(database), contents(target)
    assert (status.workers, status.jobs[0].state, status.jobs[0].error) == ([], "waiting", None)
    assert 0 < before.trials["twice"] < 12

    worker, log = launch("--kernel", twice(tmp_path, sizes=range(1, 13)))
    wait_for(lambda: status_of(database).counts["done"])
    assert kill(worker, signal.SIGINT) == [] and worker.returncode == 0, log.read_text()
    after = contents(target)
    assert before.row_ids < after.row_ids and (after.trials["twice"], after.doubled) == (12, 0)


def test_bad_jobs_are_parked_with_their_errors_and_the_good_one_is_done(database, target, tmp_path):
    spec = small_spec(tmp_path, 4, {"WORKGROUP_SIZE": [64], "VARIANT": ["scalar"], "ITEMS": [1]})
    tuner = Tuner(target, spec=spec)
    with pytest.raises(UsageError, match="between 5 and"):
        tuner.work(lost_after_s=0)
    assert tuner.work(drain=True).done == 0
    good, knob, shape, garbled = tuner.cases()
    entries = [
        *Tuner(kernel=twice(tmp_path)).cases(),
        replace(knob, knobs={"VARIANT": ("scalar); evil(",)}),
        replace(shape, case=replace(shape.case, outputs={"y": Tensor((5,), "float32")})),
        garbled,
        good,
    ]
    enqueue(database, entries, adapter=None, budget_s=None, notify=print)
    garble = (
        """UPDATE procrastinate_jobs SET args = args || '{"order": "{}"}' WHERE args->>'case' = 'small-3'"""
    )
    database.transaction(lambda connection: connection.exec_driver_sql(garble))

    shift = tuner.work(drain=True, lost_after_s=5)
    assert shift.done == 1 and {job.attempts for job in shift.parked} == {MAX_FAILURES}
    errors = {job.case: job.error for job in shift.parked}
    assert "no kernel for Twice" in errors["twice"]
    assert "VARIANT cannot be" in errors["small-1"]
    assert "outputs.y.shape" in errors["small-2"]
    assert "cannot be read: order.case" in errors["small-3"]


def test_a_job_that_kills_its_workers_is_parked(launch, database, target, tmp_path):
    folder = twice(tmp_path, prelude="os.kill(os.getpid(), signal.SIGKILL)")
    with Device() as device:
        earlier = Hand(database, device.adapter)
    Tuner(target, kernel=folder).enqueue()
    for _ in range(MAX_FAILURES - 1):
        earlier.end(earlier.begin(), "lost")
    worker, log = launch("--kernel", folder)
    assert worker.wait(300) == -signal.SIGKILL, log.read_text()
    worker, log = launch("--kernel", folder, "--drain")
    assert worker.wait(300) == 1, log.read_text()
    (job,) = status_of(database).jobs
    assert (job.state, job.attempts) == ("parked", MAX_FAILURES) and "worker died" in job.error


def test_a_regression_that_a_worker_finds_is_shown(launch, database, target, tmp_path):
    tuner = Tuner(target, kernel=twice(tmp_path, sizes=(32, 64)))
    (size,) = tuner.study()[0].config.values()
    tuner.enqueue()
    broken = twice(tmp_path, sizes=(32, 64), factor=f"select(2.0, 3.0, WORKGROUP_SIZE == {size}u)")
    worker, log = launch("--kernel", broken, "--drain")
    assert worker.wait(300) == 3, log.read_text()
    assert "done; regression: no longer verifies" in log.read_text()
    assert "changed: kernel" in tuner.enqueue()[0].regressions[0].regression
    assert tuner.best()[0].config != {"WORKGROUP_SIZE": size}
    tuner.close()


def test_a_range_is_one_job_and_a_piece_that_breaks_is_its_regression(database, target, tmp_path):
    def worked(extra):
        with Tuner(target, kernel=write_kernel(tmp_path / "k", **SMALL_RANGE, extra=extra)) as tuner:
            tuner.enqueue()
            assert tuner.work(drain=True).done == 1
            return tuner.best()[0], tuner.enqueue()[0].regressions

    with Tuner(target) as announcing:
        announcing.work(drain=True)
    before, regressions = worked("")
    assert_covers_the_small_range(before)
    assert not regressions
    won = before.config["FAULT"]
    after, (job,) = worked(f'{{% if FAULT == "{won}" %}}value += f32(n == 7u);{{% endif %}}')
    assert after.config != before.config
    assert "no longer verifies (wrong: at T=7, " in job.regression and "changed: kernel" in job.regression
