"""Puts hard values where kernels go wrong: at the ends and at the borders of tiles."""

from collections.abc import Sequence

import numpy as np

from tuner.kernel.interface import Array


def borders(length: int) -> Array:
    """The last and first indices, then both sides of the first and last border of every power-of-two tile."""
    spots = [length - 1, 0, *range(length - 2, length - 9, -1), 1]
    for power in range(2, length.bit_length()):
        tile = 1 << power
        last = (length - 1) // tile * tile
        spots += [tile - 1, tile, last - 1, last]
    return np.array([spot for spot in dict.fromkeys(spots) if 0 <= spot < length], dtype=np.int64)


def plant(array: Array, values: Sequence[float] | Array, run: int = 0) -> Array:
    """A copy with `values`, repeated as needed, on the borders and on `run` elements from the start."""
    planted = array.copy()
    flat = planted.reshape(-1)
    cast = np.asarray(values).astype(array.dtype)
    run = min(run, flat.size)
    flat[:run] = np.resize(cast, run)
    spots = borders(flat.size)
    flat[spots] = np.resize(cast, spots.size)
    return planted
