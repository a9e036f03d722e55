"""Some hundred sizes that stand for a range, and which of them are near each other."""

import math

import numpy as np
from numpy.typing import NDArray

from tuner.kernel.loading import blamed
from tuner.kernel.space import Space
from tuner.model.expr import Sizes

DRAWS = 400
# The share of them that are multiples of a power of two, as callers' sizes often are.
ROUND_SHARE = 0.25


class Atlas:
    """Each of `sizes` is as far as can be from those before it, so any first few are spread evenly.

    Distance goes by the kernel's `geometry`, half in ratios and half in differences: short sizes differ
    most in their best config, and long ones take most of the time.
    """

    def __init__(self, space: Space) -> None:
        span = space.case.range
        assert span is not None
        random = np.random.default_rng(0)
        columns = [_drawn(random, low, high) for low, high in span.dims.values()]
        drawn = (dict(zip(span.dims, row, strict=True)) for row in zip(*columns, strict=True))
        listed = [span.largest, span.smallest, *span.corners, *drawn]
        sizes = list({tuple(one.values()): one for one in listed}.values())
        with blamed(space.loaded.folder):
            geometry = np.array([space.loaded.kernel.geometry(space.case.at(one)) for one in sizes], float)
        # Sizes of one geometry may still differ in what is legal, so they are a little apart.
        own = np.array([list(one.values()) for one in sizes], float)
        places = np.hstack([_places(geometry), _places(own) / 16])
        distances = np.linalg.norm(places[:, None] - places, axis=-1)
        order, gaps = [0], distances[0].copy()
        while len(order) < len(sizes):
            gaps[order] = -1
            order.append(1 if len(order) == 1 else int(gaps.argmax()))
            gaps = np.minimum(gaps, distances[order[-1]])
        self.sizes: list[Sizes] = [sizes[index] for index in order]
        """The largest come first, and then the smallest."""
        self.distances: NDArray[np.float64] = distances[np.ix_(order, order)]
        self.columns = {name: np.array([one[name] for one in self.sizes]) for name in span.dims}


def _places(sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    logs = np.log1p(sizes)
    spans = np.ptp(logs, axis=0)
    places: NDArray[np.float64] = logs + spans * sizes / np.maximum(1, sizes.max(axis=0))
    return places / max(1.0, float(np.linalg.norm(spans)))


def _drawn(random: np.random.Generator, low: int, high: int) -> list[int]:
    by_ratio = np.expm1(random.uniform(math.log1p(low), math.log1p(high + 1), DRAWS))
    sizes = np.where(random.random(DRAWS) < 0.5, by_ratio, random.uniform(low, high + 1, DRAWS)).astype(int)
    steps = 1 << np.maximum(0, np.log2(sizes + 1).astype(int) - 2)
    rounded = np.where(random.random(DRAWS) < ROUND_SHARE, sizes // steps * steps, sizes)
    return [int(size) for size in rounded.clip(low, high)]
