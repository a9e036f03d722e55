"""The statistics, the race and the canary, on synthetic noise, drift and clock steps."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.kernel.plan import Plan
from tuner.search.race import race
from tuner.search.recheck import is_slower
from tuner.search.stats import median_interval, ratio, summarise
from tuner.search.stopwatch import Canary, Stopwatch, repeats_for
from tuner.spec.case import Case, Tensor
from tuner.store.records import Winner

CLOCKS = {
    "steady": lambda tick: 1.0,
    "drift": lambda tick: 1 + tick / 400,
    "steps": lambda tick: 1.9 if tick // 40 % 2 else 1.0,
}


def machine(true_us, clock, seed, noise=0.004):
    """Shuffled rounds with noise, rare spikes and a changing clock."""
    draw, ticks = random.Random(seed), itertools.count()

    def measure(keys, rounds):
        samples = {key: [] for key in keys}
        for _ in range(rounds):
            for key in draw.sample(list(keys), len(keys)):
                spike = 3 if draw.random() < 0.03 else 1
                samples[key].append(true_us[key] * clock(next(ticks)) * draw.lognormvariate(0, noise) * spike)
        return samples

    return measure


@pytest.mark.parametrize("count", [6, 12, 20, 60])
def test_the_interval_holds_the_median_95_times_in_100(count):
    draw = random.Random(count)
    intervals = [median_interval([draw.lognormvariate(0, 1) for _ in range(count)]) for _ in range(2000)]
    assert 0.94 < sum(low <= 1 <= high for _, low, high in intervals) / 2000 < 0.99


@given(st.lists(st.floats(-5, 5) | st.just(math.nan), max_size=30))
def test_timings_of_zero_or_less_are_discarded_and_counted(samples):
    timing, good = summarise(samples), [sample for sample in samples if sample > 0]
    if good:
        assert 0 < timing.low_us <= timing.time_us <= timing.high_us
        assert (len(timing.samples_us), timing.discarded) == (len(good), len(samples) - len(good))
    else:
        assert timing is None


def test_a_candidate_with_zero_timings_cannot_win():
    finish = race(
        ["zero", "real"], None, lambda keys, n: {k: [0.0 if k == "zero" else 5.0] * n for k in keys}, 12
    )
    assert finish.winner == "real"


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_race_finds_a_winner_within_one_percent(clock):
    true_us = {f"c{i}": 10 * (1 + 0.006 * i) for i in reversed(range(10))}
    winners = [
        race(list(true_us), None, machine(true_us, CLOCKS[clock], seed), 18).winner for seed in range(100)
    ]
    assert sum(true_us[winner] <= 10.1 for winner in winners) >= 97


def test_the_clearly_slow_are_dropped_early_and_ties_are_named():
    true_us = {"slow": 12.0, "a": 10.0, "b": 10.01}
    finish = race(list(true_us), None, machine(true_us, CLOCKS["steady"], 1), 18)
    assert {finish.winner, *finish.ties} == {"a", "b"}
    assert len(finish.samples["slow"]) < len(finish.samples["a"])


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_incumbent_stays_until_it_is_clearly_beaten(clock):
    def wins(challenger_us):
        true_us = {"old": 10.0, "new": challenger_us, "other": 10.0}
        return sum(
            race(list(true_us), "old", machine(true_us, CLOCKS[clock], s), 18).winner != "old"
            for s in range(100)
        )

    assert wins(9.97) == 0
    assert wins(9.5) >= 97


def test_too_few_rounds_decide_nothing():
    assert ratio([1.0] * 5, [9.0] * 5).verdict() == "tie"
    assert ratio([1.0] * 6, [9.0] * 6).verdict() == "faster"


@pytest.mark.parametrize(("time_us", "repeats"), [(2, 32), (31, 32), (47, 16), (600, 1), (1e6, 1)])
def test_short_kernels_are_batched(time_us, repeats):
    assert repeats_for(time_us) == repeats


def timed_under(slowdown, awake_us, patience_s=0.2):
    case = Case("Op", {}, {"y": Tensor((4,), "float32")})
    plan, ticks = Plan.of(case, []), itertools.count()
    stopwatch = Stopwatch(
        lambda batches: [(10.0 if each is plan else 90.0) * slowdown(next(ticks)) for each, _, _ in batches],
        case,
        Canary(awake_us),
        patience_s,
    )
    return stopwatch.rounds({"a": (plan, 1, 10.0)}, 10)["a"], stopwatch.settled


@pytest.mark.parametrize("awake_us", [90.0, None])
def test_rounds_on_a_sleeping_card_are_measured_again(awake_us):
    assert timed_under(lambda tick: 5.5 if tick < 14 else 1, awake_us) == ([10.0] * 10, True)


def test_rounds_on_a_card_that_is_shared_for_a_while_are_measured_again():
    assert timed_under(lambda tick: 3 if 7 <= tick < 50 else 1, 90.0) == ([10.0] * 10, True)


def test_one_boosted_round_does_not_spoil_the_others():
    assert timed_under(lambda tick: 0.85 if tick < 3 else 1, 90.0)[1]


def test_a_card_that_stays_slow_is_unsettled_however_steady():
    assert timed_under(lambda tick: 2, 90.0, patience_s=0.01) == ([20.0] * 10, False)


def winner(time_us, floor_us):
    return Winner(
        {}, "", time_us, time_us * 0.997, time_us * 1.003, floor_us, None, [], True, True, 0, "", "", "", ""
    )


@pytest.mark.parametrize(
    ("before", "now", "software", "alarm"),
    [
        ((47, 46), (48, 46), False, False),
        ((47, 46), (51.7, 46), False, True),
        ((47, 46), (52, 51), False, True),
        ((3.5, 3.4), (3.85, 3.4), False, True),
        ((3.5, 3.4), (3.75, 3.65), False, False),
        ((900, 400), (2700, 1200), True, False),
        ((900, 400), (2700, 400), True, True),
    ],
)
def test_regressions(before, now, software, alarm):
    assert is_slower([winner(*before)] * 3, winner(*now), software) == alarm
