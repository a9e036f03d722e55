"""Tunes shaders of ggml and of webgpu-samples with their text unchanged, from checkouts of those two."""

import argparse
import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import times
from benchmarks.record import Results
from benchmarks.shaders.cases import cases
from tuner import Tuner
from tuner.model.case import config_text
from tuner.search.options import Problem


def make_kernel(folder: Path, ggml: Path, samples: Path, small: bool) -> dict[str, str]:
    """Gives the cases' titles by their names."""
    shutil.copytree(Path(__file__).with_name("kernel"), folder)
    shutil.copytree(ggml / "src" / "ggml-webgpu" / "wgsl-shaders", folder / "ggml", ignore=_not_shaders)
    for sample in ("computeBoids", "gameOfLife"):
        shutil.copytree(samples / "sample" / sample, folder / sample, ignore=_not_shaders)
    titles, specs = {}, defaultdict[str, list[object]](list)
    for number, (op, title, inputs, outputs) in enumerate(cases(small)):
        titles[name := f"shader-{number}"] = title
        specs[op].append({"name": name, "inputs": inputs, "outputs": outputs})
    for op, own in specs.items():
        (folder / f"{op}.json").write_text(json.dumps({"cases": own}), encoding="utf-8")
    return titles


def _not_shaders(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith((".wgsl", ".tmpl"))]


def tuned(tuner: Tuner, name: str, trials: int | None) -> Sequence[object]:
    *_, outcome = tuner.studies(name, limits="adapter", trials=trials)
    if isinstance(outcome, Problem):
        print(outcome, file=sys.stderr)
        return "fails", None, None, "no config passes"
    (entry,) = tuner.cases(name)
    knobs = tuner.catalog.ops[entry.op].kernel.tunables
    changes = config_text({knob: value for knob, value in outcome.config.items() if value != knobs[knob][0]})
    gain = outcome.default_us / outcome.time_us if outcome.default_us and outcome.time_us else None
    return outcome.default_us or "fails", outcome.time_us, times(gain), changes and f"`{changes}`"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", type=Path, help="a checkout of ggml-org/ggml at d99724f")
    parser.add_argument("samples", type=Path, help="a checkout of webgpu/webgpu-samples at 27925c8")
    parser.add_argument("--small", action="store_true", help="tiny cases, for a software adapter")
    parser.add_argument("--case", default="", help="only cases with this in their title")
    parser.add_argument("--trials", type=int)
    results = Results(parser, "benchmarks.shaders")
    options = results.options
    with tempfile.TemporaryDirectory() as folder:
        try:
            titles = make_kernel(
                kernel := Path(folder, "kernel"), options.ggml, options.samples, options.small
            )
        except FileNotFoundError as error:
            parser.error(f"the checkout has no {error.filename}")
        with Tuner(Path(folder, "shaders.db"), kernel=kernel) as tuner:
            wanted = {name: title for name, title in titles.items() if options.case in title}
            rows = [(title, *tuned(tuner, name, options.trials)) for name, title in wanted.items()]
    results.add("shaders", ("case", "authors' µs", "tuned µs", "gain", "what the winner changes"), rows)


if __name__ == "__main__":
    main()
