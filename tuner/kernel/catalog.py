"""Matches cases to their kernels."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tuner.errors import Unsupported, UsageError
from tuner.kernel.fingerprint import ENTRY_FILE
from tuner.kernel.interface import Arrays, Kernel
from tuner.kernel.loading import LoadedKernel, blamed, built_in, load_folder
from tuner.kernel.outputs import inferred
from tuner.model.case import Case, Entry, Shape, Tensor
from tuner.model.dtypes import DTYPES
from tuner.model.ranges import Range, sizes_text
from tuner.model.select import did_you_mean, op_named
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


class Catalog:
    """The built-in kernels, overridden op by op by those in `folders`.

    `known_cases` gives an op's cases. They tell the dtypes of a call of a user's kernel that no spec lists.
    """

    def __init__(
        self, folders: Sequence[Path] = (), known_cases: Callable[[str], Sequence[Case]] = lambda op: ()
    ) -> None:
        self.ops, self._known_cases = dict(built_in()), known_cases
        for folder in folders:
            self.ops |= load_folder(user_path(folder).resolve())

    @property
    def tensor_names(self) -> dict[str, TensorNames]:
        return {op: loaded.tensor_names for op, loaded in self.ops.items()}

    def find(self, op: str) -> LoadedKernel:
        """The kernel of an op that the user typed."""
        if (name := op_named(op, self.ops)) is None:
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

    def examples(self, op: str) -> list[Case]:
        """The known cases that the op's kernel takes, where that leaves its dtypes to them."""
        loaded = self.find(op)
        cases = () if loaded.kernel.dtypes else self._known_cases(loaded.kernel.op)
        return [case for case in cases if not why_not(loaded, case)]

    def call(
        self, op: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any], data: Arrays | None = None
    ) -> Case:
        """The case that calls `op` on these inputs. Their `data` may decide the outputs' shapes."""
        loaded = self.find(op)
        try:
            call = Case(loaded.kernel.op, self.named_inputs(op, inputs), {}, attrs)
            return _checked(loaded, call, self.examples(op), data)
        except ValueError as error:
            raise UsageError(f"{loaded.kernel.op}: {error}") from None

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
        return replace(entry, case=case, unsupported="the output is empty" if case.is_empty else None)

    def why_not(self, case: Case) -> str | None:
        return why_not(self.ops[case.op], case)

    def checked(self, case: Case) -> Case:
        """The case with host inputs as attributes and its outputs filled in. ValueError names a bad field."""
        return _checked(self.ops[case.op], case)


def why_not(loaded: LoadedKernel, case: Case) -> str | None:
    """Why a case cannot be tuned, where it cannot."""
    try:
        return "the output is empty" if _checked(loaded, case).is_empty else None
    except (Unsupported, ValueError) as error:
        return str(error)


def _checked(
    loaded: LoadedKernel, case: Case, examples: Sequence[Case] = (), data: Arrays | None = None
) -> Case:
    if case.range:
        return _checked_range(loaded, case, case.range)
    kernel, inputs, attrs = loaded.kernel, dict(case.inputs), dict(case.attrs)
    for name in inputs.keys() & set(kernel.host_inputs):
        tensor = inputs.pop(name)
        if tensor.count and tensor.data.get("kind") != "values":
            raise Unsupported(f"the input {name} must list its values")
        attrs[name] = [int(v) if v == int(v) else v for v in tensor.data.get("values", ())]
    _check_names(kernel, Case(case.op, inputs, case.outputs, attrs))
    inputs = {name: inputs[name] for name in kernel.inputs or inputs if name in inputs}
    _check_dtypes(kernel, {**inputs, **case.outputs})
    _check_sizes([*inputs.values(), *case.outputs.values()])
    call = Case(case.op, inputs, {}, attrs)
    with blamed(loaded.folder):
        dtypes = kernel.output_dtypes({name: one.dtype for name, one in inputs.items()}, attrs) or {}
        renamed = kernel.renamed_outputs(replace(call, outputs=case.outputs), data)
    listed = TensorNames(outputs=tuple(renamed.values()), aliases=renamed).renamed("outputs", case.outputs)
    shapes = _stated_shapes(
        loaded, replace(call, outputs=listed), next(iter(kernel.outputs or listed), kernel.output)
    )
    outputs = listed or {
        own: Tensor(shapes.get(own, one.shape), dtypes.get(own, one.dtype))
        for name, one in inferred(loaded, call, shapes, examples, data).items()
        for own in [renamed.get(name, name)]
    }
    for name, tensor in outputs.items():
        if dtypes.get(name, tensor.dtype) != tensor.dtype:
            raise Unsupported(f"{name} is {tensor.dtype}; on these inputs {case.op} gives {dtypes[name]}")
        if shapes.get(name, tensor.shape) != tensor.shape:
            raise ValueError(
                f"outputs.{name}.shape: {case.op} gives {list(shapes[name])}, not {list(tensor.shape)}"
            )
        if name in inputs and str(inputs[name]) != str(tensor):
            raise ValueError(f"outputs.{name}: it is updated in place, so it is {inputs[name]}, not {tensor}")
    _check_sizes(outputs.values())
    return replace(call, outputs={name: Tensor(one.shape, one.dtype) for name, one in outputs.items()})


def _checked_range(loaded: LoadedKernel, case: Case, span: Range) -> Case:
    """At its own sizes, at the range's corners, and at odd and at unequal sizes within."""
    checked = _checked(loaded, case.plain)
    written = dict(zip(checked.outputs, case.outputs, strict=False))
    for own, name in written.items():
        if own != name and name in case.inputs:
            raise ValueError(f"outputs.{name}: in a range, call it {own} unless it is updated in place")
    odd = {name: min(high, (low + high) // 2 | 1) for name, (low, high) in span.dims.items()}
    unequal = {name: min(high, low + step) for step, (name, (low, high)) in enumerate(span.dims.items(), 1)}
    for sizes in (*span.corners, odd, unequal):
        try:
            if _checked(loaded, case.at(sizes).plain).is_empty:
                raise ValueError("the output is empty")
        except (ValueError, Unsupported) as error:
            raise (Unsupported if isinstance(error, Unsupported) else ValueError)(
                f"at {sizes_text(sizes)}: {error}"
            ) from None
    shapes = {
        name: span.shapes[name if name in checked.inputs else written[name]] for name in checked.tensors
    }
    return replace(checked, range=replace(span, shapes=shapes))


def _check_names(kernel: Kernel, case: Case) -> None:
    for side, known, required in (
        ("inputs", kernel.inputs or (() if kernel.has_reference else case.inputs), kernel.inputs),
        ("outputs", kernel.outputs or case.outputs, kernel.outputs if case.outputs else ()),
        ("attrs", case.attrs if kernel.attributes is None else kernel.attributes, ()),
    ):
        names = getattr(case, side)
        for name in names:
            if name not in known:
                raise ValueError(f"{side}.{name}: {case.op} has no such name{_near(name, list(known))}")
        for name in required:
            if name not in names and name not in kernel.optional:
                raise ValueError(f"{side}.{name}: missing")


def _check_dtypes(kernel: Kernel, tensors: Mapping[str, Tensor]) -> None:
    dtypes = list(dict.fromkeys(tensor.dtype for tensor in tensors.values()))
    if kernel.dtypes and (len(dtypes) != 1 or dtypes[0] not in kernel.dtypes):
        raise Unsupported(
            f"uses {' and '.join(dtypes)}; tensors must be all {' or all '.join(kernel.dtypes)}"
        )
    for name, tensor in tensors.items():
        if tensor.dtype not in DTYPES:
            raise Unsupported(f"{name} is {tensor.dtype}; a tensor may be {', '.join(DTYPES)}")


def _stated_shapes(loaded: LoadedKernel, call: Case, only_output: str) -> dict[str, Shape]:
    try:
        with blamed(loaded.folder, ValueError):
            given = loaded.kernel.output_shape({name: x.shape for name, x in call.inputs.items()}, call.attrs)
            loaded.kernel.check(call)
            named = given if isinstance(given, Mapping) else {} if given is None else {only_output: given}
            return {name: tuple(map(int, shape)) for name, shape in named.items()}
    except ValueError as error:
        raise ValueError(f"inputs or attrs: {error}") from None
