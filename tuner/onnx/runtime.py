"""What ONNX Runtime tells of shapes: by its inference for its own ops, and by a run on sample inputs."""

import importlib.util
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tuner.errors import UsageError
from tuner.kernel.interface import Arrays
from tuner.onnx.known import NOTHING, Call, Known, onnx_op

MAX_SAMPLE_BYTES = 2 << 30
# ONNX Runtime lags behind ONNX, and refuses a later one.
_IR_VERSION = 10


def read_samples(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SAMPLE_BYTES:
                raise UsageError(f"--inputs: {path} holds more than {MAX_SAMPLE_BYTES >> 30} GiB")
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except OSError as error:
        raise UsageError(f"--inputs: {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"--inputs: {path} is not a .npz file of numbers: {error}") from None


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def infer(alone: onnx.ModelProto) -> list[Known] | None:
    """The outputs of a model's only node, if ONNX Runtime is installed and has its op."""
    names = alone.graph.node[0].output
    alone.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)
    alone.ir_version = _IR_VERSION
    try:
        found = {
            # It gives a shape that it does not know as that of a scalar.
            output.name: helper.make_tensor_type_proto(_element_type(output.type), output.shape or None)
            for output in _session(alone).get_outputs()
        }
    except Exception:
        # Its exceptions have no base of their own.
        return None
    return [Known(found[name]) if name else NOTHING for name in names]


def observe(model: onnx.ModelProto, folder: Path, samples: Arrays, calls: Iterable[Call]) -> dict[str, Known]:
    """The shapes in the model's main graph, and the conditions of its branches, in one run on the CPU.

    `calls` are those of a trace without the run. `folder` has the model's external weights.
    """
    own = {name for node in model.graph.node for name in node.output}
    traced = {
        name: known
        for call in calls
        for name, known in zip(filter(None, call.node.output), call.outputs, strict=False)
        if name in own and known.value is None and not known.is_weight
    }
    # Fetching a tensor keeps it in memory to the end, so where its type is known, its shape will do.
    typed = {f"{name}:shape": name for name, known in traced.items() if known.dtype != "unknown"}
    conditions = {node.input[0] for node in model.graph.node if onnx_op(node) == "If" and node.input}
    whole = {name for name, known in traced.items() if known.dtype == "unknown" or name in conditions}

    asked = onnx.ModelProto()
    asked.CopyFrom(model)
    asked.ir_version = min(asked.ir_version, _IR_VERSION)
    asked.graph.ClearField("value_info")
    asked.graph.node.extend(helper.make_node("Shape", [name], [shape]) for shape, name in typed.items())
    wanted = [*typed, *whole]
    listed = {value.name for value in asked.graph.output}
    asked.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in listed)
    try:
        results = dict(zip(wanted, _session(asked, folder).run(wanted, dict(samples)), strict=False))
    except Exception as error:
        raise UsageError(f"--inputs: ONNX Runtime cannot run the model: {str(error).strip()}") from None

    observed = {}
    for shape, name in typed.items():
        element_type = traced[name].type.tensor_type.elem_type
        observed[name] = Known(helper.make_tensor_type_proto(element_type, results[shape].tolist()))
    tensors: Mapping[str, Any] = {name: results[name] for name in whole if hasattr(results[name], "shape")}
    return observed | {name: _observed(array, keep=name in conditions) for name, array in tensors.items()}


def _observed(array: Any, *, keep: bool) -> Known:
    known = Known.of_value(array)
    return known if keep else Known(known.type)


def _element_type(name: str) -> int:
    return int(onnx.TensorProto.DataType.Value(name.removeprefix("tensor(").removesuffix(")").upper()))


def _session(model: onnx.ModelProto, folder: Path | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # This order runs Shape nodes first. The default runs ours last, and keeps every tensor until then.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    else:
        options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
