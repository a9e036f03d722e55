"""Real nights, after each kind of change."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.search.twice import case, write_twice
from tuner import Observer
from tuner.device.device import Device
from tuner.measure import stopwatch
from tuner.nightly.night import maintain
from tuner.store import schema as db
from tuner.web.report import write_report
from tuner.web.views.overview import Filter


def test_a_regression_is_reported_once(edit, cli, tmp_path):
    def night(status, **env):
        command = "nightly", "--kernel", tmp_path / "k", "--db", tmp_path / "t.db"
        return cli(*command, status=status, env=env).stdout

    edit()
    assert "1 tuned" in night(0)
    tuner = edit(again=40)
    assert "slower" in (report := night(3)) and "changed: kernel" in report
    assert "slower" in tuner.best()[0].regression
    # More than other tests can slow lavapipe down, and less than the edit did.
    assert "1 checked" in night(0, TEST_SOFTWARE_MARGIN="9")
    assert [point.event for point in tuner.history("rows")] == ["chosen", "regressed", "kept", "kept"]
    assert tuner.best()[0].regression is None


def test_a_winner_that_no_longer_verifies_leaves_and_is_replaced(edit, cli, tmp_path):
    tuner = edit("twin")
    tuner.study()
    edit("twin", "none")
    shader = tmp_path / "k" / "rows.wgsl.jinja"
    shader.write_text(shader.read_text().replace("// The same work, as another shader.", "sum *= 2.0;"))
    report = cli("nightly", "--kernel", tmp_path / "k", "--db", tmp_path / "t.db", status=3).stdout
    assert "no longer verifies" in report
    assert tuner.best()[0].config["FAULT"] == "none"
    assert [point.event for point in tuner.history("rows")] == ["chosen", "revoked", "chosen"]


@pytest.mark.usefixtures("shared_cores")
def test_a_new_driver_is_measured_anew_and_named_in_the_history(edit):
    tuner = edit()
    tuner.study()
    with Device() as device:
        device._adapter = replace(device.adapter, driver="a newer driver")
        summary = maintain(tuner.query(), device, tuner.catalog, tuner.cases(), Observer())
    assert summary.tuned == ["rows"] and not summary.new_winners
    assert tuner.best()[0].driver == "a newer driver"
    assert [change for point in tuner.history("rows") for change in point.changed] == ["driver"]


def test_nightly_checks_both_limits_profiles(edit):
    tuner = edit("none", "too_wide")
    tuner.study()
    tuner.study(limits="adapter")
    (summary,) = tuner.nightly()
    assert len(summary.checked) + len(summary.regressions) == 2
    assert {point.limits for point in tuner.history("rows") if point.event != "chosen"} == {
        "portable",
        "adapter",
    }


def timed_at(monkeypatch, time_us, throttled=False):
    """A card on which the kernel and the canary take that long, whatever else this machine is doing."""

    def rounds(watch, batches, count):
        watch.throttled = throttled
        floors = {key for key, (plan, *_) in batches.items() if "// right" not in plan.passes[0].wgsl}
        return {key: [5.0 if key in floors else time_us] * count for key in batches}

    monkeypatch.setattr(stopwatch.Stopwatch, "rounds", rounds)
    monkeypatch.setattr(stopwatch.Stopwatch, "canary_us", time_us)


def test_winners_of_older_checks_go_first_at_night_and_raise_no_alarm(anew, tmp_path, monkeypatch):
    folder = write_twice(tmp_path / "k", cases=[case("new"), case("old", 10)])
    timed_at(monkeypatch, 10.0)
    anew(folder).study("new")
    with monkeypatch.context() as patch:
        for module in ("kernel.loading", "store.recorder", "search.contest", "search.journal"):
            patch.setattr(f"tuner.{module}.CHECKER_VERSION", 1)
        anew(folder).study("old")
    tuner = anew(folder)
    assert [result.changed for result in tuner.best()] == [[], ["checks"]]
    (night,) = tuner.nightly(budget_s=0.001)
    assert (night.tuned, night.postponed) == (["old"], ["new"])
    assert not night.regressions
    assert not any(result.stale for result in tuner.best())
    assert tuner.history("old")[1].changed == ["checks"]


def test_a_throttled_result_stands_says_so_and_spoils_no_baseline(anew, tmp_path, monkeypatch):
    def night(time_us, throttled):
        timed_at(monkeypatch, time_us, throttled)
        return tuner.nightly()[0].regressions

    tuner = anew(write_twice(tmp_path / "k"))
    assert not night(10.0, False) and not night(30.0, True) and not night(30.0, True)
    (best,) = tuner.best()
    assert (best.time_us, best.throttled, best.settled) == (30, True, True)
    tuner.export(tmp_path / "out")
    assert '"throttled": true' in (tmp_path / "out" / "manifest.json").read_text()
    write_report(tuner.query(), tmp_path / "report.html", Filter())
    assert "a steady speed below its usual one" in (tmp_path / "report.html").read_text()
    canaries = tuner.query().database.read(lambda c: c.scalars(select(db.events.c.canary_us)).all())
    assert set(canaries) == {10, None}
    assert night(30.0, False)[0].before_us == 10
