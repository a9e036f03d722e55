"""Keeps what was worked out about the last few cases, since `legal` asks again for every config."""

from collections.abc import Callable
from typing import TypeVar

from tuner.kernel import Case, Shape

T = TypeVar("T")
CASES = 16


def shapes_of(case: Case) -> dict[str, Shape]:
    return {name: tensor.shape for name, tensor in case.inputs.items()}


def by_case(work: Callable[[Case], T]) -> Callable[[Case], T]:
    known: dict[str, T] = {}

    def remembered(case: Case) -> T:
        if (found := known.get(case.id)) is None:
            if len(known) >= CASES:
                known.clear()
            found = known[case.id] = work(case)
        return found

    return remembered
