"""The tables of `make bench`."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.common import seconds, times
from benchmarks.kernel_rows import Row, Tuned
from benchmarks.record import Results

# ONNX Runtime sums f16 in f16, which puts a long sum off by a few percent.
AGREEMENT = {"float16": 0.05}
AGREEMENT_OTHERWISE = 1e-3
Columns = Mapping[str, object]


def _of(summary: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return summary(known) if known else None


def _fair_us(tuned: Tuned | None) -> float | None:
    return tuned.beside.fair_us if tuned and tuned.beside else None


def _gain(tuned: Tuned | None) -> float | None:
    return tuned.default_us / tuned.time_us if tuned and tuned.default_us else None


def _winners(row: Row) -> list[Tuned]:
    return [tuned for tuned in (row.portable, row.matrix) if tuned]


def _yes(truth: bool) -> str:
    return "yes" if truth else "no"


def _case(row: Row) -> Columns:
    portable, matrix, best, ort = row.portable, row.matrix, row.with_units, row.ort
    return {
        "case": row.case,
        "MB": round(row.size_bytes / 1e6),
        "passes": best and best.passes,
        "default µs": next((tuned.default_us for tuned in _winners(row)), None),
        "portable µs": portable and portable.time_us,
        "matrix units µs": matrix and matrix.time_us,
        "winner uses matrix units": matrix and _yes(matrix.uses_matrices),
        "floor µs": best and best.floor_us,
        "over the floor": best and best.time_us / best.floor_us,
        "TFLOP/s": f"{row.operations / best.time_us / 1e6:.3g}" if best and row.operations else None,
        "portable fair µs": _fair_us(portable),
        "matrix units fair µs": _fair_us(matrix),
        "ORT µs": ort and round(ort.raw_us),
        "ORT fair µs": ort and ort.fair_us,
        "ORT uses matrix units": ort and _yes(ort.uses_matrices),
        "lead portable": row.lead(portable),
        "lead matrix units": row.lead(matrix),
        "CUDA µs": row.torch_us,
        "study s": " + ".join(f"{tuned.study_s:.1f}" for tuned in _winners(row)),
    }


def _mean(ratios: Iterable[float | None]) -> str | None:
    return times(_of(statistics.geometric_mean, ratios))


def _leads(rows: Sequence[Row]) -> Columns:
    with_units = [row.lead(row.with_units) for row in rows]
    portable = [row.lead(row.portable) for row in rows if row.ort and not row.ort.uses_matrices]
    return {
        "beside ORT": sum(lead is not None for lead in with_units) or None,
        "lead with matrix units": _mean(with_units),
        "least lead": times(_of(min, with_units)),
        "portable lead": _mean(portable),
        "least portable lead": times(_of(min, portable)),
        "portable gain": _mean(_gain(row.portable) for row in rows),
        "gain with matrix units": _mean(_gain(row.with_units) for row in rows),
    }


def _floors(rows: Sequence[Row]) -> Columns:
    best = [(row.large, tuned) for row in rows if (tuned := row.with_units)]
    large = [tuned.time_us / tuned.floor_us for is_large, tuned in best if is_large]
    return {
        "median over the floor": times(_of(statistics.median, large)),
        "worst over the floor": times(_of(max, large)),
        "most µs over the floor": _of(max, (t.time_us - t.floor_us for is_large, t in best if not is_large)),
        "lead": _mean(row.lead(row.with_units) for row in rows),
    }


def _waits(rows: Sequence[Row]) -> Columns:
    studies_s = [tuned.study_s for row in rows for tuned in _winners(row)]
    summaries = {"median study": _of(statistics.median, studies_s), "longest study": _of(max, studies_s)}
    return {name: time_s and seconds(time_s) for name, time_s in summaries.items()}


def tables_of(group: str, rows: Sequence[Row]) -> Mapping[str, Sequence[Columns]]:
    """By their names in docs/benchmarks/data."""
    families = {row.family: [one for one in rows if one.family == row.family] for row in rows}
    found: dict[str, Sequence[Columns]] = {group: [_case(row) for row in rows]}
    for kind, summary in {"leads": _leads, "floors": _floors, "waits": _waits}.items():
        found[f"{group}-{kind}"] = [
            {"family": name, "cases": len(some), **summary(some)}
            for name, some in (families | {"all": list(rows)}).items()
        ]
    found[f"{group}-memory"] = [
        {"case": row.case, "warm µs": row.with_units.time_us, "from memory µs": row.from_memory.time_us}
        for row in rows
        if row.with_units and row.from_memory
    ]
    return {name: lines for name, lines in found.items() if lines}


def remarks(row: Row) -> Iterator[str]:
    yield from row.problems
    for tuned in _winners(row):
        if not (row.ort and tuned.beside):
            continue
        which = "the portable winner" if tuned is row.portable else "the winner with matrix units"
        if tuned.beside.difference > AGREEMENT.get(row.dtype, AGREEMENT_OTHERWISE):
            yield f"{which} and ONNX Runtime differ by {tuned.beside.difference:.2%}"
        behind_us = tuned.beside.fair_us - row.ort.fair_us
        if behind_us > 0 and (tuned is row.with_units or not row.ort.uses_matrices):
            yield f"{which} is slower by {behind_us:.1f} µs, or {behind_us / row.ort.fair_us:.0%}"


def report(group: str, rows: Sequence[Row], results: Results) -> None:
    print(f"## {group}\n\nMeans are geometric.\n")
    for name, lines in tables_of(Path(group).name, rows).items():
        header = [column for column in lines[0] if any(line[column] is not None for line in lines)]
        results.add(name, header, ([line[column] for column in header] for line in lines))
    differences = [tuned.beside.difference for row in rows for tuned in _winners(row) if tuned.beside]
    if differences:
        print(f"- {len(differences)} outputs were compared; the furthest is {max(differences):.2%} off.")
    for row in rows:
        for remark in remarks(row):
            print(f"- {row.case}: {remark}")
    print()
