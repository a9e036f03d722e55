"""What a dispatch costs through a bundle, beside hand-written WebGPU: in Dawn under Node.js, and Chrome."""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.in_chrome import below, reports
from benchmarks.record import Results
from tuner import Tuner
from tuner.device.programs import find_dawn

TIMEOUT_S = 300
# So small that the GPU waits for the host.
ROWS = {"dtype": "float32", "shape": ["T", 64]}
SPEC = {"name": "rows", "dims": {"T": [1, 256]}, "inputs": {"a": ROWS, "b": ROWS}, "outputs": {"c": ROWS}}
IN_NODE = """
import { readFileSync } from "node:fs";
import { measure } from "./main.js";
// Dawn aborts once this object is collected.
globalThis.dawn = (await import(%s)).create([]);
const found = await measure(dawn, (url) => readFileSync(url, "utf8"), %s);
process.stdout.write(`\\n${JSON.stringify(found)}`, () => process.exit(0));
"""


def in_dawn(folder: Path, counts: Mapping[str, int]) -> Any:
    node, package = find_dawn()
    (folder / "package.json").write_text('{"type": "module"}')
    script = folder / "node.js"
    script.write_text(IN_NODE % (json.dumps((package / "index.js").as_uri()), json.dumps(counts)))
    done = subprocess.run([node, script], capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode:
        raise SystemExit(f"Dawn failed: {done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def in_chrome(folder: Path, counts: Mapping[str, int]) -> Any:
    (found,) = reports(below("", folder), counts)
    return found


def main() -> None:
    engines = {"dawn": in_dawn, "chrome": in_chrome}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=engines, default=list(engines))
    parser.add_argument("--dispatches", type=int, default=2000, help="in one submit")
    parser.add_argument("--rounds", type=int, default=20)
    results = Results(parser, "benchmarks.dispatch")
    options = results.options
    counts = {"dispatches": options.dispatches, "rounds": options.rounds}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "Add.json").write_text(json.dumps({"cases": [SPEC]}))
        with Tuner(folder / "tuner.db", spec=folder / "Add.json") as tuner:
            tuner.export(folder)
        shutil.copy(Path(__file__).with_name("main.js"), folder)
        rows = []
        for engine in options.engines:
            found = engines[engine](folder, counts)
            print(f"{engine} ran on an adapter of {found['vendor']}.\n")
            rows += [(engine, *row) for row in found["rows"]]
    results.add("dispatch", ("engine", "way", "µs in JavaScript", "µs until the GPU is done"), rows)


main()
