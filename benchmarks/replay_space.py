"""A fully measured search space, read from a T4 results file."""

import gzip
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tuner.model.case import Value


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
