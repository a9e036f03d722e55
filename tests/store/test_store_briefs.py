"""A study's brief is derived, so it must say what its verdicts and measurements say, however they came."""

import random
from contextlib import closing

import pytest

from tests.release.stored import HERE, unpack
from tests.store.made_up import CARD, NEW_DRIVER, OTHER_CARD, MadeUp, entry
from tuner.errors import DatabaseError
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.merge import merge
from tuner.store.query import Query
from tuner.store.records import Timing, Verdict

FIELDS = ("config", "plan_id", "time_us", "status", "checked", "driver")


def checked_trials(database):
    """How many there are. Each study's brief is held to the trials that are read from the record."""
    query, count = Query(database), 0
    for case_id, class_id in query.studied(query.cases()):
        brief = query.briefs([case_id], [class_id])[case_id][class_id]
        trials = query.sample_trials(case_id, class_id, {})
        got, expected = (
            [[getattr(one, name) for name in FIELDS] for one in own] for own in (brief.trials(), trials)
        )
        assert sorted(map(repr, got)) == sorted(map(repr, expected))
        good = [one for one in trials if one.status == "ok"]
        assert [one.config for one in brief.good()] == [one.config for one in good]
        for trial in trials:
            same = [one.config for one in good if one.plan_id == trial.plan_id]
            assert [one.config for one in brief.good(trial.plan_id)] == same
            times_us = {
                one.plan_id: one.time_us for one in good if one.time_us and one.driver == trial.driver
            }
            assert brief.good_times_us(trial.driver) == times_us
        count += len(trials)
    return count


def run_at_random(database, draw):
    """Configs share Plans and times, come again, change their driver, and have a verdict or a time alone."""
    study = MadeUp(database, draw.choice([CARD, NEW_DRIVER, OTHER_CARD]), entry(draw.choice([8, 16])))
    for _ in range(draw.randint(1, 6)):
        size = draw.randrange(6)
        config, plan = {"WORKGROUP_SIZE": size}, study.plan(size // 2)
        if draw.random() < 0.7:
            verdict = Verdict(draw.choice(["ok", "ok", "too_slow"]), draw.choice(["data", "hard"]))
            study.recorder.verdict(config, plan, verdict)
        if draw.random() < 0.7:
            time_us = draw.choice([4.0, 5.5, 7.0, 9.25])
            study.recorder.measurement(config, plan, "screen", Timing(*[time_us] * 3, [time_us]))
    if draw.random() < 0.5:
        study.recorder.event("reset", "portable")
    study.commit()


def test_briefs_follow_each_commit_and_a_merge(database, tmp_path):
    draw = random.Random(0)
    with closing(Database(tmp_path / "other.db")) as other:
        for _ in range(12):
            run_at_random(other, draw)
            run_at_random(database, draw)
            before = checked_trials(database)
        merge(database, other)
    assert checked_trials(database) > before > 10


def stored_briefs(database):
    return len(database.read(lambda connection: connection.execute(db.briefs.select()).all()))


def test_a_search_stores_its_brief_only_with_a_decision(database):
    study = MadeUp(database).trial(32).commit()
    assert (stored_briefs(database), checked_trials(database)) == (0, 1)
    study.event("chosen", 64)
    assert (stored_briefs(database), checked_trials(database)) == (1, 2)
    MadeUp(database, listed=entry(name="another name")).commit()
    assert stored_briefs(database) == 1
    study.trial(64, verdict=Verdict("wrong")).trial(128).commit()
    assert (stored_briefs(database), checked_trials(database)) == (0, 3)


def test_a_migration_fills_them(tmp_path):
    with closing(Database(unpack(HERE / "0002.db.xz", tmp_path / "released.db"))) as database:
        assert checked_trials(database) >= stored_briefs(database) > 0


@pytest.mark.parametrize("column", ["outcomes", "configs"])
def test_a_damaged_one_is_an_error_that_says_so(tmp_path, column):
    with closing(Database(tmp_path / "damaged.db")) as database:
        study = MadeUp(database).event("chosen", 32)
        database.write(lambda connection: connection.execute(db.briefs.update().values({column: "{"})))
        with pytest.raises(DatabaseError, match="a stored value is damaged"):
            Query(database).brief_trials(study.entry.case.id, [CARD.kind.id])
