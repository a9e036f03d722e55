"""A case as an ONNX model of one node, for ONNX Runtime to time or to answer."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

from tuner.kernel import DTYPES, Array, Arrays, Kernel
from tuner.model.case import Case, Tensor
from tuner.model.tensor_names import Side, TensorNames

# In later opsets, ONNX Runtime's WebGPU provider leaves some ops to the CPU, such as Sin and Cos.
_OPSET = 21
_CONTRIB = "com.microsoft"


@cache
def schema_of(op: str, domain: str | None = None) -> Any:
    """ONNX Runtime's, which has its own ops too. Of an op that both domains have, ONNX's comes first."""
    named, _, name = op.rpartition(".")
    domains = [domain] if domain is not None else [named] if named else ["", _CONTRIB]
    found = [
        schema for schema in get_all_operator_schema() if schema.name == name and schema.domain in domains
    ]
    if not found:
        raise ValueError(f"ONNX Runtime has no op {op}")
    found = [schema for schema in found if not schema.domain] or found
    opset = max(_OPSET, min(schema.since_version for schema in found))
    return max((one for one in found if one.since_version <= opset), key=lambda one: one.since_version)


def _places(kernel: Kernel, schema: Any, side: Side, given: Collection[str]) -> list[str]:
    """The kernel's names in the node's order, with an empty one for each tensor that is left out."""
    ours = {"inputs": kernel.inputs + kernel.host_inputs, "outputs": kernel.outputs}[side]
    # ONNX Runtime has one form of each op, with one place for an output that goes by several names.
    ours = tuple(given) if len(ours) > len(getattr(schema, side)) and side == "outputs" else ours
    names = TensorNames(ours, aliases=kernel.aliases)
    placed = [names.own(parameter.name) for parameter in getattr(schema, side)]
    for index, name in enumerate(ours[: len(placed)]):
        if name not in placed and placed[index] not in ours:
            placed[index] = name
    if lost := set(given) - set(placed):
        raise ValueError(f"ONNX Runtime's {schema.name} has no place for {', '.join(sorted(lost))}")
    placed = [name if name in given else "" for name in placed]
    return placed[: max(index for index, name in enumerate(placed) if name) + 1]


def _attribute(schema: Any, name: str, value: Any) -> AttributeProto:
    """A spec writes 1.0 as 1."""
    kind = schema.attributes[name].type.name if name in schema.attributes else None
    if kind in ("FLOAT", "FLOATS"):
        value = np.asarray(value, float).tolist()
    return helper.make_attribute(name, value, attr_type=kind and getattr(AttributeProto, kind))


def output_name(case: Case, name: str) -> str:
    """In the model, where a tensor that is updated in place needs two names."""
    return f"new_{name}" if name in case.inputs else name


def one_node_model(
    kernel: Kernel, case: Case, constants: Arrays | None = None, domain: str | None = None
) -> bytes:
    """The inputs in `constants` become initializers. `domain` chooses between two ops of one name."""
    schema, attrs, constants = schema_of(case.op, domain), dict(case.attrs), dict(constants or {})
    for name in kernel.host_inputs:
        if name in attrs and name not in schema.attributes:
            constants[name] = np.array(attrs.pop(name), np.int64)
    outputs = [name and output_name(case, name) for name in _places(kernel, schema, "outputs", case.outputs)]
    inputs = _places(kernel, schema, "inputs", {*case.inputs, *constants})
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    node.attribute.extend(_attribute(schema, name, value) for name, value in attrs.items())

    def declared(tensors: Mapping[str, Tensor]) -> Sequence[Any]:
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(DTYPES[one.dtype].numpy)), one.shape
            )
            for name, one in tensors.items()
        ]

    graph = helper.make_graph(
        [node],
        case.op,
        declared({name: one for name, one in case.inputs.items() if name not in constants}),
        declared({output_name(case, name): one for name, one in case.outputs.items()}),
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", max(_OPSET, schema.since_version)), helper.make_opsetid(_CONTRIB, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def on_the_cpu(kernel: Kernel, case: Case, inputs: Arrays, domain: str | None = None) -> dict[str, Array]:
    """ONNX Runtime's outputs, by the kernel's names."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    model = one_node_model(kernel, case, domain=domain)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = {name: np.asarray(x, DTYPES[case.inputs[name].dtype].numpy) for name, x in inputs.items()}
    return dict(zip(case.outputs, session.run(None, feeds), strict=True))
