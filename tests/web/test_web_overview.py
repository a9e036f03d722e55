"""The overview and the report, as a user works them: by mouse, by keyboard and on a phone."""

import json
import math
import random
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.guess.made_up_model import store, write_specs
from tests.store.made_up import CARD, OTHER_CARD, MadeUp, entry, under
from tests.web.conftest import PHONE
from tests.web.layout import CONTRAST
from tuner import Tuner
from tuner.model.makeup import makeups_in
from tuner.store.database import Database
from tuner.store.models import store_models
from tuner.web.pages.overview import CASES
from tuner.web.report import write_report
from tuner.web.views.overview import Filter, Overview

# As Dawn spells the name.
DAWN = under("dawn", name="nvidia-made-up")
COUNT = CASES + 4
HIDDEN_FOCUS = """() => {
  const focused = document.activeElement, box = focused.getClientRects()[0];
  const corners = [[box.left + 2, box.top + 2], [box.left + 2, box.bottom - 2]];
  const seen = corners.every(([x, y]) => focused.contains(document.elementFromPoint(x, y)));
  return seen ? "" : focused.outerHTML;
}"""


class User:
    def __init__(self, page, way):
        self.page, self.way = page, way

    def press(self, target):
        if self.way == "keyboard":
            target.focus()
            expect(target).to_be_focused()
            self.page.keyboard.press("Enter")
        else:
            target.tap() if self.way == "phone" else target.click()

    def follow(self, target):
        with self.page.expect_navigation():
            self.press(target)

    def filter(self, case):
        self.page.get_by_label("Case").fill(case)
        self.follow(self.page.get_by_role("button", name="Filter"))


@pytest.fixture(params=["mouse", "keyboard", "phone"])
def user(request, new_page):
    page = new_page(**PHONE) if request.param == "phone" else new_page()
    yield User(page, request.param)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def site(tmp_path_factory, serving):
    """More cases than a page holds. Four were also tuned under Dawn, and three on another GPU."""
    path, chance, figures = tmp_path_factory.mktemp("overview") / "t.db", random.Random(0), {}
    with closing(Database(path)) as database:
        for adapter, count in ((CARD, COUNT), (DAWN, 4), (OTHER_CARD, 3)):
            for number in range(count):
                made = MadeUp(database, adapter, entry(10 + number))
                time_us, gain, floor = chance.uniform(5, 2000), chance.uniform(1, 5), chance.uniform(1, 40)
                winner = replace(made.winner(number, time_us), floor_us=time_us / floor, complete=False)
                if number != 1:
                    winner = replace(winner, default_us=time_us * gain)
                made.trial(number, time_us).recorder.event("chosen", "portable", winner)
                made.commit()
                values = {"time": time_us, "floor": floor, "rate": (10 + number) / time_us}
                figures[f"Exp/{made.entry.name}", adapter.kind] = values | {"gain": number != 1 and gain}
    with serving(path) as server:
        server.figures = figures
        yield server


@pytest.fixture(scope="module")
def report(fleet_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "report.html"
    with Tuner(fleet_file) as tuner:
        write_report(tuner.query(), out, Filter(adapter="Intel"))
    return out.as_uri()


def names(page):
    return page.locator(".matrix tbody th a").all_text_contents()


def heading(page, label, gpu=0):
    return page.locator(".matrix thead .sort", has_text=label).nth(gpu)


def in_order(site, column, *adapters, largest=True):
    """Those of the cases that have a value."""
    values = [
        (one[column], name)
        for (name, kind), one in site.figures.items()
        if one[column] and kind in [adapter.kind for adapter in adapters]
    ]
    return list(dict.fromkeys(name for _, name in sorted(values, reverse=largest)))


def test_sorting_spans_all_pages(user, site):
    page = user.page
    page.goto(f"{site.url}/?adapter=nvidia&engine=wgpu&offset={CASES}")
    user.follow(heading(page, "gain"))
    expect(heading(page, "gain")).to_be_focused()
    expect(page.locator("[aria-sort=descending]")).to_have_text("gain")
    first = names(page)
    user.follow(page.get_by_role("link", name="next"))
    assert first + names(page) == [*in_order(site, "gain", CARD), "Exp/exp-11"]
    user.follow(heading(page, "gain"))
    assert names(page) == in_order(site, "gain", CARD, largest=False)[:CASES]


def test_every_column_sorts_without_script(new_page, site):
    page = new_page(java_script_enabled=False)
    page.goto(f"{site.url}/?adapter=nvidia")
    for column in ("time", "floor", "rate"):
        heading(page, column).click()
        assert names(page) == in_order(site, column, CARD, DAWN)[:CASES]
    heading(page, "config").click()
    configs = list(dict.fromkeys(page.locator("td.config").all_text_contents()))
    assert configs == sorted(configs) and len(configs) == CASES
    heading(page, "Case").click()
    heading(page, "Case").click()
    assert names(page) == sorted({name for name, _ in site.figures}, reverse=True)[:CASES]


def test_cases_sort_by_one_gpu_or_by_all(page, site):
    page.goto(site.url)
    heading(page, "floor", gpu=0).click()
    assert names(page)[:4] == [*in_order(site, "floor", OTHER_CARD), "Exp/exp-13"]
    page.get_by_label("Adapter").fill("nvidia")
    page.get_by_role("button", name="Filter").click()
    assert names(page) == in_order(site, "floor", CARD, DAWN)[:CASES]
    page.goto(site.url)
    page.locator(".sorts").get_by_text("gain").click()
    assert names(page) == in_order(site, "gain", CARD, DAWN, OTHER_CARD)[:CASES]
    gain, kind = max(((one["gain"], kind) for (_, kind), one in site.figures.items()), key=lambda p: p[0])
    expect(page.locator(".leader").first).to_have_text(f"{gain:.2f}x on {kind.short_title}")


def test_a_gpus_engines_share_its_column(page, site):
    page.goto(site.url)
    expect(page.locator("th.adapter")).to_contain_text(["AMD Made Up", "NVIDIA Made Up"])
    both, one = (page.locator(f"#case-{entry(count).case.id}") for count in (13, 14))
    expect(both.locator(".engine")).to_have_text(["wgpu", "dawn"])
    expect(one.locator(".engine")).to_have_text(["wgpu"])
    assert DAWN.kind.id in both.locator("tr").last.get_by_role("link").get_attribute("href")


def test_a_range_and_a_model_show_more_than_one_figure(page, tmp_path):
    with Tuner(tmp_path / "t.db", spec=write_specs(tmp_path / "specs")) as tuner:
        store_models(tuner.query(create=True).database, makeups_in(tuner.cases()))
        for adapter in (CARD, DAWN):
            store(tuner, "rows", adapter)
        write_report(tuner.query(), tmp_path / "report.html", Filter())
        result = tuner.best("rows")[0]
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".matrix td.number small")).to_have_text(["from 0.02 µs"] * 2)
    expect(page.locator(".models tbody th")).to_have_text(["tinyat B=4, T=64"])
    page.locator(".models").get_by_role("link", name="dawn").click()
    page.locator("section:target").get_by_role("link", name="Overview").click()
    expect(page.locator(".models tr:target")).to_be_in_viewport()
    small, large = result.timed
    better = replace(result, timed=[small | {"default_us": 3 * small["time_us"]}, large])
    assert Overview.larger_gain(better) == "up to 3.00x"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colour_follows_size_and_text_stays_legible(new_page, site, on_sqlite, scheme):
    page = new_page(color_scheme=scheme)
    for column in ("gain", "floor"):
        page.goto(f"{site.url}/?adapter=nvidia&engine=wgpu&sort={column}")
        cells = page.locator(f"td.of-{column}")
        painted = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell).backgroundImage)")
        greens = [float(text.split()[2]) for text in painted]
        assert greens == sorted(greens, reverse=scheme == "dark") and len(set(greens)) > 15
    for url in (page.url, f"{on_sqlite.url}/?adapter=odd", f"{on_sqlite.url}/?regressed=1"):
        page.goto(url)
        page.locator(".matrix tbody:has(.mark), .matrix tbody:last-child").first.hover()
        ratio, text = page.evaluate(CONTRAST)
        assert ratio >= 4.5, text


def test_words_filter_and_the_bundle_holds_what_they_show(user, on_sqlite):
    page = user.page
    page.goto(f"{on_sqlite.url}/?adapter=Model 03")
    everything = names(page)
    user.filter("f32  CLIP")
    assert names(page) == [name for name in everything if "Clip" in name and "f32" in name] != []
    page.get_by_label("Op").select_option(everything[-1].partition("/")[0])
    user.filter("")
    with page.expect_download() as download:
        user.press(page.get_by_role("link", name="Download bundle of this view"))
    with zipfile.ZipFile(download.value.path()) as archive:
        manifest = json.loads(archive.read("bundle/manifest.json"))
    assert [f"{op}/{one['name']}" for op, of in manifest["ops"].items() for one in of["cases"]] == names(page)


def test_a_filter_keeps_the_regressed_view_and_its_order(user, on_sqlite):
    page = user.page
    page.goto(f"{on_sqlite.url}/?adapter=odd&sort=time&order=ascending")
    user.follow(page.get_by_text("3 regressed"))
    user.filter("exp d")
    assert [name[:10] for name in names(page)] == ["Exp/marked", "Exp/withdr"]
    user.filter("exp r")
    assert [name[:10] for name in names(page)] == ["Exp/two-pr", "Exp/marked", "Exp/withdr"]
    assert "regressed=True" in page.get_by_role("link", name="Download").get_attribute("href")
    user.follow(page.get_by_role("link", name="Show all"))
    assert len(names(page)) == 5


def test_a_name_leads_to_its_study_or_to_the_comparison(user, site):
    for count, path in ((12, "compare"), (14, "study")):
        user.page.goto(site.url)
        user.follow(user.page.get_by_role("link", name=f"exp-{count}"))
        assert user.page.url.startswith(f"{site.url}/{path}/{entry(count).case.id}")
        expect(user.page.locator("h1")).to_have_text(f"Exp/exp-{count}")


def test_a_mark_explains_itself_without_hover(user, on_sqlite):
    user.page.goto(f"{on_sqlite.url}/?adapter=odd")
    for case, cause in (("old-driver", "stale: driver changed"), ("withdrawn", "slower withdrawn")):
        expect(user.page.get_by_text(cause)).to_be_hidden()
        user.press(user.page.locator("tbody", has_text=case).get_by_role("button"))
        expect(user.page.get_by_text(cause)).to_be_in_viewport(ratio=1)
        user.page.keyboard.press("Escape")


def test_a_mark_that_all_winners_have_is_shown_once(page, site):
    page.goto(f"{site.url}/?adapter=nvidia&engine=wgpu")
    expect(page.locator(".matrix .mark")).to_have_text(["all partial"])
    page.goto(f"{site.url}/?adapter=amd")
    expect(page.locator(".matrix .mark")).to_have_text(["partial"] * 3)
    expect(page.locator("body")).not_to_contain_text("earlier release")


@pytest.mark.parametrize(
    "options", [{"viewport": {"width": 900, "height": 500}}, PHONE], ids=["wide", "phone"]
)
def test_the_focus_never_hides_under_the_header_or_the_names(new_page, site, on_sqlite, options):
    page = new_page(**options)
    for url in (site.url, on_sqlite.url):
        page.goto(url)
        page.locator(".matrix a").last.focus()
        for _ in range(25):
            page.keyboard.press("Shift+Tab")
            assert not page.evaluate(HIDDEN_FOCUS)


def test_the_report_sorts_as_the_server_does_and_leads_back(user, report, on_sqlite):
    page, orders = user.page, []
    for url, press in ((f"{on_sqlite.url}/?adapter=Intel", user.follow), (report, user.press)):
        page.goto(url)
        orders.append([])
        for target in (*[heading(page, "floor", gpu=1)] * 2, page.locator(".sorts .sort").first):
            press(target)
            orders[-1].append(names(page))
    assert orders[0] == orders[1] and orders[0][0] == orders[0][1][::-1] != orders[0][2]
    row = page.locator(".matrix tbody").last
    for link in (row.locator("th a"), row.locator("td a").first):
        user.press(link)
        expect(page.locator("section:target h1")).to_have_text(orders[1][-1][-1])
        user.press(page.locator("section:target").get_by_role("link", name="Overview"))
        expect(row.locator("th")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        (f"/study/{'0' * 32}/{'0' * 12}", 422, "does not hold a whole id"),
        (f"/study/{'0' * 12}", 404, "no page at this link"),
        (f"/model/{'0' * 32}", 422, "lacks its &#39;name&#39;"),
        ("/?limits=adap", 422, "should be &#39;portable&#39; or &#39;adapter&#39;"),
        pytest.param(f"/?case={'a' * 301}", 422, "at most 300 characters", id="long"),
        ("/?sort=ga", 422, "&#39;sort&#39; is not valid"),
    ],
)
def test_a_cut_off_link_says_so(on_sqlite, path, status, message):
    response = on_sqlite.get(path)
    main = response.text.partition("<main>")[2]
    assert response.status_code == status and message in main and "cut off" in main and "^[" not in main


def test_the_examples_of_the_api_docs_work(page, on_sqlite):
    for path, methods in on_sqlite.get("/openapi.json").json()["paths"].items():
        parameters = methods["get"].get("parameters", ())
        examples = {one["name"]: one["example"] for one in parameters if "example" in one}
        if examples or any(one["required"] for one in parameters):
            assert on_sqlite.get(path, params=examples).json()["items"], path
    page.goto(f"{on_sqlite.url}/docs")
    page.locator("[data-path='/api/best']").click(timeout=60_000)
    page.locator(".try-out__btn").click()
    with page.expect_response("**/api/best?*") as answer:
        page.locator(".execute").click()
    assert answer.value.json()["items"]
    shape = page.locator("[data-param-name=shape] input").first.input_value()
    assert math.prod(map(int, shape.split(","))) > 1
    page.locator("[data-param-name=shape] .json-schema-form-item-add").click()
    expect(page.locator("[data-param-name=shape] input").last).to_have_value("3,1000,1000")
