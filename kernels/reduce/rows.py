"""Hard inputs for reductions. A row is all the elements that go into one result."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tuner.kernel import Array, borders

Pattern = Callable[[Array], None]
"""Rewrites a row in place."""

DOMINANT = 64.0


def large_borders(row: Array) -> None:
    """Overflows a plain exp, and every border carries a share that is missed if it is dropped."""
    row += 100
    row[borders(row.size)] = 140


def low_but_last(row: Array) -> None:
    row -= 200
    row[: row.size // 2] = -np.inf
    row[-1] = -130


def highest_first(row: Array) -> None:
    row[-1] = np.finfo(row.dtype).min
    row[0] = np.finfo(row.dtype).max


def lowest_throughout(row: Array) -> None:
    row[:] = np.finfo(row.dtype).min


def minus_infinity_throughout(row: Array) -> None:
    row[:] = -np.inf


def one_infinity(row: Array) -> None:
    row[row.size // 2] = np.inf


def one_nan(row: Array) -> None:
    row[row.size // 3] = np.nan


def signs(row: Array) -> None:
    """Sums exactly, so that any element dropped or taken twice shows."""
    row[:] = np.random.default_rng(row.size).integers(0, 2, row.size, dtype=np.int8) * 2 - 1


def thirties(row: Array) -> None:
    """Overflows a sum kept in f16."""
    row[:] = 30


def opposite_infinities(row: Array) -> None:
    row[0], row[-1] = np.inf, -np.inf


def negated(pattern: Pattern) -> Pattern:
    def apply(row: Array) -> None:
        pattern(row)
        np.negative(row, out=row)

    return apply


EXTREME = (low_but_last, highest_first, minus_infinity_throughout, one_infinity, one_nan)
EXPONENTIAL = (large_borders, lowest_throughout, *EXTREME)
ADDITIVE = (signs, thirties, opposite_infinities, one_infinity, one_nan)


def planted(x: Array, axes: Sequence[int], patterns: Sequence[Pattern]) -> Iterator[Array]:
    """As few copies of `x` as give each pattern a row. Every other row gets dominant values on borders."""
    if x.size == 0:
        return
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    # The leading 1 keeps index tuples from being empty.
    kept_shape, row_shape = (1, *(x.shape[a] for a in kept)), (1, *(x.shape[a] for a in axes))
    count, spots = math.prod(kept_shape), borders(math.prod(row_shape))
    for start in range(0, len(patterns), count):
        copy = x.copy()
        view = np.expand_dims(copy.transpose(*kept, *axes), (0, len(kept) + 1))
        every_row = np.unravel_index(np.arange(count), kept_shape)
        if count > len(patterns):
            for shift, value in ((1, -DOMINANT), (0, DOMINANT)):
                view[every_row + np.unravel_index(np.resize(np.roll(spots, shift), count), row_shape)] = value
        chosen = patterns[start : start + count]
        # Spread out, so that the patterns meet the first and the last result and those between.
        for number, pattern in zip(np.linspace(0, count - 1, len(chosen)).astype(int), chosen, strict=True):
            place = np.unravel_index(number, kept_shape)
            row = view[place].reshape(-1)
            pattern(row)
            view[place] = row.reshape(row_shape)
        yield copy
