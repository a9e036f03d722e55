"""One node through the package onnx-shape-inference, which knows ONNX Runtime's ops and symbolic sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_shape_inference import ShapeInferenceContext, registry

from tuner.model.expr import Expr, text
from tuner.onnx.known import Inputs, Known, domain_of

registry.collect()


@dataclass(frozen=True)
class Inferred:
    """A size or an element that is no number is in SymPy's notation."""

    element_type: int = onnx.TensorProto.UNDEFINED
    shape: tuple[int | str, ...] | None = None
    elements: tuple[int | str, ...] | None = None


def infer(node: onnx.NodeProto, inputs: Inputs, opsets: Mapping[str, int]) -> list[Inferred] | None:
    """None where it has no rule for the op. ValueError says why its rule refuses the node."""
    domain = domain_of(node)
    if (rule := registry.get(domain, node.op_type, version=opsets.get(domain, 1))) is None:
        return None
    context = ShapeInferenceContext(opsets)
    try:
        call = ir.Node(
            domain,
            node.op_type,
            [_value(known, context) if known else None for known in inputs],
            map(ir.serde.deserialize_attribute, node.attribute),
            outputs=[ir.Value(name=name) for name in node.output],
        )
        rule(context, call)
    except Exception as error:
        # On a malformed node, a rule raises whatever its arithmetic does.
        raise ValueError(getattr(error, "message", None) or str(error)) from None
    return [
        Inferred(
            int(value.dtype or 0),
            None if value.shape is None else tuple(map(_plain, value.shape.dims)),
            None if (known := context.get_symbolic_value(value)) is None else tuple(map(_plain, known)),
        )
        for value in call.outputs
    ]


def _value(known: Known, context: ShapeInferenceContext) -> ir.Value:
    element_type, sizes = known.type.tensor_type.elem_type, known.formulas or known.shape
    value = ir.Value(
        name="input",
        type=ir.TensorType(ir.DataType(element_type)) if element_type else None,
        shape=None if sizes is None else ir.Shape(list(map(_dim, sizes))),
    )
    if known.elements:
        context.set_symbolic_value(value, list(map(_dim, known.elements)))
    elif known.few_values is not None and not known.value_varies:
        value.const_value = ir.tensor(known.few_values)
    return value


def _dim(size: Expr) -> int | ir.SymbolicDim:
    return size if isinstance(size, int) else ir.SymbolicDim(text(size))


def _plain(size: int | ir.SymbolicDim) -> int | str:
    return str(size) if isinstance(size, ir.SymbolicDim) else int(size)
