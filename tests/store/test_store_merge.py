"""`db merge` and `db prune`."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import select

from tests.store.made_up import NEW_DRIVER, OTHER_CARD, MadeUp, dump, entry
from tuner import Tuner
from tuner.errors import DatabaseError, UsageError
from tuner.store import merge
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.query import Query
from tuner.store.records import now


@pytest.fixture(autouse=True)
def _many_pages(monkeypatch):
    monkeypatch.setattr("tuner.store.database.PAGE_ROWS", 2)


@pytest.fixture(params=["from sqlite", "from postgresql"])
def source_db(request, tmp_path, postgres):
    return str(tmp_path / "source.db") if request.param == "from sqlite" else postgres.new_database()


@pytest.fixture
def source(source_db):
    with closing(Database(source_db)) as opened:
        MadeUp(opened).trial(32).trial(64).event("chosen", 64)
        MadeUp(opened, OTHER_CARD, entry(16)).trial(32).trial(64).event("chosen", 32)
        yield opened


def merged(target, source):
    with Tuner(target) as tuner:
        return tuner.merge(source)


def union(*dumps):
    return {name: sorted({row for one in dumps for row in one[name]}) for name in dumps[0]}


def test_merging_is_a_union_that_only_reads_its_source_and_twice_changes_nothing(
    database, any_db, source, source_db, tmp_path
):
    MadeUp(database, NEW_DRIVER).trial(64).event("chosen", 128)
    ours, theirs = dump(any_db), dump(source_db, without=())
    files = {path: path.read_bytes() for path in tmp_path.glob("source*")}

    assert merged(any_db, source_db).added["trials"] == 3
    derived = {"tuner_standings": 0, "tuner_briefs": 0}
    assert dump(any_db) | derived == union(ours, theirs) | derived
    best = [(r.case, r.config["WORKGROUP_SIZE"], r.trials) for r in Query(database).best()]
    assert best == [("exp-16", 32, 2), ("exp-8", 128, 3)]

    once, again = dump(any_db, without=()), merged(any_db, source_db)
    assert not any(again.added.values()) and not again.restored and dump(any_db, without=()) == once
    assert dump(source_db, without=()) == theirs
    assert {path: path.read_bytes() for path in tmp_path.glob("source*")} == files

    merged(source_db, any_db)
    assert dump(source_db) == dump(any_db)


def test_a_run_on_a_higher_driver_outdates_studies_that_the_source_lacks(database, any_db, tmp_path):
    MadeUp(database).event("chosen", 64)
    with closing(Database(tmp_path / "source.db")) as source:
        MadeUp(source, NEW_DRIVER, entry(16)).trial(32).commit()
    merged(any_db, tmp_path / "source.db")
    assert Query(database).best()[0].changed == ["driver"]


def test_a_merge_that_is_cut_short_anywhere_stays_readable_and_can_be_completed(source, source_db, tmp_path):
    class Cut(Exception):
        pass

    with closing(Database(tmp_path / "target.db")) as target:
        write, cuts = target.write, 0

        def write_then_cut(work):
            write(work)
            raise Cut

        target.write = write_then_cut
        while dump(target.name) != dump(source_db):
            with pytest.raises(Cut):
                merge.merge(target, source)
            cuts, query = cuts + 1, Query(target)
            assert query.snapshot().newest.keys() == query.snapshot().classes.keys()
            assert len(query.plans([result.plan_id for result in query.best()])) == len(query.best())
        assert cuts > 10


def test_a_source_in_use_gives_its_state_at_the_start(source, source_db, tmp_path):
    before = dump(source_db)
    with closing(Database(tmp_path / "target.db")) as target:
        write, counts = target.write, iter(range(100, 200))

        def write_to_both(work):
            MadeUp(source, NEW_DRIVER, entry(next(counts))).event("chosen", 64)
            return write(work)

        target.write = write_to_both
        with closing(Database(source_db, read_only=True)) as reader:
            merge.merge(target, reader)
    assert dump(tmp_path / "target.db") == before != dump(source_db)


def test_a_bad_source_is_named_and_nothing_is_made(tmp_path):
    target, empty = tmp_path / "target.db", tmp_path / "empty.db"
    empty.touch()
    for source, cause in ((tmp_path / "typo.db", "no database at"), (empty, "no tables"), ("", "name the")):
        with pytest.raises((DatabaseError, UsageError), match=cause):
            merged(target, source)
    assert [(path, path.stat().st_size) for path in tmp_path.iterdir()] == [(empty, 0)]
    Database(target).close()
    with pytest.raises(UsageError, match="into itself"):
        merged(target, target)


def with_samples(database):
    timed = db.measurements.c
    query = select(timed.time_us).where(timed.samples_us.is_not(None)).order_by(timed.at)
    return database.read(lambda connection: connection.scalars(query).all())


def test_pruning_drops_only_old_samples_that_no_shown_time_rests_on(database, any_db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tuner.store.recorder.now", lambda: now() - timedelta(days=40))
        MadeUp(database).trial(32, 20.0).trial(64, 21.0).event("chosen", 64, 22.0).event("kept", 64, 23 / 7)
    MadeUp(database).trial(128, 24.0).commit()
    with Tuner(any_db) as tuner:
        before = tuner.best(), tuner.trials("exp-8"), tuner.history("exp-8")
        assert tuner.prune(older_than_days=41).measurements == 0
        assert tuner.prune(older_than_days=30).to_json() == {"measurements": 3, "samples": 9}
        assert tuner.prune(older_than_days=30).measurements == 0
        assert (tuner.best(), tuner.trials("exp-8"), tuner.history("exp-8")) == before
        for days in (-1, float("nan"), 1e30):
            with pytest.raises(UsageError, match="between"):
                tuner.prune(older_than_days=days)
    assert with_samples(database) == [23 / 7, 24.0]


def test_merging_pruned_and_whole_copies_loses_nothing(any_db, source, source_db):
    whole = dump(source_db)
    merged(any_db, source_db)
    with Tuner(any_db) as tuner:
        assert tuner.prune(older_than_days=0).measurements == 4
    merged(source_db, any_db)
    assert merged(any_db, source_db).restored == 4
    assert dump(any_db) == dump(source_db) == whole


def test_the_commands(cli, tmp_path):
    with closing(Database(tmp_path / "source.db")) as source:
        MadeUp(source).trial(32).event("chosen", 64)
        source.write(lambda c: c.execute(db.measurements.update().values(samples_us=[1.5] * 50_000)))
    assert "trials 2," in cli("db", "merge", source.name).stdout
    size_bytes = (tmp_path / "tuner.db").stat().st_size
    assert json.loads(cli("db", "prune", "--older-than", 0, "--json").stdout)["measurements"] == 1
    assert (tmp_path / "tuner.db").stat().st_size < size_bytes - 200_000
