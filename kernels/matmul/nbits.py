"""MatMulNBits: floats times weights of 4 or 8 bits, which are quantized in blocks along k."""

from collections.abc import Iterable, Mapping
from typing import Any

from tuner.kernel import (
    FLOAT_BYTES,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Pass,
    Shape,
    Tolerance,
    Unsupported,
    ceil_div,
    matrix_shortlisted,
)

from . import nbits_reference
from .blocks import Product, block_of
from .calls import Operand
from .nbits_layout import DEFAULT_BITS, checked_layout, layout_of
from .nbits_shortlist import good_stream, good_tiles
from .remembered import by_case
from .tiles import THIN, Loads, Tiled, is_matrix, is_thin, planes_of

# The threads that split f32 into planes, and the columns that they share out.
PLANES_THREADS, PLANES_COLUMNS = 256, 16
# A step of the streaming variant may be this deep, however short K is.
SHALLOW = 512


class MatMulNBits(Tiled):
    op = "MatMulNBits"
    inputs = ("a", "b", "scales", "zero_points", "g_idx", "bias")
    optional = ("zero_points", "g_idx", "bias")
    never_widened = ("b",)
    output = "y"
    attributes = ("K", "N", "bits", "block_size", "accuracy_level")
    defaults = {"bits": DEFAULT_BITS, "accuracy_level": 0}  # noqa: RUF012
    import_hints = ImportHints(
        ranges={"scales": (0.005, 0.05)}, operations="2 * numel(shapes.y) * dim(shapes.a, -1)"
    )
    operands = "nbits.wgsl.jinja"
    gemv = "nbits_gemv.wgsl.jinja"
    splits_floats = True

    def __init__(self) -> None:
        super().__init__()
        self.tunables = {
            **self.tunables,
            "VARIANT": (*self.tunables["VARIANT"], "gemv"),
            "LANES_N": (1, 2, 4, 8, 16),
        }
        self._layout = by_case(layout_of)

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> Mapping[str, str]:
        if "g_idx" in inputs:
            raise Unsupported("it has the input g_idx, which reorders the blocks")
        floats = (inputs["a"],)
        allowed = {"a": tuple(FLOAT_BYTES), "b": ("uint8",), "zero_points": ("uint8", *floats)}
        for name, dtype in inputs.items():
            if dtype not in (dtypes := allowed.get(name, floats)):
                raise Unsupported(f"{name} is {dtype}; it must be {' or '.join(dtypes)}")
        return {"y": inputs["a"]}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        return (*shapes["a"][:-1], checked_layout(shapes, attrs).n)

    def check(self, case: Case) -> None:
        layout_of(case)

    def sizes(self, case: Case) -> Product:
        layout = self._layout(case)
        return Product(1, layout.m, layout.k, layout.n)

    def loads(self, case: Case, config: Any) -> tuple[Loads, Loads]:
        run = self._layout(case).run
        if config["VARIANT"] != "gemv":
            # Shorter runs, if that gives every thread its share of the decoding.
            share = config["THREAD_N"] * config["LANES_N"] * config["TILE_K"] // config["WORKGROUP_SIZE"]
            run = min(run, max(8, 1 << min(share, config["TILE_K"]).bit_length() >> 1))
        return Loads("k", 8 if is_matrix(config) else 4), Loads("k", run)

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        layout = self._layout(case)
        return {"layout": layout, "a_strides": Operand(layout.k, 1), "has_bias": "bias" in case.inputs}

    def default(self, case: Case) -> Config:
        layout, config = self._layout(case), super().default(case)
        if layout.m > THIN:
            return config
        thin: Config = {
            "VARIANT": "gemv",
            "WORKGROUP_SIZE": 128,
            "LANES_N": 4 if layout.m == 1 and layout.k > SHALLOW else 8,
            "THREAD_M": layout.m if layout.m <= 2 else 4,
            "TILE_K": 32,
        }
        return self._with_enough_splits(case, {**config, **thin, "SPLIT_K": 1})

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if not super().legal(case, config, capabilities):
            return False
        if config["VARIANT"] != "gemv":
            return bool(config["LANES_N"] >= 8)
        layout, block = self._layout(case), block_of(self.product(case), config)
        return (
            is_thin(layout.m, case)
            and config["TILE_K"] % layout.run == 0
            # Whole groups of eight quads, which is how the tile of a is shuffled.
            and block.depth % 32 == 0
            and (block.depth < 2 * layout.k or block.depth <= SHALLOW)
            and block.rows * block.depth * 4 <= capabilities.limits["maxComputeWorkgroupStorageSize"]
        )

    def shortlisted(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        layout, block = self._layout(case), block_of(self.product(case), config)
        if config["VARIANT"] == "gemv":
            return good_stream(layout, block, config)
        matrices = self.has_matrices(case, capabilities)
        good = good_tiles(layout, block, config, planes_of(case, config), matrices=matrices)
        return good and matrix_shortlisted(config, capabilities)

    def passes(self, case: Case, config: Config) -> tuple[list[Pass], dict[str, int]]:
        passes, scratch = super().passes(case, config)
        if planes_of(case, config) == 1:
            return passes, scratch
        layout = self._layout(case)
        split = self.rendered(
            case,
            config,
            "nbits_planes.wgsl.jinja",
            layout.m + ceil_div(layout.n, PLANES_COLUMNS),
            A=Loads("k", 4),
            threads=PLANES_THREADS,
            columns=PLANES_COLUMNS,
        )
        sizes = {
            "planes": layout.m * ceil_div(layout.k, 8) * 32,
            "shifts": (ceil_div(layout.n, 4) + ceil_div(layout.m, 4)) * 16,
        }
        return [split, *passes], scratch | sizes

    def reference(self, case: Case, inputs: Arrays) -> Array:
        return nbits_reference.product(case, inputs)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        return nbits_reference.bounds(case, inputs)

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        return nbits_reference.hard_sets(case)
