"""An ONNX node as a case."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import onnx

from tuner.errors import Unsupported
from tuner.kernel.import_hints import Split
from tuner.kernel.interface import Kernel
from tuner.model.case import Case, Tensor
from tuner.model.dtypes import DTYPES
from tuner.model.select import without_domain
from tuner.model.size import NotConstant, Trace, maybe
from tuner.onnx.known import FEW_ELEMENTS, ONNX_DOMAINS, Call, Known, schema_of
from tuner.onnx.names import input_names, output_names
from tuner.spec.document import json_number
from tuner.spec.load import MAX_ELEMENTS
from tuner.spec.models import MAX_RANK

# Smaller constants, such as a bias, take about as long from memory, which is slower to time.
LEAST_WEIGHTS_BYTES = 64 << 10


def case_of(call: Call, kernel: Kernel, opset: int, trace: Trace, examples: Sequence[Case] = ()) -> Case:
    """Only inputs whose values matter have data. Raises Unsupported for a node that makes no case.

    A size that varies is one of `trace`. `examples` are the op's cases in the kernel's own specs.
    """
    op, schema = kernel.op, schema_of(kernel.op, opset)
    if not call.outputs:
        raise Unsupported("it has no outputs")
    attrs = _attributes(call.node)
    if schema is None and any(known.shape is None for known in call.outputs):
        # The kernel's refusal says more than the shape that is unknown for it.
        stated_outputs(call, kernel, trace)

    inputs, names = {}, input_names(kernel, examples, schema, len(call.inputs))
    unused, shaping = iter(names), _values_decide_shapes(call, schema)
    for index, known in enumerate(call.inputs):
        is_axes = schema and index < len(schema.inputs) and schema.inputs[index].name == "axes"
        if is_axes and "axes" not in names:
            if known and (known.value is None or known.value_varies):
                raise Unsupported("its axes are not a constant in the model's own file")
            if known and known.value is not None:
                attrs["axes"] = known.value.ravel().tolist()
        elif (name := next(unused, None)) and known:
            inputs[name] = _input(known, _operand(known, trace), kernel, name, index, shaping=shaping)
        elif known:
            raise Unsupported(f"it has {len(call.inputs)} inputs, and the kernel takes {len(names)}")
    results = [_tensor(known, trace) for known in call.outputs]
    if not any(maybe(tensor.count > 0) for tensor in results):
        raise Unsupported("its output is empty")

    # Older opsets have attributes where newer ones have scalar inputs.
    whole = {attribute.name for attribute in call.node.attribute if attribute.type == attribute.INT}
    for name in names:
        if name not in inputs and isinstance(attrs.get(name), int | float | str):
            dtype = "int64" if name in whole else results[0].dtype
            inputs[name] = Tensor((), dtype, {"kind": "values", "values": [attrs.pop(name)]})
    if _merges_axes(op, opset) and (shape := results[0].shape):
        axis = attrs.get("axis", 1)
        merged = (*shape[:axis], math.prod(shape[axis:]))
        results = [replace(tensor, shape=merged) for tensor in results]
        inputs = {name: replace(tensor, shape=merged) for name, tensor in inputs.items()}
        attrs["axis"] = -1

    case, written = Case(op, inputs, {}, attrs), call.node.output
    names = output_names(kernel, examples, schema, len(written), case)
    # An optional output that is left out has an empty name, and keeps its place.
    if any(written[len(names) :]):
        raise Unsupported(f"it has {len(written)} outputs, and the kernel gives {len(names)}")
    outputs = dict(zip(compress(names, written), results, strict=True))
    if kernel.has_reference and set(names) - outputs.keys() - set(kernel.optional):
        raise Unsupported(f"the kernel gives {', '.join(names)}, and it has only {', '.join(outputs)}")
    renamed = kernel.renamed_outputs(replace(case, outputs=outputs), None)
    return replace(case, outputs={renamed.get(name, name): tensor for name, tensor in outputs.items()})


def parts_of(call: Call, split: Split, ops: Collection[str], trace: Trace) -> list[Case]:
    """The calls that a fused op makes."""
    inputs = [_operand(known, trace) if known else None for known in call.inputs]
    parts = list(split(inputs, _attributes(call.node)))
    for part in parts:
        if part.op not in ops:
            raise Unsupported(f"it calls {part.op}, which has no kernel")
    return parts


def op_of(node: onnx.NodeProto, ops: Collection[str]) -> str:
    """ONNX Runtime's own ops go by their bare names, unless ONNX has an op of that name."""
    if node.domain in ONNX_DOMAINS:
        return node.op_type
    whole = f"{node.domain}.{node.op_type}"
    bare = without_domain(whole)
    return bare if whole not in ops and bare in ops and not onnx.defs.has(bare) else whole


def stated_outputs(call: Call, kernel: Kernel, trace: Trace) -> Sequence[Tensor | None]:
    """Those that the kernel states for a node's inputs, or none. Raises Unsupported as it does."""
    given = {name: known for name, known in zip(kernel.inputs, call.inputs, strict=False) if known}
    names = kernel.outputs[: len(call.node.output)]
    if (
        not given
        or len(names) < len(call.node.output)
        or any(one and one.shape is None for one in call.inputs)
        or set(kernel.inputs) - given.keys() - set(kernel.optional)
    ):
        return ()
    inputs = {name: replace(_tensor(known, trace), data=_listed(known)) for name, known in given.items()}
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    dtypes = {name: tensor.dtype for name, tensor in inputs.items()}
    try:
        attrs = _attributes(call.node)
        types = kernel.output_dtypes(dtypes, attrs)
        sizes = kernel.output_shape(shapes, attrs)
        renamed = kernel.renamed_outputs(Case(kernel.op, inputs, {}, attrs), None)
    except (ValueError, NotConstant) as error:
        raise Unsupported(str(error)) from None
    if types is None and kernel.dtypes:
        types = dict.fromkeys(names, next(iter(dtypes.values())))
    if sizes is None or types is None:
        return ()
    # A tensor in place stays as it is.
    shapes |= sizes if isinstance(sizes, Mapping) else {names[0]: sizes}
    dtypes |= types
    return [
        Tensor(shapes[name], dtypes[name]) if name in shapes and name in dtypes else None
        for name in map(renamed.get, names, names)
    ]


def _listed(known: Known) -> dict[str, Any]:
    values = known.few_values
    return {} if values is None else {"kind": "values", "values": values.ravel().tolist()}


def call_id(case: Case, opset: int) -> str:
    """Equal for cases that differ only in their data, or in spelling out a default."""
    defaults = _defaults(schema_of(case.op, opset))
    attrs = {name: value for name, value in case.attrs.items() if value != defaults.get(name)}
    return replace(case, attrs=attrs).signature


def _defaults(schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
    return {
        name: _attribute(attribute.default_value)
        for name, attribute in (schema.attributes.items() if schema else ())
        if attribute.default_value.type
    }


def _merges_axes(op: str, opset: int) -> bool:
    """Whether the op works on all the axes from `axis` on, as one, where today's works on that axis alone.

    ONNX made this change to three ops in opset 13, and only for those moved the default from 1 to -1.
    """
    return [_defaults(schema).get("axis") for schema in (schema_of(op, opset), schema_of(op))] == [1, -1]


def _tensor(known: Known, trace: Trace) -> Tensor:
    if (shape := known.shape) is None:
        raise Unsupported(known.unknown_shape)
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"a tensor has more than {MAX_RANK} axes or {MAX_ELEMENTS:,} elements")
    return Tensor(tuple(map(trace.size, known.formulas or shape)), known.dtype)


def _operand(known: Known, trace: Trace) -> Tensor:
    tensor = _tensor(known, trace)
    is_large = known.is_weight and tensor.dtype in DTYPES and tensor.size_bytes >= LEAST_WEIGHTS_BYTES
    return replace(tensor, weights=bool(is_large))


def _is_parameter(op: str, index: int) -> bool:
    """Whether ONNX sets the input apart from the first: as optional, or with a type of its own."""
    inputs = schema.inputs if (schema := schema_of(op)) else []
    return index < len(inputs) and (
        inputs[index].option == onnx.defs.OpSchema.FormalParameterOption.Optional
        or inputs[index].type_str != inputs[0].type_str
    )


def _values_decide_shapes(call: Call, schema: onnx.defs.OpSchema | None) -> bool:
    """As those of Range do. They may, for an op that ONNX does not know."""
    if schema is None:
        return True
    types = {name: known.type for name, known in zip(call.node.input, call.inputs, strict=True) if known}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, call.node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return True
    return any(Known(type_).shape is None for type_ in inferred.values())


def _input(known: Known, tensor: Tensor, kernel: Kernel, name: str, index: int, *, shaping: bool) -> Tensor:
    """Indices, sizes and the scalars that set what the op does keep their values.

    Other constants do not: a model's epsilon, its mask value of -3e38 or a factor of 1 make for a poor check.
    """
    settings = kernel.import_hints.settings
    if tensor.dtype not in DTYPES or tensor.weights:
        return tensor
    is_parameter = _is_parameter(kernel.op, index)
    is_setting = tensor.count == 1 and (name in settings or (tensor.is_float and is_parameter))
    is_index = not tensor.is_float and tensor.count <= FEW_ELEMENTS and (is_parameter or shaping)
    if known.value_varies and is_index and shaping and schema_of(kernel.op):
        raise Unsupported(f"its {name} decides its output's shape, and varies over the range")
    if known.value is not None and not known.value_varies and (is_setting or is_index):
        values = known.value.astype(float if tensor.is_float else np.int64).ravel().tolist()
    elif not is_setting:
        return tensor
    elif name in settings:
        values = [_setting(name, settings[name], tensor)]
    else:
        raise Unsupported(
            f"its {name} is known only at run time, and the kernel's import_hints give no setting"
        )
    if name in kernel.domain:
        # In the input's dtype, so that a bound such as 0.1 admits itself.
        with np.errstate(over="ignore"):
            low, high, *given = np.array(
                [*kernel.domain[name], *values], tensor.dtype if tensor.is_float else float
            )
        for value in given:
            if not low <= value <= high:
                raise Unsupported(f"its {name} is {value:g}, which is outside the kernel's domain")
    return replace(tensor, data={"kind": "values", "values": _json(values)})


def _setting(name: str, value: float, tensor: Tensor) -> float:
    if tensor.is_float:
        return float(value)
    low, high = DTYPES[tensor.dtype].ends
    if value % 1 or not low <= value <= high:
        raise Unsupported(
            f"its {name} is {tensor.dtype}, which cannot hold the kernel's setting of {value:g}"
        )
    return int(value)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _attribute(attribute) for attribute in node.attribute}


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
