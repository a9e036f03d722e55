"""Timestamps that are missing, stale or in the wrong unit."""

import pytest

from tuner import TunerError
from tuner.device.busy_loop import busy_loop
from tuner.device.device import Device
from tuner.device.runs import Batch, Contents
from tuner.model.case import Case, Tensor
from tuner.model.plan import Plan

CASE = Case("Op", {}, {"y": Tensor((4,), "float32")})
# The long one outlasts any wait for a core on a busy machine.
SHORT, LONG = (Batch(Plan.of(CASE, [busy_loop("y", 60000)] * passes), 1, 1.0) for passes in (1, 12))
METAL = "macos('26.0', 'Apple M4')"


def loaded(device):
    device.load("data", Contents({}, {"y": 16}))
    return device


@pytest.mark.parametrize("fault", ["unresolved(9999)", "unresolved(1)", "period(83.3)", "period(1 / 41.7)"])
def test_with_bad_timestamps_the_host_times_the_study(inject, tuner, fault):
    inject(fault)
    (result,) = tuner.study("a", trials=1)
    assert result.protocol == "warm-host" and result.time_us > 0
    assert {trial.status for trial in tuner.trials("a")} == {"ok"}


@pytest.mark.parametrize("system", [[], [METAL]])
@pytest.mark.parametrize("stale", [1, 9999])
@pytest.mark.parametrize("after", [0, 20])
def test_stamps_that_are_stale_until_completion_give_each_plan_its_own_time(inject, system, stale, after):
    inject(*system, f"unresolved({stale}, early_only=True, after={after})")
    with Device() as device:
        assert loaded(device).adapter.protocol == "warm/1"
        # The two swap places, so a stale pair of stamps is the other's.
        times_us = [(device.time([SHORT, LONG]), device.time([LONG, SHORT])[::-1]) for _ in range(20)]
    for pairs in zip(*times_us, strict=True):
        short_us, long_us = map(min, zip(*pairs[10:], strict=True))
        assert 0 < short_us < long_us / 2


def test_stamps_that_go_stale_for_good_are_discarded(inject):
    inject("unresolved(2, after=20)")
    with Device() as device:
        times_us = [loaded(device).time([SHORT, LONG]) for _ in range(20)]
    assert min(times_us[0]) > 0 and times_us[-1][0] > 0 and times_us[-1][1] == 0


@pytest.mark.parametrize("condition", ["slow_card(6)", "slow_host(0.02)"])
def test_a_sleeping_card_or_a_busy_host_keeps_its_timestamps(inject, condition):
    inject(condition)
    with Device() as device:
        assert device.adapter.protocol == "warm/1"


@pytest.mark.parametrize(("system", "waits"), [([], []), ([METAL], ["on_submitted_work_done_sync"])])
def test_only_metal_pays_for_a_second_round_trip(inject, tmp_path, system, waits):
    log = tmp_path / "log"
    inject(*system, f"round_trips({str(log)!r})")
    with Device() as device:
        loaded(device)
        log.unlink()
        device.time([SHORT, LONG])
    assert log.read_text().split() == [*waits, "map_sync"]


def test_a_restart_never_changes_the_protocol(inject):
    def restarted(device):
        device.close()
        return loaded(device).adapter.protocol

    with Device() as stamped:
        assert stamped.adapter.protocol == "warm/1"
        inject("unresolved(1)")
        with pytest.raises(TunerError, match="have stopped working"):
            restarted(stamped)
    with Device() as hosted:
        assert hosted.adapter.protocol == "warm-host/1"
        inject("period(1)")
        assert restarted(hosted) == "warm-host/1"
