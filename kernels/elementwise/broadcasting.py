"""The shader and the knobs that all elementwise ops share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tuner.kernel import (
    DTYPES,
    VARIANT_WIDTHS,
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
    items_pay,
    make_pass,
    maybe,
    over_range,
)

TEMPLATES = Templates(__file__)
MAX_ITEMS = 64
# The workgroup sizes and items that a range's study tries.
RANGED = {(128, 1), (256, 1), (128, 2), (256, 4)}
WORD_BITS, WIDEST_ACCESS_BITS = 32, 128


@dataclass(frozen=True)
class Element:
    """How the shader sees a tensor's elements."""

    bits: int
    number: str
    """The WGSL type of one value."""
    dtype: str | None = None
    """Where WGSL has arrays of it. Other elements are taken out of words."""

    @classmethod
    def of(cls, dtype: str) -> Self:
        own = DTYPES[dtype]
        number = "vec2u" if own.bits == 64 else {"float": "f32", "signed": "i32"}.get(own.kind, "u32")
        return cls(own.bits, number, dtype if own.is_float or own.bits == WORD_BITS else None)

    @classmethod
    def bits_of(cls, dtype: str) -> Self:
        """As unsigned integers, which no conversion alters."""
        bits = DTYPES[dtype].bits
        return cls(bits, "vec2u" if bits == 64 else "u32")

    @property
    def is_packed(self) -> bool:
        return not self.dtype and self.bits < WORD_BITS

    def fits(self, width: int) -> bool:
        """Whether so many make one access."""
        return (WORD_BITS if self.is_packed else 0) <= self.bits * width <= WIDEST_ACCESS_BITS


@dataclass(frozen=True)
class Operand:
    """How the shader reads one input for a vector of outputs."""

    name: str
    element: Element
    access: Literal["vector", "splat", "gather"]
    dims: list[Dim]
    """The walk over the input: by vector for `vector`, by output element otherwise."""


def _operand(name: str, element: Element, shape: Shape, output: Shape, width: int) -> Operand:
    own = dense((1,) * (len(output) - len(shape)) + shape)
    dims = collapse(
        Dim(size, dim.stride if maybe(dim.size > 1) else 0) for size, dim in zip(output, own, strict=True)
    )
    # WGSL has no vector of int64 to fill with one value.
    splat: Literal["splat", "gather"] = "gather" if element.bits == 64 else "splat"
    if all(always(dim.stride == 0) for dim in dims):
        return Operand(name, element, splat, [])
    if element.fits(width):
        if len(dims) == 1:
            # The buffer's padding holds the tail of the last vector.
            return Operand(name, element, "vector", [Dim(ceil_div(dims[0].size, width), 1)])
        if vectors := in_vectors(dims, width, always):
            return Operand(name, element, "vector", vectors)
    is_constant = always(dims[-1].stride == 0) and always(dims[-1].size % width == 0)
    return Operand(name, element, splat if is_constant else "gather", dims)


def broadcast(shapes: Iterable[Shape]) -> Shape:
    operands = list(map(list, shapes))
    try:
        return np.broadcast_shapes(*operands)
    except ValueError:
        raise ValueError(f"the shapes {' and '.join(map(str, operands))} do not broadcast") from None


class Broadcasting(Kernel):
    default_hard_inputs = False
    scalars: tuple[str, ...] = ()
    """The inputs of one element, whose shapes do not broadcast."""
    macros = "ops.wgsl.jinja"
    """The template with the macro of the op's name, which defines `apply`."""
    tunables = {  # noqa: RUF012
        "WORKGROUP_SIZE": (64, 128, 256, 512, 1024),
        "VARIANT": ("scalar", "vec4", "vec8"),
        "ITEMS": (1, 2, 4, 8),
    }

    def element(self, case: Case, name: str) -> Element:
        return Element.of(case.tensors[name].dtype)

    def site(self, case: Case) -> dict[str, Any]:
        """What the macro needs to know of the call.

        `number` is the type of V's elements, and `overflows` whether a finite result may lie beyond f16.
        """
        return {"number": "f32", "overflows": False}

    def _variants(self, case: Case) -> list[str]:
        """A thread stores whole words, at most four at once."""
        result = self.element(case, self.output)
        fitting = [name for name in ("scalar", "vec4", "vec8") if result.fits(VARIANT_WIDTHS[name])]
        tensors = (
            self.element(case, name) for name, tensor in case.inputs.items() if maybe(tensor.count > 1)
        )
        all_narrow = all(element.bits < WORD_BITS for element in tensors)
        return fitting if all_narrow else [name for name in fitting if name != "vec8"] or fitting

    def default(self, case: Case) -> Config:
        variants = self._variants(case)
        return {"WORKGROUP_SIZE": 256, "VARIANT": "vec4" if "vec4" in variants else variants[0], "ITEMS": 1}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        return config["ITEMS"] <= MAX_ITEMS and config["VARIANT"] in self._variants(case)

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if not case.range:
            return True
        if (config["WORKGROUP_SIZE"], config["ITEMS"]) not in RANGED:
            return False
        # Single elements pay only where vectors would be gathered.
        return config["VARIANT"] != "scalar" or self._variants(case) == ["scalar"] or self._gathers(case)

    def promising(self, case: Case, config: Any) -> bool:
        stores = case.output.count // VARIANT_WIDTHS[config["VARIANT"]]
        return items_pay(config["ITEMS"], config["WORKGROUP_SIZE"], stores)

    def geometry(self, case: Case) -> tuple[int, ...]:
        return case.size_bytes, 16 if self._gathers(case) else 1

    def _gathers(self, case: Case) -> bool:
        walks = (one.dims for one in self._operands(over_range(case), 8) if one.access == "gather")
        return any(len(dims) > 1 and maybe(dims[-1].size % 8) for dims in walks)

    def _operands(self, case: Case, width: int) -> list[Operand]:
        shapes = {name: () if name in self.scalars else t.shape for name, t in case.inputs.items()}
        return [
            _operand(name, self.element(case, name), shapes[name], case.output.shape, width)
            for name in self.inputs
            if name in shapes
        ]

    def plan(self, case: Case, config: Any) -> Plan:
        width = VARIANT_WIDTHS[config["VARIANT"]]
        vectors = ceil_div(case.output.count, width)
        span = config["WORKGROUP_SIZE"] * config["ITEMS"]
        grid = grid_for(ceil_div(vectors, span))
        operands = self._operands(case, width)
        wgsl = TEMPLATES.render(
            "elementwise.wgsl.jinja",
            op=self.op,
            macros=self.macros,
            site=self.site(case),
            attrs=self.with_defaults(case.attrs),
            dtype=case.dtype,
            width=width,
            operands=operands,
            result=self.element(case, self.output),
            count=case.output.count,
            vectors=vectors,
            ragged=maybe(grid[0] * grid[1] * span != vectors),
            grid=grid,
            **config,
        )
        buffers = {f"{operand.name}_in": operand.name for operand in operands} | {"result": self.output}
        return Plan.of(case, [make_pass(wgsl, grid, buffers=buffers)])
