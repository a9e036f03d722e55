"""Matches cases to their kernels."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tuner.errors import Unsupported, UsageError
from tuner.kernel.fingerprint import ENTRY_FILE
from tuner.kernel.loading import LoadedKernel, blamed, built_in, load_folder
from tuner.model.case import FLOAT_BYTES, Case, Entry, Shape, Tensor
from tuner.model.select import did_you_mean, spelled_as
from tuner.model.tensor_names import TensorNames
from tuner.user_paths import user_path

T = TypeVar("T")
# Shaders index with u32, and the checker complements an index.
MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 16


def _near(name: str, known: Sequence[str]) -> str:
    return did_you_mean(name, known) or f" (known: {', '.join(known) or 'none'})"


def _no_kernel(entry: Entry) -> str:
    beside = entry.path and entry.path.with_name(ENTRY_FILE).is_file()
    folder = shlex.quote(str(entry.path.parent)) if entry.path and beside else "DIR"
    return f"there is no kernel for {entry.op}; --kernel {folder} adds your own"


def _check_sizes(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.count > MAX_ELEMENTS or len(tensor.shape) > MAX_RANK:
            raise Unsupported(f"a tensor has more than {MAX_ELEMENTS:,} elements, or a rank over {MAX_RANK}")


def _shape_by_reference(loaded: LoadedKernel, case: Case) -> Shape:
    from tuner.kernel.memory import require_host_memory

    require_host_memory(case)
    ones = {name: np.broadcast_to(1.0, tensor.shape) for name, tensor in case.inputs.items()}
    with blamed(loaded.folder):
        return np.shape(loaded.kernel.reference(case, ones))


class Catalog:
    """The built-in kernels, overridden op by op by those in `folders`."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.ops = dict(built_in())
        for folder in folders:
            self.ops |= load_folder(user_path(folder).resolve())

    @property
    def tensor_names(self) -> dict[str, TensorNames]:
        return {op: loaded.tensor_names for op, loaded in self.ops.items()}

    def find(self, op: str) -> LoadedKernel:
        """The kernel of an op that the user typed."""
        if (name := spelled_as(op.strip(), self.ops)) is None:
            near = _near(op, sorted(self.ops))
            raise UsageError(f"there is no kernel for the op {op}{near}; --kernel DIR adds one of your own")
        return self.ops[name]

    def named_inputs(self, op: str, inputs: Mapping[str, T]) -> dict[str, T]:
        """The inputs under the kernel's own names, however the user wrote those."""
        loaded = self.find(op)
        try:
            return loaded.tensor_names.renamed("inputs", inputs)
        except ValueError as error:
            raise UsageError(f"{loaded.kernel.op}: {error}") from None

    def call(self, op: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any]) -> Case:
        """The case that calls `op` on these inputs."""
        kernel = self.find(op).kernel
        try:
            return self.checked(Case(kernel.op, self.named_inputs(op, inputs), {}, attrs))
        except ValueError as error:
            raise UsageError(f"{kernel.op}: {error}") from None

    def bind(self, entry: Entry) -> Entry:
        """The entry with its case checked, or with the reason why it is not supported."""
        if entry.op not in self.ops:
            return entry if entry.faulty else replace(entry, unsupported=_no_kernel(entry))
        if entry.unsupported:
            return entry
        try:
            case = self.checked(entry.case)
        except Unsupported as error:
            return replace(entry, unsupported=str(error))
        except ValueError as error:
            return replace(entry, unsupported=f"{entry.path}: case {entry.name!r}: {error}", faulty=True)
        return replace(entry, case=case, unsupported=None if case.output.count else "the output is empty")

    def why_not(self, case: Case) -> str | None:
        return why_not(self.ops[case.op], case)

    def checked(self, case: Case) -> Case:
        """The case with host inputs as attributes and its output filled in. ValueError names a bad field."""
        return _checked(self.ops[case.op], case)


def why_not(loaded: LoadedKernel, case: Case) -> str | None:
    """Why a case cannot be tuned, where it cannot."""
    try:
        return None if _checked(loaded, case).output.count else "the output is empty"
    except (Unsupported, ValueError) as error:
        return str(error)


def _checked(loaded: LoadedKernel, case: Case) -> Case:
    kernel, inputs, attrs = loaded.kernel, dict(case.inputs), dict(case.attrs)
    for name in inputs.keys() & set(kernel.host_inputs):
        tensor = inputs.pop(name)
        if tensor.count and tensor.data.get("kind") != "values":
            raise Unsupported(f"the input {name} must list its values")
        attrs[name] = [int(v) if v == int(v) else v for v in tensor.data.get("values", ())]
    for side, names, known in (
        ("inputs", inputs, kernel.inputs),
        ("outputs", case.outputs, (kernel.output,)),
        ("attrs", attrs, attrs if kernel.attributes is None else kernel.attributes),
    ):
        for name in names:
            if name not in known:
                raise ValueError(f"{side}.{name}: {case.op} has no such name{_near(name, list(known))}")
    for name in kernel.inputs:
        if name not in inputs and name not in kernel.optional:
            raise ValueError(f"inputs.{name}: missing")
    inputs = {name: inputs[name] for name in kernel.inputs if name in inputs}
    tensors = {**inputs, **case.outputs}
    dtypes = list(dict.fromkeys(tensor.dtype for tensor in tensors.values()))
    if len(dtypes) != 1 or dtypes[0] not in FLOAT_BYTES:
        raise Unsupported(f"uses {' and '.join(dtypes)}; tensors must be all float32 or all float16")
    _check_sizes(tensors.values())
    try:
        with blamed(loaded.folder, ValueError):
            given = kernel.output_shape({name: tensor.shape for name, tensor in inputs.items()}, attrs)
            shape = None if given is None else tuple(map(int, given))
    except ValueError as error:
        raise ValueError(f"inputs or attrs: {error}") from None
    stated = case.outputs.get(kernel.output)
    if stated and shape is not None and stated.shape != shape:
        raise ValueError(
            f"outputs.{kernel.output}.shape: {case.op} gives {list(shape)}, not {list(stated.shape)}"
        )
    if shape is None:
        shape = stated.shape if stated else _shape_by_reference(loaded, Case(case.op, inputs, {}, attrs))
    checked = Case(case.op, inputs, {kernel.output: Tensor(shape, dtypes[0])}, attrs)
    _check_sizes([checked.output])
    return checked
