"""A study's page and its part of the report, in Chromium."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.export.support import on_dawn
from tests.guess.made_up_model import spec_case, store, write_specs
from tests.web.conftest import MARKUP, PHONE, assert_only_text, pasted
from tests.web.layout import CONTRAST
from tuner import Tuner
from tuner.kernel.space import Space
from tuner.kernel.wgsl import make_pass
from tuner.model.case import Entry, Tensor, config_text
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Timing, Verdict, Winner
from tuner.web.paging import Window
from tuner.web.plots.chart import MAX_SERIES
from tuner.web.report import write_report
from tuner.web.views.overview import Filter
from tuner.web.views.study import study

# It begins with a newline, which <pre> would swallow.
OWN_SHADER = f"\n// {MARKUP} µ 100% #\noverride WG: u32;\n@compute @workgroup_size(WG) fn main() {{}}\n"
DEFAULT = {"SIZE": 64, "VARIANT": "plain", "ROWS": 1, "UNROLL": 1}
WINNER = {"SIZE": 128, "VARIANT": "wide", "ROWS": 8, "UNROLL": 1}
TIE, WRONG = WINNER | {"UNROLL": 2}, WINNER | {"UNROLL": 7}
SPACE = [
    {"SIZE": size, "VARIANT": variant, "ROWS": rows, "UNROLL": unroll}
    for rows in (1, 2, 4, 8)
    for size in (64, 128, 256)
    for variant in ("plain", "wide")
    for unroll in range(1, 6)
]


def time_us(config):
    """ROWS moves it 3x, VARIANT 1.2x and SIZE 1.1x. The tie is a little ahead of the winner."""
    others = {64: 1.1, 128: 1, 256: 1.05}[config["SIZE"]] * (1.2 if config["VARIANT"] == "plain" else 1)
    return 100 * {1: 3, 2: 2, 4: 1.3, 8: 1}[config["ROWS"]] * others - (config["UNROLL"] == 2) / 2


def store_search(tuner, adapter, name, length, *, configs=SPACE, floor_us=4.0, default=DEFAULT):
    """The winner's Plan is a real reduction with subgroups, in two passes, and then `OWN_SHADER`."""
    loaded = tuner.catalog.ops["ReduceSum"]
    case = tuner.catalog.call("ReduceSum", {loaded.kernel.inputs[0]: Tensor((length,), "float32")}, {})
    adapter = replace(adapter, features=(*adapter.features, "subgroups"))
    space = Space(loaded, case, adapter.capabilities("portable"))
    real = space.plan(space.default | {"REDUCER": "subgroup"})
    recorder = Recorder(tuner.query(create=True).database, Run(adapter, "study"), case, "check")
    recorder.name(Entry(name, case))
    own = make_pass(OWN_SHADER, [1], tunables={"WG": 32})

    def plan(config):
        grid = ([*SPACE, WRONG].index(config) + 1, 1, 1)
        return replace(real, passes=(*real.passes, replace(own, grid=grid)))

    for config in configs:
        recorder.verdict(config, plan(config), Verdict("ok", "data", 0.0))
        recorder.measurement(config, plan(config), "screen", Timing(*[time_us(config)] * 3, [1.0]))
    recorder.verdict(WRONG, plan(WRONG), Verdict("wrong", detail={"message": MARKUP}))
    recorder.verdict(TIE, plan(TIE), Verdict("ok", "hard", 0.0))
    recorder.verdict(WINNER, plan(WINNER), Verdict("ok", "confirmed", 0.0))
    origin = "warm/1", "check", loaded.fingerprint.location, loaded.fingerprint.whole
    times_us = 100.0, 99.0, 101.0, floor_us, time_us(DEFAULT)
    winner = Winner(WINNER, plan(WINNER).id, *times_us, [TIE], True, True, 0.0, *origin, default=default)
    recorder.event("chosen", "portable", winner)
    recorder.commit()
    return case.id, adapter.kind.id


@pytest.fixture(scope="module")
def site(tmp_path_factory, serving, recorder):
    folder, adapter = tmp_path_factory.mktemp("study"), recorder.adapter("Radeon")
    specs = write_specs(
        folder / "specs", Exp=[spec_case("rows", ["N", 24], 1, dims={"N": [1, 256]})], facts={}
    )
    with Tuner(folder / "t.db", spec=specs) as tuner:
        ids = store_search(tuner, adapter, "searched", 1 << 22)
        store(tuner, "rows", adapter)
        ranged = tuner.cases("rows")[0].case.id, adapter.kind.id
        write_report(tuner.query(), folder / "report.html", Filter())
    with serving(folder / "t.db") as server:
        searched, ranged = (f"{server.url}/study/{'/'.join(one)}" for one in (ids, ranged))
        report = f"{(folder / 'report.html').as_uri()}#study-{'-'.join(ids)}"
        yield SimpleNamespace(get=server.get, served=searched, ranged=ranged, report=report, ids=ids)


@pytest.fixture(params=["served", "report"])
def opened(request, site, new_page):
    """Gives the searched study's section, on a new page with these options."""

    def section(**options):
        page = new_page(**options)
        page.goto(getattr(site, request.param))
        found = page.locator(f"#study-{'-'.join(site.ids)}")
        if request.param == "report":
            found.locator("summary", has_text="Trials").press("Enter")
        return found

    return section


def test_knobs_come_by_effect_and_the_search_shows(opened):
    section = opened()
    captions = ["ROWS 3.01x", "VARIANT 1.20x", "SIZE 1.10x", "UNROLL 1.01x with VARIANT=wide"]
    expect(section.locator(".effects caption")).to_have_text(captions)
    expect(section.locator(".effects tbody tr").last).to_contain_text("7failed")
    place = SPACE.index(WINNER) + 1
    told = f"with config {place} of 121, and the winner was config {place}."
    expect(section.locator("figcaption")).to_contain_text(told)
    # A floor 25 times below leaves the whole height to the trials.
    expect(section.locator("figcaption")).to_contain_text("The floor, 4.00 µs, is off the scale")
    chart, winner, default = (
        section.locator(one).bounding_box() for one in ("svg", "svg .winner", "svg .default")
    )
    assert winner["y"] - default["y"] > 0.6 * chart["height"] and default["x"] < winner["x"]


def test_the_trials_begin_with_the_winner_and_explain_their_terms(opened):
    section = opened()
    assert_only_text(section.page, MARKUP)
    expect(section.locator(".configs dd")).to_have_text([config_text(WINNER), config_text(DEFAULT)])
    expect(section.locator(".trials .knob")).to_have_text(list(WINNER))
    rows = section.locator(".trials tbody tr")
    expect(rows.first.locator("td")).to_contain_text([*map(str, WINNER.values()), "ok", "confirmed"])
    heads = rows.locator("th").all_inner_texts()
    assert heads[:2] == ["100.0 µs winner", "99.50 µs tie"] and heads[99:] == ["396.0 µs default"]
    shown = section.locator(".terms dt:visible").all_inner_texts()
    assert {"winner", "tie", "default", "ok", "data", "hard", "confirmed"} <= set(map(str.lower, shown))
    expect(section.locator(".failure")).to_contain_text(["out of tolerance"])


def test_the_next_page_of_trials_has_the_rest(site, page):
    page.goto(site.served)
    page.get_by_role("link", name="next").press("Enter")
    expect(page.locator(".trials tbody tr")).to_have_count(21)
    expect(page.locator(".trials .mark")).to_have_text(["wrong"])
    expect(page.locator(".trials thead")).to_be_in_viewport()


@pytest.mark.parametrize("how", ["click", "keyboard", "tap"])
def test_each_shader_is_copied_as_its_link_gives_it(site, opened, how):
    section = opened(**PHONE if how == "tap" else {})
    page, number = section.page, ["click", "keyboard", "tap"].index(how)
    text, shader = (
        site.get(f"{site.served}/pass{number + 1}.wgsl").text,
        section.locator(".shader").nth(number),
    )
    button, link = shader.get_by_role("button", name="Cop"), shader.get_by_role("link")
    take = {
        "click": lambda one: one.click(),
        "keyboard": lambda one: one.press("Enter"),
        "tap": lambda one: one.tap(),
    }
    take[how](button)
    expect(button).to_have_text("Copied")
    button.press("Tab")
    expect(link).to_be_focused()
    assert pasted(page) == text
    if page.url.startswith("file:"):
        with page.expect_download() as download:
            take[how](link)
        assert download.value.suggested_filename == f"searched-pass{number + 1}.wgsl"
        assert download.value.path().read_text("utf-8") == text
    else:
        take[how](link)
        page.wait_for_url("**.wgsl")
        assert page.evaluate("[document.contentType, document.body.textContent]") == ["text/plain", text]


def test_a_browser_compiles_the_texts_with_the_constants_that_they_name(site):
    texts = [site.get(f"{site.served}/pass{number}.wgsl").text for number in (1, 2, 3)]
    constants = json.loads(texts[2].rpartition("constants: ")[2])
    jobs = [(texts[0], {}), (texts[1], {}), (texts[2], constants)]
    jobs += [(texts[0].removeprefix("enable subgroups;"), {}), (texts[2], {})]
    script = """
        const device = await newDevice({ requiredFeatures: ["subgroups"] });
        return Promise.all(data.map(async ([code, constants]) => {
          device.pushErrorScope("validation");
          const module = device.createShaderModule({ code });
          device.createComputePipeline({ layout: "auto", compute: { module, constants } });
          return !(await device.popErrorScope());
        }));"""
    assert on_dawn(script, jobs) == [True, True, True, False, False]


def test_each_piece_has_its_shader_and_a_wrong_name_lists_them(site, page):
    page.goto(site.ranged + "?limits=adapter")
    links = page.get_by_role("link", name="Plain text").evaluate_all("all => all.map(one => one.href)")
    assert links == [f"{site.ranged}/piece{number}-pass1.wgsl?limits=adapter" for number in (1, 2)]
    texts = [site.get(link).text for link in links]
    assert page.locator(".wgsl").all_text_contents() == texts and texts[0] != texts[1]
    refused = site.get(f"{site.ranged}/pass1.wgsl")
    assert refused.status_code == 404 and "piece1-pass1.wgsl, piece2-pass1.wgsl" in refused.text


@pytest.mark.parametrize("width", [320, 390])
def test_a_phone_keeps_the_times_in_view_and_the_chart_legible(site, new_page, width):
    page = new_page(viewport={"width": width, "height": 800})
    for url in (site.ranged, site.served):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        sizes = "all => all.map(one => parseFloat(getComputedStyle(one).fontSize) * one.getScreenCTM().a)"
        assert min(page.locator("svg .axis text").evaluate_all(sizes)) >= 11
        assert min(one.bounding_box()["x"] for one in page.locator("svg .axis.y text").all()) >= 0
    page.get_by_role("link", name="the trials").click()
    table = page.get_by_role("region", name="Trials")
    table.press("ArrowRight")
    page.wait_for_function("table => table.scrollLeft > 0", arg=table.element_handle())
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    time = page.locator(".trials tbody th").first
    time.scroll_into_view_if_needed()
    assert table.evaluate("table => table.scrollLeft") > 100 and time.bounding_box()["x"] >= 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_in_legends_and_charts_too(site, new_page, scheme):
    page = new_page(color_scheme=scheme)
    page.goto(site.served)
    every_series = "".join(f'<span class="color-{number}">series</span>' for number in range(MAX_SERIES))
    page.locator(".legend").evaluate("(legend, html) => legend.innerHTML = html", every_series)
    colours = page.locator(".legend span").evaluate_all("all => all.map(one => getComputedStyle(one).color)")
    assert len(set(colours)) == MAX_SERIES
    # A chart's text is painted with its fill.
    page.locator("svg text").evaluate_all(
        "all => all.map(one => one.style.color = getComputedStyle(one).fill)"
    )
    least, text = page.evaluate(CONTRAST)
    assert least >= 4.5, text


def test_an_earlier_result_names_its_first_trial_as_the_default_only_if_the_times_agree(tmp_path, recorder):
    few, adapter = [DEFAULT, WINNER, TIE], recorder.adapter("Radeon")
    with Tuner(tmp_path / "t.db") as tuner:
        for length, configs, default in ((1 << 20, few, DEFAULT), (1 << 21, few[::-1], None)):
            ids = store_search(
                tuner, adapter, f"of-{length}", length, configs=configs, floor_us=95.0, default=None
            )
            view = study(tuner.query(), *ids, "portable", Window(100))
            assert (view.default, view.default_inferred) == (default, bool(default))
            assert "The floor, 95.00 µs, is the dashed line" in view.search.chart.caption


def test_a_study_records_its_default_config_even_outside_its_space(tmp_path, cli):
    specs = write_specs(tmp_path / "specs", Exp=[spec_case("small", [64], 1)], facts={})
    narrowed = "--set", "WORKGROUP_SIZE=64", "--trials", "1"
    cli("study", "small", "--spec", specs, "--db", tmp_path / "t.db", *narrowed)
    with Tuner(tmp_path / "t.db", spec=specs) as tuner:
        [winner], [entry] = tuner.query().best(), tuner.cases("small")
        view = study(tuner.query(), winner.case_id, winner.class_id, "portable", Window(100))
        assert view.default == tuner.catalog.ops["Exp"].kernel.default(entry.case) != winner.config
        assert not view.default_inferred


def test_both_databases_give_pages_with_one_winner(server):
    for one in server.get("/api/best", params={"adapter": "odd"}).json()["items"]:
        text = server.get(f"/study/{one['case_id']}/{one['class_id']}").raise_for_status().text
        assert text.count('class="mark good">winner') == 1 and MARKUP not in text
