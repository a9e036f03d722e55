"""Many real nights on a GPU whose times are made up, as the pages show them."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.search.twice import write_twice
from tests.store.made_up import CARD, MadeUp, clock_off_by, entry
from tests.web.conftest import PHONE
from tests.web.layout import assert_all_in_view
from tuner import Observer, Tuner
from tuner.measure.stopwatch import Stopwatch
from tuner.nightly.night import maintain
from tuner.web.plots.history import history_chart

# A software adapter regresses by 50% or more.
NIGHTS = [
    (10.0, ""),
    (10.1, ""),
    (400.0, "unsettled"),
    (9.9, ""),
    (10.0, ""),
    (30.0, "throttled"),
    (17.0, ""),
]
LATER = [(17.1, ""), (12.0, "unsettled"), (16.9, "")]


def run_night(tuner, device, day, time_us, state):
    def rounds(watch, batches, count):
        watch.settled, watch.throttled = state != "unsettled", state == "throttled"
        floors = {key for key, (plan, *_) in batches.items() if "// right" not in plan.passes[0].wgsl}
        return {key: [5.0 if key in floors else time_us] * count for key in batches}

    with pytest.MonkeyPatch.context() as patch, clock_off_by(day * 86400):
        patch.setattr(Stopwatch, "rounds", rounds)
        patch.setattr(Stopwatch, "canary_us", 10.0)
        maintain(tuner.query(create=True), device, tuner.catalog, tuner.cases(), Observer())


@pytest.fixture(scope="module")
def site(tmp_path_factory, serving, device):
    """`alarms` tells for each night whether the overview counted the case as regressed."""
    folder = tmp_path_factory.mktemp("nights")
    with Tuner(folder / "t.db", kernel=write_twice(folder / "k")) as tuner:
        tuner.query(create=True)
        with serving(folder / "t.db") as server:
            server.alarms = []
            for day, night in enumerate(NIGHTS + LATER, -20):
                run_night(tuner, device, day, *night)
                server.alarms.append("/study/" in server.get("/?regressed=1").text)
            server.study = f"{server.url}/study/{tuner.cases()[0].case.id}/{device.adapter.kind.id}"
            yield server


def test_only_the_real_regression_raises_an_alarm_and_for_one_night(site):
    assert site.alarms == [False] * 6 + [True] + [False] * 3


def heights(page, selector):
    """In pixels on the screen, upwards."""
    middle = "one => (box => -(box.top + box.bottom) / 2)(one.getBoundingClientRect())"
    return page.locator(selector).evaluate_all(f"all => all.map({middle})")


@pytest.mark.parametrize("options", [{}, PHONE], ids=["keyboard", "phone"])
def test_an_unsettled_night_is_marked_and_flattens_no_regression(new_page, site, options):
    page = new_page(**options)
    page.goto(site.study)
    tab = page.get_by_role("link", name="History")
    tab.tap() if options else tab.press("Enter")
    expect(page.locator("svg .label")).to_have_text(["↑ 400.0 µs", "↑ 30.00 µs"])
    expect(page.locator("svg .beyond")).to_have_count(2)
    sound, (alarm,) = heights(page, "svg .dot:not(.doubtful)"), heights(page, "svg .alarm")
    assert alarm - sound[0] > page.locator("svg").bounding_box()["height"] / 3
    spike, throttled, within = heights(page, "svg .doubtful")
    assert sound[0] < within < alarm < max(heights(page, "svg .axis.y .guides path")) < spike == throttled
    assert len(re.findall(r"[\d.]+ [\d.]+", page.locator("svg .serie-0 path").get_attribute("d"))) == len(
        sound
    )

    rows = [" ".join(text.split()) for text in page.locator(".history tbody tr").all_inner_texts()]
    expected = [
        "kept 16.90 µs -1.2%",
        "unsettled 12.00 µs",
        "kept 17.10 µs +0.6%",
        "kept 17.00 µs +0.0%",
        "regressed 17.00 µs +70.0%",
        "kept throttled 30.00 µs",
        "kept 10.00 µs +1.0%",
        "kept 9.90 µs -2.0%",
        "unsettled 400.0 µs",
        "kept 10.10 µs +1.0%",
        "chosen 10.00 µs",
    ]
    assert [re.search(r"[a-z].*?µs( [+-]\S+)?", row)[0] for row in rows] == expected
    assert "70% slower: 17.00 µs, was 10.00 µs" in rows[4]
    expect(page.locator(".terms dt")).to_contain_text(["regressed", "unsettled", "throttled"])
    assert_all_in_view(page)


@pytest.fixture(scope="module")
def point(tmp_path_factory):
    with Tuner(tmp_path_factory.mktemp("point") / "t.db") as tuner:
        MadeUp(tuner.query(create=True).database, CARD).event("chosen", 32)
        return tuner.history(entry().name)[0]


@given(
    st.lists(st.tuples(st.floats(0.01, 1e7), st.booleans(), st.sampled_from("ab")), min_size=1, max_size=5)
)
def test_every_run_has_its_dot_and_no_unsettled_one_moves_the_scale(point, runs):
    def labels(points):
        return re.findall(r">([\d.]+ [µm]s)</text>", history_chart(points).svg)

    points = [replace(point, time_us=time_us, settled=settled, host=host) for time_us, settled, host in runs]
    settled, svg = [one for one in points if one.settled], history_chart(points).svg
    assert (svg.count("<circle"), svg.count("doubtful")) == (len(points), len(points) - len(settled))
    assert labels(points) == labels(settled or points) != []
