"""Real Chromium pages tune through an invitation."""

import numpy as np
import pytest

from tests.invite.hosting import finish, last_word, open_page, start, until_stalled
from tests.search.ragged import SMALL_RANGE, assert_covers_the_small_range, write_kernel
from tests.search.twice import case
from tuner.invite import line
from tuner.invite.agenda import MAX_LOSSES
from tuner.model.results import StudyResult
from tuner.search.options import Problem
from tuner.store import schema

TWO_CASES = [case("first", 1000), case("second", 2000)]
STALL_IN_SECOND = 'onRun("2000u", stall);'


def test_two_devices_of_one_name_tune_at_once_while_one_is_closed_and_reopened(invite, phone, any_db):
    host, closed, steady = invite("right", "also", cases=TWO_CASES, db=any_db), phone(), phone()
    page = start(closed, host.link, "<b>Pixel</b>", STALL_IN_SECOND)
    until_stalled(page)
    other = start(steady, host.link, "<b>Pixel</b>")
    assert all("as fast as the default" in row for row in finish(other))
    page.close()
    assert not host.left(times=2).finished

    reopened = start(closed, host.link)
    assert all("as fast as the default" in row for row in finish(reopened))
    assert host.left(times=3).finished
    assert sorted(host.tuned()) == ["first", "first", "second", "second"]
    winners = host.tuner.best(adapter="Pixel")
    assert len(winners) == 4 and all(winner.verified and winner.complete for winner in winners)
    assert len({winner.class_id for winner in winners}) == len(host.rows(schema.classes)) == 2
    assert {device for device, _ in host.news} == {"<b>Pixel</b>", "<b>Pixel</b> (2)"}
    assert {trial.status for trial in host.tuner.trials("second")} == {"ok"}


def test_a_page_tunes_a_range_and_its_bug_at_one_size_does_not_win(invite, phone, tmp_path):
    host = invite(folder=write_kernel(tmp_path / "k", **SMALL_RANGE))
    (row,) = finish(start(phone(), host.link, "Pixel"))
    assert "affine1" in row and host.left().finished
    assert_covers_the_small_range(*host.tuner.best(adapter="Pixel"))


AS_HARDWARE = """
for (const [name, value] of Object.entries({isFallbackAdapter: false, architecture: "valhall"})) {
  Object.defineProperty(GPUAdapterInfo.prototype, name, {value});
}
"""


def test_devices_with_real_gpus_do_not_wait_for_each_other(invite, phone):
    host = invite()
    for name in ("One", "Two"):
        until_stalled(start(phone(), host.link, name, AS_HARDWARE + 'onRun("// right", stall);'))
    assert host.heard(str) == ["tuning in chrome on google valhall"] * 2


def test_a_device_is_the_same_class_under_a_later_invitation(invite, phone):
    first, device = invite(), phone()
    finish(start(device, first.link, "Pixel"))
    first.invitation.close()
    later = invite(port=first.invitation.port)
    finish(start(device, later.link))
    assert later.left().finished and later.link != first.link
    assert [result.new_trials for result in first.heard(StudyResult) + later.heard(StudyResult)] == [1, 0]
    assert len(later.rows(schema.classes)) == 1


def test_stop_keeps_what_was_judged_and_blames_nothing_and_start_goes_on(invite, phone):
    host = invite("rough", "stalls", "right")
    page = start(phone(), host.link, "Pixel", 'onRun("// stalls", (gpu) => window.mended || stall(gpu));')
    until_stalled(page)
    page.click("#stop")
    assert host.left().cause == "its visitor pressed Stop"
    assert host.statuses() == {"rough": "wrong"}
    page.evaluate("window.mended = true")
    page.click("#start")
    finish(page)
    assert host.statuses() == {"rough": "wrong", "stalls": "ok", "right": "ok"}


@pytest.mark.parametrize(("fault", "status"), [("(gpu) => gpu.destroy()", "crashed"), ("stall", "timeout")])
def test_a_lost_gpu_or_a_hang_costs_only_its_trial(invite, phone, fault, status):
    host = invite("right", "faulty", "also", timeout_s=5)
    finish(start(phone(), host.link, "Pixel", f'onRun("// faulty", {fault});'))
    assert host.left().finished
    assert host.statuses() == {"right": "ok", "faulty": status, "also": "ok"}


def test_a_page_resumes_by_itself_after_its_connection_drops(invite, phone):
    host = invite("right", "also")
    drop = 'onRun("// also", () => (window.dropped ??= !socket.close(3000)));'
    finish(start(phone(), host.link, "Pixel", drop))
    assert not host.left().finished and host.left(times=2).finished
    assert host.statuses() == {"right": "ok", "also": "ok"}


def test_a_connection_that_falls_silent_is_not_taken_for_a_hang(invite, phone, monkeypatch):
    monkeypatch.setattr(line, "RETURN_S", 0.5)
    host = invite("right", "also", timeout_s=5)
    start(phone(), host.link, "Pixel", 'onRun("// also", () => (socket.send = socket.onclose = () => {}));')
    assert host.left().cause == "it has stopped answering"
    assert host.statuses() == {"right": "ok"}


def test_a_case_that_keeps_killing_the_tab_is_given_up(invite, phone):
    host, device = invite(cases=TWO_CASES[::-1]), phone()
    for count in range(MAX_LOSSES):
        until_stalled(page := start(device, host.link, "Pixel", STALL_IN_SECOND))
        page.close()
        host.left(times=count + 1)
    lost, tuned = finish(start(device, host.link, script=STALL_IN_SECOND))
    assert "skipped" in lost and "lost 3 times" in lost and "tuned" in tuned


def test_a_second_tab_takes_over(invite, phone):
    host, device = invite(cases=TWO_CASES), phone()
    until_stalled(first := start(device, host.link, "Pixel", STALL_IN_SECOND))
    second = start(device, host.link, "Another name")
    assert "another tab" in last_word(first)
    finish(second)
    assert host.left(times=2).finished and host.tuned("Pixel") == ["first", "second"]


HIDES_AND_MISTIMES = """
let [stamps, reads] = [0, 0];
window.spoiled = 0;
around(GPUCommandEncoder, "resolveQuerySet", (resolve, set, first, count) => ((stamps = count), resolve()));
around(GPUBuffer, "getMappedRange", (get) => {
  const [range, count] = [get(), stamps];
  stamps = 0;
  if (count && document.querySelector("li.tuning") && ++reads % 5 === 0 && spoiled < 30) {
    const ticks = new BigUint64Array(range, 0, count);
    for (let end = 1; end < count; end += 2) ticks[end] = ticks[end - 1] + 1n;
    spoiled++;
    setHidden(true);
    setTimeout(() => setHidden(false), 20);
  }
  return range;
});
"""


def test_times_from_a_hidden_tab_are_discarded(invite, phone):
    host = invite("right", "also", cases=TWO_CASES)
    finish(page := start(phone(), host.link, "Pixel", HIDES_AND_MISTIMES))
    assert page.evaluate("spoiled") >= 4
    samples_us = np.concatenate([row.samples_us for row in host.rows(schema.measurements)])
    assert samples_us.min() > 0.01


def test_a_tab_that_stays_hidden_gives_up_its_place_and_comes_back_when_shown(invite, phone, monkeypatch):
    monkeypatch.setattr("tuner.device.browser.link.MAX_HIDDEN_S", 0.5)
    host = invite("right", "also")
    page = start(phone(), host.link, "Pixel", 'onRun("// also", () => (window.hid ??= !setHidden(true)));')
    assert host.left().cause == "its tab is hidden"
    page.evaluate("setHidden(false)")
    finish(page)
    assert host.statuses() == {"right": "ok", "also": "ok"}


def test_cases_beyond_the_device_are_skipped_with_the_reason(invite, phone):
    half = {"dtype": "float16", "shape": [8]}
    cases = [{"name": "half", "inputs": {"x": half}, "outputs": {"y": half}}, case("large", 3_000_000)]
    host = invite(cases=[*cases, case("twice")])
    small = """around(GPUDevice, "createBuffer", (create, {size}) => {
        if (size > 1e7) throw new RangeError("out of memory");
        return create();
    });"""
    rows = finish(start(phone(), host.link, "Pixel", small))
    assert "shader-f16" in rows[0] and "cannot hold its data: out of memory" in rows[1] and "tuned" in rows[2]
    assert host.left().finished and [problem.skipped for problem in host.heard(Problem)] == [True, True]


def test_the_budget_is_for_all_of_a_devices_cases(invite, phone):
    host = invite(cases=TWO_CASES, budget_s=0.001)
    first, second = finish(start(phone(), host.link, "Pixel"))
    assert "tuned" in first and "the budget is used up" in second


def test_the_page_learns_no_cause_of_a_failure(invite, phone, tmp_path):
    host = invite("rough")
    page, told = open_page(phone(), host.link), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: told.append(frame)))
    page.click("#start")
    assert "failed" in finish(page)[0] and host.left().finished
    assert "no config passed" in str(host.heard(Problem)[0])
    assert told and not any("no config passed" in str(frame) or str(tmp_path) in str(frame) for frame in told)


def test_the_page_fits_a_phone_keeps_it_awake_and_shows_a_name_as_text(invite, phone):
    host = invite(cases=[case("long-" * 20 + "name")])
    awake = (
        "navigator.wakeLock.request = async () => (window.awake = true, {release: () => (awake = false)});"
    )
    page = start(phone(), host.link, "<img src=x>", awake + 'onRun("// right", stall);')
    until_stalled(page)
    assert "Tuning as <img src=x>" in page.text_content("#status") and not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && awake")
    host.invitation.close()
    assert "ended the invitation" in last_word(page) and not page.evaluate("awake")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("delete Navigator.prototype.gpu", "no WebGPU"),
        ("navigator.gpu.requestAdapter = async () => null", "offers no GPU"),
        ('Object.defineProperty(window, "isSecureContext", {value: false})', "secure pages"),
    ],
)
def test_the_page_says_why_it_cannot_start(invite, phone, script, message):
    page = open_page(phone(), invite().link, script)
    assert message in page.text_content("#status:not(:empty)") and page.is_disabled("#start")


def test_a_device_tunes_over_tls(invite, phone):
    host = invite(host="127.0.0.1")
    assert host.link.startswith("https://127.0.0.1:")
    finish(start(phone(ignore_https_errors=True), host.link, "Pixel"))
    assert host.left().finished and host.tuned() == ["twice"]
