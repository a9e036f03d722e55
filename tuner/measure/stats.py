"""Statistics over timing samples. Pure functions: nothing here knows a device.

Samples of different candidates come in rounds, so that position i of each list shares the machine's state.
NaN stands for a discarded sample.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tuner.store.records import Timing

Samples = Sequence[float]
# Differences below this are ties, however sure one can be of them.
TIE_MARGIN = 0.01
# The fewest samples whose extremes hold the median with 95% confidence.
MIN_ROUNDS = 6


def usable(samples: Samples) -> list[float]:
    """Some back ends report spans of zero or less."""
    return [sample for sample in samples if 0 < sample < math.inf]


@cache
def _outer_count(count: int) -> int:
    """How many of the smallest, and of the largest, samples lie outside the median's 95% interval."""
    outside, tail = 0, 1
    while (tail := tail + math.comb(count, outside + 1)) * 40 <= 2**count:
        outside += 1
    return outside


def median_interval(values: Samples) -> tuple[float, float, float]:
    """The median and its interval from order statistics, which assumes no distribution."""
    ordered = sorted(values)
    outside = _outer_count(len(ordered))
    return statistics.median(ordered), ordered[outside], ordered[-1 - outside]


def summarise(samples: Samples, repeats: int = 1, settled: bool = True) -> Timing | None:
    """None if no sample is usable."""
    good = usable(samples)
    if not good:
        return None
    kept = [float(f"{sample:.6g}") for sample in good]
    return Timing(*median_interval(kept), kept, len(samples) - len(good), repeats, settled)


@dataclass(frozen=True)
class Ratio:
    """One candidate's time over another's."""

    value: float
    low: float
    high: float

    def verdict(self, margin: float = TIE_MARGIN) -> Literal["faster", "slower", "tie"]:
        if self.high < 1 / (1 + margin):
            return "faster"
        return "slower" if self.low > 1 + margin else "tie"


def ratio(samples: Samples, baseline: Samples) -> Ratio:
    """Round by round, so that drift and clock steps cancel. Too few rounds give an unbounded interval."""
    pairs = [a / b for a, b in zip(samples, baseline, strict=False) if len(usable([a, b])) == 2]
    if len(pairs) < MIN_ROUNDS:
        return Ratio(statistics.median(pairs or [1.0]), 0.0, math.inf)
    return Ratio(*median_interval(pairs))


def leader(samples: Mapping[str, Samples]) -> str:
    """The candidate that is fastest relative to its rounds."""
    typical = [
        statistics.median(usable(times) or [math.nan]) for times in zip(*samples.values(), strict=True)
    ]

    def score(key: str) -> float:
        return statistics.median(
            usable([a / b for a, b in zip(samples[key], typical, strict=True)]) or [math.inf]
        )

    return min(samples, key=score)


def slower_than_history(history_us: Samples, low_us: float, margin: float) -> bool:
    """Whether even the low end of a new time's interval is beyond the usual time by `margin`."""
    return low_us > statistics.median(history_us) * (1 + margin)
