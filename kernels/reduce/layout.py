"""How a reduction is shared out among threads and workgroups."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

from tuner.kernel import Dim, Shape, always, ceil_div, collapse, dense, in_vectors, largest, least, maybe

# Loads that a thread has in flight. In a loop, fewer of the widest ones leave registers for more threads.
UNROLL = 8
LOOP_BYTES = 64
# The second pass is all latency, so its workgroups are small and many.
MERGE_THREADS = 64
MERGE_COLUMNS = 4
# Longer runs are read well as rows, and shorter columns would write nearly as much as they read.
MAX_FOLD = 512
MIN_FOLDED_LENGTH = 16
# Stores that begin in mid-line are slow. A long row is therefore walked from the start of a line.
LINE_ELEMENTS = 32
MIN_ALIGNED_ROW = 1024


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
    """The elements in each contiguous run of a row, where runs start in mid-vector and are masked.

    Only the last reduced dim then counts in loads; the other dims count in elements.
    """

    fold: int = 1
    """How many neighbouring column results the second pass merges into one. See `folded_walk`."""

    aligned: int = 1
    """Threads begin at a multiple of this many elements, which may lie before the row. See `held_walk`."""

    @property
    def units(self) -> int:
        return math.prod(dim.size for dim in self.kept)

    @property
    def results(self) -> int:
        return self.units * (1 if self.row else self.width)

    @property
    def length(self) -> int:
        return math.prod(dim.size for dim in self.reduced)


@lru_cache(maxsize=1024)
def walk(shape: Shape, axes: Collection[int], width: int) -> Walk | None:
    """None where the shape does not allow loads of that width."""
    dims = dense(shape)
    kept = collapse(dim for axis, dim in enumerate(dims) if axis not in axes)
    reduced = collapse(dim for axis, dim in enumerate(dims) if axis in axes)
    if 0 in shape:
        results = math.prod(dim.size for dim in kept)
        return Walk((Dim(results, 0),), (Dim(0, 0),), True, 1) if width == 1 else None
    row = bool(reduced) and always(reduced[-1].stride == 1)
    inner, outer = (reduced, kept) if row else (kept, reduced)
    # Over a range, ragged rows take every length. Columns have no such form, so their vectors get a guard.
    if (vectors := in_vectors(inner, width, always if row else bool)) is not None:
        outer = [Dim(size, stride // width) for size, stride in outer]
        kept, reduced = (outer, vectors) if row else (vectors, outer)
        return Walk(tuple(kept), tuple(reduced), row, width)
    if row and (len(reduced) == 1 or maybe(reduced[-1].size >= 2 * width)):
        elements = reduced[-1].size
        loads = ceil_div(elements + (width - 1 if kept else 0), width)
        return Walk(tuple(kept), (*reduced[:-1], Dim(loads, 1)), row, width, ragged_row=elements)
    return None


@lru_cache(maxsize=1024)
def folded_walk(shape: Shape, axes: Collection[int], width: int) -> Walk | None:
    """For rows made of many short runs: columns over the outer axes, leaving the runs to the second pass."""
    last_kept = max((a for a, size in enumerate(shape) if a not in axes and maybe(size > 1)), default=-1)
    outer, run = tuple(axis for axis in axes if axis < last_kept), math.prod(shape[last_kept + 1 :])
    route = walk(shape, outer, width) if isinstance(run, int) and 1 < run <= MAX_FOLD else None
    return replace(route, fold=run) if route and maybe(route.length >= MIN_FOLDED_LENGTH) else None


@lru_cache(maxsize=1024)
def held_walk(shape: Shape, axes: tuple[int, ...], width: int) -> Walk | None:
    """For Softmax with its exponentials in registers. A row that is not in whole lines counts as ragged."""
    route = walk(shape, axes, width)
    if route is None or not route.row:
        return route if width == 1 else None
    elements = route.ragged_row or route.length * width
    aligned = LINE_ELEMENTS if always(elements >= MIN_ALIGNED_ROW) else width
    if always(elements % aligned == 0):
        return route
    loads = ceil_div(elements + aligned - 1, width)
    rows = (Dim(route.units, elements),)
    return Walk(rows, (Dim(loads, 1),), True, width, ragged_row=elements, aligned=aligned)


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
    needed_steps: int
    """Fewer than `steps` for the shorter rows of a range."""

    @property
    def suits_subgroups(self) -> bool:
        """Nothing maps threads to subgroups, so all must serve one result.

        Some drivers (lavapipe 22) miscount a last, partial subgroup, which a power of two rules out.
        """
        return self.slots == 1 < self.lanes and self.lanes.bit_count() == 1

    @property
    def launched(self) -> int:
        return self.threads * self.tiles * self.splits

    @property
    def span(self) -> int:
        return self.lanes * self.steps * self.unroll


def always_masks(route: Walk, part: Share) -> bool:
    """Whether a compiler that unrolls the loop may find an element that every thread leaves out."""
    length = route.ragged_row or route.length
    if not isinstance(length, int) or maybe(part.splits > 1):
        return False
    return bool(route.ragged_row and part.lanes == 1) or always(part.span - part.lanes >= route.length)


def share(
    units: int, length: int, *, threads: int, items: int, columns: int = 1, load_bytes: int = 4
) -> Share:
    """As few lanes as leave each thread about `items` loads, then as few splits.

    A range gets the workgroup of its largest sizes. Only the counts of tiles, splits and steps follow a call.
    """
    most_units, longest = largest(units), largest(length)
    wanted = 1 << round(math.log2(max(1, longest / items)))
    lanes = min(wanted, threads // min(columns, most_units))
    slots = min(most_units, threads // lanes)
    splits = 1 if lanes == wanted else ceil_div(longest, lanes * items)
    loads = items if splits > 1 and not isinstance(length, int) else ceil_div(longest, lanes * splits)
    steps = ceil_div(loads, UNROLL if loads <= UNROLL else min(UNROLL, LOOP_BYTES // load_bytes))
    unroll = ceil_div(loads, max(1, steps))
    span = lanes * steps * unroll
    splits = 1 if length <= span else ceil_div(length, span)
    needed_steps = least(steps, ceil_div(length, max(1, lanes * unroll)))
    return Share(slots * lanes, slots, lanes, splits, steps, unroll, ceil_div(units, slots), needed_steps)


def held_share(units: int, length: int, *, threads: int, items: int, columns: int) -> Share | None:
    """For held rows whose length varies. The config alone says how long they may be."""
    slots = min(columns, largest(units))
    lanes = threads // columns
    items = min(items, ceil_div(largest(length), lanes))
    if length > lanes * items:
        return None
    return Share(slots * lanes, slots, lanes, 1, 1, items, ceil_div(units, slots), 1)


def merging(route: Walk, splits: int, threads: int) -> tuple[Walk, Share]:
    """The second pass, which reduces each result's partials."""
    results, length, row = route.results // route.fold, splits * route.fold, route.row or route.fold > 1
    longest = largest(length)
    columns = (
        1 if row or longest > UNROLL * threads // MERGE_COLUMNS else min(MERGE_COLUMNS, largest(results))
    )
    threads = min(threads, max(MERGE_THREADS, 1 << (ceil_div(longest, UNROLL) * columns - 1).bit_length()))
    items = max(UNROLL, ceil_div(longest, threads // columns))
    partials = Walk((Dim(results, 1),), (Dim(length, 1),), row, 1)
    return partials, share(results, length, threads=threads, items=items, columns=columns)
