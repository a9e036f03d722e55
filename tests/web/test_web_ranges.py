"""Ranges and models over HTTP, on the pages and in the report."""

import re

import pytest

from tests.guess.made_up_model import store, write_specs
from tests.guess.test_guesses import RADEON, RTX_3090
from tests.web.conftest import MARKUP
from tuner import Tuner
from tuner.model.makeup import makeups_in
from tuner.store.models import store_models
from tuner.web.report import write_report
from tuner.web.views.overview import Filter

MODEL = f"a/b?c {MARKUP}"


@pytest.fixture(scope="module")
def site(tmp_path_factory, serving):
    folder = tmp_path_factory.mktemp("ranges")
    with Tuner(folder / "t.db", spec=write_specs(folder / "specs", MODEL)) as tuner:
        store_models(tuner.query(create=True).database, makeups_in(tuner.cases()))
        for name, adapter in (("rows", RADEON), *((name, RTX_3090) for name in ("rows", "fixed", "scores"))):
            store(tuner, name, adapter)
    with serving(folder / "t.db") as server:
        yield server


def test_the_api_answers_within_a_range(site):
    by_name = site.get("/api/best", params={"case": "scores", "dim": ["B=2", "T=15"]}).json()["items"]
    assert [(one["source"], one["sizes"], one["piece"]) for one in by_name] == [
        ("range", {"B": 2, "T": 15}, 0)
    ]
    by_shape = site.get("/api/best", params={"op": "Softmax", "shape": "2,15,15", "adapter": "3090"}).json()
    assert by_shape["items"] == by_name
    trials = site.get("/api/trials", params={"case": "rows", "limit": 2, "offset": 1}).json()
    assert (trials["total"], [one["sizes"]["N"] for one in trials["items"]]) == (4, [1, 256])


def test_the_api_gives_a_models_sums(site):
    with Tuner(site.db) as tuner:
        for asked, sums in (
            ({}, tuner.model_times()),
            ({"model": MODEL, "dim": "T=15"}, tuner.model_times(MODEL, dims={"T": 15})),
        ):
            assert site.get("/api/models", params=asked).json()["items"] == [one.to_json() for one in sums]


@pytest.mark.parametrize(
    ("path", "asked", "status"),
    [
        ("/api/models", {"model": "other"}, 404),
        ("/api/models", {"model": "other", "dim": "T=1"}, 404),
        ("/api/models", {"model": MODEL, "dim": "T=65"}, 422),
        ("/api/models", {"dim": "T=5"}, 422),
        ("/api/best", {"dim": "T=5"}, 422),
        ("/api/best", {"case": "rows", "dim": "N=x"}, 422),
        ("/api/best", {"case": "rows", "dim": "T=1"}, 422),
        ("/api/best", {"case": "other", "dim": "T=1"}, 404),
        (f"/model/{RADEON.kind.id}", {"name": "other"}, 404),
        (f"/model/{RADEON.kind.id}", {"name": MODEL, "dim": "T=0"}, 422),
    ],
)
def test_a_bad_request_is_refused(site, path, asked, status):
    assert site.get(path, params=asked).status_code == status


def test_the_pages_show_pieces_and_sums(site):
    overview = site.get("/").text
    links = dict.fromkeys(re.findall(r'href="(/(?:model|study)/[^"]*)"', overview))
    pages = [site.get(link.replace("&amp;", "&")).raise_for_status().text for link in links]
    assert len(pages) == 6 and MARKUP not in "".join([overview, *pages])
    assert "sum of kernel times" in overview and "at the largest of B=1..4, T=1..64" in overview
    assert "the sum lacks 5 nodes in 2 cases" in pages[0] and "86.09 µs" in pages[1]
    for text in ("float32[B, T, T]", "B up to 2", "over B × T", "The WGSL of piece 2", "at B=1, T=1"):
        assert text in pages[-1]


def test_the_report_has_them_too(site, tmp_path):
    with Tuner(site.db) as tuner:
        write_report(tuner.query(), tmp_path / "report.html", Filter())
    text = (tmp_path / "report.html").read_text()
    assert text.count('class="model"') == 2 and text.count('class="pieces"') == 3 and MARKUP not in text
    assert set(re.findall(r'href="#([^"]*)"', text)) <= set(re.findall(r' id="([^"]*)"', text))
