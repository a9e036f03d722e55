"""The quick ways to read rows give what the plain ways give."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select, update

from tests.store.made_up import CARD, NEW_DRIVER, OTHER_CARD, MadeUp
from tuner.kernel.scaffold import write_starter
from tuner.kernel.source import read_source
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.outcomes import Outcome, safest_first
from tuner.store.query import Query
from tuner.store.records import Verdict
from tuner.store.rows import parsed


def test_outcomes_agree_with_trials(any_db):
    with closing(Database(any_db)) as database:
        study = MadeUp(database).trial(32, 9).trial(64, 5).trial(64, 7).trial(96, 4).trial(128, 6).commit()
        study.trial(96, 4, Verdict("wrong", "hard", detail={"message": "no"})).commit()
        newer = MadeUp(database, NEW_DRIVER)
        newer.ledger.verdict({"WORKGROUP_SIZE": 128}, newer.plan(128), Verdict("ok", "hard"))
        newer.commit()
        MadeUp(database, OTHER_CARD).trial(32, 3).commit()
        query, case_id = Query(database), study.entry.case.id
        studies = query.outcomes(case_id, [CARD.kind.id, OTHER_CARD.kind.id])
        assert [[one.time_us for one in each] for each in studies.values()] == [[9, 7, 4, None], [3]]
        for class_id, outcomes in studies.items():
            trials = sorted(query.study_trials(case_id, class_id), key=lambda trial: trial.measured_at)
            for name in set(Outcome._fields) - {"config_json"}:
                assert [getattr(one, name) for one in outcomes] == [getattr(one, name) for one in trials]


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([1.0, 2.0, 3.0, 8.0])), max_size=4))
def test_the_safest_is_in_the_most_studies_and_then_the_least_slow(studies):
    def rank(key):
        factors = [times[key] / min(times.values()) for times in studies if key in times]
        return -len(factors), max(factors), key

    expected = sorted(map(rank, set().union(*studies)))
    assert [(-one.studies, one.worst, one.key) for one in safest_first(studies)] == expected


def test_all_that_json_writes_is_read():
    values = [{"message": "µ \udcff"}, float("inf"), 0.1]
    assert parsed([*map(json.dumps, values), None]) == [*values, None]


@pytest.mark.parametrize("has_hash", [True, False])
def test_a_kernel_is_parsed_only_if_its_files_differ_from_the_winners(tmp_path, monkeypatch, has_hash):
    write_starter(folder := tmp_path / "mine")
    source, code = read_source(str(folder)), folder / "kernel.py"
    with closing(Database(tmp_path / "t.db")) as database:
        study = MadeUp(database).trial(64)
        origin = {"kernel_location": str(folder), "kernel_source": source.whole, "kernel_files": source.files}
        study.ledger.event("chosen", "portable", replace(study.winner(64, 10), **origin))
        study.commit()
        if not has_hash:
            winner = database.read(lambda connection: connection.scalar(select(db.standings.c.winner)))
            del winner["kernel_files"]
            database.write(lambda connection: connection.execute(update(db.standings).values(winner=winner)))
        with monkeypatch.context() as patch:
            if has_hash:
                patch.delattr("tuner.kernel.source._code_id")
            assert not Query(database).best()[0].stale

        monkeypatch.setattr("tuner.store.cache.SOURCE_CACHE_S", 0)
        query = Query(database)
        for line, changed in (("", []), ("# a comment\n", []), ("LIMIT = 1\n", ["kernel"])):
            code.write_text(code.read_text() + line)
            assert query.best()[0].changed == changed
