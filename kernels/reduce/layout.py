"""How a reduction is shared out among threads and workgroups."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from tuner.kernel import Dim, ceil_div, collapse, dense, in_vectors
from tuner.spec.case import Shape

# Loads that a thread has in flight.
UNROLL = 8
# The second pass is all latency, so its workgroups are small and many.
MERGE_THREADS = 64
MERGE_COLUMNS = 4


@dataclass(frozen=True)
class Walk:
    """The input as `units` results, each made from `length` loads of `width` elements.

    In a row layout the innermost dim is reduced, and a load's elements go to one result. In a column
    layout it is kept, and a unit is `width` results side by side.
    """

    kept: tuple[Dim, ...]
    reduced: tuple[Dim, ...]
    row: bool
    width: int
    ragged_row: int = 0
    """The elements in a row, where rows start in mid-vector and their ends are masked."""

    @property
    def units(self) -> int:
        return math.prod(dim.size for dim in self.kept)

    @property
    def results(self) -> int:
        return self.units * (1 if self.row else self.width)

    @property
    def length(self) -> int:
        return math.prod(dim.size for dim in self.reduced)


@cache
def walk(shape: Shape, axes: Collection[int], width: int) -> Walk | None:
    """None where the shape does not allow loads of that width."""
    dims = dense(shape)
    kept = collapse(dim for axis, dim in enumerate(dims) if axis not in axes)
    reduced = collapse(dim for axis, dim in enumerate(dims) if axis in axes)
    if 0 in shape:
        results = math.prod(dim.size for dim in kept)
        return Walk((Dim(results, 0),), (Dim(0, 0),), True, 1) if width == 1 else None
    row = bool(reduced) and reduced[-1].stride == 1
    inner, outer = (reduced, kept) if row else (kept, reduced)
    if (vectors := in_vectors(inner, width)) is not None:
        outer = [Dim(size, stride // width) for size, stride in outer]
        kept, reduced = (outer, vectors) if row else (vectors, outer)
        return Walk(tuple(kept), tuple(reduced), row, width)
    if row and len(reduced) == 1:
        elements = reduced[0].size
        loads = ceil_div(elements + (width - 1 if kept else 0), width)
        return Walk(tuple(kept), (Dim(loads, 1),), row, width, ragged_row=elements)
    return None


@dataclass(frozen=True)
class Share:
    """A workgroup serves `slots` units with `lanes` threads each; `splits` workgroups serve one unit."""

    threads: int
    slots: int
    lanes: int
    splits: int
    steps: int
    unroll: int
    tiles: int

    @property
    def span(self) -> int:
        return self.lanes * self.steps * self.unroll


def share(units: int, length: int, *, threads: int, items: int, columns: int = 1) -> Share:
    """As few lanes as leave each thread `items` loads at most, then as few splits."""
    wanted = 1 << (max(1, ceil_div(length, items)) - 1).bit_length()
    lanes = min(wanted, threads // min(columns, units))
    slots = min(units, threads // lanes)
    splits = max(1, ceil_div(length, lanes * items))
    loads = ceil_div(length, lanes * splits)
    steps = ceil_div(loads, UNROLL)
    unroll = ceil_div(loads, max(1, steps))
    splits = max(1, ceil_div(length, max(1, lanes * steps * unroll)))
    return Share(slots * lanes, slots, lanes, splits, steps, unroll, ceil_div(units, slots))


def merging(route: Walk, splits: int, threads: int) -> tuple[Walk, Share]:
    """The second pass, which reduces each result's `splits` partials."""
    columns = (
        1 if route.row or splits > UNROLL * threads // MERGE_COLUMNS else min(MERGE_COLUMNS, route.results)
    )
    threads = min(threads, max(MERGE_THREADS, 1 << (ceil_div(splits, UNROLL) * columns - 1).bit_length()))
    items = max(UNROLL, ceil_div(splits, max(1, threads // columns)))
    partials = Walk((Dim(route.results, 1),), (Dim(splits, 1),), route.row, 1)
    return partials, share(route.results, splits, threads=threads, items=items, columns=min(columns, threads))
