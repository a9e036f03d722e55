"""The sizes of a range as arrays, on which conditions are evaluated all at once."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from tuner.model.expr import Expr, all_of, any_of, evaluate
from tuner.model.ranges import Dims

Mask = NDArray[np.bool_]
# A range with more sizes than this is sampled.
MAX_POINTS = 1 << 16
SAMPLED_POINTS = 1 << 15
DRAWS = 400
# The share of typical sizes that are multiples of a power of two, as callers' sizes often are.
ROUND_SHARE = 0.25
# The bundle's loader computes in doubles.
MAX_EXACT = 1 << 53


class Points:
    """In order of their product, from the smallest sizes to the largest."""

    def __init__(self, dims: Dims) -> None:
        self.dims = dict(sorted(dims.items()))
        self.exhaustive = math.prod(high - low + 1 for low, high in dims.values()) <= MAX_POINTS
        ends = list(self.dims.values())
        if self.exhaustive:
            table = _combined([np.arange(low, high + 1) for low, high in ends])
        else:
            random = np.random.default_rng(0)
            drawn = np.stack([_drawn(random, low, high) for low, high in ends], axis=1)
            typical = np.array([list(one.values()) for one in typical_sizes(dims)])
            table = np.unique(np.concatenate([typical, drawn]), axis=0)
        table = table[np.argsort(np.log1p(table).sum(axis=1), kind="stable")]
        self.columns = {name: np.ascontiguousarray(table[:, axis]) for axis, name in enumerate(self.dims)}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> dict[str, int]:
        return {name: int(column[index]) for name, column in self.columns.items()}

    def values(self, expr: Expr) -> NDArray[np.int64]:
        return np.broadcast_to(evaluate(expr, self.columns), len(self))

    def where(self, condition: Expr) -> Mask:
        return self.values(condition).astype(bool)

    def last(self, mask: Mask) -> dict[str, int]:
        return self[int(np.flatnonzero(mask)[-1])]

    @cached_property
    def measures(self) -> list[Expr]:
        """What a range is cut along: each size, and their product."""
        names: list[Expr] = list(self.dims)
        is_exact = math.prod(max(1, high) for _, high in self.dims.values()) < MAX_EXACT
        return [*names, ["*", *names]] if names[1:] and is_exact else names

    def tidied(self, condition: Expr) -> Expr:
        """A shorter condition that holds at the same sizes of the range, where all of those can be tried."""
        if not self.exhaustive or not isinstance(condition, list):
            return condition
        mask = self.where(condition)
        if not mask.any():
            return 0
        box = list(self._box(mask))
        if condition[0] == "max":
            shortened = self._needed(any_of, [self.tidied(part) for part in condition[1:]], mask)
            return self._needed(all_of, [*box, shortened], mask)
        return self._needed(all_of, [*box, *(condition[1:] if condition[0] == "min" else [condition])], mask)

    def _box(self, mask: Mask) -> Iterator[Expr]:
        for measure in self.measures:
            values = self.values(measure)[mask]
            yield from (["<", int(values.min()) - 1, measure], ["<", measure, int(values.max()) + 1])

    def _needed(self, join: Callable[..., Expr], parts: list[Expr], mask: Mask) -> Expr:
        masks = [self.where(part) for part in parts]
        combine, kept = np.logical_and if join is all_of else np.logical_or, list(range(len(parts)))
        for index in reversed(range(len(parts))):
            others = [other for other in kept if other != index]
            if (combine.reduce([masks[other] for other in others]) == mask).all():
                kept = others
        return join(*(parts[index] for index in kept))


def typical_sizes(dims: Dims) -> list[dict[str, int]]:
    """Some hundred that a study may time: the largest, the smallest, the other corners and drawn ones."""
    random, names = np.random.default_rng(0), sorted(dims)
    ends = [dims[name] for name in names]
    smallest, largest = zip(*ends, strict=True)
    drawn = zip(*(_typical(random, low, high) for low, high in ends), strict=True)
    rows = dict.fromkeys([largest, smallest, *itertools.product(*ends), *drawn])
    return [dict(zip(names, row, strict=True)) for row in rows]


def points_of(dims: Dims) -> Points:
    return _cached(tuple(sorted(dims.items())))


@lru_cache(maxsize=16)
def _cached(dims: tuple[tuple[str, tuple[int, int]], ...]) -> Points:
    return Points(dict(dims))


def _combined(axes: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes)).astype(np.int64)


def _drawn(random: np.random.Generator, low: int, high: int) -> NDArray[np.int64]:
    """Evenly by their logarithm, with many at and beside the ends and the multiples of powers of two."""
    sizes = np.expm1(random.uniform(math.log1p(low), math.log1p(high + 1), SAMPLED_POINTS)).astype(np.int64)
    steps = 1 << random.integers(0, high.bit_length() + 1, SAMPLED_POINTS)
    rounded = np.rint(sizes / steps).astype(np.int64) * steps + random.integers(-1, 2, SAMPLED_POINTS)
    kinds = random.integers(0, 8, SAMPLED_POINTS)
    return np.select([kinds == 0, kinds == 1, kinds < 5], [low, high, sizes], rounded).clip(low, high)


def _typical(random: np.random.Generator, low: int, high: int) -> list[int]:
    by_ratio = np.expm1(random.uniform(math.log1p(low), math.log1p(high + 1), DRAWS))
    sizes = np.where(random.random(DRAWS) < 0.5, by_ratio, random.uniform(low, high + 1, DRAWS)).astype(int)
    steps = 1 << np.maximum(0, np.log2(sizes + 1).astype(int) - 2)
    rounded = np.where(random.random(DRAWS) < ROUND_SHARE, sizes // steps * steps, sizes)
    return [int(size) for size in rounded.clip(low, high)]
