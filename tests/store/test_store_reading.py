"""The quick ways to read rows give what the plain ways give."""

import json
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from tests.store.made_up import CARD, NEW_DRIVER, OTHER_CARD, MadeUp
from tuner.store.briefs import BriefTrial
from tuner.store.database import Database
from tuner.store.query import Query
from tuner.store.ranking import safest_first
from tuner.store.records import Verdict
from tuner.store.rows import parsed


def test_brief_trials_agree_with_trials(any_db):
    with closing(Database(any_db)) as database:
        study = MadeUp(database).trial(32, 9).trial(64, 5).trial(64, 7).trial(96, 4).trial(128, 6).commit()
        study.trial(96, 4, Verdict("wrong", "hard", detail={"message": "no"})).commit()
        newer = MadeUp(database, NEW_DRIVER)
        newer.recorder.verdict({"WORKGROUP_SIZE": 128}, newer.plan(128), Verdict("ok", "hard"))
        newer.commit()
        MadeUp(database, OTHER_CARD).trial(32, 3).commit()
        query, case_id = Query(database), study.entry.case.id
        studies = query.brief_trials(case_id, [CARD.kind.id, OTHER_CARD.kind.id])
        assert [[one.time_us for one in each] for each in studies.values()] == [[9, 7, 4, None], [3]]
        for class_id, outcomes in studies.items():
            trials = sorted(query.study_trials(case_id, class_id), key=lambda trial: trial.measured_at)
            for name in set(BriefTrial._fields) - {"config_json", "check_id"}:
                assert [getattr(one, name) for one in outcomes] == [getattr(one, name) for one in trials]


def test_failures_that_are_read_together_stay_with_their_op_and_follow_a_write(any_db):
    with closing(Database(any_db)) as database:
        study, query, wrong = MadeUp(database), Query(database), Verdict("wrong", "hard", detail={})
        for sizes in ([32], [32, 64]):
            study.trial(sizes[-1], 4, wrong).commit()
            query.load_failed(["Abs", "Exp"])
            assert sorted(one["WORKGROUP_SIZE"] for one in query.failed_configs("Exp")) == sizes
            assert query.failed_plans(study.entry.case) == {study.plan(size).id for size in sizes}
            assert query.failed_configs("Abs") == []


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
