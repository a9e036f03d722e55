"""Takes cases through one device in turn, preparing the next while one is measured."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TypeVar

import psutil

from tuner.device.device import Device
from tuner.errors import DatabaseError, TunerError, Unsupported
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.memory import host_bytes
from tuner.kernel.space import Space, knobs_for
from tuner.measure.stopwatch import Canary
from tuner.measure.verify.oracle import Oracle
from tuner.model.case import Case, Entry
from tuner.model.plan import SIZE_LIMITS, Capabilities
from tuner.model.results import StudyResult
from tuner.search.budget import Budget
from tuner.search.options import Observer, Options, Problem
from tuner.search.session import Session
from tuner.search.steps import Request
from tuner.search.study import Study
from tuner.store.query import Query
from tuner.store.recorder import awake_canary_us
from tuner.store.records import Run

T = TypeVar("T")
LOOKAHEAD = 3
_NO_MEMORY = "the host ran out of memory"


@contextmanager
def session(
    query: Query, device: Device, command: str, observer: Observer, deadline: float = math.inf
) -> Iterator[Session]:
    """Raises `CardBusy` if another tuner has the card until `deadline`, on the monotonic clock."""
    adapter = device.adapter
    with device.turn(observer.notice, deadline):
        canary = None if adapter.kind.software else Canary(awake_canary_us(query.database, adapter))
        yield Session(query, device, Run(adapter, command), canary, observer)


def each_study(
    shared: Session,
    catalog: Catalog,
    entries: Sequence[Entry],
    options: Options,
    request: Request,
    work: Callable[[Study], T],
    head_start: Oracle | None = None,
) -> Iterator[T | Problem]:
    """One outcome for each entry, in order. One case's failure does not stop the others."""

    def make(entry: Entry, oracle: Oracle | None) -> Study | Problem:
        try:
            if entry.unsupported:
                raise Unsupported(entry.unsupported)
            study = Study(shared, catalog.ops[entry.op], entry, options, oracle)
            study.prepare(request=request)
        except DatabaseError:
            raise
        except TunerError as error:
            return Problem(entry, error)
        except MemoryError:
            return Problem(entry, TunerError(_NO_MEMORY))
        return study

    # An integrated GPU would be timed against the preparation for its memory bus, and a CPU for its cores.
    depth = 0 if shared.run.adapter.shares_host_memory else LOOKAHEAD
    waiting, ready = deque(entries), deque[Study | Problem]()

    def look_ahead(count: int) -> None:
        """Beside the case whose turn it is."""
        while waiting and len(ready) < count and _room_for(catalog, waiting[0], len(ready) + 1):
            ready.append(make(waiting.popleft(), None))

    # A budget is for the case's own work.
    if not options.budget_s:
        shared = replace(shared, meanwhile=partial(look_ahead, depth))
    while waiting or ready:
        study = ready.popleft() if ready else make(waiting.popleft(), head_start)
        head_start = None
        look_ahead(depth if options.budget_s else min(1, depth))
        if isinstance(study, Problem):
            yield study
            continue
        outcome: T | Problem
        try:
            outcome = work(study)
        except DatabaseError:
            raise
        except TunerError as error:
            outcome = Problem(study.entry, error.with_traceback(None))
        except MemoryError:
            outcome = Problem(study.entry, TunerError(_NO_MEMORY))
        del study
        yield outcome


def _room_for(catalog: Catalog, entry: Entry, others: int) -> bool:
    if entry.unsupported:
        return True
    needed_bytes = host_bytes(entry.case, catalog.ops[entry.op].kernel)
    return 2 * (others + 1) * needed_bytes < psutil.virtual_memory().available


def tune_all(
    open_query: Callable[[], Query],
    device: Device,
    catalog: Catalog,
    entries: Sequence[Entry],
    options: Options,
    observer: Observer,
) -> Iterator[StudyResult | Problem]:
    for entry in entries:
        if not entry.unsupported:
            knobs_for(catalog.ops[entry.op], entry, options.overrides, lambda text: None)
    if all(entry.unsupported for entry in entries):
        yield from (Problem(entry, Unsupported(entry.unsupported)) for entry in entries)
        return
    query, head_start = open_query(), None
    # The adapter is still starting. Meanwhile, do what the first study is sure to need.
    if not options.is_shared and _sure_to_run(query, catalog, entries[0], options):
        head_start = Oracle(catalog.ops[entries[0].op], entries[0].case, device)
        _warm_up(catalog.ops[entries[0].op], entries[0].case)
    adapter = device.adapter
    software = ": a software adapter, whose winners say nothing about a GPU" if adapter.kind.software else ""
    observer.notice(f"tuning on {adapter.kind}{software}")

    request: Request = "fresh" if options.fresh else "study"
    with session(query, device, "study", observer) as shared:
        budget = Budget(shared, catalog, entries, options) if options.is_shared else None
        if budget:
            options = replace(options, budget_s=None)
        for listed in budget.rounds() if budget else [entries]:
            tune = partial(budget.tune if budget else Study.tune, request=request)
            outcomes = each_study(shared, catalog, listed, options, request, tune, head_start)
            head_start, request = None, "study"
            for _ in listed:
                device.take_turn(observer.notice)
                outcome = next(outcomes)
                with device.lending():
                    yield outcome


def _warm_up(loaded: LoadedKernel, case: Case) -> None:
    """Has Optuna imported, and the kernel's templates, its fingerprint and WGSL's grammar worked out."""
    import_module("tuner.search.proposals")
    # The study will meet any error again, and report it for its case.
    with suppress(TunerError):
        Space(loaded, case, Capabilities()).refusal()
        _ = loaded.fingerprint


def _sure_to_run(query: Query, catalog: Catalog, entry: Entry, options: Options) -> bool:
    if entry.unsupported or not _room_for(catalog, entry, 0):
        return False
    fits = all(t.size_bytes <= min(SIZE_LIMITS.values()) for t in entry.case.tensors.values())
    return fits and (options.fresh or not query.standings(None, [entry.case.id], options.limits))
