"""A fully measured search space, read from a T4 results file, and searches that look its times up."""

import argparse
import gzip
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Self

from tuner.model.case import Value
from tuner.search.proposals import BATCH, Proposals

BUDGETS = (100, 200)
SHARED = Path(__file__).resolve().parents[2] / "shared" / "t4"


@dataclass(frozen=True)
class Space:
    name: str
    configs: list[dict[str, Value]]
    times: list[float | None]
    """In the file's own unit, as only ratios are reported. None where the config failed."""

    @classmethod
    def read(cls, path: Path) -> Self:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            results = json.load(file)["results"]
        # Kernel Tuner takes a config's values by position, so all must list their knobs in one order.
        knobs = results[0]["configuration"] if results else ()
        # Some strategies take the first of several neighbours: a file sorted by time would tip them off.
        results.sort(key=lambda result: [result["configuration"][knob] for knob in knobs])
        times = [
            {entry["name"]: entry["value"] for entry in result["measurements"]}["time"]
            if result["invalidity"] == "correct"
            else None
            for result in results
        ]
        name = path.name.split(".")[0].removesuffix("_T4")
        configs = [{knob: result["configuration"][knob] for knob in knobs} for result in results]
        return cls(name, configs, times)

    def ratio(self, positions: Sequence[int]) -> float:
        """The best time among these configs over the best time in the space."""
        times = [math.inf if time is None else time for time in self.times]
        return min(times[position] for position in positions) / min(times)


def search(space: Space, budget: int, seed: int, sampler: str | None = None, size: int = BATCH) -> list[int]:
    """The positions that we measure, in order: asked in batches of `size`, with no starts."""
    position_of = {tuple(config.items()): position for position, config in enumerate(space.configs)}
    proposals = Proposals(space.configs, seed=seed, sampler=sampler)
    positions: list[int] = []
    while batch := proposals.ask(min(size, budget - len(positions))):
        for config in batch:
            positions.append(position_of[tuple(config.items())])
            proposals.tell(config, space.times[positions[-1]])
    return positions


def summary(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.3f} ({mean(ratios):.3f})"


def read_spaces(paths: Sequence[Path], parser: argparse.ArgumentParser) -> list[Space]:
    spaces = []
    for path in paths or sorted(SHARED.glob("*_T4.json.gz")):
        try:
            spaces.append(Space.read(path))
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {path} as T4 results: {error!r}")
        if len(spaces[-1].configs) <= max(BUDGETS):
            parser.error(f"{path} needs more than {max(BUDGETS)} configs to be worth searching")
    if not spaces:
        parser.exit(0, f"skipped: no T4 files were named, and {SHARED} has none\n")
    return spaces
