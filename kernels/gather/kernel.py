"""Gather: slices of a tensor along one axis, picked by index."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tuner.kernel import (
    DTYPES,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    Kernel,
    Plan,
    Shape,
    Templates,
    Unsupported,
    always,
    borders,
    ceil_div,
    grid_for,
    items_pay,
    make_pass,
    plant,
    telling_bits,
)

TEMPLATES = Templates(__file__)
WORD_BITS = 32
WORDS = {"scalar": 1, "vec2": 2, "vec4": 4}
MOST_LOADS = 32
# The configs that a range's study tries.
RANGED = {(128, "vec4", 1), (256, "vec4", 2), (128, "vec4", 4), (256, "scalar", 1), (256, "scalar", 4)}
# A prime, so that the hard indices do not repeat with a workgroup's.
HARD_INDICES = 251


class Layout(NamedTuple):
    """The data as [outer, length, row], and the output as [outer, picks, row]."""

    outer: int
    length: int
    picks: int
    row_bits: int

    def unit_bits(self, words: int) -> int:
        """The most that one load can take for a store of so many words, since rows start at its multiples."""
        return next(bits for bits in (words * WORD_BITS, 32, 16, 8, 4) if always(self.row_bits % bits == 0))


def _axis(rank: int, attrs: Mapping[str, Any]) -> int:
    axis = attrs.get("axis", 0)
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ValueError(f"axis is {axis!r}, and data has rank {rank}")
    return axis % rank


def _layout(case: Case) -> Layout:
    shape = case.inputs["data"].shape
    axis = _axis(len(shape), case.attrs)
    row_bits = math.prod(shape[axis + 1 :]) * DTYPES[case.dtype].bits
    return Layout(math.prod(shape[:axis]), shape[axis], case.inputs["indices"].count, row_bits)


def _stores(case: Case, config: Any) -> int:
    return ceil_div(case.output.size_bytes, 4 * WORDS[config["VARIANT"]])


class Gather(Kernel):
    op = "Gather"
    inputs = ("data", "indices")
    output = "output"
    attributes = ("axis",)
    defaults = {"axis": 0}  # noqa: RUF012
    bit_exact = True
    never_widened = ("data",)
    default_hard_inputs = False
    tunables = {  # noqa: RUF012
        "WORKGROUP_SIZE": (64, 128, 256, 512),
        "VARIANT": tuple(WORDS),
        "ITEMS": (1, 2, 4, 8),
    }

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> dict[str, str]:
        if inputs["indices"] not in ("int32", "int64"):
            raise Unsupported(f"indices is {inputs['indices']}; it must be int32 or int64")
        return {self.output: inputs["data"]}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        data, indices = shapes["data"], shapes["indices"]
        axis = _axis(len(data), attrs)
        if data[axis] == 0 and 0 not in indices:
            raise ValueError(f"axis {axis} of data is empty, so no index lies within it")
        return (*data[:axis], *indices, *data[axis + 1 :])

    def default(self, case: Case) -> Config:
        return {"WORKGROUP_SIZE": 256, "VARIANT": "vec4", "ITEMS": 1}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        words = WORDS[config["VARIANT"]]
        return bool(config["ITEMS"] * words * WORD_BITS <= MOST_LOADS * _layout(case).unit_bits(words))

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        return not case.range or (config["WORKGROUP_SIZE"], config["VARIANT"], config["ITEMS"]) in RANGED

    def promising(self, case: Case, config: Any) -> bool:
        return items_pay(config["ITEMS"], config["WORKGROUP_SIZE"], _stores(case, config))

    def geometry(self, case: Case) -> tuple[int, ...]:
        layout = _layout(case)
        return case.output.size_bytes, min(layout.row_bits, 1024), layout.unit_bits(WORDS["vec4"])

    def touched_bytes(self, case: Case) -> dict[str, int]:
        return {"data": min(case.output.size_bytes, case.inputs["data"].size_bytes)}

    def plan(self, case: Case, config: Any) -> Plan:
        layout, words, stores = _layout(case), WORDS[config["VARIANT"]], _stores(case, config)
        grid = grid_for(ceil_div(stores, config["WORKGROUP_SIZE"] * config["ITEMS"]))
        wgsl = TEMPLATES.render(
            "gather.wgsl.jinja",
            layout=layout,
            words=words,
            unit_bits=layout.unit_bits(words),
            long_indices=case.inputs["indices"].dtype == "int64",
            stores=stores,
            grid=grid,
            **config,
        )
        return Plan.of(case, [make_pass(wgsl, grid)])

    def reference(self, case: Case, inputs: Arrays) -> Array:
        data = inputs["data"]
        return np.asarray(np.take(data, inputs["indices"], _axis(data.ndim, case.attrs)))

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        """Generated indices that lie outside the axis wrap round into it."""
        indices, length = inputs["indices"], _layout(case).length
        return {"indices": np.where((-length <= indices) & (indices < length), indices, indices % length)}

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Only the slices that are picked change, so the cost hardly grows with the table."""
        layout, data = _layout(case), inputs["data"].copy()
        edges = borders(layout.length)
        anywhere = np.random.default_rng(0).integers(-layout.length, layout.length, HARD_INDICES)
        cycle = np.concatenate([np.stack([edges - layout.length, edges], axis=1).reshape(-1), anywhere])
        indices = plant(np.resize(cycle[:HARD_INDICES], layout.picks), [-1, 0, -layout.length, edges[0]])
        slices, picked = data.reshape(layout.outer, layout.length, -1), np.unique(indices % layout.length)
        slices[:, picked] = telling_bits((layout.outer, picked.size, slices.shape[-1]), case.dtype)
        yield "bit patterns at indices of both signs", {"data": data, "indices": indices}


KERNELS = [Gather()]
