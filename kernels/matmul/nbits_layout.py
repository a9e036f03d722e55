"""The sizes of a MatMulNBits call, and how its weights lie in their tensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tuner.kernel import Case, Shape, Unsupported, ceil_div

from .remembered import shapes_of

DEFAULT_BITS = 4
SMALLEST_BLOCK = 16
HIGHEST_ACCURACY_LEVEL = 4


@dataclass(frozen=True)
class Layout:
    """Each of `n` columns has `k` weights, in blocks that share a scale and a zero point."""

    m: int
    k: int
    n: int
    bits: int
    block_size: int
    zero_points: Literal["none", "packed", "float"] = "none"

    @property
    def blocks(self) -> int:
        return ceil_div(self.k, self.block_size)

    @property
    def block_bytes(self) -> int:
        return self.block_size * self.bits // 8

    @property
    def zero_point_bytes(self) -> int:
        """Of one column's packed zero points. The next column starts on a new byte."""
        return ceil_div(self.blocks * self.bits, 8)

    @property
    def highest(self) -> int:
        return (1 << self.bits) - 1

    @property
    def middle(self) -> int:
        """The zero point of a call that gives none."""
        return 1 << self.bits - 1

    @property
    def run(self) -> int:
        """The most weights that one load can bring: 16 bytes, unless a block is shorter."""
        return min(self.block_size, 128 // self.bits)


def _whole(attrs: Mapping[str, Any], name: str, default: int | None = None) -> int:
    value = attrs.get(name, default)
    if value is None:
        raise ValueError(f"the attribute {name} is missing")
    if not isinstance(value, int) or isinstance(value, bool) or value < 0:
        raise ValueError(f"{name} must be a whole number that is not negative, not {value!r}")
    return value


def checked_layout(shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Layout:
    """Without the form of its zero points, which their dtype decides."""
    k, n, block_size = (_whole(attrs, name) for name in ("K", "N", "block_size"))
    bits, a = _whole(attrs, "bits", DEFAULT_BITS), shapes["a"]
    if bits not in (4, 8):
        raise Unsupported(f"bits is {bits}; it may be 4 or 8")
    if not k:
        raise Unsupported("K is 0, so there are no weights")
    if block_size < SMALLEST_BLOCK or block_size.bit_count() != 1:
        raise ValueError(f"block_size must be a power of two from {SMALLEST_BLOCK} up, not {block_size}")
    if _whole(attrs, "accuracy_level", 0) > HIGHEST_ACCURACY_LEVEL:
        raise ValueError(f"accuracy_level must be 0 to {HIGHEST_ACCURACY_LEVEL}")
    if a[-1:] != (k,):
        raise ValueError(f"a is {list(a)}, but its last size must be K, which is {k}")
    layout = Layout(math.prod(a[:-1]), k, n, bits, block_size)
    each_block = [(n, layout.blocks), (n * layout.blocks,)]
    packed = [(n, layout.zero_point_bytes), (n * layout.zero_point_bytes,)]
    allowed: dict[str, list[Shape]] = {
        "b": [(n, layout.blocks, layout.block_bytes)],
        "scales": each_block,
        "zero_points": [*packed, *each_block],
        "bias": [(n,)],
    }
    for name, forms in allowed.items():
        if shapes.get(name, forms[0]) not in forms:
            listed = " or ".join(str(list(form)) for form in dict.fromkeys(forms))
            raise ValueError(f"{name} is {list(shapes[name])}, but these attributes need {listed}")
    return layout


def layout_of(case: Case) -> Layout:
    layout = checked_layout(shapes_of(case), case.attrs)
    if (points := case.inputs.get("zero_points")) is None:
        return layout
    each = layout.blocks if points.is_float else layout.zero_point_bytes
    if points.count != layout.n * each:
        raise ValueError(f"zero_points is {points}, but in that dtype it must be {[layout.n, each]}")
    form: Literal["packed", "float"] = "float" if points.is_float else "packed"
    return Layout(layout.m, layout.k, layout.n, layout.bits, layout.block_size, form)
