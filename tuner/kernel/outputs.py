"""A call's outputs, where no spec lists them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tuner.errors import UsageError
from tuner.kernel.interface import Arrays
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.model.case import Case, Shape, Tensor
from tuner.model.dtypes import DTYPES


def inferred(
    loaded: LoadedKernel,
    call: Case,
    shapes: Mapping[str, Shape],
    examples: Sequence[Case],
    data: Arrays | None,
) -> dict[str, Tensor]:
    """`shapes` are those that the kernel states. `examples` are cases of the op, and tell the dtypes."""
    dtypes = _dtypes(call)
    examples = sorted(examples, key=lambda one: (_dtypes(one) != dtypes, one.inputs.keys() != dtypes.keys()))
    for one in examples:
        if _dtypes(one) == dtypes and _shapes(one) == _shapes(call) and one.attrs == call.attrs:
            return dict(one.outputs)
    names = loaded.kernel.outputs or (tuple(examples[0].outputs) if examples else ())
    if names and call.inputs.keys() >= set(names):
        shapes = {name: call.inputs[name].shape for name in names}
    results = {} if shapes else by_reference(loaded, call, names, data)
    floats = next((tensor.dtype for tensor in call.inputs.values() if tensor.is_float), None)

    def tensor(name: str, shape: Shape) -> Tensor:
        if name in call.inputs:
            return Tensor(call.inputs[name].shape, call.inputs[name].dtype)
        for one in examples:
            if name in one.outputs and (_dtypes(one) == dtypes or not one.outputs[name].is_float):
                return Tensor(shape, one.outputs[name].dtype)
        if name not in results:
            return Tensor(shape, floats or next(iter(dtypes.values()), "float32"))
        own = results[name].dtype.name
        return Tensor(shape, own if own in DTYPES and not DTYPES[own].is_float else floats or "float32")

    every = shapes or {name: result.shape for name, result in results.items()}
    return {
        name: tensor(name, shape) for name, shape in every.items() if name not in loaded.kernel.on_request
    }


def _dtypes(case: Case) -> dict[str, str]:
    return {name: tensor.dtype for name, tensor in case.inputs.items()}


def _shapes(case: Case) -> dict[str, Shape]:
    return {name: tensor.shape for name, tensor in case.inputs.items()}


def by_reference(loaded: LoadedKernel, call: Case, names: Collection[str], data: Arrays | None) -> Arrays:
    from tuner.kernel.memory import require_host_memory

    if not loaded.kernel.has_reference:
        raise UsageError(
            f"{call.op} has no reference, so only a spec can tell its outputs; add this call to one as a case"
        )
    require_host_memory(call)
    # Any index may be zero, and any divisor one.
    inputs = {
        name: np.array(
            data[name] if data else np.full(one.shape, one.is_float),
            np.float64 if one.is_float else DTYPES[one.dtype].numpy,
        )
        for name, one in call.inputs.items()
    }
    with blamed(loaded.folder), np.errstate(all="ignore"):
        result = loaded.kernel.reference(call, inputs)
        named = result if isinstance(result, Mapping) else {next(iter(names), loaded.kernel.output): result}
        return {name: np.asarray(x) for name, x in named.items()}
