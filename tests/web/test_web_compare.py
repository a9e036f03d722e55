"""One case on several adapter classes: the winners side by side, and what each costs on the others."""

import re
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.guess.made_up_model import LARGE, SMALL, store, write_specs
from tests.store.made_up import CARD, NEW_DRIVER, OTHER_CARD, MadeUp, entry, under
from tests.web.conftest import MARKUP, PHONE, assert_only_text
from tests.web.layout import assert_all_in_view
from tuner import Tuner
from tuner.kernel.space import Space
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Timing, Verdict
from tuner.web.report import write_report
from tuner.web.views.compare import compare
from tuner.web.views.overview import Filter

DAWN, PHONES = under("dawn"), under("safari", "26.0", MARKUP, "1")
CASE_ID = entry().case.id
WRONG = Verdict("wrong", detail={"message": f"3 values differ {MARKUP}"})
SLOW = Verdict("too_slow", detail={"message": "a run took 40 times as long as the best"})


def unsettled(run):
    timing = Timing(70.0, 69.0, 71.0, [70.0], settled=False)
    run.trial(32, 15.0).recorder.measurement({"WORKGROUP_SIZE": 32}, run.plan(32), "screen", timing)


def elsewhere(adapter):
    return lambda run: MadeUp(run.database, adapter).trial(32, 15.0).commit()


def before_a_regression(run):
    run.trial(32, 15.0).recorder.event("reset", "portable")


def as_another_plan(run):
    config, timing = {"WORKGROUP_SIZE": 32}, Timing(15.0, 14.0, 16.0, [15.0])
    run.recorder.verdict(config, run.plan(33), Verdict("ok"))
    run.recorder.measurement(config, run.plan(33), "screen", timing)


def wrong_on_other_data(run):
    case = entry().case
    other = replace(case, inputs={"x": replace(case.inputs["x"], data={"kind": "normal", "seed": 2})})
    run.trial(32, 15.0).commit()
    MadeUp(run.database, listed=replace(entry(name="other"), case=other)).trial(32, verdict=WRONG).commit()


def costs_on(tuner, adapter, case_id=CASE_ID, **chosen):
    guests = compare(tuner.query(), case_id, "portable", chosen=chosen).guests
    costs = [cost for guest in guests for cost in guest.costs if cost.side.adapter == adapter.kind]
    return [(cost.outcome, cost.time_us, cost.ratio) for cost in costs]


UNKNOWN = "not measured", None, None


@pytest.mark.parametrize(
    ("tried", "expected"),
    [
        (lambda run: run.trial(32, 19.0).trial(32, 15.0), ("timed", 15, 1.5)),
        (unsettled, ("timed", 15, 1.5)),
        (lambda run: None, UNKNOWN),
        (as_another_plan, UNKNOWN),
        (elsewhere(replace(CARD, driver="driver 0")), UNKNOWN),
        (elsewhere(replace(CARD, wgpu_version="0.1")), UNKNOWN),
        (elsewhere(replace(CARD, features=())), UNKNOWN),
        (before_a_regression, UNKNOWN),
        (lambda run: run.trial(32, 400.0, SLOW, "probe"), ("too slow", None, None)),
        (lambda run: run.trial(32, verdict=WRONG).commit().trial(32, 15.0), ("failed", None, None)),
        (wrong_on_other_data, ("failed", None, None)),
    ],
)
def test_a_cost_rests_on_a_valid_trial_that_is_like_the_winners(tmp_path, tried, expected):
    with Tuner(tmp_path / "t.db") as tuner:
        database = tuner.query(create=True).database
        MadeUp(database, OTHER_CARD).event("chosen", 32, 4.0)
        run = MadeUp(database)
        run.database = database
        tried(run)
        run.event("chosen", 64, 10.0)
        assert costs_on(tuner, CARD) == [expected]


def test_nothing_is_divided_by_a_throttled_winner(any_db):
    with Tuner(any_db) as tuner:
        database = tuner.query(create=True).database
        MadeUp(database, OTHER_CARD).event("chosen", 32, 4.0)
        run = MadeUp(database).trial(32, 15.0).event("chosen", 64, 10.0)
        assert costs_on(tuner, CARD) == [("timed", 15, 1.5)]
        run.recorder.event("kept", "portable", replace(run.winner(64, 30.0), throttled=True))
        run.commit()
        assert costs_on(tuner, CARD) == [("timed", 15, None)]


class NeedsSubgroups(MadeUp):
    def plan(self, size):
        return replace(super().plan(size), features=("subgroups",))


@pytest.fixture(scope="module")
def site(tmp_path_factory, serving):
    """A GPU under two engines, another GPU and a phone. A range on the two GPUs."""
    folder = tmp_path_factory.mktemp("compare")
    with closing(Tuner(folder / "t.db", spec=write_specs(folder / "specs"))) as tuner:
        database = tuner.query(create=True).database
        MadeUp(database).trial(32, 15.0).event("chosen", 64, 10.0)
        MadeUp(database, DAWN).trial(32, verdict=WRONG).event("chosen", 64, 11.0)
        MadeUp(database, OTHER_CARD).trial(64, 25.0).event("chosen", 32, 20.0)
        NeedsSubgroups(database, PHONES).event("chosen", 64, 80.0)
        MadeUp(database, replace(NEW_DRIVER, kind=replace(CARD.kind, name="Broken"))).trial(
            64, verdict=WRONG
        ).commit()
        MadeUp(database, listed=entry(9)).event("chosen", 64)

        store(tuner, "rows", CARD)
        store(tuner, "rows", OTHER_CARD, 256)
        (rows,) = tuner.cases("rows")
        space = Space(tuner.catalog.ops["Exp"], rows.case, CARD.capabilities("portable"))
        config, recorder = (
            space.default | {"WORKGROUP_SIZE": 256},
            Recorder(database, Run(CARD, "study"), rows.case, "check"),
        )
        recorder.verdict(config, space.plan(config), Verdict("ok"))
        recorder.measurement(config, space.plan(config), "screen", Timing(12.288, 12.0, 13.0, [12.288]))
        recorder.commit()
        # At one size, which bars its template at all.
        sample, config = space.at({"N": 100}), config | {"WORKGROUP_SIZE": LARGE}
        about = {"templates": [space.template(config).id], "kernel_source": "", "message": "at N=100"}
        recorder = Recorder(database, Run(OTHER_CARD, "study"), sample.case, "check")
        recorder.verdict(config, sample.plan(config), Verdict("wrong", detail=about))
        recorder.commit()
    with serving(folder / "t.db") as server:
        server.range_id = rows.case.id
        yield server


def costs_of(page, home):
    return page.locator(".guest", has=page.locator("summary", has_text=home)).locator("tr")


@pytest.mark.parametrize("options", [{}, PHONE], ids=["mouse", "phone"])
def test_winners_and_their_costs_stand_side_by_side(new_page, site, options):
    page = new_page(**options)
    page.goto(f"{site.url}/study/{CASE_ID}/{DAWN.kind.id}")
    tab = page.get_by_role("link", name="Compare")
    tab.tap() if options else tab.click()
    expect(page.locator(".winners .meter")).to_have_text(["10.00 µs", "11.00 µs", "20.00 µs", "80.00 µs"])
    expect(page.locator(".winners td.knob")).to_have_text(["64", "64", "32", "64"], use_inner_text=True)
    expect(page.locator(".winners .departs")).to_have_text(["32"])
    expect(page.locator(".winners [aria-current]")).to_contain_text("(dawn)")
    expect(page.locator(".notice.regressed")).to_have_text("No winner on Broken (Vulkan)")

    expect(page.locator(".guest summary")).to_contain_text(
        ["(Vulkan), NVIDIA Made Up (dawn)", "safari", "AMD"]
    )
    assert [" ".join(text.split()) for text in costs_of(page, "AMD").all_inner_texts()] == [
        f"on {DAWN.kind} {WRONG.cause} failed",
        f"on {CARD.kind} 15.00 µs 1.50x",
        f"on {PHONES.kind} not measured",
    ]
    expect(costs_of(page, "NVIDIA")).to_contain_text(["1.25x", "not measured"])
    expect(costs_of(page, "safari")).to_contain_text(
        [re.compile("needs the feature subgroups.*cannot run")] * 3
    )
    assert page.locator("main [title]").count() == 0
    assert_all_in_view(page)
    assert_only_text(page, MARKUP)
    page.get_by_role("link", name="History").click()
    expect(page.locator("h1 + p b")).to_have_text(str(DAWN.kind))


def test_many_classes_are_read_by_keyboard(page, on_sqlite):
    with Tuner(on_sqlite.db) as tuner:
        winners = sorted(tuner.best("1024x1024_axis1-0"), key=lambda one: one.time_us)
        trials = tuner.trials(winners[0].case)
    page.goto(f"{on_sqlite.url}/compare/{winners[0].case_id}")
    expect(page.locator(".winners td.lead a")).to_contain_text([one.adapter for one in winners])
    page.get_by_role("link", name="Compare").focus()
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(opened := page.locator(".guest[open]")).to_have_count(1)

    home = next(one for one in winners if one.adapter in opened.locator("summary").inner_text())
    times_us = {(t.adapter, t.driver): t.time_us for t in trials if t.plan_id == home.plan_id}
    away = [one for one in winners if one.plan_id != home.plan_id]
    ratios = [times_us[key] / one.time_us for one in away if (key := (one.adapter, one.driver)) in times_us]
    assert 0 < len(ratios) < len(away)
    expect(opened.locator(".costs b")).to_have_text(
        [f"{ratio:.2f}x" for ratio in sorted(ratios, reverse=True)]
    )
    expect(opened.locator(".gist")).to_have_text(
        f"at worst {max(ratios):.2f}x · known on {len(ratios)} of {len(away)}"
    )
    assert opened.get_by_text("Not measured on").inner_text().count("(Vulkan)") == len(away) - len(ratios)


def test_a_range_is_compared_size_by_size(new_page, site):
    page = new_page(**PHONE)
    page.goto(f"{site.url}/compare/{site.range_id}")
    expect(page.locator(".legend span")).to_have_count(2)
    expect(page.locator(".cuts li")).to_contain_text(
        ["N up to 2", "WORKGROUP_SIZE=256", "N up to 2", f"={LARGE}"]
    )
    expect(costs_of(page, "AMD")).to_contain_text(["2.00x"])
    expect(costs_of(page, "NVIDIA")).to_contain_text(["wrong: at N=100"])
    assert_all_in_view(page)
    page.get_by_label("Compare at").select_option("N=1")
    page.get_by_role("button", name="Show").tap()
    expect(page.locator(".notice.good")).to_have_text("The same Plan wins on both adapter classes at N=1.")
    expect(page.locator(".agreed")).to_contain_text(f"WORKGROUP_SIZE={SMALL}")


def test_one_class_and_bad_requests_get_an_answer(site):
    assert "Only one adapter class" in site.get(f"/compare/{entry(9).case.id}").text
    assert "between two sizes" in site.get(f"/compare/{site.range_id}?dim=N=100").text
    for path, status, cause in (
        ("0" * 32, 404, "no such study"),
        (f"{CASE_ID}?on=other", 404, "no such study"),
        (f"{CASE_ID}?dim=N=1", 422, "all its sizes are fixed"),
        (f"{site.range_id}?dim=N=257", 422, "from 1 to 256"),
    ):
        response = site.get(f"/compare/{path}")
        assert (response.status_code, cause in response.text) == (status, True)


def test_the_report_compares_the_classes_that_it_holds(page, site, tmp_path):
    with Tuner(site.db) as tuner:
        write_report(tuner.query(), tmp_path / "report.html", Filter(adapter="NVIDIA Made Up"))
    page.goto((tmp_path / "report.html").as_uri())
    targets = page.locator("a[href^='#']").evaluate_all("links => links.map(one => one.hash)")
    assert all(page.locator(target).count() == 1 for target in set(targets))
    expect(page.locator("section.compare")).to_have_count(1)
    page.locator(f"#study-{CASE_ID}-{DAWN.kind.id}").get_by_role("link", name="Compare").click()
    expect(page.locator(":target .winners td.lead a")).to_have_text([str(CARD.kind), str(DAWN.kind)])
    page.locator(":target").get_by_role("link", name="Overview").click()
    expect(page.locator(":target")).to_contain_text("exp-8")
