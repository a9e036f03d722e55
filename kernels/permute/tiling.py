"""Cuts a permutation into tiles that are read and written in long runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.kernel import Dim, always, ceil_div, dense, largest, maybe


@dataclass(frozen=True)
class Axis:
    number: int
    size: int
    extent: int
    """The tile's size along this axis."""
    source_stride: int
    target_stride: int
    tile_stride: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.size, self.extent)


@dataclass(frozen=True)
class Tiling:
    """The axes from innermost to outermost on each side, and the access width that each side allows."""

    reading: list[Axis]
    writing: list[Axis]
    read_width: int
    write_width: int

    @property
    def elements(self) -> int:
        return math.prod(axis.extent for axis in self.reading)

    @property
    def tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.reading)


def _holds_vectors(axes: Sequence[Axis], width: int) -> bool:
    """Whether every `width` steps through a tile are one aligned vector, wholly in the tensor or out."""
    run = 1
    for axis in axes:
        if maybe(axis.extent != axis.size):
            return run * axis.extent % width == 0 and always(run * axis.size % width == 0)
        run *= axis.extent
    return run % width == 0


def tiling(dims: Sequence[Dim], budget: int, width: int) -> Tiling:
    """`dims` walks the input in the output's order. A tile has at most `budget` elements.

    A range gets the tile of its largest sizes.
    """
    sizes = [largest(dim.size) for dim in dims]
    writing = list(reversed(range(len(dims))))
    reading = sorted(writing, key=lambda number: largest(dims[number].stride))
    extents = [1] * len(dims)

    def frontier(order: list[int]) -> tuple[int, int]:
        """A side's contiguous run, and the axis that would lengthen it."""
        run = 1
        for number in order:
            run *= extents[number]
            if extents[number] < sizes[number]:
                break
        return run, number

    def grow(number: int) -> bool:
        extent = min(sizes[number], 2 * extents[number])
        if extent == extents[number] or math.prod(extents) // extents[number] * extent > budget:
            return False
        extents[number] = extent
        return True

    while any(grow(number) for _, number in sorted([frontier(writing), frontier(reading)])):
        pass
    for number, size in enumerate(sizes):
        # Even out the tiles, so that 129 is not cut into 128 and 1.
        if size < 4 * extents[number]:
            even = ceil_div(size, ceil_div(size, extents[number]))
            extents[number] = min(extents[number], ceil_div(even, width) * width)

    in_tile = dict(zip(reading[::-1], dense([extents[number] for number in reading[::-1]]), strict=True))
    axes = [
        Axis(number, dim.size, extents[number], dim.stride, target.stride, in_tile[number].stride)
        for number, (dim, target) in enumerate(zip(dims, dense([dim.size for dim in dims]), strict=True))
    ]
    sides = [[axes[number] for number in order] for order in (reading, writing)]
    read_width, write_width = (width if _holds_vectors(side, width) else 1 for side in sides)
    return Tiling(sides[0], sides[1], read_width, write_width)
