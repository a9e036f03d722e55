"""A model's page, on a phone."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.guess.made_up_model import store, write_specs
from tests.store.made_up import CARD, OTHER_CARD, under
from tests.web.conftest import MARKUP, PHONE, assert_only_text
from tests.web.layout import assert_all_in_view
from tuner import Tuner
from tuner.model.makeup import makeups_in
from tuner.store.models import store_models


def test_a_model_is_shown_by_size_and_by_adapter(new_page, serving, tmp_path):
    name, dawn, page = f"a/b&c {MARKUP}", under("dawn"), new_page(**PHONE)
    with Tuner(tmp_path / "t.db", spec=write_specs(tmp_path / "specs", name)) as tuner:
        store_models(tuner.query(create=True).database, makeups_in(tuner.cases()))
        store(tuner, "rows", OTHER_CARD)
        for adapter in (CARD, dawn):
            for case in ("rows", "fixed", "scores"):
                store(tuner, case, adapter)
    with serving(tmp_path / "t.db") as server:
        page.goto(f"{server.url}/model/{CARD.kind.id}?{urlencode({'name': name})}")
        expect(page.locator(".ops .meter")).to_have_text(["57.1% 49.15 µs", "42.9% 36.93 µs"])
        # The incomplete sum is the smallest, and must not lead.
        expect(page.locator(".everywhere .meter")).to_have_text(["86.09 µs", "86.09 µs", "36.86 µs"])
        expect(page.locator(".everywhere tbody tr").last).to_contain_text("the sum lacks 5 nodes")
        assert page.locator("main [title]").count() == 0
        assert_only_text(page, MARKUP)
        assert_all_in_view(page)

        page.get_by_label("Sizes").fill("B=2, T=15")
        page.keyboard.press("Enter")
        expect(page.locator(".by-size [aria-current]")).to_contain_text("B=2, T=15 interpolated")
        page.get_by_role("link", name=str(dawn.kind)).tap()
        expect(page.locator("h1 + p b")).to_have_text(str(dawn.kind))
        expect(page.locator(".cases tbody tr", has_text="rows")).to_contain_text("6 nodes, at N=30")
        page.get_by_role("link", name="B=4, T=64").tap()
        expect(page.locator(".tiles dd").first).to_contain_text("86.09 µs")
