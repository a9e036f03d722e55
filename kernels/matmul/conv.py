"""Conv and ConvTranspose, 1-D and 2-D, with channels first. They sum in f32."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    FLOAT_BYTES,
    MATRIX_SHAPES,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Kernel,
    Plan,
    Shape,
    Tolerance,
    Value,
)

from .conv_direct import UNUSED, Direct
from .conv_product import REPACKS, Gathered
from .conv_reference import convolve
from .conv_shapes import convolution
from .conv_shortlist import FEW_FILTERS, good_method
from .conv_winograd import TRANSFORMS, Winograd, fits, suits, suits_large_tiles, tile_error
from .dense import HARD_ELEMENTS, LARGE
from .remembered import by_case, shapes_of
from .tiles import Tiled


class Conv(Kernel):
    op = "Conv"
    inputs: tuple[str, ...] = ("x", "w", "b")
    output = "y"
    optional: tuple[str, ...] = ("b",)
    aliases = {"bias": "b"}  # noqa: RUF012
    dtypes = ("float32", "float16")
    attributes: tuple[str, ...] = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    defaults = {"auto_pad": "NOTSET", "group": 1}  # noqa: RUF012
    default_hard_inputs = False
    import_hints = ImportHints(operations="2 * numel(shapes.y) * numel(shapes.w) / dim(shapes.w, 0)")
    transposed = False

    def __init__(self) -> None:
        self._size = by_case(lambda case: convolution(shapes_of(case), case.attrs, self.transposed))
        self._tiles, direct = Gathered(self._size, 4, "none"), Direct(self._size)
        # By VARIANT and REPACK.
        self._methods: dict[tuple[Value, Value], Tiled | Direct] = {}
        for repack in REPACKS:
            methods: dict[str, Tiled | Direct] = {"vec4": Gathered(self._size, 4, repack)}
            methods |= dict.fromkeys(MATRIX_SHAPES, Gathered(self._size, 8, repack))
            methods |= {"direct": direct, "staged": direct}
            if not self.transposed:
                methods |= {name: Winograd(self._size, one) for name, one in TRANSFORMS.items()}
            self._methods |= {(variant, repack): method for variant, method in methods.items()}
        self.tunables = {
            **self._tiles.tunables,
            "VARIANT": tuple(methods),
            "THREAD_M": (1, 4, 8, 16),
            "TILE_K": (8, 16, 32, 64),
            "SPLIT_K": (1, 2, 4, 8, 16),
            "REPACK": REPACKS,
        }

    def _method(self, config: Config) -> Tiled | Direct:
        return self._methods[config["VARIANT"], config["REPACK"]]

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        return convolution(shapes, attrs, self.transposed).output

    def geometry(self, case: Case) -> tuple[int, ...]:
        size = self._size(case)
        return *self._tiles.geometry(case), size.window, size.columns.stride

    def operations(self, case: Case) -> int:
        return self._size(case).operations

    def touched_bytes(self, case: Case) -> dict[str, int]:
        """A stride that is longer than the kernel skips inputs."""
        size = self._size(case)
        rows, columns = (min(axis.size, axis.positions * axis.kernel) for axis in (size.rows, size.columns))
        if size.transposed or rows * columns == size.plane:
            return {}
        return {"x": case.inputs["x"].count // size.plane * rows * columns * FLOAT_BYTES[case.dtype]}

    def offers(self, knob: str, value: Value, capabilities: Capabilities) -> bool:
        return self._tiles.offers(knob, value, capabilities)

    def default(self, case: Case) -> Config:
        tiled = {**self._tiles.default(case), "REPACK": "none"}
        direct = {**tiled, **UNUSED, "VARIANT": "direct", "THREAD_M": 1, "SPLIT_K": 1}
        is_thin = self._size(case).filters <= FEW_FILTERS
        return direct if is_thin and self.legal(case, direct, Capabilities()) else tiled

    def legal(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        return self._method(config).legal(case, config, capabilities)

    def shortlisted(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        size, matrices = self._size(case), self._tiles.has_matrices(case, capabilities)
        winograd = fits(size, capabilities) and suits_large_tiles(size, case.dtype)
        good = good_method(size, config, matrices=matrices, winograd=winograd)
        return good and self._method(config).shortlisted(case, config, capabilities)

    def plan(self, case: Case, config: Config) -> Plan:
        return Plan.of(case, *self._method(config).passes(case, config))

    def _sum(self, case: Case, inputs: Arrays) -> Array:
        y = convolve(self._size(case), inputs["x"], inputs["w"])
        if "b" in inputs:
            y += inputs["b"].reshape(-1, *[1] * (y.ndim - 2))
        if "z" in inputs:
            y += inputs["z"]
        return y

    def reference(self, case: Case, inputs: Arrays) -> Array:
        return self._size(case).activation(self._sum(case, inputs))

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        """As for MatMul, with the bias as one more term."""
        size = self._size(case)
        k, activation = size.channels * size.taps + size.has_bias + size.has_addend, size.activation
        sizes = {
            name: np.nan_to_num(np.abs(x, dtype=np.float32), copy=False, posinf=0)
            for name, x in inputs.items()
        }
        largest = math.prod(float(x.max(initial=1)) for name, x in sizes.items() if name in "xw")
        largest = max(largest, *(float(x.max(initial=0)) for x in sizes.values()))
        exact = k * largest <= 2**24 and all((x == np.rint(x)).all() for x in sizes.values())
        error = 0.0 if exact else self._sum(case, sizes) * ((k / 8 + 4) * 2.0**-23)
        if suits(size):
            error = error + tile_error(size, sizes["x"], sizes["w"], exact=exact)
        return Tolerance(activation.error(error), 2.0**-21 if activation.name else 2.0**-24)

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Integers, where one lost term or an f16 sum shows; and NaN and inf, which must not spread."""
        random, size = np.random.default_rng(0), self._size(case)
        values = np.array([-31, -2, -1, 1, 3, 29], case.dtype)
        hard = {
            name: np.resize(random.choice(values, min(one.size, HARD_ELEMENTS)), one.shape)
            for name, one in inputs.items()
        }
        yield "integers", hard
        x, w = hard["x"].copy(), hard["w"].copy()
        planes = x.reshape(-1, size.rows.size, size.columns.size)
        kernels = w.reshape(-1, size.rows.kernel, size.columns.kernel)
        # In a filter that stays finite.
        earlier, channel = size.groups // 2 * size.channels, size.channels // 3
        within = (size.filters // 2 * size.filter_stride + channel * size.channel_stride) // size.window
        planes[earlier + channel, size.rows.size // 2, size.columns.size // 2] = LARGE
        kernels[earlier * size.filters + within] = LARGE
        # A load that runs past the end of a row, a channel or an image, or is clamped to it, meets one.
        planes[0, 0, 0], planes[-1, -1, -1] = np.inf, -np.inf
        middle = planes[len(planes) // 2]
        middle[len(middle) // 3, -1], middle[len(middle) * 2 // 3, 0] = np.nan, np.inf
        if size.groups * size.filters > 2 and size.rows.inner_taps and size.columns.inner_taps:
            kernels[0, size.rows.inner_taps[0], size.columns.inner_taps[0]] = np.inf
            kernels[-1, size.rows.inner_taps[-1], size.columns.inner_taps[-1]] = np.inf
        yield "large values, NaN and infinity", hard | {"x": x, "w": w}


class FusedConv(Conv):
    op = "FusedConv"
    inputs = (*Conv.inputs, "z")
    optional = ("b", "z")
    attributes = (*Conv.attributes, "activation", "activation_params")


class ConvTranspose(Conv):
    op = "ConvTranspose"
    attributes = (*Conv.attributes, "output_padding", "output_shape")
    import_hints = ImportHints(operations="2 * numel(shapes.x) * numel(shapes.w) / dim(shapes.w, 0)")
    transposed = True
