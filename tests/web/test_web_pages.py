import pytest
from playwright.sync_api import expect

from tests.store.made_up import MadeUp, entry, under
from tests.web.conftest import ELSEWHERE, assert_only_text, pasted
from tuner import Tuner, TunerError
from tuner.web import report
from tuner.web.views.overview import Filter


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_visitors_are_told_apart_and_their_names_stay_text(page, serving, recorder, tmp_path):
    twins = [under("safari", "26.0", recorder.markup, visitor) for visitor in "12"]
    with Tuner(tmp_path / "t.db") as tuner:
        database = tuner.query(create=True).database
        MadeUp(database, listed=entry(9)).event("chosen", 32)
        for adapter in (*twins, under("safari", "26.1", recorder.markup, "1")):
            MadeUp(database, adapter).event("chosen", 64)
        best = [result.to_json() for result in tuner.best()]
    with serving(tmp_path / "t.db") as server:
        paged = [server.get("/api/best", params={"limit": 1, "offset": n}).json()["items"] for n in range(3)]
        assert [items[0]["class_id"] for items in paged] == [result["class_id"] for result in best]
        for path in ("adapters?", "best?", "best?case=exp-8&", "trials?case=exp-8&", "history?case=exp-8&"):
            assert {one["engine"] for one in server.get(f"/api/{path}engine=SAFARI").json()["items"]} == {
                "safari"
            }
            refused = server.get(f"/api/{path}engine=lynx")
            assert refused.status_code == 422 and "no engine 'lynx'" in refused.text
        assert "dawn" in server.get("/api/bundle.zip?engine=Dawn").json()["detail"]
        page.goto(server.url)
        page.get_by_label("Engine").select_option("safari")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("th.adapter")).to_have_count(2)
        assert all(twin.kind.id[:6] in page.inner_text("thead") for twin in twins)
        assert_only_text(page, recorder.markup)
        for part in ("study", "history"):
            page.goto(f"{server.url}/{part}/{entry().case.id}/{twins[0].kind.id}")
            assert_only_text(page, recorder.markup)
            assert "safari 26.1" in page.inner_text("main")
        assert "safari changed" in page.inner_text("table") and "wgpu" not in page.inner_text("main")


def test_the_overview_marks_what_needs_attention(page, on_sqlite):
    page.goto(on_sqlite.url)
    page.get_by_label("Adapter", exact=True).fill("odd")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    expect(row(page, "marked").locator("td")).to_contain_text(["13.00 µs", "1.62x", "1.15x"])
    expect(row(page, "marked").locator(".mark")).to_have_text(["regressed"])
    expect(row(page, "old-driver").locator(".stale")).to_have_attribute("title", "stale: driver changed")
    expect(row(page, "old-kernel").locator(".stale")).to_have_attribute("title", "stale: kernel changed")
    expect(row(page, "withdrawn").locator("td")).to_have_text(["revoked no winner"], use_inner_text=True)

    page.get_by_text("3 regressed").click()
    expect(page.locator("tbody th")).to_contain_text(["marked", "two-profiles"])
    page.goto(f"{on_sqlite.url}/?adapter=odd&limits=adapter")
    expect(page.get_by_text("2 regressed")).to_be_visible()
    row(page, "two-profiles").get_by_text("9.00 µs").click()
    expect(page.locator("dd").first).to_contain_text("9.00 µs")


def test_many_adapters_are_paged(page, on_sqlite):
    page.goto(on_sqlite.url)
    expect(page.locator("th.adapter")).to_have_count(10)
    expect(row(page, "old-driver").locator(".none").first).to_have_text("not tuned")
    page.get_by_text("next").click()
    expect(page.locator("th.adapter")).to_contain_text(["NVIDIA Model 06", "NVIDIA Model 09", "Odd"])


def test_names_and_messages_stay_text_and_fit_a_phone(page, on_sqlite, recorder):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{on_sqlite.url}/?adapter=odd")
    for link in (row(page, "marked").locator("td a"), page.get_by_role("link", name="History"), None):
        assert_only_text(page, recorder.markup)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        if link:
            link.click()
    expect(page.locator("svg .alarm")).to_have_count(1)
    assert "<img" not in on_sqlite.get("/", params={"case": recorder.markup, "offset": 60}).text


def test_a_missing_study_says_so(on_sqlite):
    response = on_sqlite.get(f"/study/{'0' * 32}/{'0' * 32}")
    assert response.status_code == 404 and "<h1>Not Found" in response.text


def test_the_report_is_one_file(page, cli, fleet_file, recorder, tmp_path):
    out, requests = tmp_path / "new folder" / "report.html", []
    assert "5 studies" in cli("report", "--out", out, "--db", fleet_file, "--adapter", "odd").stderr
    page.on("request", lambda request: requests.append(request.url))
    page.goto(out.as_uri())
    assert requests == [out.as_uri()]
    expect(page.locator("section.study")).to_have_count(5)
    assert_only_text(page, recorder.markup)
    assert page.locator("a:not([href^='#'], [href^='data:'])").count() == 0
    row(page, "old-kernel").locator("td a").click()
    expect(page.locator("section:target h1")).to_have_text("Exp/old-kernel")


def test_a_refused_report_harms_no_file(fleet_file, tmp_path, monkeypatch):
    (out := tmp_path / "report.html").write_text("earlier")
    with Tuner(fleet_file) as tuner:

        def refused(cause, path, **wanted):
            with pytest.raises(TunerError, match=cause):
                report.write_report(tuner.query(), path, Filter(**wanted))

        refused("is a folder", tmp_path)
        refused("the database itself", fleet_file)
        refused("cannot write", out / "below.html")
        refused("no study matches", out, adapter="Adreno")
        monkeypatch.setattr(report, "MAX_STUDIES", 10)
        refused("at most 10 studies", out)
        monkeypatch.setattr(tuner.query(), "study_trials", lambda *ids: tuner.trials("gone"))
        refused("nothing is stored", out, adapter="odd")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("host", ["127.0.0.1", ELSEWHERE])
def test_a_button_copies_with_and_without_the_clipboard_api(page, on_sqlite, host):
    page.goto(on_sqlite.url.replace("127.0.0.1", host))
    assert page.evaluate("'clipboard' in navigator") == (host != ELSEWHERE)
    snippet = f'<pre id="text" hidden>a &lt; b\n  {host}\n</pre><button data-copy="text">Copy</button>'
    page.locator("main").evaluate("(main, html) => main.innerHTML = html", snippet)
    page.get_by_role("button").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    assert pasted(page) == f"a < b\n  {host}\n"
