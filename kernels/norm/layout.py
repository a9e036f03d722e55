"""Where a row's operands lie, and how the row is shared out among threads and workgroups."""

from dataclasses import dataclass
from functools import cache

from tuner.kernel import Dim, Shape, always, ceil_div, collapse, dense, in_vectors, largest, maybe

# Up to this many lanes add up in one step, and so need not be a power of two.
FEW_LANES = 8


@dataclass(frozen=True)
class Operand:
    """An input that is broadcast to the shape of `x`. Strides count in its own loads."""

    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    width: int
    """1 where one element serves a whole vector of `x`."""


@cache
def operand(own: Shape, shape: Shape, axis: int, width: int) -> Operand | None:
    """None where a vector of that width would need elements from several places."""
    padded = (1,) * (len(shape) - len(own)) + own
    dims = [
        Dim(size, dim.stride * (always(dim.size == size) or dim.size > 1))
        for size, dim in zip(shape, dense(padded), strict=True)
    ]
    rows, columns = collapse(dims[:axis]), collapse(dims[axis:])
    if columns and columns[-1].stride == 0 and columns[-1].size % width == 0:
        return Operand(tuple(rows), (*columns[:-1], Dim(columns[-1].size // width, 0)), 1)
    if (vectors := in_vectors(columns, width)) is None:
        return None
    return Operand(tuple(Dim(size, stride // width) for size, stride in rows), tuple(vectors), width)


@dataclass(frozen=True)
class Share:
    """`lanes` threads in each of `splits` workgroups serve a row of `loads` loads. Each holds `held`."""

    rows: int
    loads: int
    lanes: int
    slots: int
    """Rows side by side in a workgroup."""
    held: int
    splits: int

    @property
    def threads(self) -> int:
        return self.lanes * self.slots

    @property
    def is_split(self) -> bool:
        return maybe(self.splits > 1)

    @property
    def parts(self) -> int:
        """The sums that a tree's first step leaves of a row, where it takes two."""
        return 1 << (self.lanes.bit_length() - 1) // 2 if self.lanes > FEW_LANES else 0

    @property
    def span(self) -> int:
        return self.lanes * self.held

    @property
    def groups(self) -> int:
        return ceil_div(self.rows, self.slots) * self.splits


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def share(rows: int, loads: int, *, threads: int, items: int, together: int, subgroups: bool) -> Share:
    """As few lanes, and then as few splits, as leave each thread at most `items` loads.

    Over a range, a workgroup is laid out for the most rows and the longest.
    """
    longest = largest(loads)
    lanes = ceil_div(longest, items)
    if subgroups or lanes > FEW_LANES:
        lanes = power_of_two(lanes)
    lanes = min(lanes, threads // together)
    held = ceil_div(longest, lanes * ceil_div(longest, lanes * items))
    slots = min(threads // lanes, power_of_two(largest(rows)))
    return Share(rows, loads, lanes, slots, held, ceil_div(loads, lanes * held))
