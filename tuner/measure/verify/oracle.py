"""A case's inputs and right answers, computed on the host while the GPU does other work."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import psutil

from tuner.errors import UsageError
from tuner.kernel.interface import Arrays
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.kernel.memory import host_bytes
from tuner.measure.verify.answers import Answer, Question, answer
from tuner.measure.verify.inputs import Recipe, recipes, require_within
from tuner.model.case import Case
from tuner.spec.data import generate_inputs

_WORKERS = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="oracle")
# The most sets of hard inputs that a built-in kernel has, and what the default ones weigh in such sets.
_PARALLEL_SETS = {False: 8, True: 24}
_DATA = "the case's data"


class Oracle:
    """Starts work at once, in threads. NumPy releases the interpreter lock."""

    def __init__(self, loaded: LoadedKernel, case: Case) -> None:
        self._loaded, self._case, self._kernel = loaded, case, loaded.kernel
        self._inputs = _WORKERS.submit(generate_inputs, case)
        self._data = _WORKERS.submit(self._answer_data)
        sets = _PARALLEL_SETS[self._kernel.default_hard_inputs]
        small = sets * host_bytes(case) < psutil.virtual_memory().available
        self._hard = _WORKERS.submit(lambda: list(map(_WORKERS.submit, self._tasks()))) if small else None

    def _answer_data(self) -> tuple[Answer, Question | None]:
        """The question is kept only where the default hard inputs build on it."""
        require_within(self._kernel, self._inputs.result())
        question = Question(self._loaded, self._case, self._inputs.result())
        if not self._kernel.default_hard_inputs:
            return question.answer(_DATA), None
        if not (self._kernel.bit_exact or np.isfinite(question.expected).any()):
            raise UsageError(
                f"{self._case.op}: the reference gives only NaN or infinity on the case's data, so any "
                'shader would pass. Give the inputs data that it takes, as with "dist": "uniform" and "min"'
            )
        return question.answer(_DATA), question

    def _tasks(self) -> Iterator[Callable[[], Answer | None]]:
        for name, inputs in self._own_inputs():
            yield partial(answer, self._loaded, self._case, name, inputs, keep=False)
        if self._kernel.default_hard_inputs and (data := self._data.result()[1]):
            held = self._indices(data)
            for ways in recipes(self._case.dtype, data.terms):
                yield partial(self._generated, ways, data, held)

    def _own_inputs(self) -> Iterator[tuple[str, Arrays]]:
        inputs = self._inputs.result()
        with blamed(self._loaded.folder):
            sets = iter(self._kernel.hard_inputs(self._case, inputs))
        while True:
            with blamed(self._loaded.folder), np.errstate(all="ignore"):
                if (found := next(sets, None)) is None:
                    return
                name, changed = found
                cast = {
                    key: np.asarray(x, inputs[key].dtype).reshape(inputs[key].shape)
                    for key, x in changed.items()
                }
            yield name, inputs | cast

    def _indices(self, data: Question) -> set[str]:
        """The inputs that stay as they are, unless a domain says what else they may hold.

        Whole numbers beside other data are indices, lengths or flags. So are those that may not be large.
        """
        whole = data.whole - self._kernel.domain.keys()
        if any(x.size > 1 for name, x in data.inputs.items() if name not in data.whole):
            return {name for name in whole if data.inputs[name].any()}

        def refused(name: str) -> bool:
            x = data.inputs[name]
            try:
                Question(
                    self._loaded, self._case, {**data.inputs, name: np.full_like(x, np.finfo(x.dtype).max)}
                )
            except UsageError:
                return True
            return False

        return set(filter(refused, whole))

    def _generated(self, ways: Sequence[Recipe], data: Question, held: set[str]) -> Answer | None:
        for recipe in ways:
            with np.errstate(all="ignore"):
                inputs = recipe.inputs(data.inputs, self._kernel.domain, held)
            try:
                found = Question(self._loaded, self._case, inputs).generated_answer(recipe, data)
            except UsageError:
                # The reference refuses such values, so no kernel is held to them.
                continue
            if found:
                return found
        return None

    def data(self) -> Answer:
        return self._data.result()[0]

    def hard(self) -> Iterator[Answer]:
        """A very large case computes them one at a time, to bound memory."""
        if self._hard is None:
            return filter(None, (task() for task in self._tasks()))
        return filter(None, map(Future.result, self._hard.result()))

    def finish(self) -> None:
        """Returns once nothing is computed in the background any more."""
        wait([self._data, *(self._hard.result() if self._hard else ())])
