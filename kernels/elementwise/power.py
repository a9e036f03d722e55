"""Pow, whose exponent may have another dtype than its base."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    DTYPES,
    Array,
    Arrays,
    Case,
    ImportHints,
    Shape,
    Tolerance,
    Unsupported,
    always,
    over_range,
    plant,
)

from .broadcasting import Broadcasting, broadcast
from .hard_values import hard_integers, hard_values, in_pairs
from .ops import POSITIVE, ULP

# A single whole exponent up to this is done by multiplying.
MOST_FACTORS = 32
# Both lengths are primes. Each of the first few exponents is a set of its own where the case has only one.
EXPONENTS = [3, -1.5, 0, -3, 2, 1, -1, -2, 0.5, -0.5, 1 / 3, 7, 33, -0.0, 2047, np.inf, -np.inf, np.nan, 6e4]
FLOAT_BASES, INTEGER_BASES = (-2, 2, 0.5, -0.75, 1.001, -0.999), (-2, 2, 3, -5, 2**40 + 3, -(2**32) - 1)
SINGLE_EXPONENTS, HARD_BASES = 4, 61


def _float_power(x: Array, y: Array) -> Array:
    """As C's `pow`. NumPy takes a root for 0.5, which differs at -inf, and a float for a large odd int64."""
    size = np.power(np.abs(x), y.astype(x.dtype))
    signed = np.where(np.abs(np.fmod(y, 2)) == 1, np.copysign(size, x), size)
    return np.where((np.floor(y) != y) & (x < 0) & np.isfinite(x), np.nan, signed)


def _integer_power(x: Array, y: Array) -> Array:
    """It wraps round. A negative exponent rounds towards zero, and gives 0 for a base of 0."""
    y = y.astype(np.int64)
    power = np.power(x.astype(np.int64), np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (x != 1) & (x != -1), 0, power).astype(x.dtype)


def _has_one_exponent(case: Case) -> bool:
    return always(over_range(case).inputs["y"].count == 1)


class Pow(Broadcasting):
    op = "Pow"
    inputs = ("x", "y")
    output = "z"
    macros = "pow.wgsl.jinja"
    import_hints = ImportHints(ranges={"x": POSITIVE}, settings={"y": 2})

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> dict[str, str]:
        x, y = inputs["x"], inputs["y"]
        if y == "bool" or not (DTYPES[x].is_float or (x in ("int32", "int64") and not DTYPES[y].is_float)):
            raise Unsupported(
                f"x is {x} and y is {y}; Pow takes a float to the power of any number, "
                "or int32 or int64 to the power of an integer"
            )
        return {self.output: x}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        return broadcast(shapes.values())

    def site(self, case: Case) -> dict[str, Any]:
        factors = MOST_FACTORS if _has_one_exponent(case) else None
        return super().site(case) | {
            "overflows": True,
            "exponent": self.element(case, "y"),
            "factors": factors,
        }

    def reference(self, case: Case, inputs: Arrays) -> Array:
        return (_float_power if case.output.is_float else _integer_power)(inputs["x"], inputs["y"])

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        if not case.output.is_float:
            return Tolerance()
        x, y = inputs["x"], inputs["y"].astype(np.float64)
        if _has_one_exponent(case) and y.item() in range(MOST_FACTORS + 1):
            return Tolerance(relative=y.item() * ULP)
        # WGSL's bounds for log2 and exp2, and the roundings between them, as a share of the result.
        size = np.abs(x)
        near_one = (size >= 0.5) & (size <= 2) & (size != 1)
        share = ULP * (3 + np.abs(y) * (5 * np.abs(np.log2(size)) + 3 * near_one))
        return Tolerance(np.nan_to_num(np.abs(expected) * np.expm1(share), posinf=0))

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        special, sweep = hard_values(case.dtype, subnormals=False)
        small = FLOAT_BASES if case.output.is_float else INTEGER_BASES
        bases = np.resize(np.concatenate([special, small, sweep[::40], -sweep[::50]]), HARD_BASES)
        dtype = case.inputs["y"].dtype
        exponents = np.array(EXPONENTS)
        if not DTYPES[dtype].is_float:
            low, high = DTYPES[dtype].ends
            whole = (int(y) for y in EXPONENTS if y % 1 == 0 and low <= y <= high)
            exponents = np.resize(np.array([*whole, low, high, *hard_integers(dtype)[:-9:-1].tolist()]), 23)
        if inputs["y"].size > 1:
            yield "special values", in_pairs(inputs, bases, exponents)
            return
        values = np.concatenate([bases, sweep, -sweep])
        planted = {"x": plant(inputs["x"], values, run=values.size + 64)}
        yield "special values", planted
        for exponent in exponents[:SINGLE_EXPONENTS]:
            yield f"an exponent of {exponent:g}", planted | {"y": np.full_like(inputs["y"], exponent)}
