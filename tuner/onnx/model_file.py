"""Reading an ONNX file without its weights, and giving its symbolic sizes their values."""

import contextlib
import math
import re
import shlex
from collections.abc import Iterable, Mapping, MutableSequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tuner.errors import UsageError
from tuner.model.select import did_you_mean, spelled_as
from tuner.spec.metrics import MetricError, evaluate_names

ONNX_DOMAINS = ("", "ai.onnx")
# Before it, broadcasting was set by attributes. ONNX Runtime has the same lower bound.
MIN_OPSET = 7
# Tensors that decide shapes are far smaller; larger ones are known by their type alone.
MAX_VALUE_ELEMENTS = 1 << 16
_PROSE_FIELDS = ("doc_string", "metadata_props", "external_data")
# What exporters write for "any size". Two axes that are marked so need not be equal.
_NO_NAME = re.compile(r"\W*|-\d+|none|null|unk|unknown", re.IGNORECASE)


@dataclass(frozen=True)
class Symbols:
    """The symbolic sizes that got a value."""

    sizes: Mapping[str, int]
    stated: Mapping[str, frozenset[str]]
    """By tensor, those that the model writes in its shape, alone or within an expression."""


def read_model(path: Path) -> onnx.ModelProto:
    """The model with its local functions inlined. Files of external weights are not opened."""
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise UsageError(f"{path}: not an ONNX model, which is at most 2 GiB")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path}: not an ONNX model, or one that is cut short") from None
    if not model.HasField("graph") or not model.opset_import:
        raise UsageError(f"{path}: not an ONNX model: it has no graph or no opset")
    if _has_broken_names(model):
        raise UsageError(f"{path}: the model is damaged: a name in it is not UTF-8 text")
    if (opset := opset_of(model)) < MIN_OPSET:
        raise UsageError(f"{path}: opset {opset} is too old; convert the model to {MIN_OPSET} or later")
    if not model.functions:
        return model

    # The inliner copies the model twice.
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > MAX_VALUE_ELEMENTS:
            tensor.ClearField("raw_data")
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise UsageError(f"{path}: its functions cannot be inlined: {error}") from None


def _has_broken_names(message: Any) -> bool:
    """Protobuf parses a string that is not UTF-8 without complaint, and hands it over as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE) or field.name in _PROSE_FIELDS:
            continue
        value = getattr(message, field.name)
        items = value if isinstance(value, MutableSequence) else [value] * message.HasField(field.name)
        if any(_has_broken_names(item) if field.message_type else isinstance(item, bytes) for item in items):
            return True
    return False


def opset_of(model: onnx.ModelProto) -> int:
    versions = (opset.version for opset in model.opset_import if opset.domain in ONNX_DOMAINS)
    return next(versions, onnx.defs.onnx_opset_version())


def bind_dims(graph: onnx.GraphProto, dims: Mapping[str, int]) -> Symbols:
    """Replace symbolic sizes by numbers, in place. Every size of an input must get one."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for value in inputs:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value < 0 or (not dim.HasField("dim_value") and _NO_NAME.fullmatch(dim.dim_param)):
                dim.dim_param = f"{value.name}:{axis}"

    values = [*inputs, *graph.value_info, *graph.output]
    names = _symbols(values)
    sizes = {}
    for text, size in dims.items():
        name = spelled_as(text, names)
        if name is None:
            known = ", ".join(_symbols(inputs)) or "none"
            hint = did_you_mean(text, names)
            raise UsageError(f"--dim: the model has no size called {text!r}{hint}; its inputs have: {known}")
        if not 0 <= size < 2**32:
            raise UsageError(f"--dim {text}={size}: a size is from 0 to {2**32 - 1}")
        sizes[name] = size
    for name in names.keys() - sizes.keys():
        # Exporters write sizes such as "past_length + 1".
        with contextlib.suppress(MetricError):
            if not name.isidentifier() and (derived := evaluate_names(name, sizes)) < 2**32:
                sizes[name] = int(derived)

    stated: dict[str, frozenset[str]] = {}
    for value in values:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                words = sizes.keys() & re.findall(r"\w+", dim.dim_param)
                stated[value.name] = stated.get(value.name, frozenset()) | (words or {dim.dim_param})
                dim.dim_value = sizes[dim.dim_param]
    if missing := _symbols(inputs):
        options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
        places = "; ".join(f"{name} is {place}" for name, place in missing.items())
        raise UsageError(f"the model has symbolic sizes: give {options} ({places})")
    return Symbols(sizes, stated)


def _symbols(values: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    """Each symbolic size, and where it first appears."""
    places: dict[str, str] = {}
    for value in values:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not _NO_NAME.fullmatch(dim.dim_param):
                places.setdefault(dim.dim_param, f"axis {axis} of {value.name}")
    return places
