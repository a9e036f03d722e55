"""The arithmetic and the bytes of a node.

A kernel counts its own calls. This module counts the ops that have none, in the same way: two operations for
each term of a sum of products, and otherwise one for each element. What it cannot count is unknown, not zero.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from onnx import helper

from tuner.errors import UsageError
from tuner.kernel.interface import Kernel, moved_bytes
from tuner.model.case import Case, Shape, Tensor
from tuner.model.dtypes import DTYPES
from tuner.model.tensor_names import TensorNames
from tuner.onnx.known import Call, Inputs, Known, onnx_op
from tuner.onnx.report import Cost
from tuner.spec.metrics import MetricError, MissingValue, evaluate
from tuner.spec.models import MAX_RANK

UNKNOWN = Cost(None, None)
CPU_LAYOUT_DOMAIN = "com.microsoft.nchwc"
RUNTIME_DOMAINS = ("com.microsoft", CPU_LAYOUT_DOMAIN)
_VIEWS = frozenset(
    {"Constant", "Dropout", "Flatten", "Identity", "If", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"}
)
# They read no more of an input than they write.
_PICKING = frozenset({
    "Compress", "EmbedLayerNormalization", "GatherBlockQuantized", "GatherElements", "GatherND", "Slice",
})  # fmt: skip
_MOVING = frozenset({
    "Compress", "Concat", "ConstantOfShape", "Expand", "EyeLike", "GatherElements", "GatherND", "OneHot",
    "Pad", "ReorderInput", "ReorderOutput", "ReverseSequence", "Scatter", "ScatterElements", "ScatterND",
    "Slice", "Split", "TensorScatter", "Tile", "Trilu",
})  # fmt: skip
_BY_ELEMENT = frozenset({
    "Acos", "Acosh", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "BatchNormalization",
    "Bernoulli", "BiasAdd", "BiasSplitGelu", "BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr",
    "BitwiseXor", "BlackmanWindow", "CastLike", "Ceil", "Celu", "Cosh", "CumProd", "CumSum",
    "DequantizeLinear", "Elu", "EmbedLayerNormalization", "Equal", "Expm1", "Floor",
    "GatherBlockQuantized", "GeGLU", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "Greater",
    "GreaterOrEqual", "GridSample", "GroupNorm", "GroupNormalization", "HammingWindow", "HannWindow",
    "HardSigmoid", "HardSwish", "Hardmax", "InstanceNormalization", "IsInf", "IsNaN", "Less",
    "LessOrEqual", "Log1p", "LogSoftmax", "LpNormalization", "Max", "Mean", "MeanVarianceNormalization",
    "Min", "Mish", "Mod", "NonZero", "Not", "Or", "PRelu", "QLinearAdd", "QLinearGlobalAveragePool",
    "QLinearMul", "QuantizeLinear", "QuickGelu", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike", "Range", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceProd",
    "ReduceSumSquare", "Resize", "Round", "Selu", "Shrink", "Sign", "Sinh", "SkipGroupNorm", "Softplus",
    "Softsign", "Sum", "SwiGLU", "Swish", "Tan", "ThresholdedRelu", "TopK", "Upsample", "Xor",
})  # fmt: skip

Count = Callable[[Sequence[Shape], Shape, Mapping[str, Any]], int]
"""From the shapes of the inputs, that of the first output, and the attributes."""


def _product(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    return 2 * math.prod(output) * inputs[0][-2 if attrs.get("transA") else -1]


def _convolution(weights: int) -> Count:
    return lambda inputs, output, attrs: 2 * math.prod(output) * math.prod(inputs[weights][1:])


def _pool(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    return int(math.prod(output) * math.prod(attrs["kernel_shape"]))


def _recurrence(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    """Each step of each sequence meets all the weights of the input and of the state."""
    return 2 * math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


def _short_transforms(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    """As plain sums over a frame, which is more than a fast transform takes."""
    frame = 2 * output[2] - 1 if attrs.get("onesided", 1) else output[2]
    return 2 * math.prod(output) * frame * math.prod(inputs[0][2:])


def _einsum(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    """With an ellipsis, the letters do not match the axes, and the count is unknown."""
    terms = attrs["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, inputs, strict=True):
        for letter, size in zip(term, shape, strict=True):
            if letter == "." or len(terms) > 2:
                raise ValueError
            sizes[letter] = max(size, sizes.get(letter, 0))
    return len(terms) * math.prod(sizes.values())


def _attention(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    """ONNX's, with every query against every key. ONNX Runtime's op of that name has weights for keys."""
    if len(inputs[1]) < 3:
        raise ValueError
    keys = inputs[1][-2] + (inputs[4][2] if inputs[4:] and inputs[4] else 0)
    return 2 * keys * (math.prod(inputs[0]) + math.prod(output))


def _quantized_attention(inputs: Sequence[Shape], output: Shape, attrs: Mapping[str, Any]) -> int:
    """ONNX Runtime's, which multiplies its input by the weights first."""
    tokens, (width, columns) = math.prod(inputs[0][:2]), inputs[1]
    keys = inputs[0][1] + (inputs[8][3] if inputs[8:] and inputs[8] else 0)
    return 2 * tokens * (width * columns + keys * (columns + output[2]) // 2)


_COUNTS: Mapping[str, Count] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), _recurrence),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("QLinearMatMul", "QGemm", "MatMulBnb4", "GemmFastGelu"), _product),
    "ConvInteger": _convolution(1),
    "QLinearConv": _convolution(3),
    "STFT": _short_transforms,
    "Einsum": _einsum,
    "Attention": _attention,
    "QAttention": _quantized_attention,
}


def why_free(call: Call) -> str | None:
    """Why a GPU has nothing to do for the node, where that is so."""
    if not call.runs:
        return call.skipped
    if onnx_op(call.node) in _VIEWS:
        return "it computes nothing, so it needs no kernel"
    if call.outputs and call.outputs[0].is_weight:
        return "it works on constants alone, so a runtime computes it once"
    if call.outputs and all(map(_is_sizes, call.outputs)):
        return "it is arithmetic on shapes, which needs no GPU"
    return None


def _is_sizes(known: Known) -> bool:
    """Whether it is a few integers that are known before the model runs."""
    value = known.value
    return value is not None and value.dtype.kind != "f" and value.ndim < 2 and value.size <= MAX_RANK


def cost_of_case(case: Case, kernel: Kernel) -> Cost:
    elements = 0 if kernel.bit_exact else max(tensor.count for tensor in case.tensors.values())
    return Cost(_hinted(case, kernel) or int(kernel.operations(case)) or elements, moved_bytes(case, kernel))


def _hinted(case: Case, kernel: Kernel) -> int:
    """0 where the kernel's import_hints give no count."""
    if expression := kernel.import_hints.operations:
        names = TensorNames(kernel.inputs or tuple(case.inputs), tuple(case.outputs), kernel.aliases)
        try:
            # A missing value only costs the spec its metric. Any other mistake would make it unreadable.
            with suppress(MissingValue):
                return int(evaluate(expression, case, {}, names))
        except MetricError as error:
            cause = f"the operations in {case.op}'s import_hints: {error}"
            raise UsageError(f"nothing was written: {cause}") from None
    return 0


def cost_of_node(call: Call, kernel: Kernel | None, refused: Case | None) -> Cost:
    """Of one that is not covered. `refused` is its case for `kernel`, if it makes one."""
    if not call.outputs or any(known.shape is None for known in call.tensors):
        return UNKNOWN
    is_public = onnx_op(call.node) or call.node.domain in RUNTIME_DOMAINS
    op = call.node.op_type if is_public else ""
    written = sum(map(_size_bytes, call.outputs))
    read = [_size_bytes(known) for known in call.inputs if known]
    size_bytes = written + sum(min(size, written) if op in _PICKING else size for size in read)
    return Cost(_operations(call, op, kernel, refused), size_bytes)


def _operations(call: Call, op: str, kernel: Kernel | None, refused: Case | None) -> int | None:
    if op in _MOVING or (kernel and kernel.bit_exact):
        return 0
    if count := _COUNTS.get(op):
        shapes = [(known and known.shape) or () for known in call.inputs]
        with suppress(LookupError, ValueError, TypeError, AttributeError):
            return count(shapes, call.outputs[0].shape or (), _attributes(call))
        return None
    if kernel and (kernel.import_hints.operations or type(kernel).operations is not Kernel.operations):
        # A kernel need not be able to count a call that it refuses.
        refused = refused or _by_position(call, kernel)
        for stated in (partial(_hinted, kernel=kernel), kernel.operations):
            with suppress(Exception):
                if operations := stated(refused):
                    return int(operations)
        return None
    if kernel or op in _BY_ELEMENT:
        return max(
            math.prod(known.shape or ()) for known in (call.outputs if op in _PICKING else call.tensors)
        )
    return None


def _by_position(call: Call, kernel: Kernel) -> Case:
    def named(names: Sequence[str], tensors: Inputs) -> dict[str, Tensor]:
        pairs = zip(names, tensors, strict=False)
        return {name: Tensor(known.shape or (), known.dtype) for name, known in pairs if known}

    outputs = named(kernel.outputs or [kernel.output], call.outputs)
    return Case(kernel.op, named(kernel.inputs, call.inputs), outputs, _attributes(call))


def _attributes(call: Call) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in call.node.attribute}


def _size_bytes(known: Known) -> int:
    bits = DTYPES[known.dtype].bits if known.dtype in DTYPES else 32
    if known.dtype not in (*DTYPES, "unknown"):
        bits = 8 * helper.tensor_dtype_to_np_dtype(known.type.tensor_type.elem_type).itemsize
    return (math.prod(known.shape or ()) * bits + 7) // 8
