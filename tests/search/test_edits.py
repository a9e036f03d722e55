"""What a second study measures, after each kind of change."""

from dataclasses import replace

import numpy as np
import pytest

from tuner import Observer, Tuner, TunerError


def test_a_finished_study_measures_nothing_and_fresh_keeps_the_history(edit):
    (first,) = edit("none", "twin").study()
    (second,) = edit("none", "twin").study()
    assert first.new_trials == 2 and second == replace(first, new_trials=0)
    tuner = edit("none", "twin")
    before = sum(trial.measurements for trial in tuner.trials("rows"))
    (fresh,) = tuner.study(fresh=True)
    assert (fresh.new_trials, fresh.trials) == (2, 2)
    assert sum(trial.measurements for trial in tuner.trials("rows")) > before
    assert len(tuner.history("rows")) == 2


def test_widening_measures_only_what_is_new_and_equal_code_only_once(edit):
    edit().study()
    tuner = edit("none", "twin", unused=[0, 1])
    assert not tuner.best()[0].stale
    assert tuner.study()[0].new_trials == 3
    times = {(trial.config["FAULT"], trial.plan_id) for trial in tuner.trials("rows")}
    assert len(tuner.trials("rows")) == 4 and len(times) == 2


def test_a_change_of_tolerance_verifies_again_and_revokes(edit):
    assert edit(offset=" + 0.05", tolerance=0.1).study()[0].max_abs_error == pytest.approx(0.05, abs=1e-4)
    tuner = edit(offset=" + 0.05")
    assert tuner.best()[0].changed == ["kernel"]
    with pytest.raises(TunerError, match="1 wrong"):
        tuner.study()
    with pytest.raises(TunerError, match="no winner"):
        tuner.best()


def test_compare_tells_whether_an_edit_helped(edit):
    tuner = edit(again=8)
    tuner.study()
    with pytest.raises(TunerError, match="only one winner"):
        tuner.compare("rows")
    tuner = edit()
    assert tuner.best()[0].stale
    with pytest.raises(TunerError, match="kernel has changed"):
        tuner.compare("rows")
    assert tuner.study()[0].new_trials == 1 and not tuner.best()[0].stale
    assert tuner.compare("rows").verdict == "faster"
    tuner = edit(again=8)
    assert tuner.study()[0].new_trials == 0
    assert tuner.compare("rows").verdict == "slower"


def test_a_narrowed_study_must_beat_the_winner(edit):
    tuner = edit("none", "slow")
    tuner.study(overrides={"FAULT": ["none"]})
    assert tuner.study(overrides={"fault": ["SLOW"]})[0].config["FAULT"] == "none"


def test_adapter_limits_have_their_own_winner(edit):
    tuner = edit("too_wide")
    with pytest.raises(TunerError, match="maxComputeInvocationsPerWorkgroup"):
        tuner.study()
    ((result, plan),) = tuner.study(limits="adapter") and tuner.show("rows", limits="adapter")
    assert result.limits == "adapter" and plan.limits["maxComputeInvocationsPerWorkgroup"] == 512
    with pytest.raises(TunerError, match="no winner"):
        tuner.best()


def test_run_never_gives_a_result_that_is_known_or_seen_to_be_wrong(edit):
    edit().study()
    x = np.zeros((256, 500), np.float32)
    assert edit().run("RowLogSumExp", {"x": x}).source == "measured"
    broken = edit(offset=" + 1.0")
    with pytest.raises(TunerError, match="is wrong: on these inputs"):
        broken.run("RowLogSumExp", {"x": x[:3]})
    with pytest.raises(TunerError, match="no config passed"):
        broken.study()
    with pytest.raises(TunerError, match="the default is wrong"):
        broken.run("RowLogSumExp", {"x": x})


def test_a_winner_found_wrong_is_revoked_even_if_the_study_is_interrupted(edit, tmp_path):
    class Interrupt(Observer):
        def stored(self, count, best_us):
            raise KeyboardInterrupt

    edit(offset=" + 0.05", tolerance=0.1).study()
    tuner = edit(offset=" + 0.05")
    with (
        Tuner(tmp_path / "t.db", kernel=tmp_path / "k", observer=Interrupt()) as cut,
        pytest.raises(KeyboardInterrupt),
    ):
        cut.study()
    with pytest.raises(TunerError, match="no winner"):
        tuner.best()
