"""A study of a model: one budget for all its cases, and the sum at the end."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.guess.made_up_model import spec_case, write_specs
from tuner import Tuner
from tuner.errors import UsageError
from tuner.search.budget import least_s, share_s
from tuner.search.study import Study

KNOBS = {"WORKGROUP_SIZE": [64, 256], "VARIANT": ["vec4"], "ITEMS": [1]}


@pytest.fixture
def specs(tmp_path):
    cases = [
        spec_case("light", [64], 1, tunableSpace=KNOBS),
        spec_case("often", [65], 10**6, tunableSpace=KNOBS),
        spec_case("long", [1 << 18], 1, tunableSpace=KNOBS),
        spec_case("elsewhere", [66], 1, model="other"),
    ]
    return write_specs(tmp_path / "specs", facts={"cases": 4}, Exp=cases, Odd=[spec_case("odd", [3], 2)])


@given(st.floats(0, 1e4), st.lists(st.floats(0, 1e9), min_size=1, max_size=40))
def test_the_shares_add_up_to_the_budget_and_follow_the_weights(budget_s, weights):
    weights, left_s, shares = sorted(weights, reverse=True), budget_s, []
    for done in range(len(weights)):
        shares.append(share_s(left_s, least_s(budget_s, len(weights)), weights[done:]))
        left_s -= shares[-1]
    assert left_s == pytest.approx(0, abs=1e-6)
    assert shares[0] >= budget_s / len(weights) - 1e-6
    assert min(shares) >= min(1, budget_s / len(weights) / 2) - 1e-6


def test_the_budget_goes_where_the_time_is(specs, tmp_path, monkeypatch):
    allowed, tune = {}, Study.tune

    def noted(study, request, deadline):
        allowed[study.entry.name] = deadline - time.monotonic()
        # The first runs out of time, and gets what the others leave.
        return tune(study, request, 0 if len(allowed) == 1 else deadline)

    monkeypatch.setattr(Study, "tune", noted)
    monkeypatch.setattr("tuner.search.budget.SEARCH_SHARE", 0)
    with Tuner(tmp_path / "t.db", spec=specs) as tuner:
        outcomes = list(tuner.studies(op="Exp", model="TIN", budget_s=1000))
        assert [(one.case, one.complete) for one in outcomes] == [
            *(("often", False), ("long", True), ("light", True), ("often", True))
        ]
        assert outcomes[-1].new_trials == 2
        assert 500 < allowed["often"] <= 1000
        (total,) = tuner.model_times("tiny")
        assert total.time_us == pytest.approx(
            10**6 * outcomes[-1].time_us + outcomes[1].time_us + outcomes[2].time_us
        )
        assert [one.case for one in total.missing] == ["odd"]
        with pytest.raises(UsageError, match=r"unknown model 'large'; known: other, tiny"):
            tuner.study(model="large")
        with pytest.raises(UsageError, match="none of these cases is in the model other"):
            tuner.study("light", model="other")


def test_a_study_ends_with_the_sum_and_best_gives_it_again(cli, specs):
    done = cli("study", "--spec", specs, "--model", "tiny", "--budget", 1, "--set", "WORKGROUP_SIZE=256")
    ending = done.stdout[done.stdout.index("tiny on ") :]
    assert "the sum of kernel times over 1,000,002 nodes" in ending
    assert "the sum lacks 2 nodes in 1 case: Odd/odd (there is no kernel for Odd" in ending
    assert "elsewhere" not in done.stdout
    assert cli("best", "--model", "tiny").stdout == ending
    (total,) = json.loads(cli("best", "--model", "tiny", "--json").stdout)
    assert total["ops"][0]["op"] == "Exp" and total["default_us"] > 0
