"""Which of a study's trials its knob effects rest on."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.store.made_up import CARD, MadeUp, entry
from tuner.model.plan import COMPUTE_LIMITS
from tuner.store.database import Database
from tuner.store.query import Query
from tuner.web.paging import Window
from tuner.web.views.study import study

ROOMY = replace(CARD, limits={**COMPUTE_LIMITS, "maxComputeInvocationsPerWorkgroup": 1024})


class Search(MadeUp):
    """One run with one `version` of the kernel. A size over 256 needs a raised limit."""

    def __init__(self, database, times_us, version=1, adapter=ROOMY, complete=False, limits="portable"):
        super().__init__(database, adapter)
        self.version = version
        for size, time_us in times_us.items():
            self.trial(size, time_us)
        best = min(times_us, key=times_us.get)
        self.recorder.event("chosen", limits, replace(self.winner(best, times_us[best]), complete=complete))
        self.commit()

    def plan(self, size):
        plan = super().plan(size)
        edited = replace(plan.passes[0], wgsl=f"// version {self.version}\n")
        return replace(
            plan, passes=(edited,), limits={"maxComputeInvocationsPerWorkgroup": size} if size > 256 else {}
        )


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "t.db")) as opened:
        Search(opened, {32: 10, 64: 20, 128: 30})
        yield opened


def shown(database, limits="portable"):
    """The time that counts for each size, and the sizes that are left out."""
    view = study(Query(database), entry().case.id, CARD.kind.id, limits, Window(100))
    [effect], last = view.search.effects, view.rows.items[view.search.trials :]
    assert len(last) == view.search.left_out
    times_us = {level.value: level.time_us for level in effect.levels}
    return times_us, {row.trial.config["WORKGROUP_SIZE"]: row.marks[-1] for row in last}


def test_trials_from_before_an_edit_do_not_count_however_many_runs_follow(database):
    Search(database, {256: 50, 64: 60}, version=2)
    assert shown(database) == ({64: 60, 256: 50}, {32: "outdated", 128: "outdated"})
    Search(database, {128: 40}, version=2)
    assert shown(database) == ({64: 60, 128: 40, 256: 50}, {32: "outdated"})


def test_what_a_whole_search_did_not_repeat_was_unchanged_unless_the_edit_was_undone(database):
    Search(database, {64: 8, 128: 9}, version=2, complete=True)
    assert shown(database) == ({32: 10, 64: 8, 128: 9}, {})
    Search(database, {32: 10, 64: 20}, complete=True)
    assert shown(database) == ({32: 10, 64: 20}, {128: "outdated"})


def test_a_reset_counts_once_the_search_has_begun_again(database):
    made = MadeUp(database, ROOMY)
    made.recorder.event("reset", "portable")
    made.commit()
    assert shown(database) == ({32: 10, 64: 20, 128: 30}, {})
    Search(database, {64: 40, 128: 60})
    assert shown(database) == ({64: 40, 128: 60}, {32: "outdated"})


def test_another_version_of_the_engine_is_not_compared(database):
    Search(database, {64: 40, 128: 60}, adapter=replace(ROOMY, wgpu_version="0.34.0"))
    assert shown(database) == ({64: 40, 128: 60}, {32: "outdated"})


def test_a_trial_beyond_the_default_limits_counts_only_under_the_adapters(database):
    Search(database, {1024: 5}, limits="adapter")
    assert shown(database) == ({32: 10, 64: 20, 128: 30}, {1024: "non-portable"})
    assert shown(database, "adapter") == ({32: 10, 64: 20, 128: 30, 1024: 5}, {})
