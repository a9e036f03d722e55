"""Spends one budget on a model's cases, by how much of the model's time each takes."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tuner.device.device import Device
from tuner.device.runs import Batch
from tuner.errors import TunerError
from tuner.kernel.catalog import Catalog
from tuner.kernel.interface import Arrays
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.memory import require_host_memory
from tuner.kernel.space import Space
from tuner.measure.stats import usable
from tuner.measure.stopwatch import repeats_for
from tuner.measure.verify.buffers import contents_of
from tuner.measure.verify.oracle import arranged
from tuner.model.adapter import Profile
from tuner.model.case import Case, Entry
from tuner.model.results import StudyResult
from tuner.search.contest import SEARCH_SHARE
from tuner.search.options import Options
from tuner.search.session import Session
from tuner.search.steps import Request
from tuner.search.study import Study
from tuner.spec.data import generate

# Set aside for each case, since even the lightest needs its checks. A range is checked at many sizes.
LEAST_S, LEAST_RANGE_S = 1.0, 3.0
# All that is set aside is at most this part of the budget.
MOST_SET_ASIDE = 0.5
# A study tells of it if it took this many times its budget.
_OVERRUN = 1.1
_SAMPLES = 3


def least_s(budget_s: float, count: int, ranges: int = 0) -> float:
    """For each of `count` cases, of which some are ranges."""
    wanted_s = LEAST_S * (count - ranges) + LEAST_RANGE_S * ranges
    return min(wanted_s, MOST_SET_ASIDE * budget_s) / count


def share_s(left_s: float, each_s: float, weights: Sequence[float]) -> float:
    """For the first of the waiting cases, which get `each_s` while it lasts. What it leaves goes to them."""
    each_s = min(each_s, max(0.0, left_s) / len(weights))
    part = weights[0] / sum(weights) if any(weights) else 1 / len(weights)
    return each_s + part * max(0.0, left_s - each_s * len(weights))


def _inputs(loaded: LoadedKernel, case: Case) -> Arrays:
    """Floats take long to draw, and decide no built-in kernel's time. Indices and lengths do."""
    zeros = loaded.watch.files.built_in and not loaded.kernel.arranges
    inputs = {
        name: np.zeros(tensor.shape, tensor.dtype) if zeros and tensor.is_float else generate(tensor, name)
        for name, tensor in case.inputs.items()
    }
    return arranged(loaded, case, inputs)


def rough_time_us(device: Device, loaded: LoadedKernel, case: Case, limits: Profile) -> float | None:
    """Of the default config, unchecked. None where it cannot run, which the case's study will explain."""
    with suppress(TunerError, MemoryError):
        space = Space(loaded, case, device.adapter.capabilities(limits))
        if plan := space.plan(space.default):
            require_host_memory(case, loaded.kernel)
            device.compile([plan])
            device.load("data", contents_of(case, _inputs(loaded, case)))
            first = device.probe(plan, device.adapter.longest_submit_us, check=False)
            first_us = max(1.0, first.time_us)
            if first.comparison is None or repeats_for(first_us) == 1:
                return first_us
            batch = Batch(plan, repeats_for(first_us), first_us)
            return min(usable(device.time([batch] * _SAMPLES)), default=first_us)
    return None


class Budget:
    """The budget runs from now on. A case weighs its time by its nodes, and nothing once it is tuned."""

    def __init__(
        self, session: Session, catalog: Catalog, entries: Sequence[Entry], options: Options
    ) -> None:
        assert options.models and options.budget_s
        self._budget_s, self._notice = options.budget_s, session.observer.notice
        self._deadline, self._entries = time.monotonic() + options.budget_s, entries
        self._each_s = least_s(options.budget_s, len(entries), sum(bool(one.case.range) for one in entries))
        case_ids = {entry.case.id for entry in entries}
        rows = session.query.standings([session.run.adapter.kind.id], case_ids, options.limits)
        standing = {row.case_id: row for row in rows}

        def time_us(entry: Entry) -> float | None:
            if entry.unsupported:
                return None
            if (row := standing.get(entry.case.id)) is None:
                return rough_time_us(session.device, catalog.ops[entry.op], entry.case, options.limits)
            stale = row.changed or session.query.kernels.changed(entry.op, row.winner)
            done = row.winner.complete and row.limits == options.limits and not (stale or options.fresh)
            return None if done else row.winner.time_us

        self._weights = {one.label: one.nodes_in(options.models) * (time_us(one) or 0) for one in entries}
        self._waiting: list[Entry] = []
        self._cut_short: list[tuple[Entry, float]] = []
        """Each with the seconds that it took after its search."""
        self._new_trials = Counter[str]()

    def rounds(self) -> Iterator[Sequence[Entry]]:
        """All the cases, the heaviest first. Then those that ran out of time, if the others left some."""
        self._waiting = sorted(self._entries, key=lambda entry: -self._weights[entry.label])
        yield list(self._waiting)
        again = list(self._cut_short)
        # One at a time, as these have winners and none need start once the time is up.
        while again := self._affordable(again):
            self._waiting = [entry for entry, _ in again]
            yield [again.pop(0)[0]]
        if (late_s := time.monotonic() - self._deadline) > max(LEAST_S, (_OVERRUN - 1) * self._budget_s):
            self._notice(f"the budget was overrun by {late_s:.0f} s; a winner's checks are never cut short")

    def _affordable(self, cases: Sequence[tuple[Entry, float]]) -> list[tuple[Entry, float]]:
        """Their checks and finals come again, and must leave time to search."""
        left_s = self._deadline - time.monotonic()
        return [(entry, cost_s) for entry, cost_s in cases if (left_s := left_s - max(LEAST_S, cost_s)) > 0]

    def tune(self, study: Study, request: Request) -> StudyResult:
        entry, began = study.entry, time.monotonic()
        # One that could not even start has had no turn.
        del self._waiting[: self._waiting.index(entry)]
        weights = [self._weights[one.label] for one in self._waiting]
        budget_s = share_s(self._deadline - began, self._each_s, weights)
        result = study.tune(request, began + budget_s)
        if not result.complete and (after_s := time.monotonic() - began - SEARCH_SHARE * budget_s) >= 0:
            self._cut_short.append((entry, after_s))
        self._new_trials[entry.label] += result.new_trials
        return replace(result, new_trials=self._new_trials[entry.label])
