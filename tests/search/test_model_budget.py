"""A study of a model: one budget for all its cases, and the sum at the end."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.guess.made_up_model import spec_case, store, write_specs
from tests.guess.test_guesses import RTX_3090
from tuner import Observer, Tuner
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


def test_cases_get_less_than_was_set_aside_once_the_budget_runs_short():
    assert least_s(1000, 4, ranges=2) == 2
    assert [share_s(left_s, 2, [9, 1]) for left_s in (14, 4, 1, -5)] == [11, 2, 0.5, 0]


@pytest.mark.parametrize(
    ("more", "op", "notice"),
    [
        ([], None, "the budget is for all 2 cases of other and tiny"),
        ([], "Exp", "the budget is for each case; with --model other"),
        ([spec_case("loose", [67], 0)], None, "the budget is for each case; with --model other"),
    ],
)
def test_specs_that_hold_only_models_share_the_budget(tmp_path, monkeypatch, more, op, notice):
    shared, notices = [], []
    cases = [spec_case("one", [64], 1), spec_case("two", [65], 1, model="other"), *more]
    monkeypatch.setattr(
        "tuner.search.runner.tune_all", lambda *given: shared.append(given[4].is_shared) or []
    )
    monkeypatch.setattr(Observer, "notice", lambda _, text: notices.append(text))
    with Tuner(tmp_path / "t.db", spec=write_specs(tmp_path / "specs", Exp=cases)) as tuner:
        tuner.study(op=op, budget_s=60)
    assert shared == ["for all" in notice] and notices[0].startswith(notice)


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


def test_no_case_comes_again_once_the_time_is_up(specs, tmp_path, monkeypatch):
    clock, tune, notices = SimpleNamespace(monotonic=time.monotonic), Study.tune, []
    turns = []

    def cut_short(study, request, deadline):
        turns.append(study.entry.name)
        if len(turns) == 4:
            clock.monotonic = lambda: time.monotonic() + 2000
        return replace(tune(study, request, 0), complete=False)

    monkeypatch.setattr(Study, "tune", cut_short)
    monkeypatch.setattr("tuner.search.budget.time", clock)
    monkeypatch.setattr("tuner.search.budget.SEARCH_SHARE", 0)
    monkeypatch.setattr(Observer, "notice", lambda _, text: notices.append(text))
    with Tuner(tmp_path / "t.db", spec=specs) as tuner:
        tuner.study(op="Exp", model="tiny", budget_s=1000, overrides={"WORKGROUP_SIZE": [256]})
    assert turns[3:] == ["often"] and notices[-1].startswith("the budget was overrun by 1")


def test_a_winner_that_a_second_turn_replaced_has_not_failed(tmp_path, monkeypatch):
    with Tuner(tmp_path / "t.db", spec=write_specs(tmp_path / "specs")) as tuner:
        turns = []
        for size in (128, 256):
            store(tuner, "rows", RTX_3090, size)
            turns += tuner.best("rows")
        rounds = [turns]
        monkeypatch.setattr("tuner.search.runner.tune_all", lambda *_: rounds.pop())
        assert list(tuner.studies(model="tiny", budget_s=60)) == turns


def test_a_study_ends_with_the_sum_and_best_gives_it_again(cli, specs):
    done = cli("study", "--spec", specs, "--model", "tiny", "--budget", 1, "--set", "WORKGROUP_SIZE=256")
    ending = done.stdout[done.stdout.index("tiny on ") :]
    assert "the sum of kernel times over 1,000,002 nodes" in ending
    assert "the sum lacks 2 nodes in 1 case: Odd/odd (there is no kernel for Odd" in ending
    assert "elsewhere" not in done.stdout
    assert cli("best", "--model", "tiny").stdout == ending
    (total,) = json.loads(cli("best", "--model", "tiny", "--json").stdout)
    assert total["ops"][0]["op"] == "Exp" and total["default_us"] > 0
