"""Really faulty kernels and really killed processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from tests.search.faulty import write_kernel
from tuner import Observer, Tuner, TunerError
from tuner.device.device import Device
from tuner.search import finals, runner
from tuner.search.options import Options


class Listener(Observer):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)


def tuned(tmp_path, faults, observer=None, **options):
    with Tuner(tmp_path / "t.db", kernel=write_kernel(tmp_path / "k", faults), observer=observer) as tuner:
        (result,) = tuner.study(**options)
        return result, {trial.config["FAULT"]: trial for trial in tuner.trials("rows")}


def test_faulty_configs_never_win(tmp_path):
    listener = Listener()
    result, trials = tuned(
        tmp_path, ["none", "half", "drops_last", "typo", "crawl", "endless", "too_wide"], listener
    )
    assert result.config["FAULT"] == "none" and trials["none"].checked == "confirmed"
    assert "too_wide" not in trials

    half = trials["half"]
    assert half.status == "wrong" and half.time_us is None
    assert (half.detail["first_bad_index"], half.detail["bad_count"], half.detail["got"]) == (128, 128, "nan")
    assert half.detail["expected"] == pytest.approx(6.38, abs=0.1)
    assert (trials["drops_last"].status, trials["drops_last"].checked) == ("wrong", "hard")

    assert trials["typo"].status == "compile_error"
    assert (
        "wgsl:15:" in trials["typo"].detail["message"] and "sum = summ;" in trials["typo"].detail["message"]
    )
    assert (trials["crawl"].status, trials["crawl"].measurements) == ("too_slow", 1)
    assert trials["endless"].status == "too_slow" and trials["endless"].time_us is None
    assert [text for text in listener.notices if "wrong" in text] == [
        "rows: 2 wrong, 1 compile_error; `tuner trials` has the causes"
    ]


@pytest.mark.parametrize(
    ("stalls_us", "status"),
    [([40e3] * 5, "ok"), ([200e3], "ok"), ([40e3] * 6, "too_slow"), ([200e3] * 2, "too_slow")],
)
def test_a_good_config_outlasts_a_few_stalls(tmp_path, monkeypatch, stalls_us, status):
    probes, left_us = Device.probes, list(stalls_us)

    def stalling(self, plans, *arguments, **options):
        found = probes(self, plans, *arguments, **options)
        for number, probe in found.items():
            stalled = left_us and "The same work" in plans[number].passes[0].wgsl
            found[number] = replace(probe, time_us=left_us.pop() if stalled else 1e3)
        return found

    monkeypatch.setattr(Device, "probes", stalling)
    _, trials = tuned(tmp_path, ["none", "twin"])
    assert (trials["twin"].status, left_us) == (status, [])


def test_a_hopeless_default_is_spared_the_strict_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(finals, "HARD_US", 0)
    result, trials = tuned(tmp_path, ["crawl", "none"])
    assert (trials["crawl"].checked, trials["none"].checked) == ("data", "confirmed")
    assert result.default_us > 10 * result.time_us


def test_an_abort_or_a_hang_costs_one_trial_and_gets_one_more_try(tmp_path):
    faults = ["none", "abort", "hang", "twin"]
    result, trials = tuned(tmp_path, faults, timeout_s=3)
    assert [trials[fault].status for fault in faults] == ["ok", "crashed", "timeout", "ok"]
    assert result.verified and result.new_trials == 4
    assert [tuned(tmp_path, faults, timeout_s=3)[0].new_trials for _ in range(2)] == [2, 0]


def test_when_nothing_passes_the_error_shows_why(tmp_path):
    with pytest.raises(TunerError, match=r"(?s)no config passed: 1 compile_error.*summ"):
        tuned(tmp_path, ["typo"])


def test_a_bound_still_leaves_a_verified_winner(tmp_path):
    result, trials = tuned(tmp_path, ["half", "typo", "none", "twin"], trials=1, budget_s=0.001)
    assert result.verified and not result.complete and len(trials) < 4


def test_a_device_process_killed_from_outside_blames_no_config(tmp_path):
    before = set(psutil.Process().children())

    class Killer(Observer):
        def stored(self, count, best_us):
            for child in set(psutil.Process().children()) - before:
                os.kill(child.pid, signal.SIGKILL)

    result, trials = tuned(tmp_path, ["none", "twin"], Killer())
    assert result.verified and {trial.status for trial in trials.values()} == {"ok"}


def test_the_read_back_catches_what_the_gpu_checker_misses(tmp_path, monkeypatch):
    from tuner.measure.verify import bounds

    real = bounds.Expectation
    monkeypatch.setattr(bounds, "Expectation", lambda v, a, _, *rest, **more: real(v, a, 1e9, *rest, **more))
    with Tuner(tmp_path / "t.db", kernel=write_kernel(tmp_path / "k", offset=" + 1.0")) as tuner:
        with pytest.raises(TunerError, match="1 wrong"):
            tuner.study()
        assert [(trial.status, trial.checked) for trial in tuner.trials("rows")] == [("wrong", "confirmed")]


def test_two_studies_take_turns_and_share_the_work(tmp_path):
    write_kernel(tmp_path / "k", ["none", "twin"])

    def study(_):
        with Tuner(tmp_path / "t.db", kernel=tmp_path / "k") as tuner:
            return tuner.study()[0].new_trials

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(study, range(2))) == [0, 2]


def test_without_timestamps_the_host_times_and_says_so(tmp_path):
    with Tuner(tmp_path / "t.db", kernel=write_kernel(tmp_path / "k")) as tuner:
        (stamped,) = tuner.study()
        with Device(without=["timestamp-query"]) as device:
            (hosted,) = runner.tune_all(
                tuner.query, device, tuner.catalog, tuner.cases(), Options(), Observer()
            )
    assert (stamped.protocol, hosted.protocol) == ("warm", "warm-host")
    assert hosted.new_trials == 1 and hosted.time_us > 0


@pytest.mark.parametrize("settled", [True, False])
def test_an_unsettled_result_does_not_displace_a_good_one(tmp_path, monkeypatch, settled):
    from tuner.measure import stopwatch

    with Tuner(tmp_path / "t.db", kernel=write_kernel(tmp_path / "k", ["slow", "none"])) as tuner:
        tuner.study(overrides={"FAULT": ["slow"]})
        # The real canary, held to a time that no card reaches, or to any time at all.
        real = stopwatch.Stopwatch
        monkeypatch.setattr(stopwatch, "CANARY_TOLERANCE", 1e9 if settled else 0.01)
        monkeypatch.setattr(
            "tuner.measure.bench.Stopwatch", lambda run, case, _: real(run, case, stopwatch.Canary(), 0)
        )
        (result,) = tuner.study()
        assert (result.config["FAULT"], result.settled) == ("none" if settled else "slow", True)
        assert tuner.history("rows")[-1].event == ("chosen" if settled else "unsettled")


@pytest.mark.parametrize("trials", [None, 1])
def test_a_fast_config_that_fails_late_does_not_block_a_slow_right_one(tmp_path, trials):
    result, found = tuned(tmp_path, ["drops_last", "slow"], trials=trials)
    assert (result.config["FAULT"], found["drops_last"].status) == ("slow", "wrong")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"UNUSED": [0]', '"UNUSED": 4', "UNUSED must be a list"),
        ("KERNELS", "KERNEL", "must set KERNELS"),
        ("np.log(", "np.lg(", r"kernel.py, line \d+: AttributeError"),
        ("axis=1", "axis=0", r"the reference gives shape \[500\]"),
        ("rows.wgsl.jinja", "absent.wgsl", "absent.wgsl"),
    ],
)
def test_a_mistake_in_a_kernels_python_is_named(tmp_path, old, new, message):
    module = write_kernel(tmp_path / "k") / "kernel.py"
    module.write_text(module.read_text().replace(old, new))
    with Tuner(tmp_path / "t.db", kernel=tmp_path / "k") as tuner, pytest.raises(TunerError, match=message):
        tuner.study()


def test_a_study_says_that_the_default_config_failed(tmp_path, one_device):
    result, _ = tuned(tmp_path, ["half", "none"], listener := Listener())
    assert (result.config["FAULT"], result.default_us) == ("none", None)
    assert "rows: 1 wrong, including the default config; `tuner trials` has the causes" in listener.notices
