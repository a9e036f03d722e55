"""Whether fresh studies find the true winner and its true time, beside unverified Kernel Tuner runs."""

import argparse
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from benchmarks.common import CORE, TRIO, timed
from benchmarks.record import Results
from benchmarks.yardstick import long_times_us
from tuner import Tuner
from tuner.device.device import Device
from tuner.kernel.space import Space, config_key, knobs_for

IDLE_S = 5
JUDGED = ("worst winner", "time within 3%", "worst time")
"""The last three columns of `judged`."""


def exhaustive_us(case: str, flags: Sequence[str], rounds: int) -> dict[str, float]:
    tuner = Tuner(spec=CORE)
    (entry,) = tuner.cases(case)
    loaded = tuner.catalog.ops[entry.op]
    overrides = {text.partition("=")[0]: text.partition("=")[2].split(",") for text in flags[1::2]}
    with Device() as device, device.turn():
        knobs = knobs_for(loaded, entry, overrides, print)
        space = Space(loaded, entry.case, device.adapter.capabilities("portable"), knobs)
        return long_times_us(device, space, space.configs, rounds)


def judged(
    runs: Sequence[Mapping[str, Any]], truth_us: Mapping[str, float], margin: float = 0.01
) -> Sequence[object]:
    own_us = [truth_us[config_key(run["config"])] for run in runs]
    regrets = [time_us / min(truth_us.values()) - 1 for time_us in own_us]
    errors = [abs(run["time_us"] / time_us - 1) for run, time_us in zip(runs, own_us, strict=True)]
    return (
        f"{sum(regret <= margin for regret in regrets)} of {len(runs)}",
        f"{max(regrets):.1%}",
        f"{sum(error <= 0.03 for error in errors)} of {len(runs)}",
        f"{max(errors):.1%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(TRIO))
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--peer-runs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=100)
    results = Results(parser, "benchmarks.truth")
    options = results.options
    rows = []
    for case in options.cases:
        flags, ours = TRIO.get(case, []), []
        for number in range(options.studies):
            time.sleep(IDLE_S * (number % 2))
            with tempfile.TemporaryDirectory() as folder:
                ours += timed("tuner", "study", case, *flags, "--json", "--db", f"{folder}/t.db").json
        truth_us = exhaustive_us(case, flags, options.rounds)
        rows.append((f"`{case}`", "tuner", *judged(ours, truth_us)))
        if find_spec("kernel_tuner") and options.peer_runs:
            theirs = [
                timed("benchmarks.kernel_tuner_peer", case, *flags).json for _ in range(options.peer_runs)
            ]
            rows.append((f"`{case}`", "Kernel Tuner", *judged(theirs, truth_us)))
    results.add("truth", ("case", "by", "winner within 1%", *JUDGED), rows)


if __name__ == "__main__":
    main()
