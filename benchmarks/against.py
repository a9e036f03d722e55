"""This checkout beside another one, such as the last release: the wait, and the winners head to head."""

import argparse
import math
import shutil
import statistics
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.common import table, timed
from benchmarks.yardstick import long_samples_us
from tuner import Tuner
from tuner.device.device import Device
from tuner.measure.stats import TIE_MARGIN, ratio

HERE = Path(__file__).parents[1]
WAITS = {"clip": ("clip-f16-8m",), "core": ("--all", "--spec", "specs/core")}
ROUNDS = 24
_numbers = count()


def study(checkout: Path, folder: Path, *arguments: str) -> tuple[float, Path]:
    database = folder / f"{next(_numbers)}.db"
    return timed("tuner", "study", *arguments, "--db", database, cold=True, cwd=checkout).seconds, database


def waits(other: Path, folder: Path, runs: dict[str, int]) -> None:
    """The two take turns, each with a cold shader cache and an empty database."""
    rows = []
    for name, arguments in WAITS.items():
        pairs = [[study(one, folder, *arguments)[0] for one in (other, HERE)] for _ in range(runs[name])]
        if pairs:
            before, now = map(statistics.median, zip(*pairs, strict=True))
            rows.append((f"`tuner study {' '.join(arguments)}`", len(pairs), before, now, now / before))
    table(("command", "runs", "the other: median s", "this: median s", "ratio"), rows)


def winners(stored: Path, folder: Path, cases: list[str]) -> None:
    """Tunes the cases. Where a winner's Plan is not the stored one, both run in the same rounds."""
    seconds, now = study(HERE, folder, *cases or ["--all"])
    rows = []
    with (
        Tuner(shutil.copy(stored, folder / "other.db")) as old,
        Tuner(now) as new,
        Device() as device,
        device.turn(),
    ):
        entries = [entry for entry in new.cases(*cases) if not entry.unsupported]
        for entry in entries:
            plans = [tuner.show(entry.label)[0][1] for tuner in (new, old)]
            if plans[0].id != plans[1].id:
                samples = long_samples_us(device, entry.case, plans, ROUNDS)
                mine, theirs = (samples[plan.id] for plan in plans)
                rows.append((entry.label, statistics.median(theirs), ratio(mine, theirs)))
    rows.sort(key=lambda row: -row[2].value)
    verdicts: list[str] = [found.verdict() for *_, found in rows]
    counts = len(entries) - len(rows), *map(verdicts.count, ("tie", "faster", "slower"))
    mean = math.prod(found.value for *_, found in rows) ** (1 / len(entries))
    table(
        ("winners", "s", "same Plan", "tie", "faster", "slower", "geometric mean"),
        [(len(entries), seconds, *counts, f"{mean:.3f}")],
    )
    table(
        ("case", "the other's winner µs", "this winner over it", "95% interval"),
        [
            (label, time_us, f"{found.value:.3f}", f"{found.low:.3f} to {found.high:.3f}")
            for label, time_us, found in rows
            if found.verdict() != "tie" or abs(found.value - 1) > 2 * TIE_MARGIN
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--clip", type=int, default=7, help="runs of one case")
    parser.add_argument("--core", type=int, default=3, help="runs of the core cases")
    parser.add_argument("--winners", type=Path, metavar="DB", help="a database that it wrote on this GPU")
    parser.add_argument("--cases", nargs="*", default=[], help="compare only these winners")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        waits(options.other, Path(folder), vars(options))
        if options.winners:
            winners(options.winners, Path(folder), options.cases)


if __name__ == "__main__":
    main()
