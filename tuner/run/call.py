"""One call: its case, the best config known for it, and its output."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from tuner.device.device import Device
from tuner.device.runs import CompileError
from tuner.errors import TunerError, UsageError
from tuner.guess.adviser import Adviser, Guess
from tuner.guess.matching import tuned_as
from tuner.kernel.catalog import Catalog
from tuner.kernel.interface import Array, Arrays, Kernel
from tuner.kernel.loading import blamed
from tuner.kernel.memory import require_host_memory
from tuner.kernel.space import Space
from tuner.measure.verify.answers import answer
from tuner.measure.verify.buffers import arrays_of, contents_of
from tuner.measure.verify.default_config import stand_in_for
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.inputs import require_within
from tuner.measure.verify.verdicts import verdict_of
from tuner.model.adapter import Adapter
from tuner.model.case import Case, Config, Tensor, config_text
from tuner.model.dtypes import DTYPES
from tuner.model.results import Source
from tuner.store.query import Query


@dataclass(frozen=True)
class Output:
    arrays: Arrays
    """By name. A tensor in place is a new array here, and the caller's stays as it was."""
    config: Config
    source: Source
    has_reference: bool = True
    """False where nothing but the default config's output vouches for it."""

    @property
    def array(self) -> Array:
        """The only output."""
        if len(self.arrays) != 1:
            raise UsageError(f"the op has the outputs {', '.join(self.arrays)}; pick one from `arrays`")
        return next(iter(self.arrays.values()))


def _dtype(kernel: Kernel, name: str, arrays: Arrays, known: Sequence[str]) -> str:
    """`known` has this input's dtypes in the op's cases."""
    array, takes = arrays[name], kernel.dtypes or DTYPES
    own = array.dtype.name
    is_number = array.size == 1 and array.dtype.kind in "iuf"
    if is_number and (name in kernel.optional or own not in takes) and not known:
        # A bound or an operand given as a plain number takes the tensor's dtype.
        given = (arrays[other].dtype.name for other in kernel.inputs if other in arrays)
        own = next((dtype for dtype in given if dtype in takes), own)
    elif known and own not in known and (is_number or array.dtype.kind in "iub"):
        # NumPy's integers are int64 unless told otherwise, and it has none of 4 bits.
        fitting = [one for one in known if is_number or not DTYPES[one].is_float]
        own = next((one for one in fitting if _holds(one, array)), next(iter(fitting), own))
    if own not in takes:
        raise UsageError(
            f"the input {name} is {own}; convert it to {' or '.join(dict.fromkeys(known or takes))}"
        )
    if not _holds(own, array):
        low, high = DTYPES[own].ends
        raise UsageError(f"the input {name} is {own}, which holds whole numbers from {low} to {high}")
    return own


def _holds(dtype: str, array: Array) -> bool:
    if DTYPES[dtype].is_float or array.dtype.name == dtype or not array.size:
        return True
    low, high = DTYPES[dtype].ends
    return bool(low <= array.min().item() and array.max().item() <= high and not (array % 1).any())


def _as_given(kernel: Kernel, arrays: Arrays, attrs: Mapping[str, Any]) -> dict[str, str]:
    """The arrays' own dtypes, if the kernel says that it takes them. Its cases may not have them all.

    Failing that, plain numbers are float32, which rounds them least, or else take a tensor's dtype.
    """
    own = {name: array.dtype.name for name, array in arrays.items()}
    numbers = [name for name, x in arrays.items() if not x.ndim and own[name] in ("float64", "int64")]
    others = (dtype for dtype in ("float32", *own.values()) if dtype in DTYPES)
    fitting = [dtype for dtype in others if all(_holds(dtype, arrays[name]) for name in numbers)]
    for dtypes in (own, *(own | dict.fromkeys(numbers, dtype) for dtype in fitting)):
        # Checking the call names whatever is wrong with it.
        with suppress(Exception):
            if set(dtypes.values()) <= DTYPES.keys() and kernel.output_dtypes(dtypes, attrs):
                return dtypes
    return {}


def _plain(value: Any) -> Any:
    """An attribute as JSON has it, even where NumPy made it."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def prepare(
    catalog: Catalog, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
) -> tuple[Case, dict[str, Array]]:
    loaded, examples = catalog.find(op), catalog.examples(op)
    kernel, attrs = loaded.kernel, {name: _plain(value) for name, value in attrs.items()}
    arrays = {name: np.asarray(x) for name, x in catalog.named_inputs(op, inputs).items() if x is not None}
    hosted = {name: arrays.pop(name).reshape(-1).tolist() for name in kernel.host_inputs if name in arrays}
    tensors = {name: Tensor(array.shape, array.dtype.name) for name, array in arrays.items()}
    given = {} if kernel.dtypes else _as_given(kernel, arrays, attrs)
    # Any other name is refused below.
    for name in [name for name in kernel.inputs or arrays if name in arrays]:
        dtype = given.get(name) or _dtype(
            kernel, name, arrays, [case.inputs[name].dtype for case in examples if name in case.inputs]
        )
        tensors[name] = Tensor(arrays[name].shape, dtype)
        with np.errstate(over="ignore"):
            arrays[name] = arrays[name].astype(DTYPES[dtype].numpy, copy=False)
    require_within(kernel, arrays)
    case = catalog.call(op, tensors, {**attrs, **hosted}, arrays)
    try:
        with blamed(loaded.folder, ValueError):
            kernel.check_values(case, arrays)
    except ValueError as error:
        raise UsageError(f"{case.op}: {error}") from None
    return case, arrays


def _is_proven(query: Query, guess: Guess, call: Case, adapter: Adapter) -> bool:
    """Whether a study verified the Plan here for this very call, and not for one that only shares it."""
    if (row := guess.standing) is None:
        return False
    case = query.cases(call.op)[row.case_id]
    return (
        (case.at(guess.sizes).plain if guess.sizes else case).signature == call.signature
        and row.environment_id == adapter.environment_id
        and not query.kernels.changed(call.op, row.winner)
        and all(guess.sizes in piece["checked"] for piece in guess.pieces)
    )


def run(query: Query, device: Device, catalog: Catalog, case: Case, arrays: Mapping[str, Array]) -> Output:
    adapter = device.adapter
    space = Space(catalog.ops[case.op], case, adapter.capabilities("adapter"))
    if case.is_empty:
        return Output(
            {name: np.empty(x.shape, DTYPES[x.dtype].numpy) for name, x in case.outputs.items()},
            {},
            "default",
        )
    adviser = Adviser(query)
    device.load("data", contents_of(case, arrays))
    tuned = tuned_as(query, catalog, space, adapter.kind, "adapter")
    for guess in chain(tuned, adviser.guesses(space, adapter.kind, "adapter")):
        try:
            outputs = device.outputs(guess.plan)
            break
        except CompileError:
            # Their WGSL is experimental, so a newer engine may refuse what won under an older one.
            if not guess.plan.uses_matrices:
                raise
    else:
        where, why = adapter.kind.short_title, adviser.refusal(space, adapter.kind)
        raise TunerError(f"{case.op} cannot run on {where}: it {why}")
    if not (space.loaded.watch.files.built_in or _is_proven(query, guess, case, adapter)):
        # Nothing else shows that a user's shader suits this call.
        require_host_memory(case)
        right = answer(space.loaded, case, "these inputs", arrays, stand_in_for(space.loaded, case, device))
        if (verdict := verdict_of(check_on_host(outputs, right), right, "confirmed")).failed:
            raise TunerError(f"{case.op} with {config_text(guess.config)} is wrong: {verdict.message}")
    results = {name: np.require(x, requirements="W") for name, x in arrays_of(outputs, case).items()}
    return Output(results, guess.config, guess.source, space.loaded.kernel.has_reference)
