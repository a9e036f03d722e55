"""Winograd's algorithm for 3 × 3 kernels: transforms, a stack of smaller products, and a transform back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from tuner.kernel import Array, Capabilities, Case, Config, Pass, ceil_div

from .blocks import Product
from .conv_shapes import Convolution
from .conv_shortlist import FEW_FILTERS, good_block
from .tiles import Loads, Tiled

Matrix = list[list[float]]
# With fewer channels the transforms outweigh the products. With more, lavapipe ends their loops early.
CHANNELS = range(32, 4097, 4)
THREADS = 128
MAX_SCRATCH_BYTES = 1 << 30
# Small tiles need more multiplications, but fewer transformed weights. That only pays with few of them.
FEW_TILES = 400
# Where all channels hold the same spikes, the large tiles' errors add up, to 1.5e-7 of the largest output
# for each channel. That is too much for f32, and up to this many it is less than f16's own rounding.
LARGE_TILE_CHANNELS = 2048


@dataclass(frozen=True)
class Transforms:
    """Along one axis, `outputs` @ ((`weights` @ w) * (`inputs` @ x)) convolves x with three taps."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix

    @classmethod
    def at(cls, *points: float) -> Self:
        """Toom and Cook's construction, which evaluates polynomials at the points and at infinity."""
        side = len(points) - 1
        others = [[other for other in points if other != point] for point in points]
        scales = [
            math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)
        ]
        return cls(
            [*([*polyfromroots(rest).tolist(), 0] for rest in others), polyfromroots(points).tolist()],
            [
                *([point**i / scale for i in range(3)] for point, scale in zip(points, scales, strict=True)),
                [0, 0, 1],
            ],
            [[*(point**i for point in points), int(i == side - 1)] for i in range(side)],
        )

    @property
    def side(self) -> int:
        """Of a tile of outputs."""
        return len(self.outputs)

    def tiles(self, size: Convolution) -> tuple[int, int]:
        return ceil_div(size.rows.out, self.side), ceil_div(size.columns.out, self.side)

    def product(self, size: Convolution) -> Product:
        quads = ceil_div(size.images * math.prod(self.tiles(size)), 4)
        return Product(len(self.inputs) ** 2, size.filters, size.channels, quads * 4)


# These points round about a third as badly as the usual 0, ±1 and ±2.
TRANSFORMS = {"winograd2": Transforms.at(0, 1, -1), "winograd4": Transforms.at(0, 0.75, -0.75, 1.5, -1.5)}
LARGEST = TRANSFORMS["winograd4"]


def suits(size: Convolution) -> bool:
    plain = all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in (size.rows, size.columns))
    return plain and not size.transposed and size.groups == 1 and size.channels in CHANNELS


def suits_large_tiles(size: Convolution, dtype: str) -> bool:
    return dtype == "float16" and size.channels <= LARGE_TILE_CHANNELS


def fits(size: Convolution, capabilities: Capabilities) -> bool:
    """Whether it suits the call, and its scratch the device."""
    if not suits(size):
        return False
    own = LARGEST.product(size)
    scratch_bytes = 4 * own.batch * max(own.m * own.k, own.k * own.n, own.m * own.n)
    return scratch_bytes <= min(
        MAX_SCRATCH_BYTES, capabilities.limits.get("maxStorageBufferBindingSize", math.inf)
    )


def tile_error(size: Convolution, x: Array, w: Array, *, exact: bool) -> Array:
    """What the transforms add to each output's error, given the magnitudes of x and w.

    They mix all inputs under a tile with all taps, so the largest counts, even outside the window.
    """
    side = LARGEST.side
    for dimension, axis, tiles in zip((2, 3), (size.rows, size.columns), LARGEST.tiles(size), strict=True):
        starts = np.arange(tiles) * side - axis.pad
        x = reduce(np.maximum, (x.take(starts + i, dimension, mode="clip") for i in range(side + 2)))
    # Spikes in x and w reach two thirds of this; see LARGE_TILE_CHANNELS for the exception.
    # Small integers round far less, and the tighter share then shows a transform that rounds to f16.
    share = (32 + 2 * math.sqrt(size.channels) if exact else 36 + size.channels / 4) * 2.0**-23
    error = (w.max((2, 3)) * share @ x.reshape(*x.shape[:2], -1)).reshape(size.images, -1, *x.shape[2:])
    return np.asarray(error.repeat(side, 2).repeat(side, 3)[..., : size.rows.out, : size.columns.out])


class Winograd(Tiled):
    """The products between the transforms use the portable tiles, in f32."""

    operands = "conv_winograd_product.wgsl.jinja"

    def __init__(self, convolution: Callable[[Case], Convolution], transforms: Transforms) -> None:
        super().__init__()
        self._convolution, self._transforms = convolution, transforms

    def sizes(self, case: Case) -> Product:
        return self._transforms.product(self._convolution(case))

    def loads(self, case: Case, config: Config) -> tuple[Loads, Loads]:
        return Loads("k", 4), Loads("n", 4)

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        return {"conv": self._convolution(case), "transforms": self._transforms}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        size = self._convolution(case)
        accurate = self._transforms is not LARGEST or suits_large_tiles(size, case.dtype)
        applies = config["REPACK"] == "none" and suits(size) and accurate
        return applies and super().legal(case, config, capabilities)

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        size = self.product(case)
        outdone = self._transforms is not LARGEST and suits_large_tiles(self._convolution(case), case.dtype)
        pays = not outdone or size.n <= FEW_TILES
        return pays and size.m > FEW_FILTERS and config["SPLIT_K"] == 1 and good_block(size, config)

    def passes(self, case: Case, config: Config) -> tuple[list[Pass], dict[str, int]]:
        size, (passes, scratch) = self.product(case), super().passes(case, config)
        w, x, y = size.m * size.k, size.k * size.n, size.m * size.n

        def transforms(count: int, *, back: bool) -> Pass:
            groups = ceil_div(count, THREADS)
            return self.rendered(case, config, "conv_winograd.wgsl.jinja", groups, threads=THREADS, back=back)

        scratch |= {
            name: size.batch * count * 4
            for name, count in [("w_points", w), ("x_points", x), ("y_points", y)]
        }
        return [transforms(w + x, back=False), *passes, transforms(y, back=True)], scratch
