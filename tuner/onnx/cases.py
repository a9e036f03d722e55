"""An ONNX node as a case."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import onnx

from tuner.errors import Unsupported
from tuner.model.case import FLOAT_BYTES, Case, Tensor
from tuner.onnx.shapes import Call, Known
from tuner.spec.document import json_number
from tuner.spec.load import MAX_ELEMENTS
from tuner.spec.models import MAX_RANK
from tuner.spec.recipe import Recipe

if TYPE_CHECKING:
    from tuner.onnx.importer import OpNames

# What ONNX's schemas do not say of its ops. Inputs go by position.
_POSITIVE: Recipe = {"kind": "uniform", "seed": 1, "scale": 1.5, "offset": 0.5}
_VALID_DATA: Mapping[tuple[str, int], Recipe] = {
    ("Log", 0): _POSITIVE,
    ("Sqrt", 0): _POSITIVE,
    ("Reciprocal", 0): _POSITIVE,
    ("Pow", 0): _POSITIVE,
    ("Div", 1): _POSITIVE,
}
# Scalars that set what the op does, with a value for those that are known only at run time. Other constants
# get random data: a model's epsilon or its mask value of -3e38 would make for a poor check of a kernel.
_SETTINGS = {("Clip", 1): -1, ("Clip", 2): 1, ("Pow", 1): 2}
_FLATTENED_BEFORE_OPSET_13 = ("Softmax", "LogSoftmax", "Hardmax")
OPERATIONS = {"MatMul": "2 * numel(shapes.{output}) * dim(shapes.{first_input}, -1)"}


def case_of(call: Call, names: "OpNames", opset: int) -> Case:
    """Raises Unsupported, with the reason, for a node that makes no case."""
    op = call.node.op_type
    if len(call.outputs) != 1:
        raise Unsupported(f"it has {len(call.outputs)} outputs")
    if call.outputs[0].is_weight:
        raise Unsupported("it works on constants alone, so a runtime computes it once")
    schema = _schema(op, opset)
    attrs = {attribute.name: _attribute(attribute) for attribute in call.node.attribute}

    inputs = {}
    for index, known in enumerate(call.inputs):
        if known is None:
            continue
        if schema and index < len(schema.inputs) and schema.inputs[index].name == "axes":
            if known.value is None:
                raise Unsupported("its axes are not a constant in the model's own file")
            attrs["axes"] = known.value.ravel().tolist()
        elif index < len(names.inputs):
            inputs[names.inputs[index]] = _input(known, op, index)
        else:
            raise Unsupported(f"it has {len(call.inputs)} inputs, and the kernel takes {len(names.inputs)}")
    output = _tensor(call.outputs[0])
    if output.count == 0:
        raise Unsupported("its output is empty")

    # Older opsets have attributes where newer ones have scalar inputs.
    for name in names.inputs:
        if name not in inputs and isinstance(attrs.get(name), int | float | str):
            inputs[name] = Tensor((), output.dtype, {"kind": "values", "values": [attrs.pop(name)]})
    if op in _FLATTENED_BEFORE_OPSET_13 and opset < 13 and output.shape:
        # There the op works on all the axes from `axis` on, as one.
        axis = attrs.get("axis", 1)
        output = replace(output, shape=(*output.shape[:axis], math.prod(output.shape[axis:])))
        inputs = {name: replace(tensor, shape=output.shape) for name, tensor in inputs.items()}
        attrs["axis"] = -1
    return Case(op, inputs, {names.output: output}, attrs)


def call_id(case: Case, opset: int) -> str:
    """Equal for cases that differ only in their data, or in spelling out a default."""
    schema = _schema(case.op, opset)
    defaults = {
        name: _attribute(attribute.default_value)
        for name, attribute in (schema.attributes.items() if schema else ())
        if attribute.default_value.type
    }
    attrs = {name: value for name, value in case.attrs.items() if value != defaults.get(name)}
    return replace(case, attrs=attrs).signature


def _schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def _tensor(known: Known) -> Tensor:
    if (shape := known.shape) is None:
        raise Unsupported(f"a shape is unknown: {known.why_unknown}")
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"a tensor has more than {MAX_RANK} axes or {MAX_ELEMENTS:,} elements")
    return Tensor(shape, known.dtype)


def _input(known: Known, op: str, index: int) -> Tensor:
    tensor = _tensor(known)
    is_setting = (op, index) in _SETTINGS and tensor.count == 1
    is_index = tensor.dtype not in FLOAT_BYTES and tensor.count <= 2 * MAX_RANK
    if known.value is not None and known.value.dtype.kind in "fiu" and (is_setting or is_index):
        return replace(tensor, data={"kind": "values", "values": _json(known.value.ravel().tolist())})
    if is_setting:
        return replace(tensor, data={"kind": "values", "values": [_SETTINGS[op, index]]})
    return replace(tensor, data=_VALID_DATA.get((op, index), {}))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    return _json(onnx.helper.get_attribute_value(attribute))


def _json(value: Any) -> Any:
    match value:
        case int():
            return value
        case float():
            return json_number(value)
        case bytes():
            return value.decode(errors="replace")
        case list():
            return [_json(item) for item in value]
    raise Unsupported("it has an attribute that is not a number, a string or a list of them")
