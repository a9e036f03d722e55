"""How a device's budget is shared among its cases."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.guess.made_up_model import spec_case, write_specs
from tuner import Observer, Tuner
from tuner.invite.agenda import LEAST_SHARE_S, Agenda
from tuner.invite.work import Work
from tuner.search.options import Options

SQUARE = {"dtype": "float32", "shape": [1024, 1024]}
PRODUCT = {"name": "product", "inputs": {"a": SQUARE, "b": SQUARE}, "outputs": {"y": SQUARE}}


@pytest.fixture(scope="module")
def shares(tmp_path_factory):
    """Gives each case's share, in their order, where each takes all of it."""
    specs = write_specs(
        tmp_path_factory.mktemp("agenda") / "specs",
        facts={"cases": 4},
        Exp=[spec_case("light", [64], 1), spec_case("long", [1 << 22], 1), spec_case("often", [1 << 20], 8)],
        MatMul=[PRODUCT | {"models": {"tiny": 1}}],
    )
    tuner = Tuner(spec=specs)
    entries = tuner.cases()

    def of(**options):
        work = Work.of(tuner.catalog, entries, Options(**options), 60, tuner.query, Observer())
        agenda, found = Agenda(work, lambda item: None), {}
        for entry in agenda.pending:
            found[entry.name] = agenda.share_s
            agenda.spend(agenda.share_s if options.get("budget_s") else 1)
            agenda.skip(entry, "done")
        return found

    return of


def test_a_models_cases_go_by_their_bytes_their_arithmetic_and_their_nodes(shares):
    found = shares(models=["tiny"], budget_s=1000)
    assert list(found) == ["product", "often", "long", "light"]
    assert found["often"] - LEAST_SHARE_S == pytest.approx(2 * (found["long"] - LEAST_SHARE_S))
    assert found["light"] == pytest.approx(LEAST_SHARE_S, rel=0.01)


def test_other_cases_keep_their_order_and_share_evenly(shares):
    found = shares(budget_s=100)
    assert list(found) == ["light", "long", "often", "product"]
    assert list(found.values()) == pytest.approx([25] * 4)


@pytest.mark.parametrize("models", [[], ["tiny"]])
def test_without_a_budget_no_case_has_a_deadline(shares, models):
    assert set(shares(models=models).values()) == {math.inf}


@given(budget_s=st.floats(1e-3, 1e5), models=st.sampled_from([[], ["tiny"]]))
def test_the_shares_use_the_whole_budget_and_the_first_is_worth_its_traffic(shares, budget_s, models):
    found = list(shares(models=models, budget_s=budget_s).values())
    assert sum(found) == pytest.approx(budget_s) and min(found) >= 0
    assert found[0] >= min(budget_s, LEAST_SHARE_S)
