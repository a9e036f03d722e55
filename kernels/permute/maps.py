"""Each op as an index map: view the input under some shape, then reorder those axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.kernel import Shape


@dataclass(frozen=True)
class IndexMap:
    view: Shape
    order: tuple[int, ...]
    output: Shape


@dataclass(frozen=True)
class Op:
    name: str
    index_map: Callable[[Shape, Mapping[str, Any]], IndexMap]
    attributes: tuple[str, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    input: str = "input"
    output: str = "output"


def _blocks(shape: Shape, attrs: Mapping[str, Any]) -> tuple[int, bool]:
    """The block size, and whether the mode is DCR."""
    block, mode = attrs.get("blocksize"), attrs["mode"]
    if len(shape) != 4:
        raise ValueError(f"the input must have rank 4 (NCHW), not shape {list(shape)}")
    if block is None:
        raise ValueError("the attribute blocksize is missing")
    if type(block) is not int or block < 1:
        raise ValueError(f"blocksize is {block!r}; it must be a positive integer")
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"mode is {mode!r}; it must be DCR or CRD")
    return block, mode == "DCR"


def depth_to_space(shape: Shape, attrs: Mapping[str, Any]) -> IndexMap:
    block, depth_first = _blocks(shape, attrs)
    batch, depth, height, width = shape
    channels, rest = divmod(depth, block * block)
    if rest:
        raise ValueError(f"{depth} channels do not divide by the square of blocksize {block}")
    output = (batch, channels, height * block, width * block)
    if depth_first:
        return IndexMap((batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2), output)
    return IndexMap((batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3), output)


def space_to_depth(shape: Shape, attrs: Mapping[str, Any]) -> IndexMap:
    block, depth_first = _blocks(shape, attrs)
    batch, channels, height, width = shape
    if height % block or width % block:
        raise ValueError(f"height {height} and width {width} must divide by blocksize {block}")
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
    output = (batch, channels * block * block, rows, columns)
    return IndexMap((batch, channels, rows, block, columns, block), order, output)


def transpose(shape: Shape, attrs: Mapping[str, Any]) -> IndexMap:
    axes = list(range(len(shape)))
    order = attrs.get("perm", axes[::-1])
    if not isinstance(order, list | tuple) or any(type(a) is not int for a in order) or sorted(order) != axes:
        raise ValueError(f"perm is {order!r}; it must be a permutation of {axes}")
    return IndexMap(shape, tuple(order), tuple(shape[axis] for axis in order))


OPS = [
    Op("DepthToSpace", depth_to_space, ("blocksize", "mode"), {"mode": "DCR"}),
    Op("SpaceToDepth", space_to_depth, ("blocksize", "mode"), {"mode": "DCR"}),
    Op("Transpose", transpose, ("perm",), input="data", output="transposed"),
]
