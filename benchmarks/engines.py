"""Whether Chrome's rounded timestamps find the true winner, and the core cases' wait in each engine."""

import argparse
import os
import tempfile
from unittest.mock import patch

from benchmarks.common import seconds, timed
from benchmarks.record import Results
from benchmarks.truth import JUDGED, judged
from benchmarks.yardstick import long_times_us
from tuner import Tuner
from tuner.device.device import Device
from tuner.kernel.space import Space, config_key, knobs_for
from tuner.model.case import Config

# One of each family, in float32, since Chrome offers f16 on few cards.
FAMILIES = (
    "exp-f32-16m",
    "reducelogsumexp-lastaxis-f32-4096x4096",
    "blocksize3_scalar_path_large_dcr",
    "matmul-f32-square-1024",
)
# A larger space is held against all the configs that any of the studies measured.
MOST_CONFIGS = 300
_EXACT_TIMESTAMPS = {"TUNER_CHROME_FLAGS": "--enable-unsafe-webgpu"}


def truth(case: str, studies: int, rounds: int) -> tuple[object, ...]:
    results, tried = [], dict[str, Config]()
    for _ in range(studies):
        with tempfile.TemporaryDirectory() as folder, Tuner(f"{folder}/t.db") as tuner:
            results += [result.to_json() for result in tuner.study(case, engine="chrome")]
            tried |= {config_key(one.config): one.config for one in tuner.trials(case) if one.status == "ok"}
    (entry,) = (tuner := Tuner()).cases(case)
    loaded = tuner.catalog.ops[entry.op]
    with patch.dict(os.environ, _EXACT_TIMESTAMPS), Device(engine="chrome") as device, device.turn():
        space = Space(
            loaded, entry.case, device.adapter.capabilities("portable"), knobs_for(loaded, entry, {}, print)
        )
        configs = space.configs if len(space.configs) <= MOST_CONFIGS else list(tried.values())
        truth_us = long_times_us(device, space, configs, rounds)
    return f"`{case}`", len(truth_us), f"{min(truth_us.values()):.1f} µs", *judged(results, truth_us, 0.02)


def wait(engine: str, spec: str) -> tuple[str, int, str]:
    with tempfile.TemporaryDirectory() as folder:
        flags = "--spec", spec, "--all", "--engine", engine, "--json", "--db", f"{folder}/t.db"
        done = timed("tuner", "study", *flags, cold=True)
    return engine, len(done.json), seconds(done.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(FAMILIES))
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--core", nargs="*", default=["wgpu", "dawn", "chrome"], metavar="ENGINE")
    parser.add_argument("--spec", default="specs/core", help="the cases that those engines tune")
    results = Results(parser, "benchmarks.engines")
    options = results.options
    if options.core:
        waits = [wait(engine, options.spec) for engine in options.core]
        results.add("engines-wait", ("engine", "cases", "time"), waits)
    if options.studies:
        rows = [truth(case, options.studies, options.rounds) for case in options.cases]
        results.add("engines-truth", ("case", "configs", "best", "winner within 2%", *JUDGED), rows)


if __name__ == "__main__":
    main()
