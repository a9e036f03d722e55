"""Index arithmetic that kernels share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tuner.model.size import always

# Elements in one access of each variant. vec8 is a 16-byte access to f16.
VARIANT_WIDTHS = {"scalar": 1, "vec2": 2, "vec4": 4, "vec8": 8}
# So many fill a large GPU.
ENOUGH_WORKGROUPS = 512


class Dim(NamedTuple):
    size: int
    stride: int


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def items_pay(items: int, threads: int, accesses: int) -> bool:
    """Whether workgroups of `threads` should take `items` each: only while enough of them are left."""
    return items == 1 or accesses >= ENOUGH_WORKGROUPS * threads * items


def dense(shape: Sequence[int]) -> list[Dim]:
    """The dims of a row-major tensor."""
    dims, stride = [], 1
    for size in reversed(shape):
        dims.append(Dim(size, stride))
        stride *= size
    return dims[::-1]


def collapse(dims: Iterable[Dim]) -> list[Dim]:
    """The same walk through memory with the fewest dims."""
    merged: list[Dim] = []
    for dim in dims:
        if always(dim.size == 1):
            continue
        if merged and always(merged[-1].stride == dim.size * dim.stride):
            merged[-1] = Dim(merged[-1].size * dim.size, dim.stride)
        else:
            merged.append(dim)
    return merged


def in_vectors(dims: Sequence[Dim], width: int, holds: Callable[[object], bool] = bool) -> list[Dim] | None:
    """The walk in units of `width` adjacent elements, or None if it does not keep them together.

    Where that turns on a size of a range, it adds a guard, unless `holds` is `always`.
    """
    if width == 1:
        return list(dims)
    if not dims or not always(dims[-1].stride == 1):
        return None
    if not all(holds(step % width == 0) for step in (dims[-1].size, *(dim.stride for dim in dims[:-1]))):
        return None
    return [Dim(size, stride // width) for size, stride in dims[:-1]] + [Dim(dims[-1].size // width, 1)]
