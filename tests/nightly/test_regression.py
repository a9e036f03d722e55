"""The judgement of a recheck, on made-up events."""

from dataclasses import replace

import pytest

from tests.search.rows import event, winner
from tests.store.made_up import CARD, NEW_DRIVER
from tuner.nightly.regression import (
    HISTORY,
    Slowdown,
    baseline,
    failure_cause,
    has_regressed,
    is_slower,
    needs_second_look,
    slowdown,
    slowdown_cause,
)
from tuner.store.records import Verdict

FIRST_NIGHTS = [event("chosen", winner(1)), event("kept", winner(2))]


def times(events, adapter=CARD):
    return [one.time_us for one in baseline(events, adapter, "portable", adapter.protocol)]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (event("kept", winner(3)), [1, 2, 3]),
        (event("chosen", winner(3)), [3]),
        (event("regressed", winner(3)), [3]),
        (event("revoked", winner(3)), []),
        (event("kept", winner(3), NEW_DRIVER), [3]),
        (event("chosen", winner(3, throttled=True)), []),
    ],
)
def test_what_joins_a_baseline_or_sets_a_new_one(later, expected):
    assert times([*FIRST_NIGHTS, later]) == expected


@pytest.mark.parametrize(
    "later",
    [
        event("reset"),
        event("unsettled", winner(3, settled=False)),
        event("kept", winner(3, throttled=True)),
        event("kept", winner(3, throttled=True), NEW_DRIVER),
        event("kept", winner(3, protocol="warm-host/1")),
        event("chosen", winner(3), replace(CARD, host="another")),
        event("chosen", winner(3), replace(CARD, card=1)),
        event("chosen", winner(3), limits="adapter"),
    ],
)
def test_what_leaves_a_baseline_alone(later):
    assert times([*FIRST_NIGHTS, later]) == [1, 2]


def test_a_new_driver_is_judged_by_the_old_ones_times():
    assert times(FIRST_NIGHTS, NEW_DRIVER) == [1, 2]


def test_a_slow_creep_does_not_drag_the_baseline_along():
    nights = [event("kept", winner(100 + night / 2)) for night in range(20)]
    history = baseline(nights, CARD, "portable", CARD.protocol)
    assert len(history) == HISTORY and has_regressed(history, winner(110), False)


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
def test_what_counts_as_slower(before, now, software, alarm):
    assert is_slower([winner(*before)] * 3, winner(*now), software) == alarm


@pytest.mark.parametrize(
    ("history", "found", "regressed", "again"),
    [
        ([winner(10)], winner(10), False, False),
        ([winner(10)], winner(20), True, True),
        ([winner(10)], winner(20, settled=False), False, False),
        ([winner(10)], winner(20, throttled=True), False, False),
        ([], winner(20), False, False),
        ([], Verdict("crashed"), True, True),
        ([], Verdict("wrong"), True, False),
    ],
)
def test_all_but_a_wrong_result_get_a_second_look_before_an_alarm(history, found, regressed, again):
    assert has_regressed(history, found, False) == regressed
    assert needs_second_look(history, found, False) == again


def test_an_alarm_does_not_imply_that_a_winner_without_a_reference_was_verified():
    wrong = Verdict("wrong", detail={"message": "off"})
    assert failure_cause(wrong, was_verified=True) == "no longer verifies (wrong: off)"
    assert failure_cause(wrong, was_verified=False) == "was never verified, and now fails (wrong: off)"
    assert (
        slowdown_cause(Slowdown(1, 2), verified=False) == "100% slower: 2.00 µs, was 1.00 µs (not verified)"
    )


def ranged(*small_us, floor_us=None):
    """Its first piece has these times, and its second is as ever."""
    timed = [{"sizes": {"T": size}, "piece": 0, "time_us": us} for size, us in enumerate(small_us)]
    timed.append({"sizes": {"T": 512}, "piece": 1, "time_us": 9000})
    return replace(winner(9000), floor_us=floor_us, dims={"T": [0, 512]}, pieces=[{}, {}], timed=timed)


def test_a_piece_regresses_by_half_of_its_sizes():
    history = [ranged(10, 10, 10, 10)]
    assert slowdown(history, ranged(10, 12, 10, 15), False) == (10, 15, " in piece 1 of 2, at T=3")
    assert slowdown(history, ranged(10, 10, 10, 15), False) is None
    assert slowdown(history, ranged(10, 15), False) is None
    assert slowdown(history, ranged(15, 15), False) and slowdown(history, ranged(15), False)
    assert slowdown(history, ranged(*[10.8] * 4), False) is None
    assert slowdown(history, replace(ranged(*[20] * 4), settled=False), False) is None


def test_a_busy_cpu_excuses_a_piece_that_the_floor_keeps_pace_with():
    history = [ranged(1000, floor_us=100)]
    assert slowdown(history, ranged(3000, floor_us=100), True)
    assert not slowdown(history, ranged(3000, floor_us=250), True)
