"""Ops that compute each output element from the inputs' elements at the same, broadcast, place."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import Array, Arrays, Case, Shape, Tolerance, finite_f32, plant

from .broadcasting import Broadcasting, broadcast
from .cast import Cast
from .hard_values import hard_values, in_pairs
from .ops import OPS, Op
from .power import Pow
from .where import Where

WIDE_BOUNDS = (1 - 2**31, 2**31 - 2)


class Elementwise(Broadcasting):
    """An op whose tensors all have one dtype."""

    def __init__(self, op: Op) -> None:
        self._op, self.dtypes, self.import_hints = op, op.dtypes, op.import_hints
        self.op, self.inputs, self.output = op.name, op.inputs, op.output
        self.scalars, self.optional = op.scalars, (*op.scalars, *op.optional)
        if len(op.inputs) - len(self.optional) == 1:
            self.aliases = {"x": op.inputs[0], "input": op.inputs[0], "y": op.output, "output": op.output}
        self.defaults = {**{name: values[0] for name, values in op.choices.items()}, **op.factors}
        self.attributes = tuple(self.defaults)

    def _factors(self, attrs: Mapping[str, Any]) -> dict[str, float]:
        return {name: finite_f32(name, self.with_defaults(attrs)[name]) for name in self._op.factors}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        self._factors(attrs)
        for name, value in attrs.items():
            if name in self._op.choices and value not in self._op.choices[name]:
                raise ValueError(f"{name} is {value!r}; it must be {' or '.join(self._op.choices[name])}")
        for name in self.scalars:
            if any(size != 1 for size in shapes.get(name, ())):
                raise ValueError(f"{name} must be a scalar, not of shape {list(shapes[name])}")
        first, last = self.inputs[0], self.inputs[-1]
        if self._op.has_bias and last in shapes:
            rows, bias = list(shapes[first]), list(shapes[last])
            if len(bias) != 1 or bias != rows[-1:]:
                raise ValueError(f"{last} must be as long as a row of {first} {rows}, not {bias}")
        return broadcast(shape for name, shape in shapes.items() if name not in self.scalars)

    def site(self, case: Case) -> dict[str, Any]:
        number = "f32" if case.output.is_float else "i32"
        return {"number": number, "overflows": self._op.overflows, **self._factors(case.attrs)}

    def reference(self, case: Case, inputs: Arrays) -> Array:
        arrays = {
            name: array.reshape(()) if name in self.scalars else array for name, array in inputs.items()
        }
        attrs = self.with_defaults(case.attrs) | self._factors(case.attrs)
        return self._op.reference(*(arrays.get(name) for name in self.inputs), **attrs)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        return self._op.tolerance(inputs[self.inputs[0]]) if case.output.is_float else Tolerance()

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        special, sweep = hard_values(case.dtype, subnormals=case.dtype in self._op.subnormals)
        operands = [name for name in self.inputs if name in inputs and name not in self.scalars]
        if len(operands) == 1:
            values = np.concatenate([special, sweep, -sweep, np.linspace(-20, 20, 641)])
            planted = {operands[0]: plant(inputs[operands[0]], values, run=values.size + 64)}
        else:
            values = np.concatenate([special, sweep[::64], -sweep[::100]])
            planted = in_pairs({name: inputs[name] for name in operands}, values, values[:-1])
        yield "special values", planted
        scalars = {"other bounds": dict(self._op.hard_scalars)}
        if not case.output.is_float:
            scalars["wide bounds"] = dict(zip(self.scalars, WIDE_BOUNDS, strict=False))
        for label, bounds in scalars.items():
            if given := {name: np.full_like(x, bounds[name]) for name, x in inputs.items() if name in bounds}:
                yield label, planted | given


KERNELS = [*map(Elementwise, OPS), Cast(), Pow(), Where()]
