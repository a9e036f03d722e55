"""Ranks configs over many adapters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple


class Slowdown(NamedTuple):
    key: str
    studies: int
    """How many timed it."""
    worst: float
    """The largest ratio of its time to a study's best."""


def safest_first(studies: Iterable[Mapping[str, float]]) -> Iterator[Slowdown]:
    """Of each study's times by config or Plan: those in the most studies, with the least worst slowdown.

    A caller seldom looks past the first few, so those in fewer studies are ranked only when it does.
    """
    timed = [(times_us, min(times_us.values())) for times_us in studies if times_us]
    counts = Counter(chain.from_iterable(times_us for times_us, _ in timed))
    for count, alike in groupby(counts.most_common(), itemgetter(1)):
        worst = {key: 1.0 for key, _ in alike}
        for times_us, best_us in timed:
            for key in worst.keys() & times_us.keys():
                worst[key] = max(worst[key], times_us[key] / best_us)
        for factor, key in sorted(zip(worst.values(), worst, strict=True)):
            yield Slowdown(key, count, factor)
