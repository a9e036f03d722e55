"""`make bench`: its sums, and a run on tiny cases beside the real ONNX Runtime."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from benchmarks import model_calls, tables
from benchmarks.kernel_report import remarks, tables_of
from benchmarks.kernel_rows import Beside, Row, Rows, Theirs, Tuned
from benchmarks.versus import difference
from tests.engines import engine_at_hand
from tuner.paths import SPECS


def tuned(fair_us, off=0.0):
    return Tuned("A=1", 1, False, fair_us - 5, 1.0, 2 * (fair_us - 5), 3.0, Beside(fair_us, off))


def row(name, kernels, portable, matrix=None):
    return Row("g", "F", name, "float32", 10**6, 0, portable, matrix, ort=Theirs("NCHW", kernels, 5.0))


def test_the_offset_counts_once_and_portable_leads_leave_out_matrix_units():
    plain = row("plain", [("Copy", 15.0), ("Attend", 30.0)], tuned(20.0))
    units = row("units", [("SubgroupMatrixMatMul", 80.0)], tuned(160.0), tuned(10.0))
    assert (plain.lead(plain.with_units), units.lead(units.with_units)) == (2, 8)
    overall = tables_of("g", [plain, units])["g-leads"][-1]
    assert list(overall.values()) == ["all", 2, 2, "4.00x", *["2.00x"] * 5]
    assert not [*remarks(plain), *remarks(units)]


@pytest.mark.parametrize("group", ["models", "drawn", "matmul", "core", "more", "random", "published"])
def test_a_run_would_renew_every_column_of_the_docs(group):
    full = replace(row("full", [("Sum", 20.0)], tuned(20.0), tuned(10.0)), from_memory=tuned(30.0))
    made, stored = tables_of(group, [full]), [path.stem for path in tables.DATA.glob(f"{group}*.csv")]
    assert stored
    for name in stored:
        assert set(tables.read(name)[0]) <= set(made[name][0])


def test_a_slower_or_different_winner_is_pointed_out():
    assert list(remarks(row("slow", [("Sum", 20.0)], tuned(22.0, off=0.01)))) == [
        "the portable winner and ONNX Runtime differ by 1.00%",
        "the portable winner is slower by 2.0 µs, or 10%",
    ]
    ours = {"y": np.array([3, 4, np.inf])}
    assert difference(ours, {"y": np.array([3, 4.5, 0])}) == pytest.approx(0.1)
    assert difference(ours, {"y": np.array([3, np.nan, np.inf])}) == 1


def test_a_run_is_compared_kept_and_continued(tmp_path):
    if "WebGpuExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this build of ONNX Runtime has no WebGPU")
    calls = [model_calls.conv("float32", 1, 4, 6, 4, 3), model_calls.group_query("float16", 1, 6, 2, 1, 16)]
    for call in calls:
        (tmp_path / f"{call.op}.json").write_text(json.dumps({"cases": [call.case]}))
    kept = tmp_path / "rows.jsonl"

    def bench(*options):
        command = [sys.executable, "-m", "benchmarks.kernels", tmp_path, "--json", kept, *options]
        done = subprocess.run(command, cwd=SPECS.parent, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with engine_at_hand("dawn"):
        bench("--trials", "1", "--no-matrices", "--op", "Conv")
        printed = bench("--trials", "1", "--no-matrices")
    assert len(kept.read_text().splitlines()) == 2 and bench("--report") == printed
    conv, attention = Rows.kept_in(kept).values()
    assert conv.portable.beside.difference < 1e-5 and attention.portable.beside.difference < 1e-2
    assert len(conv.ort.kernels) == 1 and not conv.problems and not attention.problems
