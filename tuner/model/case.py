"""A case as plain values. The query layer imports this module, so it stays free of NumPy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from tuner.model.dtypes import DTYPES, FLOAT_BYTES
from tuner.model.expr import Expr, Sizes
from tuner.model.forms import Form
from tuner.model.ids import content_id
from tuner.model.ranges import Dims, Range

Shape = tuple[int, ...]
Value = int | float | str | bool
Config = Mapping[str, Value]
Knobs = Mapping[str, Sequence[Value]]

_TENSOR = Form("shape", "dtype", "data", weights=False)
_CASE = Form("op", "inputs", "outputs", "attrs", range=None)
_METRIC = Form("type", "name", "amount")
_SIDES = ("inputs", "outputs")


def config_text(config: Config) -> str:
    return " ".join([f"{name}={value}" for name, value in config.items()])


def agree(config: Config, other: Config) -> bool:
    """On the knobs that they share, since an edit may add or remove some."""
    return all(other.get(name, value) == value for name, value in config.items())


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str
    data: Mapping[str, Any] = field(default_factory=dict)
    """The recipe for an input's values, as JSON in one canonical form. Empty means the default."""
    weights: bool = False
    """Whether a model reads this input from memory, since its other layers have emptied the cache."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return (self.count * DTYPES[self.dtype].bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_BYTES

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def to_json(self) -> dict[str, Any]:
        return _TENSOR.write(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**_TENSOR.read(content, shape=tuple(content["shape"])))


@dataclass(frozen=True)
class Case:
    """The shapes, dtypes, attributes and data of one call of an op.

    A tensor among both its inputs and its outputs is updated in place. A case with a `range` stands for all
    its sizes. It is listed and stored at the largest, and `at` gives its other samples.
    """

    op: str
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    range: Range | None = None

    @cached_property
    def id(self) -> str:
        return content_id(self.to_json())

    @cached_property
    def signature(self) -> str:
        """The id of the call without its data: what a Plan, or a range's template, is made for."""
        if self.range:
            whole = self.at(self.range.largest)
            assert whole.range is not None
            return content_id([whole.plain.signature, whole.range.to_json()])
        inputs = {name: [tensor.shape, tensor.dtype] for name, tensor in self.inputs.items()}
        outputs = {name: [tensor.shape, tensor.dtype] for name, tensor in self.outputs.items()}
        # With one output, and one float dtype throughout, the inputs tell the call.
        dtypes = {tensor.dtype for tensor in self.tensors.values()}
        implied = len(outputs) < 2 and len(dtypes) < 2 and dtypes <= FLOAT_BYTES.keys() and not self.in_place
        return content_id([self.op, inputs, dict(self.attrs), *([] if implied else [outputs])])

    def at(self, sizes: Sizes) -> "Case":
        """The sample of its range at these sizes."""
        span = self.range
        assert span is not None
        inputs, outputs = (
            {name: replace(tensor, shape=span.shape(name, sizes)) for name, tensor in side.items()}
            for side in (self.inputs, self.outputs)
        )
        return Case(self.op, inputs, outputs, self.attrs, replace(span, sizes=dict(sizes)))

    @property
    def plain(self) -> "Case":
        """The same call on its own, outside any range."""
        return replace(self, range=None) if self.range else self

    @property
    def output_name(self) -> str:
        """Of several, the first by name: a stored case keeps no order."""
        return min(self.outputs)

    @property
    def output(self) -> Tensor:
        return self.outputs[self.output_name]

    @property
    def dtype(self) -> str:
        return self.output.dtype

    @property
    def in_place(self) -> list[str]:
        return [name for name in self.outputs if name in self.inputs]

    @property
    def weights(self) -> list[str]:
        return [name for name, tensor in self.inputs.items() if tensor.weights]

    @property
    def is_empty(self) -> bool:
        return not any(tensor.count for tensor in self.outputs.values())

    @property
    def has_float16(self) -> bool:
        return any(tensor.dtype == "float16" for tensor in self.tensors.values())

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.inputs, **self.outputs}

    @property
    def size_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.tensors.values())

    def to_json(self) -> dict[str, Any]:
        sides = {side: {name: t.to_json() for name, t in getattr(self, side).items()} for side in _SIDES}
        return _CASE.write(self) | sides | ({"range": self.range.to_json()} if self.range else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        sides = {side: {name: Tensor.from_json(t) for name, t in content[side].items()} for side in _SIDES}
        span = Range.from_json(content["range"]) if "range" in content else None
        return cls(**_CASE.read(content, **sides, range=span))


@dataclass(frozen=True)
class Metric:
    """A spec's metric with its expression evaluated: bytes or operations in one call."""

    type: Literal["bandwidth", "gflops"]
    name: str
    amount: float

    @property
    def unit(self) -> str:
        return "GB/s" if self.type == "bandwidth" else "GFLOP/s"

    def rate(self, time_us: float) -> float:
        return self.amount / time_us / 1e3

    def to_json(self) -> dict[str, Any]:
        return _METRIC.write(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**_METRIC.read(content))


@dataclass(frozen=True)
class ModelFacts:
    """What each spec file of an imported model says of the whole."""

    cases: int = 0
    dims: Dims = field(default_factory=dict)
    covered: float | None = None
    """The share of its arithmetic that has a case."""


@dataclass(frozen=True)
class Entry:
    """A case as a spec file lists it: the content, and all that does not change a measurement."""

    name: str
    case: Case
    path: Path | None = None
    preset: str | None = None
    primary: bool = False
    metrics: tuple[Metric, ...] = ()
    knobs: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The file's `tunableSpace`, overridden by the case's, then by the case's `tunables`."""
    unsupported: str | None = None
    """Why the case cannot be tuned, where it cannot."""
    faulty: bool = False
    """Whether that is a mistake in the spec. A file that cannot be read is one such entry."""
    models: Mapping[str, int] = field(default_factory=dict)
    """By imported model, how many of its nodes make this call."""
    derived: Mapping[str, Expr] = field(default_factory=dict)
    """The case's dims that stand for arithmetic on a model's."""
    model_facts: Mapping[str, ModelFacts] = field(default_factory=dict)

    @property
    def op(self) -> str:
        return self.case.op

    @property
    def label(self) -> str:
        return f"{self.op}/{self.name}"

    def nodes_in(self, models: Iterable[str]) -> int:
        return sum(self.models.get(name, 0) for name in models)

    def to_json(self) -> dict[str, Any]:
        listed = {"op": self.op, "case": self.name, "supported": self.unsupported is None}
        reason = {"reason": self.unsupported} if self.unsupported else {}
        listed |= {"models": dict(self.models)} if self.models else {}
        return {**listed, **reason, "preset": self.preset, "primary": self.primary, **self.case.to_json()}
