"""What release 0.1.0 stored opens whole. `write_0002.py` tells what the small database holds."""

import json
import shutil

import pytest

from tests.release.stored import HERE, ROOT, copy_as, plain, rows_of, unpack
from tests.store.made_up import MadeUp, under
from tuner import Tuner
from tuner.web.report import write_report
from tuner.web.views.overview import Filter

ANSWERS = json.loads((HERE / "0002.json").read_text())
SHARED = ROOT.parent / "shared" / "released"
# These follow the kernels and the checks of today.
STALENESS = ("stale", "changed")


def opened(file, target, way):
    tuner = Tuner(target)
    if way == "merged":
        tuner.merge(file)
    elif target.startswith("postgresql"):
        copy_as("0002", file, target)
        tuner.upgrade()
    else:
        shutil.copy(file, target)
    return tuner


def assert_same(records, released, without=()):
    """New keys may have come since."""
    found = json.loads(json.dumps([record.to_json() for record in records]))
    keys = [key for key in released[0] if key not in without]
    assert [[one[key] for key in keys] for one in found] == [[one[key] for key in keys] for one in released]


def assert_plans_hash_to_their_ids(tuner, rows):
    ids = [row[0] for row in rows["tuner_plans"]]
    assert {key: plan.id for key, plan in tuner.query().plans(ids).items()} == {key: key for key in ids}


def assert_exported(tuner, out):
    tuner.export(out)
    ops = json.loads((out / "manifest.json").read_text())["ops"]
    cases = [case for op in ops.values() for case in op["cases"]]
    assert sorted((case["name"], choice["plan"]) for case in cases for choice in case["choices"]) == sorted(
        (result.case, result.plan_id) for result in tuner.best()
    )
    for choice in (choice for case in cases for choice in (*case["choices"], case["fallback"])):
        assert choice["checked_on"] == []
        assert "checks" in choice["changed"] or choice["source"] != "measured"
    assert any("checks" in case["fallback"]["changed"] for case in cases)


@pytest.mark.parametrize("way", ["migrated", "merged"])
def test_the_small_database_opens_whole(any_db, way, tmp_path):
    file = unpack(HERE / "0002.db.xz", tmp_path / "released.db")
    rows = rows_of(file, like=file)
    with opened(file, any_db, way) as tuner:
        assert_same(tuner.best(), ANSWERS["best"], without=STALENESS)
        assert [result.case for result in tuner.best() if "driver" in result.changed] == ["abs"]
        assert all("checks" in result.changed for result in tuner.best())
        for name in ANSWERS["trials"]:
            assert_same(tuner.trials(name), ANSWERS["trials"][name])
            assert_same(tuner.history(name), ANSWERS["history"][name])
        assert_plans_hash_to_their_ids(tuner, rows)
        assert_exported(tuner, tmp_path / "out")
    assert rows_of(any_db, like=file) == rows == rows_of(file, like=file)


@pytest.mark.parametrize("way", ["migrated", "merged"])
def test_its_classes_are_wgpus_and_other_engines_join_them(any_db, way, tmp_path):
    file = unpack(HERE / "0002.db.xz", tmp_path / "released.db")
    with opened(file, any_db, way) as tuner, Tuner(tmp_path / "copy.db") as copy:
        released, classes = tuner.best(), tuner.query().snapshot().classes
        assert sorted(classes) == [row[0] for row in rows_of(file, like=file)["tuner_classes"]]
        assert {(result.engine, result.invited) for result in released} == {("wgpu", False)}
        added = [under("dawn"), under("safari", name="phone", visitor="1")]
        for adapter in added:
            MadeUp(tuner.query().database, adapter).event("chosen", 64)
        assert tuner.best()[: len(released)] == released
        copy.merge(any_db)
        assert copy.best() == tuner.best()
        assert list(copy.query().snapshot().classes.values()) == [*classes.values(), *(a.kind for a in added)]


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize(
    ("any_db", "way"), [("sqlite", "migrated"), ("postgresql", "merged")], indirect=["any_db"]
)
def test_a_database_from_an_h100_opens_whole(any_db, way, tmp_path):
    file = unpack(SHARED / "0002-h100.db.xz", tmp_path / "released.db")
    rows, released = rows_of(file, like=file), json.loads((SHARED / "0002-h100.best.json").read_text())
    with opened(file, any_db, way) as tuner:
        best = tuner.best()
        assert_same(best, released, STALENESS)
        for result in best[::20]:
            label = f"{result.op}/{result.case}"
            assert len(tuner.trials(label)) == result.trials
            assert tuner.history(label)[-1].plan_id == result.plan_id
        assert_plans_hash_to_their_ids(tuner, rows)
        assert_exported(tuner, tmp_path / "out")
    assert rows_of(any_db, like=file) == rows


def test_the_report_says_that_its_floors_may_lack_the_arithmetic(tmp_path):
    with Tuner(unpack(HERE / "0002.db.xz", tmp_path / "released.db")) as tuner:
        write_report(tuner.query(), tmp_path / "report.html", Filter())
    # In the overview, and in the studies.
    assert (tmp_path / "report.html").read_text().count("may leave out the arithmetic") > 1


def test_a_winner_that_was_revoked_by_a_clock_that_was_behind_is_gone(tmp_path):
    file = unpack(HERE / "0002.db.xz", tmp_path / "released.db")
    early = "'00' || substr(id, 3)"
    with plain(file) as connection:
        for statement in (
            "DELETE FROM tuner_events WHERE kind = 'chosen' AND winner LIKE '%\"none\"%'",
            f"UPDATE tuner_events SET id = {early} WHERE kind = 'revoked'",
            f"UPDATE tuner_verdicts SET id = {early} WHERE status = 'wrong'",
        ):
            assert connection.exec_driver_sql(statement).rowcount
    with Tuner(file) as tuner:
        assert {result.op for result in tuner.best()} == {"Abs", "Exp"}
