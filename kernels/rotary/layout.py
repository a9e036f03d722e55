"""What a call's shapes and attributes come to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tuner.kernel import Shape, Unsupported


@dataclass(frozen=True)
class Layout:
    batch: int
    sequence: int
    heads: int
    head_size: int
    rotated: int
    """How many of a head's elements turn. The rest are copied."""
    interleaved: bool
    heads_first: bool
    """The input is [batch, heads, sequence, head_size], and not [batch, sequence, heads * head_size]."""
    positions: Literal["listed", "offset", "none"]
    """With none, the caches have a row for each token."""
    cache_rows: int

    @property
    def tokens(self) -> int:
        return self.batch * self.sequence

    @property
    def last_position(self) -> int:
        """The highest value that `position_ids` may hold."""
        return self.cache_rows - (self.sequence if self.positions == "offset" else 1)


def _count(attrs: Mapping[str, Any], name: str) -> int:
    if not isinstance(value := attrs[name], int) or value < 0:
        raise ValueError(f"{name} is {value!r}; it must be a whole number of 0 or more")
    return value


def layout_of(x: Shape, shapes: Mapping[str, Shape], attrs: Mapping[str, Any], *, microsoft: bool) -> Layout:
    """ValueError names what does not fit."""
    cache, ids = shapes["cos_cache"], shapes.get("position_ids")
    if len(x) not in (3, 4):
        raise ValueError(f"the input must have rank 3 or 4, not the shape {list(x)}")
    if shapes["sin_cache"] != cache:
        raise ValueError(f"cos_cache is {list(cache)}, but sin_cache is {list(shapes['sin_cache'])}")
    if attrs["interleaved"] not in (0, 1):
        raise ValueError(f"interleaved is {attrs['interleaved']!r}; it must be 0 or 1")
    batch, sequence = x[0], x[-2]

    positions: Literal["listed", "offset", "none"] = "none" if ids is None else "listed"
    if ids is None and cache[:-1] != (batch, sequence):
        raise ValueError(
            f"without position_ids the caches must be [{batch}, {sequence}, n], not {list(cache)}"
        )
    if ids is not None and (len(cache) != 2 or not cache[0]):
        raise ValueError(f"with position_ids the caches must have a row for each position, not {list(cache)}")
    if microsoft and ids is not None and len(ids) < 2 and ids in ((), (1,)):
        positions = "offset"
        if sequence > cache[0]:
            raise ValueError(f"the caches have {cache[0]} rows, and the sequence has {sequence} positions")
    elif ids not in (None, (batch, sequence)):
        raise ValueError(f"position_ids must be [{batch}, {sequence}], not {list(ids or ())}")

    if not all(isinstance(size, int) for size in (*x[1:-2], x[-1], cache[-1])):
        raise Unsupported("the number of heads and their size cannot be a range")
    heads, head_size, rotated = _heads(x, cache[-1], attrs, microsoft=microsoft)
    interleaved, rows = bool(attrs["interleaved"]), math.prod(cache[:-1])
    return Layout(batch, sequence, heads, head_size, rotated, interleaved, len(x) == 4, positions, rows)


def _heads(x: Shape, angles: int, attrs: Mapping[str, Any], *, microsoft: bool) -> tuple[int, int, int]:
    """Their number and size, and how much of each turns."""
    heads, rotated = _count(attrs, "num_heads"), _count(attrs, "rotary_embedding_dim")
    if len(x) == 4:
        if heads not in (0, x[1]):
            raise ValueError(f"num_heads is {heads}, but the input has {x[1]} heads")
        heads, head_size = x[1], x[3]
    else:
        if microsoft and not heads and not rotated and angles:
            heads = x[2] // (2 * angles)
        if not heads or x[2] % heads:
            raise ValueError(f"num_heads must divide the hidden size of {x[2]}; it is {heads}")
        head_size = x[2] // heads
    rotated = rotated or head_size
    if rotated % 2 or rotated > head_size:
        raise ValueError(f"{rotated} elements cannot turn in pairs within a head of {head_size}")
    if microsoft and rotated < head_size == 2 * angles:
        # ONNX Runtime admits such caches, and then reads them as if their rows were shorter.
        raise Unsupported("the caches are wider than half of rotary_embedding_dim")
    if 2 * angles != rotated:
        raise ValueError(f"the caches have {angles} columns, and {rotated // 2} pairs of a head turn")
    return heads, head_size, rotated
