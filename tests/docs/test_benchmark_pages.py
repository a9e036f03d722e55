"""The figures in the README and the docs are those of docs/benchmarks/data."""

import argparse
import re
import statistics

import pytest

from benchmarks import pages, tables
from benchmarks.nightly import slowed_kernel
from benchmarks.record import Results
from benchmarks.tables import DATA, ROOT, Run
from tuner import Tuner

PAGE = """<!-- table: speed; case; gain -->
<!-- end -->
<!-- source: speed -->
<!-- end -->
It gains [9x](speed.md "speed; clip; gain")."""


def column(table, name):
    header, *rows = tables.read(table)
    return [row[header.index(name)] for row in rows]


def overall(table, name):
    return float(column(table, name)[-1].removesuffix("x"))


def test_every_page_shows_what_the_files_hold():
    stale = [page.name for page in pages.pages() if pages.filled(page) != page.read_text("utf-8")]
    assert not stale, "run python -m benchmarks.pages"


def test_every_table_has_its_command_hardware_and_commit_on_a_page():
    stored = {path.stem for path in DATA.glob("*.csv")} - {"runs"}
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "benchmarks").glob("*.md"))
    shown = {name for names in re.findall("<!-- source: (.*) -->", text) for name in names.split("; ")}
    assert stored == shown == {run.table for run in tables.runs()}


@pytest.mark.parametrize(
    ("group", "summary", "name"),
    [
        ("models", "models-leads", "lead with matrix units"),
        ("drawn", "drawn-leads", "lead with matrix units"),
        ("core", "core-floors", "lead"),
    ],
)
def test_a_headline_lead_is_the_mean_of_its_cases(group, summary, name):
    header, *rows = tables.read(group)
    cases = [dict(zip(header, row, strict=True)) for row in rows]
    leads = [
        float(lead) for case in cases if (lead := case.get("lead matrix units") or case["lead portable"])
    ]
    assert len(cases) == overall(summary, "cases")
    assert statistics.geometric_mean(leads) == pytest.approx(overall(summary, name), abs=0.011)


def test_a_recorded_table_reaches_its_page_with_its_source(tmp_path, monkeypatch):
    (tmp_path / "runs.csv").write_text("table,commit,hardware,command\n")
    tables.replace([["case", "gain"], ["clip", "1x"]], Run("speed", "old", "an abacus", "count"), tmp_path)
    (page := tmp_path / "speed.md").write_text(PAGE)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["speed", "--seed", "3", *arguments])
        (parser := argparse.ArgumentParser()).add_argument("--seed")
        results = Results(parser, "benchmarks.speed", on_gpu=False, folder=tmp_path)
        results.add("speed", ("case", "µs", "gain"), [("`clip`", 2.5, "1.25x")])
        results.add("unknown", ("case",), [("clip",)])
        return pages.filled(page, tmp_path)

    assert "[1x]" in run()
    text = run("--record", "--commit", "abc1234")
    assert "| case | gain |\n|---|--:|\n| `clip` | 1.25x |\n" in text and "It gains [1.25x](speed.md" in text
    assert "`python -m benchmarks.speed --seed 3` at commit abc1234, on " in text and "abacus" not in text
    assert not (tmp_path / "unknown.csv").exists()

    page.write_text(PAGE.replace("clip", "exp"))
    with pytest.raises(LookupError, match=r"speed\.csv has no 'exp', only case, clip"):
        pages.filled(page, tmp_path)


def test_the_nightly_benchmark_can_still_slow_the_kernel(tmp_path):
    def workgroups(tuner):
        case = Tuner().cases("exp-f32-1m")[0].case
        config = {"WORKGROUP_SIZE": 256, "VARIANT": "vec4", "ITEMS": 1}
        return tuner.catalog.ops["Exp"].kernel.plan(case, config).passes[0].grid[0]

    assert workgroups(Tuner(kernel=slowed_kernel(tmp_path / "slowed"))) == workgroups(Tuner()) * 11 // 10
