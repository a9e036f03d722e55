"""A convolution as products on MatMul's tiles: filters by output positions, for each group and phase."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from tuner.kernel import FLOAT_BYTES, Capabilities, Case, Config, Pass, assume, ceil_div, matrix_shortlisted

from .blocks import Product
from .conv_shapes import Convolution
from .conv_shortlist import good_block
from .tiles import Loads, Tiled

REPACKS = ("none", "weights", "both")
# Of the passes before and after the product.
THREADS = 128
# The most channels that follow each other along k. The taps of so few find their inputs in the cache.
CHANNEL_BLOCK = 32
# From this stride and kernel on, as in a patch embedding, the next tap lies nearer than the next output.
LONG_STRIDE = 4


@dataclass(frozen=True)
class Order:
    """Along k come blocks of channels, then the taps of a block, then its channels.

    A run is cheap to find if it has one tap of several `channels`, or several `taps` of one row.
    To that end the channels or the rows may be padded with terms of zero.
    """

    run_of: Literal["channels", "taps", "any"]
    channels: int
    row_taps: int
    column_taps: int

    @property
    def block(self) -> int:
        return math.gcd(self.channels, CHANNEL_BLOCK) if self.run_of == "channels" else 1

    @property
    def k(self) -> int:
        return self.channels * self.row_taps * self.column_taps


@lru_cache(64)
def _order(size: Convolution, run: int, repack: str) -> Order:
    channels, rows, columns = size.channels, size.rows.taps, size.columns.taps
    by_channels = Order("channels", ceil_div(channels, run) * run, rows, columns)
    by_taps = Order("taps", channels, rows, ceil_div(columns, run) * run)
    if repack != "none":
        return by_channels if repack == "both" or by_channels.k <= by_taps.k else by_taps
    if channels % run == 0 and (size.window == 1 or size.transposed):
        return by_channels
    return by_taps if columns % run == 0 else Order("any", channels, rows, columns)


class Gathered(Tiled):
    """With runs of `run` elements, and a first pass for what `repack` names."""

    operands = "conv_product.wgsl.jinja"

    def __init__(self, convolution: Callable[[Case], Convolution], run: int, repack: str) -> None:
        super().__init__()
        self._convolution, self._run, self._repack = convolution, run, repack

    def _order(self, size: Convolution) -> Order:
        return _order(size, self._run, self._repack)

    def _in_order(self, size: Convolution) -> bool:
        """Whether w as it comes is the left operand."""
        order = self._order(size)
        unpadded = not size.transposed and order.k == size.channels * size.window
        return unpadded and (order.block == 1 or size.window == 1)

    def sizes(self, case: Case) -> Product:
        size = self._convolution(case)
        return Product(
            size.groups * size.phases, size.filters, self._order(size).k, size.images * size.positions
        )

    def loads(self, case: Case, config: Config) -> tuple[Loads, Loads]:
        size, a = self._convolution(case), Loads("k", self._run)
        if size.is_pointwise and self._repack != "both" and assume(size.plane % 4 == 0):
            return a, Loads("n", self._run)
        by_taps = self._order(size).block == 1 and min(size.columns.step, size.columns.kernel) >= LONG_STRIDE
        return a, a if by_taps else Loads("gather", self._run)

    def _packed(self, case: Case) -> dict[str, int]:
        """The runs in each buffer that the first pass fills."""
        conv, size = self._convolution(case), self.product(case)
        counts = {}
        if self._repack != "none" and not self._in_order(conv):
            counts["packed_w"] = size.batch * size.m * size.k
        if self._repack == "both":
            counts["packed_x"] = conv.images * conv.groups * self._order(conv).channels * conv.plane
        return {name: count // self._run for name, count in counts.items()}

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        size, packed = self._convolution(case), self._packed(case)
        order = self._order(size)
        in_vectors = "packed_w" in packed or (self._in_order(size) and order.k % self._run == 0)
        return {"conv": size, "order": order, "packed": packed, "gathers_weights": not in_vectors}

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        return matrix_shortlisted(config, capabilities) and good_block(self.product(case), config)

    def passes(self, case: Case, config: Config) -> tuple[list[Pass], dict[str, int]]:
        (passes, scratch), packed = super().passes(case, config), self._packed(case)
        element_bytes, size = FLOAT_BYTES[case.dtype], self.product(case)

        def rendered(template: str, threads: int, **more: object) -> Pass:
            return self.rendered(case, config, template, ceil_div(threads, THREADS), threads=THREADS, **more)

        if packed:
            passes.insert(
                0,
                rendered("conv_pack.wgsl.jinja", sum(packed.values()), gathers_weights="packed_w" in packed),
            )
            scratch |= {name: runs * self._run * element_bytes for name, runs in packed.items()}
        if self._convolution(case).phases > 1:
            passes.append(rendered("conv_interleave.wgsl.jinja", ceil_div(case.output.count, 4)))
            scratch["phases"] = size.batch * size.m * ceil_div(size.n, 4) * 4 * element_bytes
        return passes, scratch
