"""Reading an ONNX file without its weights."""

import math
import os
import re
from collections.abc import MutableSequence
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tuner.errors import UsageError
from tuner.onnx.known import domain_of

# Before it, broadcasting was set by attributes. ONNX Runtime has the same lower bound.
MIN_OPSET = 7
# Tensors that decide shapes are far smaller; larger ones are known by their type alone.
MAX_VALUE_ELEMENTS = 1 << 16
_PROSE_FIELDS = ("doc_string", "metadata_props", "external_data")
_NO_MODELS_NAME = re.compile(r"onnx|snapshots|[0-9a-f]{40}", re.IGNORECASE)


def read_model(path: Path, *, to_run: bool = False) -> onnx.ModelProto:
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
    if (opset := opsets_of(model)[""]) < MIN_OPSET:
        raise UsageError(f"{path}: opset {opset} is too old; convert the model to {MIN_OPSET} or later")
    if not model.functions:
        return model

    # The inliner copies the model twice.
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > MAX_VALUE_ELEMENTS and not to_run:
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


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    """By domain. ONNX's own is the empty one."""
    return {"": onnx.defs.onnx_opset_version()} | {domain_of(one): one.version for one in model.opset_import}


def default_name(path: Path) -> str:
    """With its folder's, since most files are called model.onnx. A hub's cache has that further up."""
    folders = (folder.name for folder in Path(os.path.abspath(path)).parents)  # noqa: PTH100
    folder = next((name for name in folders if not _NO_MODELS_NAME.fullmatch(name)), "")
    words = [re.sub(r"^models--.+?--", "", folder), path.stem]
    return ".".join(re.sub(r"[^\w.+-]+", "_", word)[:60] for word in words if word)
