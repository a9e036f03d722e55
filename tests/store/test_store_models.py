"""Which cases make up a model, and the sum of their times."""

from dataclasses import replace

import pytest

from tests.guess.made_up_model import FACTS, spec_case, store, write_specs
from tests.guess.test_guesses import RADEON, RTX_3090
from tests.store.made_up import dump
from tuner import Tuner, TunerError
from tuner.errors import UsageError
from tuner.model.display import model_marks
from tuner.model.makeup import makeups_in
from tuner.store.models import store_models


def remember(db, spec, *tuned, adapter=RTX_3090):
    with Tuner(db, spec=spec) as tuner:
        store_models(tuner.query(create=True).database, makeups_in(tuner.cases()))
        for name in tuned:
            store(tuner, name, adapter)


def sums(db, model="tiny", **options):
    with Tuner(db) as tuner:
        return tuner.model_times(model, **options)


def test_the_sum_weighs_each_case_by_its_nodes(any_db, tmp_path):
    remember(any_db, write_specs(tmp_path / "specs"), "rows", "fixed", "scores")
    largest, *smaller = sums(any_db)
    assert largest.time_us == pytest.approx((6 * 256 * 24 + 2 * 35 + 3 * 4 * 64 * 64) / 1000)
    assert largest.default_us == pytest.approx(2 * largest.time_us)
    assert [(one.op, one.nodes) for one in largest.ops] == [("Softmax", 3), ("Exp", 8)]
    assert sum(one.share for one in largest.cases) == pytest.approx(1)
    assert list(model_marks(largest)) == ["uncovered"]
    assert [(one.sizes["T"], one.interpolated) for one in smaller] == [(16, True), (4, True), (1, False)]
    (chosen,) = sums(any_db, dims={"B": 3, "T": 5})
    assert next(one.time_us for one in chosen.cases if one.case == "rows") == pytest.approx(
        6 * 15 * 24 / 1000
    )
    assert sums(any_db, None) == [largest]


def test_a_sum_names_what_it_lacks(tmp_path):
    db, specs = tmp_path / "t.db", write_specs(tmp_path / "specs")
    remember(db, specs / "Exp.json", "fixed")
    first = sums(db)[0]
    assert ([one.case for one in first.missing], first.unseen) == (["rows"], 1)
    assert (
        "6 nodes in 1 case: Exp/rows (not tuned), and 1 case in spec files"
        in model_marks(first)["incomplete"]
    )
    remember(db, specs)
    before = dump(db)
    remember(db, specs / "Softmax.json")
    assert dump(db) == before
    assert [(one.case, one.nodes) for one in sums(db)[0].missing] == [("rows", 6), ("scores", 3)]


def test_a_new_import_replaces_the_list_and_merges_agree(tmp_path):
    old, new, cases = tmp_path / "old.db", tmp_path / "new.db", [spec_case("fixed", [1, 5, 7], 9)]
    remember(old, write_specs(tmp_path / "first"), "fixed")
    new.write_bytes(old.read_bytes())
    again = write_specs(tmp_path / "again", facts={"cases": 1}, Exp=cases)
    with Tuner(old, spec=again) as tuner:
        assert tuner.model_times("tiny")[0].nodes == 9
    remember(new, again, "fixed", adapter=RADEON)
    for target, source in ((new, old), (old, new)):
        with Tuner(target) as tuner:
            tuner.merge(source)
        assert [(one.nodes, one.sizes, one.missing) for one in sums(target)] == [(9, {}, [])] * 2
    assert dump(old) == dump(new) and len(dump(old)["tuner_models"]) == 2


def test_a_models_dims_follow_from_its_cases_unless_the_specs_list_them(tmp_path):
    def makeup(facts, **more):
        cases = [
            spec_case("a", ["N"], 1, dims={"N": [1, 9]}, **more),
            spec_case("b", ["N"], 1, dims={"N": [2, 99]}),
        ]
        return makeups_in(Tuner(spec=write_specs(tmp_path, facts=facts, Exp=cases)).cases())["tiny"]

    assert makeup({}).dims == {"N": [2, 9]}
    unrelated = makeup(FACTS)
    assert [member.sizes for member in unrelated.members] == [{"N": 9}, {"N": 99}]
    assert type(unrelated).from_json(unrelated.to_json()) == unrelated != replace(unrelated, unseen=0)
    with pytest.raises(UsageError, match="Exp/a: `derived` uses S, which is no dim of tiny"):
        makeup(FACTS, derived={"N": "B*S"})


def test_a_case_must_reach_the_models_largest_sizes(tmp_path):
    short = spec_case("rows", ["N", 24], 1, dims={"N": [1, 64]}, derived={"N": "B*T"})
    with Tuner(tmp_path / "tuner.db", spec=write_specs(tmp_path / "specs", Exp=[short])) as tuner:
        tuner.query(create=True)
        with pytest.raises(UsageError, match="Exp/rows: N ends at 64, but reaches 256 in tiny"):
            tuner.model_times("tiny")


def test_bad_questions_are_refused(tmp_path):
    remember(db := tmp_path / "t.db", write_specs(tmp_path / "specs"), "fixed")
    with pytest.raises(UsageError, match="did you mean 'tiny'"):
        sums(db, "tinny")
    with pytest.raises(UsageError, match="T is a whole number from 1 to 64"):
        sums(db, dims={"T": 65})
    with pytest.raises(TunerError, match="no winner for a case of tiny on an adapter that matches 'amd'"):
        sums(db, adapter="amd")
