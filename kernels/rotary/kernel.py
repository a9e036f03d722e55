"""RotaryEmbedding: pairs of each head's elements turn by angles that depend on the token's position."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    FLOAT_BYTES,
    VARIANT_WIDTHS,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Kernel,
    Plan,
    Shape,
    Templates,
    Tolerance,
    Unsupported,
    ceil_div,
    grid_for,
    items_pay,
    make_pass,
    plant,
)

from .layout import Layout, layout_of

TEMPLATES = Templates(__file__)
CACHES = ("cos_cache", "sin_cache")
# A prime, so that the hard data does not repeat with a head or a workgroup.
PERIOD = 4093


class RotaryEmbedding(Kernel):
    """ONNX's."""

    op = "RotaryEmbedding"
    inputs = ("x", "cos_cache", "sin_cache", "position_ids")
    output = "y"
    optional: tuple[str, ...] = ("position_ids",)
    defaults: Mapping[str, Any] = {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0}
    attributes = tuple(defaults)
    aliases: Mapping[str, str] = {"input": "x", "cos": "cos_cache", "sin": "sin_cache", "output": "y"}
    import_hints = ImportHints(ranges=dict.fromkeys(CACHES, (-1, 1)))
    default_hard_inputs = False
    is_microsofts = False
    tunables = {  # noqa: RUF012
        "WORKGROUP_SIZE": (64, 128, 256, 512),
        "VARIANT": ("scalar", "vec4", "vec8"),
        "ITEMS": (1, 2, 4, 8),
    }

    def _layout_of(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Layout:
        x = shapes[self.inputs[0]]
        return layout_of(x, shapes, self.with_defaults(attrs), microsoft=self.is_microsofts)

    def _layout(self, case: Case) -> Layout:
        return self._layout_of({name: tensor.shape for name, tensor in case.inputs.items()}, case.attrs)

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> dict[str, str]:
        dtype = inputs[self.inputs[0]]
        if dtype not in FLOAT_BYTES or any(inputs[name] != dtype for name in CACHES):
            raise Unsupported(f"{self.inputs[0]} and the caches must be all float32 or all float16")
        if inputs.get("position_ids", "int64") not in ("int64", "int32", "uint32"):
            raise Unsupported(f"position_ids is {inputs['position_ids']}; it must be int64, int32 or uint32")
        for name in ("scale", "is_packed_batching"):
            if name in attrs and attrs[name] != self.defaults[name]:
                raise Unsupported(f"{name} is {attrs[name]!r}; only {self.defaults[name]} is supported")
        return {self.output: dtype}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        self._layout_of(shapes, attrs)
        return shapes[self.inputs[0]]

    def _fits(self, case: Case, variant: str) -> bool:
        """Whether no access straddles two heads, or two parts of one."""
        layout, width = self._layout(case), VARIANT_WIDTHS[variant]
        part = layout.rotated if layout.interleaved else layout.rotated // 2
        return width * FLOAT_BYTES[case.dtype] <= 16 and part % width == layout.head_size % width == 0

    def default(self, case: Case) -> Config:
        return {
            "WORKGROUP_SIZE": 256,
            "VARIANT": "vec4" if self._fits(case, "vec4") else "scalar",
            "ITEMS": 1,
        }

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        return config["ITEMS"] <= self._layout(case).heads and self._fits(case, config["VARIANT"])

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        """A range pays for each config at several sizes, so it leaves out those that seldom win."""
        narrow = config["VARIANT"] == "scalar" and self._fits(case, "vec4")
        return not case.range or (not narrow and config["ITEMS"] <= 4 and config["WORKGROUP_SIZE"] <= 256)

    def promising(self, case: Case, config: Any) -> bool:
        stores = case.output.count // VARIANT_WIDTHS[config["VARIANT"]]
        return items_pay(config["ITEMS"], config["WORKGROUP_SIZE"], stores)

    def geometry(self, case: Case) -> tuple[int, ...]:
        layout = self._layout(case)
        return case.output.size_bytes, layout.head_size, min(layout.heads, 8)

    def touched_bytes(self, case: Case) -> dict[str, int]:
        layout = self._layout(case)
        # The sequences of a batch mostly have the same positions.
        rows = layout.tokens if layout.positions == "none" else min(layout.sequence, layout.cache_rows)
        return dict.fromkeys(CACHES, rows * layout.rotated // 2 * FLOAT_BYTES[case.dtype])

    def plan(self, case: Case, config: Any) -> Plan:
        layout, width = self._layout(case), VARIANT_WIDTHS[config["VARIANT"]]
        teams = ceil_div(layout.heads, config["ITEMS"])
        threads = layout.tokens * teams * layout.head_size // width
        grid = grid_for(ceil_div(threads, config["WORKGROUP_SIZE"]))
        wgsl = TEMPLATES.render(
            "rotary.wgsl.jinja",
            layout=layout,
            dtype=case.dtype,
            long_positions=any(tensor.dtype == "int64" for tensor in case.inputs.values()),
            width=width,
            teams=teams,
            threads=threads,
            grid=grid,
            **config,
        )
        return Plan.of(case, [make_pass(wgsl, grid, buffers={"x": self.inputs[0], "y": self.output})])

    def _terms(self, case: Case, inputs: Arrays) -> tuple[Array, Array]:
        """The two products whose sum is the output."""
        layout, x = self._layout(case), inputs[self.inputs[0]]
        cos, sin = (inputs[name] for name in CACHES)
        if layout.positions != "none":
            ids = inputs["position_ids"]
            rows = ids if layout.positions == "listed" else ids.reshape(1, 1) + np.arange(layout.sequence)
            cos, sin = cos[rows], sin[rows]
        cos, sin = (np.expand_dims(angles, 1 if layout.heads_first else 2) for angles in (cos, sin))
        heads = x if layout.heads_first else x.reshape(*x.shape[:2], layout.heads, layout.head_size)
        end = layout.rotated
        real, imaginary = (
            (np.s_[..., :end:2], np.s_[..., 1:end:2])
            if layout.interleaved
            else (np.s_[..., : end // 2], np.s_[..., end // 2 : end])
        )
        own, partner = heads.copy(), np.zeros_like(heads)
        own[real] *= cos
        own[imaginary] *= cos
        np.multiply(heads[imaginary], -sin, out=partner[real])
        np.multiply(heads[real], sin, out=partner[imaginary])
        return own.reshape(x.shape), partner.reshape(x.shape)

    def reference(self, case: Case, inputs: Arrays) -> Array:
        return np.asarray(np.add(*self._terms(case, inputs)))

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        """Each product may round either way before they cancel."""
        own, partner = self._terms(case, inputs)
        return Tolerance(np.nan_to_num(2.0**-23 * (np.abs(own) + np.abs(partner)), posinf=0))

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        """Generated positions that lie outside the caches wrap round into them."""
        beyond = self._layout(case).last_position + 1
        return {name: ids % beyond for name, ids in inputs.items() if name == "position_ids"}

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Caches of no structure tell every row and column apart. What is not finite stays in its pair."""
        random, name = np.random.default_rng(0), self.inputs[0]

        def cycle(like: Array, reach: float) -> Array:
            return np.resize(random.uniform(-reach, reach, PERIOD).astype(like.dtype), like.shape)

        huge = min(float(np.finfo(case.dtype).max), 1e37)
        x = plant(cycle(inputs[name], 4), [np.nan, 1, np.inf, -1, 0, -np.inf, 2])
        x.reshape(-1)[x.size // 3 : x.size // 3 + min(PERIOD, x.size // 4)] = huge
        hard = {name: x, **{cache: cycle(inputs[cache], 1) for cache in CACHES}}
        if (ids := inputs.get("position_ids")) is not None:
            last = self._layout(case).last_position
            hard["position_ids"] = plant(random.integers(0, last, ids.shape, endpoint=True), [last, 0])
        yield "special values at scattered positions", hard


class MicrosoftRotaryEmbedding(RotaryEmbedding):
    """Its `position_ids` may be one offset, and its caches can tell the size of a head."""

    op = "com.microsoft.RotaryEmbedding"
    inputs = ("input", "position_ids", "cos_cache", "sin_cache")
    output = "output"
    optional = ()
    defaults: Mapping[str, Any] = {**RotaryEmbedding.defaults, "scale": 1.0, "is_packed_batching": 0}
    attributes = tuple(defaults)
    aliases: Mapping[str, str] = {"x": "input", "cos": "cos_cache", "sin": "sin_cache", "y": "output"}
    is_microsofts = True


KERNELS = [RotaryEmbedding(), MicrosoftRotaryEmbedding()]
