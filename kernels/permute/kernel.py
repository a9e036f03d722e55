"""Ops that only move elements."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    VARIANT_WIDTHS,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    Dim,
    Kernel,
    Plan,
    Shape,
    Templates,
    always,
    ceil_div,
    collapse,
    dense,
    grid_for,
    in_vectors,
    make_pass,
    over_range,
    plant,
)

from .maps import OPS, IndexMap, Op
from .tiling import tiling

TEMPLATES = Templates(__file__)
TILED_WIDTHS = {"tiled": 1, "tiled4": 4}
MAX_ITEMS = 64
# Up to this spread, a workgroup that gathers uses all of each cache line, and tiles gain nothing.
GATHER_SPREAD = 16
LARGE_BYTES = 16e6
# The workgroup sizes and items that a range's study tries, by variant.
RANGED = {
    "scalar": {(256, 1), (256, 4)},
    "vec4": {(128, 1), (256, 1), (256, 2)},
    "vec8": {(128, 1), (256, 2)},
    "tiled": {(256, 1), (256, 4), (128, 8)},
    "tiled4": {(256, 1), (128, 2), (256, 4)},
}


def _inner_split(dims: list[Dim], width: int) -> tuple[list[Dim], list[Dim]]:
    """Outer dims, and the fewest inner ones that hold a vector: its lanes then share most index work."""
    run = 1
    for position in reversed(range(len(dims))):
        size, stride = dims[position]
        needed = width // run
        if width % run == 0 and always(size % needed == 0):
            return [*dims[:position], Dim(size // needed, stride * needed)], [
                Dim(needed, stride),
                *dims[position + 1 :],
            ]
        run *= size
        if not isinstance(run, int):
            break
        # Two dims at least, so that few vectors go on into a next run.
        if run >= width and len(dims) - position >= 2:
            return dims[:position], dims[position:]
    return [], dims


class Permute(Kernel):
    bit_exact = True
    dtypes: tuple[str, ...] = ("float32", "float16", "int32")
    default_hard_inputs = False

    def __init__(self, op: Op) -> None:
        self._op = op
        self.op, self.inputs, self.output, self.attributes = op.name, (op.input,), op.output, op.attributes
        self.defaults, self.aliases = op.defaults, {"x": op.input, "y": op.output}
        self.tunables = {
            "WORKGROUP_SIZE": (64, 128, 256, 512, 1024),
            "VARIANT": ("scalar", "vec4", "vec8", "tiled", "tiled4"),
            "ITEMS": (1, 2, 4, 8, 16),
        }

    def _map(self, case: Case) -> IndexMap:
        return self._op.index_map(case.inputs[self._op.input].shape, self.with_defaults(case.attrs))

    def _dims(self, case: Case) -> list[Dim]:
        """The walk over the input in the output's order."""
        index_map = self._map(case)
        source = dense(index_map.view)
        return collapse(source[axis] for axis in index_map.order) or [Dim(1, 1)]

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        return self._op.index_map(shapes[self._op.input], self.with_defaults(attrs)).output

    def default(self, case: Case) -> Config:
        return {"WORKGROUP_SIZE": 256, "VARIANT": "vec4", "ITEMS": 1}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        variant, items = config["VARIANT"], config["ITEMS"]
        if variant in TILED_WIDTHS:
            return items <= MAX_ITEMS and len(self._dims(case)) > 1
        return items * VARIANT_WIDTHS[variant] <= MAX_ITEMS / 2 and (
            variant != "vec8" or case.dtype == "float16"
        )

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if not case.range:
            return True
        if (config["WORKGROUP_SIZE"], config["ITEMS"]) not in RANGED[config["VARIANT"]]:
            return False
        # Where vectors move whole, nothing narrower or tiled wins.
        return config["VARIANT"] in ("vec4", "vec8") or not in_vectors(
            self._dims(over_range(case)), 4, always
        )

    def promising(self, case: Case, config: Any) -> bool:
        if config["VARIANT"] in TILED_WIDTHS:
            return self.geometry(case)[-1] > GATHER_SPREAD
        return bool(config["ITEMS"] == 1 or case.size_bytes >= LARGE_BYTES)

    def geometry(self, case: Case) -> tuple[int, ...]:
        dims = self._dims(case)
        reading = min(dims, key=lambda dim: dim.stride)
        # How far apart the output puts neighbours of the input.
        spread = math.prod(dim.size for dim in dims[dims.index(reading) + 1 :])
        return case.size_bytes, min(dims[-1].size, 32), min(reading.size, 32), min(spread, 1024)

    def plan(self, case: Case, config: Any) -> Plan:
        dims, span = self._dims(case), config["WORKGROUP_SIZE"] * config["ITEMS"]
        values: dict[str, object]
        if config["VARIANT"] in TILED_WIDTHS:
            width = TILED_WIDTHS[config["VARIANT"]]
            tiles = tiling(dims, span * width, width)
            template, groups, values = "tiled.wgsl.jinja", tiles.tiles, {"tiling": tiles}
        else:
            width = VARIANT_WIDTHS[config["VARIANT"]]
            vectors = ceil_div(case.output.count, width)
            outer, inner = _inner_split(dims, width)
            template, groups = "gather.wgsl.jinja", ceil_div(vectors, span)
            values = {
                "width": width,
                "vectors": vectors,
                "count": case.output.count,
                "whole": in_vectors(dims, width, always),
                "outer": collapse(outer),
                "inner": inner,
                "run": math.prod(dim.size for dim in inner),
            }
        grid = grid_for(groups)
        wgsl = TEMPLATES.render(template, dtype=case.dtype, grid=grid, **values, **config)
        buffers = {"source": self._op.input, "moved": self.output}
        return Plan.of(case, [make_pass(wgsl, grid, buffers=buffers, needs_zeros=False)])

    def reference(self, case: Case, inputs: Arrays) -> Array:
        index_map = self._map(case)
        return (
            inputs[self._op.input]
            .reshape(index_map.view)
            .transpose(index_map.order)
            .reshape(index_map.output)
        )

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Counting bit patterns, which tell all neighbours apart, and values that arithmetic would change."""
        x = inputs[self._op.input]
        counted = np.arange(x.size, dtype=np.uint32)
        if x.dtype == np.float16:
            counted = (counted % 30011).astype(np.uint16)
        info = np.finfo(f"f{x.itemsize}")
        floats = [np.nan, np.inf, -np.inf, -0.0, info.max, info.smallest_subnormal]
        # Integers get the same bits, of which -0.0 is the lowest integer, and the highest besides.
        special = np.array(floats, info.dtype).view(x.dtype)
        if x.dtype.kind == "i":
            special = np.append(special, [np.iinfo(x.dtype).max, -1])
        yield "bit patterns", {self._op.input: plant(counted.view(x.dtype).reshape(x.shape), special)}


KERNELS = [Permute(op) for op in OPS]
