"""One call: its case, the best config known for it, and its output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.device.device import Device
from tuner.errors import TunerError, UsageError
from tuner.guess.adviser import Adviser
from tuner.kernel.catalog import Catalog
from tuner.kernel.interface import Array, Kernel
from tuner.kernel.memory import require_host_memory
from tuner.kernel.space import Space
from tuner.measure.verify.answers import answer, contents_of
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.inputs import require_within
from tuner.measure.verify.verdicts import verdict_of
from tuner.model.case import FLOAT_BYTES, Case, Config, Tensor, config_text
from tuner.model.results import Source
from tuner.store.query import Query


@dataclass(frozen=True)
class Output:
    array: Array
    config: Config
    source: Source


def _arrays(kernel: Kernel, inputs: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {name: np.asarray(value) for name, value in inputs.items() if value is not None}
    main = next((arrays[name] for name in kernel.inputs if name in arrays), None)
    for name, array in arrays.items():
        if name in kernel.host_inputs or name not in kernel.inputs:
            continue
        # A bound given as a plain number takes the tensor's dtype.
        plain = name in kernel.optional and array.size == 1 and array.dtype.kind in "iuf"
        dtype = main.dtype if plain and main is not None else array.dtype
        if dtype.name not in FLOAT_BYTES:
            raise UsageError(f"the input {name} is {dtype.name}; convert it to float32 or float16")
        with np.errstate(over="ignore"):
            arrays[name] = array.astype(dtype.name, copy=False)
    return arrays


def prepare(
    catalog: Catalog, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
) -> tuple[Case, dict[str, Array]]:
    kernel = catalog.find(op).kernel
    arrays = _arrays(kernel, catalog.named_inputs(op, inputs))
    hosted = {name: arrays.pop(name).reshape(-1).tolist() for name in kernel.host_inputs if name in arrays}
    tensors = {name: Tensor(array.shape, array.dtype.name) for name, array in arrays.items()}
    case = catalog.call(op, tensors, {**attrs, **hosted})
    require_within(kernel, arrays)
    return case, arrays


def run(query: Query, device: Device, catalog: Catalog, case: Case, arrays: Mapping[str, Array]) -> Output:
    adapter = device.adapter
    space = Space(catalog.ops[case.op], case, adapter.capabilities("adapter"))
    if not case.output.count:
        return Output(np.empty(case.output.shape, case.dtype), {}, "default")
    adviser = Adviser(query)
    guess = adviser.guess(space, adapter.kind, "adapter")
    if guess is None:
        raise TunerError(f"{case.op} cannot run on {adapter.name}: it {adviser.refusal(space)}")
    device.load("data", contents_of(case, arrays))
    output = device.output(guess.plan)
    row = guess.standing
    proven = (
        row
        and row.environment_id == adapter.environment_id
        and not query.kernels.changed(case.op, row.winner)
    )
    if not proven and not space.loaded.watch.files.built_in:
        # Nothing else shows that a user's shader suits this call.
        require_host_memory(case)
        right = answer(space.loaded, case, "these inputs", arrays)
        if (verdict := verdict_of(check_on_host(output, case.dtype, right), right, "confirmed")).failed:
            raise TunerError(f"{case.op} with {config_text(guess.config)} is wrong: {verdict.message}")
    data = np.frombuffer(output, case.dtype, case.output.count)
    return Output(np.require(data.reshape(case.output.shape), requirements="W"), guess.config, guess.source)
