"""A case's inputs and right answers, computed on the host while the GPU does other work."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import TypeVar

import numpy as np
import psutil

from tuner.device.device import Device
from tuner.device.runs import Bytes
from tuner.errors import UsageError
from tuner.kernel.interface import Array, Arrays
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.kernel.memory import host_bytes
from tuner.measure.verify.answers import Answer, Question
from tuner.measure.verify.bounds import Floats
from tuner.measure.verify.buffers import as_bytes
from tuner.measure.verify.default_config import stand_in_for
from tuner.measure.verify.inputs import Recipe, recipes, require_within
from tuner.model.case import Case
from tuner.spec.data import generate, generate_inputs

T = TypeVar("T")
_WORKERS = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="oracle")
# The most sets of hard inputs that a built-in kernel has, and what the default ones weigh in such sets.
_PARALLEL_SETS = {False: 8, True: 24}
_DATA = "the case's data"


def _in_background(work: Callable[[], T]) -> Callable[[], T]:
    return _WORKERS.submit(work).result


def _replaced(inputs: Arrays, changed: Arrays) -> dict[str, Array]:
    """With what a kernel gives in place of some, in their dtypes and shapes."""
    for name in changed.keys() - inputs.keys():
        raise ValueError(f"{name!r} is no input of this case; those are {', '.join(inputs)}")
    cast = {key: np.asarray(x, inputs[key].dtype).reshape(inputs[key].shape) for key, x in changed.items()}
    return {**inputs, **cast}


def arranged(loaded: LoadedKernel, case: Case, inputs: Arrays) -> Arrays:
    if not loaded.kernel.arranges:
        return inputs
    with blamed(loaded.folder), np.errstate(all="ignore"):
        return _replaced(inputs, loaded.kernel.arrange(case, {name: x.copy() for name, x in inputs.items()}))


class SharedInputs:
    """The inputs whose shapes are the same all over a case's range. They are made once, for all samples."""

    def __init__(self, case: Case) -> None:
        assert case.range is not None
        varying = case.range.varying
        self._tensors = {name: one for name, one in case.inputs.items() if name not in varying}
        self._made = _in_background(self._make)

    def _make(self) -> dict[str, tuple[Array, Bytes]]:
        arrays = {name: generate(tensor, name) for name, tensor in self._tensors.items()}
        return {name: (x, as_bytes(x, self._tensors[name].dtype)) for name, x in arrays.items()}

    def inputs(self, sample: Case) -> dict[str, Array]:
        made = self._made()
        return {
            name: made[name][0] if name in made else generate(one, name)
            for name, one in sample.inputs.items()
        }

    def within(self, answer: Answer, inputs: Arrays) -> Answer:
        """With the very bytes that other samples have, which a device then keeps."""
        same = {name: data for name, (x, data) in self._made().items() if inputs[name] is x}
        return replace(answer, contents=replace(answer.contents, inputs={**answer.contents.inputs, **same}))


class Oracle:
    """Starts work at once, in threads. NumPy releases the interpreter lock.

    A kernel without a reference needs the device for its answers, so those wait until they are asked for.
    With `sets`, it has only so many sets of hard inputs.
    """

    def __init__(
        self,
        loaded: LoadedKernel,
        case: Case,
        device: Device,
        *,
        sets: int | None = None,
        shared: SharedInputs | None = None,
    ) -> None:
        self._loaded, self._case, self._kernel = loaded, case, loaded.kernel
        self._sets, self._shared = sets, shared
        self._stand_in = stand_in_for(loaded, case, device)
        later: Callable[[Callable[[], T]], Callable[[], T]] = cache if self._stand_in else _in_background
        # With one answer to give, it takes one thread, and leaves the others to further samples.
        early: Callable[[Callable[[], T]], Callable[[], T]] = cache if sets == 0 else _in_background
        self._plain = plain = early(partial(shared.inputs if shared else generate_inputs, case))
        self._inputs = early(lambda: arranged(loaded, case, plain()))
        self._data = later(self._answer_data)
        at_once = _PARALLEL_SETS[self._kernel.default_hard_inputs]
        small = sets != 0 and at_once * host_bytes(case, self._kernel) < psutil.virtual_memory().available
        self._hard = later(lambda: list(map(later, self._tasks()))) if small else None

    def _question(self, inputs: Arrays) -> Question:
        return Question(self._loaded, self._case, inputs, self._stand_in)

    def _answer_data(self) -> tuple[Answer, Question | None]:
        """The question is kept only where the default hard inputs build on it."""
        require_within(self._kernel, self._inputs())
        question = self._question(self._inputs())
        # Part of a range may well have no finite result, as the variance of one element has none.
        span = self._case.range
        if self._kernel.default_hard_inputs and (span is None or span.sizes == span.largest):
            self._require_finite(question)
        found = question.answer(_DATA)
        found = self._shared.within(found, question.inputs) if self._shared else found
        return found, question if self._kernel.default_hard_inputs and self._sets != 0 else None

    def _require_finite(self, question: Question) -> None:
        for name, output in question.outputs.items():
            if isinstance(output, Floats) and output.expected.size and not np.isfinite(output.expected).any():
                giver = "default config" if self._stand_in else "reference"
                which = f" for {name}" if len(question.outputs) > 1 else ""
                advice = "If it does write its output, give" if self._stand_in else "Give"
                raise UsageError(
                    f"{self._case.op}: the {giver} gives only NaN or infinity{which} on the case's data, so "
                    f"any shader would pass. {advice} the inputs data that it takes, as with "
                    '"dist": "uniform" and "min"'
                )

    def _tasks(self) -> Iterator[Callable[[], Answer | None]]:
        return islice(self._every_task(), self._sets)

    def _every_task(self) -> Iterator[Callable[[], Answer | None]]:
        for name, inputs in self._own_inputs():
            yield partial(self._own, name, inputs)
        if self._kernel.default_hard_inputs and (data := self._data()[1]):
            held = self._indices(data)
            for ways in recipes(self._case, data.terms):
                yield partial(self._generated, ways, data, held)

    def _own(self, name: str, inputs: Arrays) -> Answer:
        return self._question(inputs).answer(name, keep=False).beside(self.data())

    def _own_inputs(self) -> Iterator[tuple[str, Arrays]]:
        inputs = self._inputs()
        with blamed(self._loaded.folder):
            sets = iter(self._kernel.hard_inputs(self._case, inputs))
        while True:
            with blamed(self._loaded.folder), np.errstate(all="ignore"):
                if (found := next(sets, None)) is None:
                    return
                name, changed = found
                whole = _replaced(inputs, changed)
            yield name, whole

    def _indices(self, data: Question) -> set[str]:
        """The inputs that stay as they are, unless a domain says what else they may hold.

        Whole numbers beside other data are indices, lengths or flags. So are those that may not be large.
        """
        whole = data.wide.whole - self._kernel.domain.keys()
        if any(data.inputs[name].size > 1 for name in data.wide.floats if name not in data.wide.whole):
            return {name for name in whole if data.inputs[name].any()}

        def refused(name: str) -> bool:
            x = data.inputs[name]
            try:
                self._question({**data.inputs, name: np.full_like(x, np.finfo(x.dtype).max)})
            except UsageError:
                return True
            return False

        return set(filter(refused, whole))

    def _generated(self, ways: Sequence[Recipe], data: Question, held: set[str]) -> Answer | None:
        """The first that covers every output, or else the first that covers any."""
        case, partly = self._case, None
        for recipe in ways:
            with np.errstate(all="ignore"):
                if not (made := recipe.inputs(case, self._plain(), self._kernel.domain, held)):
                    break
            try:
                question = self._question(arranged(self._loaded, case, self._plain() | made))
                found = question.generated_answer(recipe, data, tuple(made))
            except UsageError:
                # The reference refuses such values, so no kernel is held to them.
                continue
            if found and all(name in found.outputs or not one.count for name, one in case.outputs.items()):
                return found.beside(self.data())
            partly = partly or found
        return partly and partly.beside(self.data())

    def data(self) -> Answer:
        return self._data()[0]

    def hard(self) -> Iterator[Answer]:
        """A very large case computes them one at a time, to bound memory."""
        return filter(None, (task() for task in (self._hard() if self._hard else self._tasks())))

    def finish(self) -> None:
        """Returns once nothing is computed in the background any more."""
        for task in [self._data, *(self._hard() if self._hard else ())] if not self._stand_in else ():
            # Whoever asks for that answer gets the error.
            with suppress(Exception):
                task()
