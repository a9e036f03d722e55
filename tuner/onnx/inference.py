"""The outputs of one node at given sizes, from the first source that knows them.

Exported models compute the arguments of Reshape, Expand and Slice from Shape nodes, through arithmetic
that no inference follows in full. So ONNX's reference evaluator computes the small tensors whose inputs
are known.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data
from onnx.reference import ReferenceEvaluator

from tuner.model.size import Trace
from tuner.onnx import runtime, symbolic
from tuner.onnx.known import (
    FEW_ELEMENTS,
    GIVE_INPUTS,
    NOTHING,
    Call,
    Inputs,
    Known,
    Stated,
    domain_of,
    label,
    onnx_op,
    schema_of,
    subgraphs,
    what_it_does,
)
from tuner.onnx.model_file import MAX_VALUE_ELEMENTS, opsets_of

# What shapes are computed with. Each does work in proportion to its inputs and outputs, which are small.
_FOLDED_OPS = frozenset({
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape",
    "CumSum", "Div", "Equal", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "NonZero",
    "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum",
    "Reshape", "Round", "ScatterElements", "ScatterND", "Sign", "Slice", "Split", "Sqrt", "Squeeze", "Sub",
    "Tile", "Transpose", "Unsqueeze", "Where", "Xor",
})  # fmt: skip
# Any value of an input may change the shape of their outputs.
_SIZED_BY_VALUES = frozenset(
    {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Range", "Resize", "Unique", "Upsample"}
)
_SCALING = ("Resize", "Upsample")


class _Refused(Exception):
    """ONNX's rule for an op does not take these inputs."""


class Inference:
    """Remembers its answers, since the layers of a model repeat."""

    def __init__(self, model: onnx.ModelProto, stated: Stated) -> None:
        self.opsets, self._stated = opsets_of(model), stated
        self._types: dict[object, tuple[Sequence[Known], str | None]] = {}
        self._values: dict[object, Sequence[Known]] = {}

    def outputs(self, node: onnx.NodeProto, inputs: Inputs) -> list[Known]:
        given, op = [known for known in inputs if known], onnx_op(node)
        if op == "Constant" and (tensors := _tensors(node)):
            return [weight(tensors[0])] * len(node.output)
        if op in ("Shape", "Size") and given and (shape := given[0].shape) is not None:
            bounds = {attribute.name: attribute.i for attribute in node.attribute}
            sizes = np.array(shape[bounds.get("start") : bounds.get("end")], np.int64)
            known = Known.of_value(sizes if op == "Shape" else sizes.prod())
            return [replace(known, is_weight=given[0].is_weight)] * len(node.output)

        key = what_it_does(node), tuple(known and known.key for known in inputs)
        if key not in self._types:
            self._types[key] = self._inferred(node, inputs)
        outputs, refusal = self._types[key]
        if op in _FOLDED_OPS and refusal is None and all(known.value is not None for known in given):
            outputs = self._folded(node, inputs, outputs, key)

        lost = next((known for known in given if known.shape is None), None)
        fails = refusal is not None and lost is None and self._schema(node) is not None
        valueless = [known for known in given if known.value is None]
        waits = bool(valueless) and (
            op in ("Shape", "Size") or all(one.needs_lost_shape for one in valueless)
        )
        # The first cause is the one to tell.
        if lost or waits:
            why = (lost or valueless[0]).why_unknown
        elif refusal is not None:
            why = f"{label(node)} {'fails at these sizes' if fails else 'is malformed'}: {refusal}"
        else:
            why = self._why_unknown(node, given) if any(one.shape is None for one in outputs) else ""
        is_weight = all(known.is_weight for known in given) if given else op == "Constant"
        return [
            replace(
                known,
                is_weight=is_weight and not subgraphs(node),
                from_data=any(one.from_data for one in given) or not (given or is_weight),
                why_unknown=why,
                needs_lost_shape=waits and op in (*_FOLDED_OPS, "Shape", "Size"),
                impossible=fails or any(one.impossible for one in given),
            )
            for known in outputs
        ]

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        return schema_of(node.op_type, self.opsets.get(domain_of(node), 1), domain_of(node))

    def _why_unknown(self, node: onnx.NodeProto, given: Sequence[Known]) -> str:
        if self._schema(node) is None:
            return f"it comes from {label(node)}, whose op no library here knows{GIVE_INPUTS}"
        undecided = undecided_inputs(node, given)
        if waiting := next((known for known in undecided if known.needs_lost_shape), None):
            return waiting.why_unknown
        if any(known.from_data for known in undecided):
            return f"it depends on the data that reaches {label(node)}{GIVE_INPUTS}"
        if undecided:
            return f"it depends on values that reach {label(node)} and that only a run gives{GIVE_INPUTS}"
        return f"inference gives none for {label(node)}{GIVE_INPUTS}"

    def _inferred(self, node: onnx.NodeProto, inputs: Inputs) -> tuple[Sequence[Known], str | None]:
        """The types, and why a rule refuses the node."""
        outputs: Sequence[Known] = [NOTHING] * len(node.output)
        given, refusal = [known for known in inputs if known], None
        sources: list[Callable[[onnx.NodeProto, Inputs], Sequence[Known] | None]]
        if self._schema(node):
            try:
                outputs = self._by_onnx(node, inputs)
            except _Refused as error:
                return outputs, str(error)
            # The other sources would take such an input as absent.
            sources = [] if undecided_inputs(node, given) else [self._by_library]
        else:
            sources = [self._by_kernel, self._by_library, self._by_runtime]
        for source in sources if all(known.shape is not None for known in given) else ():
            if all(known.shape is not None for name, known in zip(node.output, outputs, strict=True) if name):
                break
            try:
                told = source(node, inputs) or outputs
            except ValueError as error:
                refusal = None if self._schema(node) else str(error)
                continue
            outputs = [
                new if old.shape is None and new.type.tensor_type.elem_type else old
                for old, new in zip(outputs, told, strict=True)
            ]
        return outputs, refusal

    def _by_onnx(self, node: onnx.NodeProto, inputs: Inputs) -> list[Known]:
        try:
            inferred = onnx.shape_inference.infer_shapes(self._alone(node, inputs), strict_mode=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
            raise _Refused(str(error).strip().rpartition("] ")[2]) from None
        types = {value.name: value.type for value in inferred.graph.value_info}
        # ONNX's rule lets a Conv's window be longer than its input.
        for size in (dim.dim_value for one in types.values() for dim in one.tensor_type.shape.dim):
            if size < 0:
                raise _Refused(f"its output would have a size of {size}")
        outputs = [Known(types.get(name, onnx.TypeProto())) for name in node.output]
        return [_scaled(node, inputs, one) for one in outputs] if onnx_op(node) in _SCALING else outputs

    def _by_kernel(self, node: onnx.NodeProto, inputs: Inputs) -> Sequence[Known] | None:
        stated = self._stated(Call(node, inputs), Trace({}, {}))
        return [Known.of(one.dtype, one.shape) if one else NOTHING for one in stated]

    def _by_library(self, node: onnx.NodeProto, inputs: Inputs) -> list[Known]:
        return [
            Known(helper.make_tensor_type_proto(one.element_type, one.shape))
            for one in symbolic.infer(node, inputs, self.opsets) or ()
        ]

    def _by_runtime(self, node: onnx.NodeProto, inputs: Inputs) -> list[Known] | None:
        return runtime.infer(self._alone(node, inputs))

    def _folded(
        self, node: onnx.NodeProto, inputs: Inputs, outputs: Sequence[Known], key: object
    ) -> Sequence[Known]:
        small = all(one.shape is not None and math.prod(one.shape) <= MAX_VALUE_ELEMENTS for one in outputs)
        if not (small or node.op_type == "NonZero") or any(map(uses_external_data, _tensors(node))):
            return outputs
        if key in self._values:
            return self._values[key]
        # The evaluator raises whatever NumPy does. The types still hold then, without the values.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            evaluator = ReferenceEvaluator(self._alone(node, inputs, all_values=True))
            outputs = list(map(Known.of_value, evaluator.run(list(node.output), {})))
        if all(known.few_values is not None for known in inputs if known):
            self._values[key] = outputs
        return outputs

    def _alone(self, node: onnx.NodeProto, inputs: Inputs, *, all_values: bool = False) -> onnx.ModelProto:
        """A model of this node alone, with the inputs whose values are known as its initializers."""
        graph = helper.make_graph([node], "node", inputs=[], outputs=[])
        graph.node[0].domain = domain = domain_of(node)
        for name, known in dict(zip(node.input, inputs, strict=True)).items():
            if known:
                graph.input.append(helper.make_value_info(name, known.type))
            if known and (value := known.value if all_values else known.few_values) is not None:
                graph.initializer.append(numpy_helper.from_array(value, name))
        schema = self._schema(node)
        opsets = self.opsets | {
            domain: max(self.opsets.get(domain, 1), schema.since_version if schema else 1)
        }
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*one) for one in opsets.items()])


def _scaled(node: onnx.NodeProto, inputs: Inputs, output: Known) -> Known:
    """Runtimes round a size times its scale to float32, so that 10 * 0.7 is 7. ONNX's rule makes it 6."""
    scales = inputs[1:3][-1] if inputs[1:] else None
    if not (inputs[0] and inputs[0].shape and output.shape and scales) or scales.value is None:
        return output
    shape = list(output.shape)
    axes = next((one.ints for one in node.attribute if one.name == "axes"), range(len(shape)))
    for axis, scale in zip(axes, scales.value.flat, strict=False):
        shape[axis] = int(np.float32(inputs[0].shape[axis]) * scale)
    return Known(helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape))


def _tensors(node: onnx.NodeProto) -> list[onnx.TensorProto]:
    return [attribute.t for attribute in node.attribute if attribute.HasField("t")]


def undecided_inputs(node: onnx.NodeProto, given: Sequence[Known]) -> list[Known]:
    """The inputs whose values are unknown, and may decide the shape of an output."""
    return [
        known
        for known in given
        if known.value is None
        and (
            node.op_type in _SIZED_BY_VALUES
            or (known.dtype.startswith("int") and math.prod(known.shape or ()) <= FEW_ELEMENTS)
        )
    ]


def weight(tensor: onnx.TensorProto) -> Known:
    value = None
    if math.prod(tensor.dims) <= MAX_VALUE_ELEMENTS and not uses_external_data(tensor):
        # Some tools drop the weights and keep the graph.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            value = numpy_helper.to_array(tensor)
    return Known(helper.make_tensor_type_proto(tensor.data_type, tensor.dims), value, is_weight=True)
