"""What the benchmarks share: timed commands, Markdown tables and random cases."""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.pages import markdown
from benchmarks.tables import Cells
from tuner import Tuner, paths
from tuner.model.case import Case, Tensor
from tuner.spec.write import case_json

CORE = paths.SPECS / "core"
CORE_OPS = ("Exp", "Sin", "Clip", "ReduceLogSumExp", "DepthToSpace")
# One case of each core family. With this list of sizes, the first has 72 configs.
TRIO: Mapping[str, Sequence[str]] = {
    "clip-f16-8m": ["--set", "WORKGROUP_SIZE=32,64,96,128,192,256"],
    "reducelogsumexp-lastaxis-f32-4096x4096": [],
    "blocksize3_scalar_path_large_dcr": [],
}


@dataclass(frozen=True)
class Finished:
    seconds: float
    status: int
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def timed(
    module: str,
    *arguments: object,
    cold: bool = False,
    statuses: Sequence[int] = (0,),
    cwd: Path | None = None,
) -> Finished:
    """Runs `python -m module`, from process start to exit. `cold` hides the drivers' shader caches."""
    with tempfile.TemporaryDirectory() as empty:
        caches = (
            dict.fromkeys(("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"), empty) if cold else {}
        )
        start = time.perf_counter()
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | caches, cwd=cwd, capture_output=True, text=True)
        time_s = time.perf_counter() - start
    if done.returncode not in statuses:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return Finished(time_s, done.returncode, done.stdout)


def cells(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Cells:
    def cell(value: object) -> str:
        return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    return [list(map(cell, row)) for row in (header, *rows)]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(markdown(cells(header, rows)), end="\n\n", flush=True)


def times(ratio: float | None) -> str | None:
    return None if ratio is None else f"{ratio:.2f}x"


def seconds(time_s: float) -> str:
    return f"{time_s:.1f} s"


def _random_case(tuner: Tuner, op: str, draw: random.Random) -> Case:
    dtype = draw.choice(["float32", "float16"])
    count = 2 ** draw.uniform(20, 25)

    def split(parts: int, total: float = count) -> list[int]:
        weights = [draw.uniform(0.3, 1) for _ in range(parts)]
        return [max(2, round(total ** (weight / sum(weights)))) for weight in weights]

    attrs: dict[str, Any] = {}
    shape = split(draw.randint(1, 3))
    if op == "ReduceLogSumExp":
        shape = split(draw.randint(3, 4))
        attrs = {"axes": draw.choice([[1], [1], [-1], [0], [0, 2], [1, 2]]), "keepdims": draw.randint(0, 1)}
    elif op == "DepthToSpace":
        block = draw.randint(2, 5)
        channels, height, width = split(3, count / block**2)
        shape = [1, channels * block**2, height, width]
        attrs = {"blocksize": block, "mode": draw.choice(["DCR", "CRD"])}
    name = tuner.catalog.ops[op].kernel.inputs[0]
    case = tuner.catalog.call(op, {name: Tensor(tuple(shape), dtype)}, attrs)
    return case if math.prod(shape) <= 2**25 else _random_case(tuner, op, draw)


def random_specs(folder: Path, count: int, seed: int) -> Path:
    """Spec files with awkward shapes of 1M to 32M elements, the three core families in turn."""
    draw, tuner = random.Random(seed), Tuner()
    ops = [[draw.choice(CORE_OPS[:3]), *CORE_OPS[3:]][number % 3] for number in range(count)]
    cases = [{"name": f"random-{n}", **case_json(_random_case(tuner, op, draw))} for n, op in enumerate(ops)]
    folder.mkdir(parents=True, exist_ok=True)
    for op in set(ops):
        own = [case for case, other in zip(cases, ops, strict=True) if other == op]
        (folder / f"{op}.json").write_text(json.dumps({"cases": own}))
    return folder


def described(case: Case) -> str:
    attrs = " ".join(f"{name}={value}" for name, value in case.attrs.items() if name != "keepdims")
    return f"{case.op} {' '.join(map(str, case.inputs.values()))} {attrs}".strip()
