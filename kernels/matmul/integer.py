"""MatMulInteger: products of bytes less their zero points, exact in int32."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.kernel import (
    DTYPES,
    MATRIX_SHAPES,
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
)

from .blocks import Product
from .dense import HARD_ELEMENTS, HARD_ROWS, Dense
from .tiles import Loads

# The threads that sum rows or columns for the zero points, and how many of those they share out.
TOTALS_THREADS, TOTALS_LINES = 256, 16


def _point_shapes(name: str, shape: Shape) -> list[Shape]:
    """One zero point for all, or one for each row of a or column of b, in one matrix or in each."""
    if len(shape) < 2:
        return [(), (1,)]
    *lead, rows, columns = shape
    return [(), (1,), *([(rows,), (*lead, rows, 1)] if name == "a" else [(columns,), (*lead, 1, columns)])]


def _has_points(case: Case) -> bool:
    """Where a and b differ in sign, the unsigned one is shifted, as if by a zero point."""
    given = any(f"{name}_zero_point" in case.inputs for name in "ab")
    return given or case.inputs["a"].dtype != case.inputs["b"].dtype


class MatMulInteger(Dense):
    op = "MatMulInteger"
    inputs: tuple[str, ...] = ("a", "b", "a_zero_point", "b_zero_point")
    optional: tuple[str, ...] = ("a_zero_point", "b_zero_point")
    dtypes = None
    import_hints = ImportHints(operations="2 * numel(shapes.y) * dim(shapes.a, -1)")
    operands = "integer.wgsl.jinja"

    def __init__(self) -> None:
        super().__init__()
        variants = [variant for variant in self.tunables["VARIANT"] if variant not in MATRIX_SHAPES]
        self.tunables = {**self.tunables, "VARIANT": variants, "SUBGROUP_SIZE": (32,)}

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> Mapping[str, str]:
        for name in "ab":
            if inputs[name] not in ("int8", "uint8"):
                raise Unsupported(f"{name} is {inputs[name]}; it must be int8 or uint8")
            if (own := inputs.get(f"{name}_zero_point", inputs[name])) != inputs[name]:
                raise Unsupported(f"{name}_zero_point is {own}; like {name}, it must be {inputs[name]}")
        return {"y": "int32"}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        for name in "ab":
            allowed = _point_shapes(name, shapes[name])
            if (own := shapes.get(f"{name}_zero_point", ())) not in allowed:
                listed = " or ".join(str(list(shape)) for shape in dict.fromkeys(allowed))
                raise ValueError(f"{name}_zero_point is {list(own)}, but {name} needs {listed}")
        return super().output_shape(shapes, attrs)

    def sizes(self, case: Case) -> Product:
        """With k in words, which the tiles take as their elements."""
        size = super().sizes(case)
        return replace(size, k=ceil_div(size.k, 4))

    def operations(self, case: Case) -> int:
        return 2 * case.output.count * case.inputs["a"].shape[-1]

    def has_matrices(self, case: Case, capabilities: Capabilities) -> bool:
        return False

    def loads(self, case: Case, config: Config) -> tuple[Loads, Loads]:
        return Loads("k", 4), Loads("n", 4)

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        signed = any(tensor.dtype == "int8" for tensor in case.inputs.values())
        own = {
            "tensors": case.inputs,
            "signed": signed,
            "points": _has_points(case),
            "scaled": case.output.is_float,
        }
        return {**super().values(case, config), **own}

    def passes(self, case: Case, config: Config) -> tuple[list[Pass], dict[str, int]]:
        passes, scratch = super().passes(case, config)
        scaled = case.output.is_float
        if not _has_points(case) and not scaled:
            return passes, scratch
        size = self.product(case)
        groups = size.batch * (ceil_div(size.m, TOTALS_LINES) + ceil_div(size.n, TOTALS_LINES))
        totals = self.rendered(
            case,
            config,
            "integer_totals.wgsl.jinja",
            groups,
            threads=TOTALS_THREADS,
            lines=TOTALS_LINES,
            SPLIT_K=1,
        )
        return [totals, *passes], scratch | {"totals": (size.batch * (size.m + size.n) + scaled * size.n) * 4}

    def reference(self, case: Case, inputs: Arrays) -> Array:
        """In floats, which hold these sums exactly and are far quicker to multiply."""
        a, b = (inputs[name].astype(np.float64) for name in "ab")
        rows = np.asarray(inputs.get("a_zero_point", 0))
        a -= rows[:, None] if rows.ndim == 1 < a.ndim else rows
        b -= inputs.get("b_zero_point", 0)
        return np.asarray(a @ b, np.int64).astype(np.int32)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        return Tolerance()

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Where a wrong sign, a pair of products that saturates, or a sum in floats shows."""
        random, ends = (
            np.random.default_rng(0),
            {name: DTYPES[x.dtype].ends for name, x in case.inputs.items()},
        )

        def drawn(name: str, tensor: Array) -> Array:
            low, high = ends[name]
            values = np.array(
                [low, low + 1, (low + high) // 2, (low + high) // 2 + 1, high - 1, high], tensor.dtype
            )
            period = HARD_ROWS * tensor.shape[-1] if name == "a" else HARD_ELEMENTS
            return np.resize(random.choice(values, min(tensor.size, period)), tensor.shape)

        yield "the ends and the middle of the range", {name: drawn(name, x) for name, x in inputs.items()}
        yield (
            "the largest sums",
            {name: np.full_like(x, ends[name][name in ("a", "b")]) for name, x in inputs.items()},
        )
