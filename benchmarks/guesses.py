"""How good `best`'s guess is on shapes that were never tuned, given a database of the core cases."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import CORE, described, random_specs, table, times
from benchmarks.record import Results
from benchmarks.yardstick import long_times_us
from tuner import Tuner
from tuner.device.device import Device
from tuner.guess.adviser import Adviser
from tuner.kernel.space import Space, config_key


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="a database where the core cases are tuned already")
    parser.add_argument("--tuned-db", help="keep the studies of the random shapes here")
    parser.add_argument("--shapes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=2)
    results = Results(parser, "benchmarks.guesses")
    options = results.options
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        known = Tuner(options.db or folder / "core.db", spec=CORE)
        if not options.db:
            known.study()
        other = Tuner(
            options.tuned_db or folder / "other.db",
            spec=random_specs(folder / "specs", options.shapes, options.seed),
        )
        winners = other.study()
        with Device() as device, device.turn():
            for entry, winner in zip(other.cases(), winners, strict=True):
                space = Space(
                    other.catalog.ops[entry.op], entry.case, device.adapter.capabilities("portable")
                )
                guess = Adviser(known.query()).guess(space, device.adapter.kind)
                assert guess is not None and guess.source != "measured"
                configs = [guess.config, winner.config, space.default]
                times_us = long_times_us(device, space, configs, 20)
                guess_us, winner_us, default_us = (times_us[config_key(config)] for config in configs)
                rows.append(
                    (
                        described(entry.case),
                        guess.source,
                        guess_us,
                        guess_us / winner_us,
                        guess_us / default_us,
                    )
                )
    table(("shape", "source", "guess µs", "/ tuned winner", "/ default"), rows)
    ratios = {"the tuned winner": [row[3] for row in rows], "the default config": [row[4] for row in rows]}
    results.add(
        "guesses",
        ("the guess's time over that of", "median", "worst"),
        [(other, times(statistics.median(own)), times(max(own))) for other, own in ratios.items()],
    )


if __name__ == "__main__":
    main()
