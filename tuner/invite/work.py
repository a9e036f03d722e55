"""What an invitation asks of each device."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from tuner.device.device import checked_timeout
from tuner.errors import TunerError, Unsupported
from tuner.invite.memory import HostMemory
from tuner.kernel.catalog import Catalog
from tuner.kernel.interface import moved_bytes
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.kernel.space import knobs_for
from tuner.measure.verify.range_sizes import MAX_REMAINDERS, REMAINDER_ELEMENTS
from tuner.model.case import Entry
from tuner.search.options import Observer, Options, Problem
from tuner.store.query import Query

# What a study moves at most, for each byte of its case.
TRAFFIC_FACTOR = 2.5
# Likewise for a range's timed sizes and its ends.
RANGE_FACTOR = 30
# About what a GPU computes in the time that it moves a byte. It is 20 for an H100 in float32.
OPERATIONS_A_BYTE = 20


@dataclass(frozen=True)
class Work:
    catalog: Catalog
    entries: Sequence[Entry]
    """The costliest first."""
    costs: Mapping[str, float]
    """By label, in proportion to each case's time in the models. All 0 unless models are tuned."""
    options: Options
    """Its budget is for each device."""
    timeout_s: float
    open_query: Callable[[], Query]
    """Gives one for the caller to close."""
    memory: HostMemory

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        entries: Sequence[Entry],
        options: Options,
        timeout_s: float,
        open_query: Callable[[], Query],
        observer: Observer,
    ) -> Self:
        """Refuses now what would fail on every device, and leaves out the cases that none can run."""
        checked_timeout(timeout_s)
        left_out = [
            str(Problem(entry, Unsupported(entry.unsupported))) for entry in entries if entry.unsupported
        ]
        if not (supported := [entry for entry in entries if not entry.unsupported]):
            raise TunerError("\n".join([*left_out, "there is no case to tune"]))
        for entry in supported:
            knobs_for(catalog.ops[entry.op], entry, options.overrides, observer.notice)
        for text in left_out:
            observer.notice(text)
        costs = {entry.label: _cost(catalog.ops[entry.op], entry, options.models) for entry in supported}
        supported.sort(key=lambda entry: -costs[entry.label])
        return cls(catalog, supported, costs, options, timeout_s, open_query, HostMemory())

    def summary(self) -> dict[str, object]:
        """All that the page is told before Start."""
        cases = [{"label": entry.label, "traffic_bytes": _traffic_bytes(entry)} for entry in self.entries]
        return {"cases": cases, "budget_s": self.options.budget_s}


def _cost(loaded: LoadedKernel, entry: Entry, models: Collection[str]) -> float:
    """Worked out, since to time every case first would mean sending the device all their data."""
    if nodes := entry.nodes_in(models):
        # The study will meet any error again, and report it for its case.
        with suppress(TunerError), blamed(loaded.folder):
            arithmetic = float(loaded.kernel.operations(entry.case)) / OPERATIONS_A_BYTE
            return nodes * max(arithmetic, moved_bytes(entry.case, loaded.kernel))
    return 0.0


def _traffic_bytes(entry: Entry) -> float:
    if (span := entry.case.range) is None:
        return TRAFFIC_FACTOR * entry.case.size_bytes
    # The remainders lie along one size, a tile or two from its least.
    name, (low, high) = max(span.dims.items(), key=lambda dim: dim[1][1])
    small = entry.case.at(span.smallest | {name: min(high, low + MAX_REMAINDERS)})
    remainders = min(MAX_REMAINDERS, high - low) * sum(small.tensors[one].size_bytes for one in span.varying)
    return RANGE_FACTOR * entry.case.size_bytes + min(remainders, 4 * REMAINDER_ELEMENTS)
