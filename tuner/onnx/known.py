"""What is known of a model's tensors and nodes before it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from tuner.model.case import Shape, Tensor
from tuner.model.expr import Expr
from tuner.model.size import Trace
from tuner.onnx.report import UNKNOWN_SHAPE
from tuner.spec.models import MAX_RANK

ONNX_DOMAINS = ("", "ai.onnx")
# Enough for two numbers an axis, as the pads of a tensor have.
FEW_ELEMENTS = 2 * MAX_RANK
# It ends each cause of an unknown shape that a run may remove.
GIVE_INPUTS = "; give --inputs"


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor. Where sizes have ranges, it is the tensor at the largest ones."""

    type: onnx.TypeProto
    value: NDArray[Any] | None = None
    is_weight: bool = False
    """It follows from the model's constants alone, so a runtime computes it once, on loading."""
    from_data: bool = False
    """Its values follow from those of the model's inputs."""
    why_unknown: str = "the model does not state it"
    needs_lost_shape: bool = False
    """Its values would be known but for a shape that is not, which `why_unknown` is about."""
    impossible: bool = False
    """Its node, or one before that, fails at these sizes."""
    symbols: frozenset[str] = frozenset()
    """The symbolic sizes that it may vary with."""
    formulas: tuple[Expr, ...] | None = None
    """Its shape, where that varies over the ranges."""
    value_varies: bool = False
    elements: tuple[Expr, ...] | None = None
    """Its value, where that is a few integers and varies over the ranges."""

    @classmethod
    def of(cls, dtype: str, shape: Shape) -> Self:
        element = onnx.TensorProto.DataType.Value({"float32": "FLOAT"}.get(dtype, dtype.upper()))
        return cls(helper.make_tensor_type_proto(element, tuple(map(int, shape))))

    @classmethod
    def of_value(cls, value: Any) -> Self:
        array = np.asarray(value)
        return cls(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape), array
        )

    @classmethod
    def unknown(cls, why: str, *, impossible: bool = False) -> Self:
        return cls(onnx.TypeProto(), why_unknown=why, impossible=impossible)

    @cached_property
    def shape(self) -> Shape | None:
        tensor = self.type.tensor_type
        dims = tensor.shape.dim
        if tensor.HasField("shape") and all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
            return tuple(dim.dim_value for dim in dims)
        return None

    @property
    def dtype(self) -> str:
        try:
            return helper.tensor_dtype_to_np_dtype(self.type.tensor_type.elem_type).name
        except KeyError:
            return "unknown"

    @property
    def unknown_shape(self) -> str:
        return UNKNOWN_SHAPE + self.why_unknown

    @property
    def few_values(self) -> NDArray[Any] | None:
        """Its value, if it is small enough to be axes, sizes or scales."""
        return self.value if self.value is not None and self.value.size <= 8 * FEW_ELEMENTS else None

    @cached_property
    def key(self) -> object:
        """Equal for tensors that shape inference cannot tell apart."""
        few = self.few_values
        return self.type.SerializeToString(), None if few is None else few.tobytes()


NOTHING = Known(onnx.TypeProto())
Inputs = Sequence[Known | None]
"""A node's, in order. An absent optional one is None."""


@dataclass(frozen=True)
class Call:
    """A node with its tensors."""

    node: onnx.NodeProto
    inputs: Inputs = ()
    outputs: Sequence[Known] = ()
    skipped: str | None = None
    """Why the node was not followed, where it was not."""
    runs: bool = True
    takes_both: bool = False
    """It is an If, both of whose branches were followed."""

    @property
    def tensors(self) -> list[Known]:
        return [known for known in (*self.inputs, *self.outputs) if known]


Stated = Callable[[Call, Trace], Sequence[Tensor | None]]
"""Tells the outputs that a kernel states for a node, if any. Sizes that vary are those of the trace."""


def onnx_op(node: onnx.NodeProto) -> str | None:
    return node.op_type if node.domain in ONNX_DOMAINS else None


def domain_of(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if part.domain in ONNX_DOMAINS else part.domain


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {name_of(node)!r}"


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def what_it_does(node: onnx.NodeProto) -> object:
    """Equal for nodes that differ only in their names."""
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, attributes, tuple(map(bool, node.output))


def schema_of(
    op: str, opset: int = onnx.defs.onnx_opset_version(), domain: str = ""
) -> onnx.defs.OpSchema | None:
    """Optimizers put newer ops into old models. Those have the meaning of their first version."""
    if not onnx.defs.has(op, domain):
        return None
    while not onnx.defs.has(op, opset, domain):
        opset += 1
    return onnx.defs.get_schema(op, opset, domain)
