"""Waiting for the card: behind a suspended study, and within a loop over another."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from benchmarks.fleet import status_of, wait_for
from tests.service.fleet.hand import Hand
from tuner import Observer, Tuner, TunerError
from tuner.device.device import Device
from tuner.service.fleet.setup import open_queue

SUSPENDS = """
import os, signal, sys
from tuner import Observer, Tuner

class Suspend(Observer):
    def begin(self, entry, done, target):
        os.kill(os.getpid(), signal.SIGSTOP)

Tuner(sys.argv[1], spec=sys.argv[2], observer=Suspend()).study("a", trials=1)
"""


@pytest.fixture(autouse=True)
def _a_card_of_its_own(card):
    card("CPU")


@pytest.fixture
def suspended(tmp_path, spec):
    """A study that was stopped in its turn, as by Ctrl-Z."""
    study = subprocess.Popen([sys.executable, "-c", SUSPENDS, tmp_path / "other.db", spec])
    wait_for(lambda: psutil.Process(study.pid).status() == psutil.STATUS_STOPPED)
    yield study
    study.kill()
    study.wait()


def test_a_night_behind_a_suspended_study_ends_with_its_budget(suspended, cli, spec):
    done = cli("nightly", "--spec", spec, "--budget", 2, "--json")
    assert [(night["tuned"], night["postponed"]) for night in json.loads(done.stdout)] == [([], list("abc"))]
    assert "the budget ran out while another tuner" in done.stderr


def test_a_study_waits_its_turn_and_then_has_its_whole_budget(suspended, tmp_path, spec):
    class Resume(Observer):
        def notice(self, text):
            if text.startswith("waiting"):
                suspended.send_signal(signal.SIGCONT)

    with Tuner(tmp_path / "t.db", spec=spec, observer=Resume()) as tuner:
        assert tuner.study("a", budget_s=300)[0].complete
    assert suspended.wait() == 0


def test_a_waiting_worker_holds_no_job_and_leaves_once_others_have_done_them(suspended, postgres, spec):
    with closing(open_queue(target := postgres.new_database())) as database, Device() as device:
        other = Hand(database, replace(device.adapter, host="elsewhere"))
        Tuner(target, spec=spec).enqueue()

        class Drain(Observer):
            def notice(self, text):
                while text.startswith("waiting") and (job := other.begin()):
                    other.end(job, "done")

        assert Tuner(target, observer=Drain()).work(drain=True, lost_after_s=5).done == 0
        assert status_of(database).counts["done"] == 3


def test_a_study_within_a_loop_over_studies_does_its_work(tuner):
    found = [
        (outer.case, tuner.study("c", trials=1)[0].new_trials) for outer in tuner.studies("a", "b", trials=1)
    ]
    assert found == [("a", 1), ("b", 0)]


def test_another_process_gets_the_card_while_a_loop_waits_for_it(tuner, cli, spec):
    for _ in tuner.studies("a", "b", trials=1):
        cli("study", "c", "--spec", spec, "--trials", 1)
    assert [result.case for result in tuner.best()] == ["a", "b", "c"]


def test_two_loops_can_run_in_step(tuner):
    pairs = zip(tuner.studies("a", "b", trials=1), tuner.studies("b", "c", trials=1), strict=True)
    assert [(left.new_trials, right.new_trials) for left, right in pairs] == [(1, 1), (0, 1)]


def test_a_study_from_within_an_observer_is_refused(tuner, tmp_path, spec):
    class Nest(Observer):
        def begin(self, entry, done, target):
            tuner.study("b")

    with pytest.raises(TunerError, match="in the middle of a study"):
        Tuner(tmp_path / "t.db", spec=spec, observer=Nest()).study("a")
    assert tuner.study("b", trials=1)[0].verified
