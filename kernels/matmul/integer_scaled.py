"""ONNX Runtime's fusions of MatMulInteger with the scales and the bias that turn its sums into floats."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.kernel import FLOAT_BYTES, Array, Arrays, Case, ImportHints, Shape, Tensor, Tolerance, Unsupported

from .integer import MatMulInteger

SCALES = (0.005, 0.05)
FLOATS = ("a_scale", "b_scale", "bias")


def quantize_and_multiply(tensors: Sequence[Tensor | None], attrs: Mapping[str, Any]) -> list[Case]:
    """DynamicQuantizeMatMul, as the two calls that it fuses."""
    names = ("a", "b", "b_scale", "b_zero_point", "bias")
    inputs = {name: tensor for name, tensor in zip(names, tensors, strict=False) if tensor}
    if (a := inputs.get("a")) is None:
        raise Unsupported("its first input is missing")
    quantized = {
        "a": Tensor(a.shape, "uint8"),
        "a_scale": Tensor((), "float32"),
        "a_zero_point": Tensor((), "uint8"),
    }
    return [Case("DynamicQuantizeLinear", {"x": a}, {}), Case("MatMulIntegerToFloat", inputs | quantized, {})]


class MatMulIntegerToFloat(MatMulInteger):
    op = "MatMulIntegerToFloat"
    inputs: tuple[str, ...] = ("a", "b", "a_scale", "b_scale", "a_zero_point", "b_zero_point", "bias")
    optional: tuple[str, ...] = ("a_zero_point", "b_zero_point", "bias")
    import_hints = ImportHints(
        ranges={"a_scale": SCALES, "b_scale": SCALES},
        operations=MatMulInteger.import_hints.operations,
        splits={"com.microsoft.DynamicQuantizeMatMul": quantize_and_multiply},
    )

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> Mapping[str, str]:
        super().output_dtypes(inputs, attrs)
        dtypes = list(dict.fromkeys(inputs[name] for name in FLOATS if name in inputs))
        if len(dtypes) > 1 or dtypes[0] not in FLOAT_BYTES:
            raise Unsupported(
                f"the scales and the bias are {' and '.join(dtypes)}; they must be all float32 or all float16"
            )
        return {"y": dtypes[0]}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        output = super().output_shape(shapes, attrs)
        one, each = [(), (1,)], [shapes["b"][-1:] if len(shapes["b"]) > 1 else (1,)]
        for name, forms in {"a_scale": one, "b_scale": each + one, "bias": each}.items():
            if shapes.get(name, forms[0]) not in forms:
                listed = " or ".join(str(list(form)) for form in forms)
                raise Unsupported(f"{name} is {list(shapes[name])}; it must be {listed}")
        return output

    def reference(self, case: Case, inputs: Arrays) -> Array:
        factors = inputs["a_scale"].squeeze() * inputs["b_scale"].squeeze()
        return np.asarray(super().reference(case, inputs) * factors + np.squeeze(inputs.get("bias", 0.0)))

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        """The sum is exact. Its conversion, two multiplications and an addition may each be off by a ULP."""
        bias = np.nan_to_num(np.abs(np.squeeze(inputs.get("bias", 0.0))), posinf=0)
        return Tolerance(np.broadcast_to(bias * 2.0**-21, expected.shape), 2.0**-21)

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Those of MatMulInteger, then floats of many sizes, where a misplaced or rounded one shows."""
        yield from super().hard_inputs(case, {name: x for name, x in inputs.items() if name not in FLOATS})
        random, powers = np.random.default_rng(0), (-12, 2) if case.dtype == "float16" else (-40, 40)

        def drawn(x: Array) -> Array:
            sizes = random.uniform(1, 2, x.shape) * 2.0 ** random.integers(*powers, x.shape)
            return np.asarray(sizes * random.choice([-1, 1], x.shape), x.dtype)

        floats = {name: drawn(inputs[name]) for name in FLOATS if name in inputs}
        if floats["b_scale"].size > 2:
            floats["b_scale"][1] = np.nan
        yield "scales of any size, and NaN", floats
