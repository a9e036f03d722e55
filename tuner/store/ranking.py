"""Ranks configs over many adapters."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Slowdown(NamedTuple):
    key: str
    studies: int
    """How many timed it."""
    worst: float
    """The largest ratio of its time to a study's best."""


def safest_first(studies: Iterable[Mapping[str, float]]) -> list[Slowdown]:
    """Of each study's times by config or Plan: those in the most studies, with the least worst slowdown."""
    factors = defaultdict(list)
    for times_us in filter(None, studies):
        best_us = min(times_us.values())
        for key, time_us in times_us.items():
            factors[key].append(time_us / best_us)
    slowdowns = [Slowdown(key, len(each), max(each)) for key, each in factors.items()]
    return sorted(slowdowns, key=lambda one: (-one.studies, one.worst, one.key))
