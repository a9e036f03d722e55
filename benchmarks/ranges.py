"""What a range costs: its Plan beside the winner of a study at that very length, at untimed lengths."""

import argparse
import json
import math
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.common import table, times
from benchmarks.record import Results
from benchmarks.yardstick import long_samples_us
from tuner import Tuner
from tuner.device.device import Device
from tuner.kernel.pieces import parts_of
from tuner.kernel.space import Space
from tuner.measure.stats import ratio
from tuner.model.case import Case
from tuner.model.expr import evaluate
from tuner.model.plan import Plan
from tuner.model.results import Result
from tuner.spec.write import case_json

ROUNDS = 12


def _tensor(*shape: int | str, dtype: str = "float32", **data: Any) -> dict[str, Any]:
    return {"dtype": dtype, "shape": shape, **data}


def calls(width: int) -> dict[str, dict[str, Any]]:
    """A layer of a transformer whose heads have 64 elements."""
    hidden, wide, heads = _tensor(1, "T", width), _tensor(1, "T", 4 * width), width // 64
    scores, blocks = _tensor(1, heads, "T", "T"), (4 * width, width // 32)
    quantized = {
        "b": _tensor(*blocks, 16, dtype="uint8", dist="q4pair"),
        "scales": _tensor(*blocks, dist="uniform", min=0.002, max=0.006),
    }
    return {
        "MatMul": {"inputs": {"a": hidden, "b": _tensor(width, 4 * width)}, "outputs": {"y": wide}},
        "MatMulNBits": {
            "attrs": {"K": width, "N": 4 * width, "bits": 4, "block_size": 32},
            "inputs": {"a": hidden, **quantized},
            "outputs": {"y": wide},
        },
        "MultiHeadAttention": {
            "attrs": {"num_heads": heads},
            "inputs": dict.fromkeys(("query", "key", "value"), hidden),
            "outputs": {"output": hidden},
        },
        "Softmax": {"inputs": {"x": scores}, "outputs": {"y": scores}},
        "LayerNormalization": {
            "inputs": {"x": hidden, "scale": _tensor(width), "b": _tensor(width)},
            "outputs": {"y": hidden},
        },
    }


def written(folder: Path, op: str, cases: Sequence[dict[str, Any]]) -> Path:
    folder.mkdir(exist_ok=True)
    (path := folder / f"{op}.json").write_text(json.dumps({"cases": cases}))
    return path


def untimed_lengths(ranged: Result, count: int) -> list[int]:
    """In turn evenly, and evenly by their logarithm."""
    draw, longest = random.Random(0), ranged.dims["T"][1]
    taken = {one["sizes"]["T"] for one in ranged.timed}

    def drawn(by_logarithm: bool) -> Iterator[int]:
        for _ in range(1000):
            yield (
                int(math.exp(draw.uniform(0, math.log(longest + 1))))
                if by_logarithm
                else draw.randint(1, longest)
            )

    lengths: list[int] = []
    for candidates in [list(drawn(number % 2 == 1)) for number in range(count)]:
        lengths += [one for one in candidates if one not in taken and one not in lengths][:1]
    if not lengths:
        raise SystemExit("the study timed every length: raise --longest")
    return sorted(lengths)


def exact_plans(tuner: Tuner, device: Device, options: argparse.Namespace) -> dict[str, Plan]:
    """By case id. A stored winner serves as long as today's kernel makes the very same Plan of it."""

    def standing() -> dict[str, Plan]:
        query, kind = tuner.query(create=True), device.adapter.kind.id
        cases = {entry.case.id: entry.case for entry in tuner.cases()}
        rows = query.standings([kind], list(cases), "portable")
        found = [(row, _space(tuner, cases[row.case_id], device).plan(row.winner.config)) for row in rows]
        return {row.case_id: plan for row, plan in found if plan and plan.id == row.winner.plan_id}

    known = standing()
    if missing := [entry.name for entry in tuner.cases() if entry.case.id not in known]:
        tuner.study(*missing, engine=options.engine)
    return standing()


def _space(tuner: Tuner, case: Case, device: Device) -> Space:
    return Space(tuner.catalog.ops[case.op], case, device.adapter.capabilities("portable"))


def compare(
    op: str, call: dict[str, Any], folder: Path, device: Device, options: argparse.Namespace
) -> list[Any]:
    spec = written(folder / "range", op, [{"name": op, "dims": {"T": [1, options.longest]}, **call}])
    with Tuner(folder / "range.db", spec=spec) as tuner:
        began = time.perf_counter()
        (ranged,) = tuner.study(engine=options.engine)
        study_s, case = time.perf_counter() - began, tuner.cases()[0].case
        parts = parts_of(_space(tuner, case, device), ranged.pieces) or []
    samples = {length: case.at({"T": length}).plain for length in untimed_lengths(ranged, options.lengths)}
    spec = written(
        folder / "exact", op, [{"name": f"{op}-{n}", **case_json(one)} for n, one in samples.items()]
    )
    with Tuner(options.exact_db or folder / "exact.db", spec=spec) as tuner:
        winners = exact_plans(tuner, device, options)
    rows = []
    with device.turn():
        for length, sample in samples.items():
            sizes = {"T": length}
            number = next(number for number, part in enumerate(parts) if evaluate(part.when, sizes))
            plans = parts[number].template.bind(sizes), winners[sample.id]
            ours, exact = map(
                long_samples_us(device, sample, plans, ROUNDS).__getitem__, (p.id for p in plans)
            )
            rows.append(
                (length, number + 1, *map(statistics.median, (ours, exact)), ratio(ours, exact).value)
            )
    table((f"{op}: length", "piece", "range µs", "its own study µs", "ratio"), rows)
    ratios, checked = [row[-1] for row in rows], sum(len(piece["checked"]) for piece in ranged.pieces)
    print(f"{op}'s study took {study_s:.1f} s, timed {len(ranged.timed)} sizes and checked {checked}.\n")
    return [op, len(rows), times(statistics.median(ratios)), times(max(ratios)), len(parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="by default all five")
    parser.add_argument("--engine", default="wgpu")
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--longest", type=int, default=512)
    parser.add_argument("--lengths", type=int, default=30)
    parser.add_argument("--exact-db", help="keep the studies of single lengths here, for later runs")
    results = Results(parser, "benchmarks.ranges")
    options = results.options
    every = calls(options.width)
    with tempfile.TemporaryDirectory() as folder, Device(engine=options.engine) as device:
        rows = [compare(op, every[op], Path(folder), device, options) for op in options.ops or every]
    results.add("ranges", ("op", "lengths", "median", "worst", "pieces"), rows)


if __name__ == "__main__":
    main()
