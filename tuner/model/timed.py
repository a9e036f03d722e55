"""A range's time at any of its sizes, from the few sizes that were timed."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

from tuner.errors import UsageError
from tuner.model.expr import Sizes
from tuner.model.ranges import Timed, piece_at
from tuner.model.results import Result
from tuner.model.select import did_you_mean

Bounds = Mapping[str, Sequence[int]]


class Estimate(NamedTuple):
    time_us: float
    default_us: float | None
    interpolated: bool


class BadSize(UsageError):
    """A size that a user chose is not in the range."""


def parse_sizes(texts: Iterable[str]) -> dict[str, int]:
    """From texts such as `T=15`."""
    sizes: dict[str, int] = {}
    for text in texts:
        name, _, size = (part.strip() for part in text.partition("="))
        if not name or not re.fullmatch(r"[0-9]{1,10}", size):
            raise BadSize(f"a size is a name and a whole number, such as T=15, not {text[:80]!r}")
        if name in sizes:
            raise BadSize(f"the size {name} is given twice")
        sizes[name] = int(size)
    return sizes


def require_within(dims: Bounds, sizes: Sizes) -> None:
    for name, size in sizes.items():
        if name not in dims:
            known = f"the named sizes are {', '.join(dims)}" if dims else "all its sizes are fixed"
            raise BadSize(f"there is no size {name!r}{did_you_mean(name, dims)}; {known}")
        low, high = dims[name]
        if not (isinstance(size, Integral) and low <= size <= high):
            raise BadSize(f"{name} is a whole number from {low} to {high}, not {size!r}")


def volume(sizes: Sizes, squared: str = "") -> int:
    return math.prod(max(1, size) ** (1 + (name == squared)) for name, size in sizes.items())


def squared_size(timed: Sequence[Timed]) -> str:
    """Of several sizes, the one that counts twice, as a length does in attention. Empty if none does.

    It is the choice that leaves the times least jagged, when they are put in order of volume.
    """

    def jaggedness(squared: str) -> float:
        ordered = sorted((volume(one["sizes"], squared), math.log(one["time_us"])) for one in timed)
        return sum(abs(after[1] - before[1]) for before, after in pairwise(ordered))

    names = sorted(timed[0]["sizes"])
    return min(["", *names], key=lambda name: round(jaggedness(name), 9)) if names[1:] else ""


def by_volume(sizes: Sizes) -> tuple[object, ...]:
    """A key to sort by."""
    return volume(sizes), sorted(sizes.items())


def in_order(timed: Iterable[Timed]) -> list[Timed]:
    return sorted(timed, key=lambda one: by_volume(one["sizes"]))


def _distance(sizes: Sizes, other: Sizes) -> float:
    return sum(abs(math.log(max(1, size) / max(1, other[name]))) for name, size in sizes.items())


def estimate(timed: Sequence[Timed], sizes: Sizes) -> Estimate:
    """Between the nearest timed sizes below and above, as a power of their volume.

    That is exact for work that grows as any power of a size. Beyond the timed sizes, the nearest counts.
    """
    near = sorted(timed, key=lambda one: _distance(sizes, one["sizes"]))
    if near[0]["sizes"] == sizes:
        return Estimate(near[0]["time_us"], near[0]["default_us"], False)
    squared = squared_size(timed)
    here, placed = volume(sizes, squared), [(volume(one["sizes"], squared), one) for one in near]
    low, below = next((pair for pair in placed if pair[0] <= here), placed[0])
    high, above = next((pair for pair in placed if pair[0] >= here), placed[0])
    part = math.log(here / low) / math.log(high / low) if low < here < high else float(here >= high)

    def between(low_us: float | None, high_us: float | None) -> float | None:
        return float(low_us ** (1 - part) * high_us**part) if low_us and high_us else None

    time_us = between(below["time_us"], above["time_us"]) or 0.0
    return Estimate(time_us, between(below["default_us"], above["default_us"]), True)


def at_sizes(result: Result, chosen: Sizes) -> Result:
    """A range's answer for one call within it. A size that is not chosen is at its largest."""
    require_within(result.dims, chosen)
    largest = {name: high for name, (_, high) in result.dims.items()}
    sizes = {**largest, **{name: int(size) for name, size in chosen.items()}}
    if (piece := piece_at(result.pieces, sizes)) is None:
        return result
    found = replace(result, config=piece["config"], sizes=sizes, piece=result.pieces.index(piece))
    if result.source != "measured":
        return found
    if sizes == largest:
        return replace(found, source="range")
    time = estimate(result.timed, sizes) if result.timed else None
    return replace(
        found,
        source="range",
        time_us=time and time.time_us,
        default_us=time and time.default_us,
        interpolated=bool(time and time.interpolated),
        interval_us=None,
        floor_us=None,
        metrics=[],
        ties=[],
        plan_id=None,
    )
