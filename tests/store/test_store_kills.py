"""A few of the kills of benchmarks/kills.py, at moments that are sure to matter."""

import signal
from collections import Counter

import pytest

from benchmarks.kills import FAULTS, PROGRESS, Drill, contents, small_spec
from tests.store.made_up import MadeUp


@pytest.fixture(autouse=True)
def _ctrl_c_is_not_ignored():
    """As it is in a shell's background job, and then in that job's children."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_a_killed_study_resumes_with_every_finished_trial(any_db, tmp_path):
    tally, signals = Counter(), [signal.SIGINT, signal.SIGKILL]
    drill = Drill(any_db, small_spec(tmp_path, 3, {"VARIANT": ["scalar"], "WORKGROUP_SIZE": [64]}), tally)
    drill.run(signal.SIGKILL, lambda seconds, output: seconds > 0.8)
    for number in signals if any_db.startswith("postgresql") else signals[::-1]:
        drill.run(number, lambda seconds, output: bool(PROGRESS.search(output)))
    drill.finish()
    assert {fault: tally[fault] for fault in FAULTS} == dict.fromkeys(FAULTS, 0)
    assert tally["after a trial"] >= 2 and tally["studies completed"] == 1
    assert drill.before.trials == {"small-0": 4, "small-1": 4, "small-2": 4}


def test_the_drill_would_see_a_doubled_trial(database, any_db):
    MadeUp(database).trial(32).trial(64).trial(64).commit()
    found = contents(any_db)
    assert (found.trials, found.doubled) == ({"exp-8": 2}, 1)


@pytest.mark.parametrize("library", ["typer", "numpy", "sqlalchemy"])
def test_ctrl_c_during_an_import_prints_no_traceback(library, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    tally = Counter()
    drill = Drill(str(tmp_path / "tuner.db"), small_spec(tmp_path, 1, {}), tally)
    drill.run(signal.SIGINT, lambda seconds, output: f" {library}." in output)
    assert +tally == {"kills": 1}
