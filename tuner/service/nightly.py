"""The nightly job: tune what is new or stale, time the standing winners again, and report regressions."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime

from filelock import Timeout

from tuner.device.device import Device
from tuner.device.locks import machine_lock
from tuner.hashing import content_id
from tuner.kernel.catalog import Catalog
from tuner.search.options import Observer, Options, Problem
from tuner.search.recheck import Regression, recheck
from tuner.search.runner import each_study, session
from tuner.search.study import Session, Study
from tuner.spec.case import Entry
from tuner.store.ledger import NEVER
from tuner.store.query import Query


@dataclass
class Summary:
    """One adapter's night. The lists hold case names."""

    adapter: str
    tuned: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    """The card was never quiet enough to judge these."""
    new_winners: list[str] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def failures(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.skipped]

    def to_json(self) -> dict[str, object]:
        problems = [
            {"case": p.entry.name, "skipped": p.skipped, "cause": str(p.error)} for p in self.problems
        ]
        return vars(self) | {"regressions": [vars(found) for found in self.regressions], "problems": problems}


def _in_order(shared: Session, catalog: Catalog, entries: Sequence[Entry]) -> list[Entry]:
    """New, stale and unfinished cases, the primary ones first; then those checked longest ago."""
    adapter = shared.run.adapter
    rows = {row.case_id: row for row in shared.query.standings([adapter.kind.id], None, "portable")}

    def urgency(entry: Entry) -> tuple[bool, datetime, bool]:
        row = None if entry.unsupported else rows.get(entry.case.id)
        current = (
            row is not None
            and row.environment_id == adapter.environment_id
            and row.winner.kernel_source == catalog.ops[entry.op].source.whole
            and row.winner.complete
        )
        return current, row.at if row and current else NEVER, not entry.primary

    return sorted(entries, key=urgency)


def maintain(
    query: Query,
    device: Device,
    catalog: Catalog,
    entries: Sequence[Entry],
    observer: Observer,
    deadline: float = math.inf,
) -> Summary:
    """The night's work on one adapter, until `deadline` on the monotonic clock. Fleet workers call it too."""
    summary = Summary(device.adapter.name)
    handled: set[str] = set()

    def work(study: Study) -> None:
        entry = study.entry
        study.ledger.name(entry)
        if entry.case.id in handled:
            return study.ledger.commit()
        handled.add(entry.case.id)
        before = study.stored.standing_here or study.stored.standing
        if regression := recheck(study):
            summary.regressions.append(regression)
        study.reload()
        if study.finished:
            study.ledger.commit()
            (summary.checked if study.bench.stopwatch.settled else summary.unsettled).append(entry.name)
            return
        left_s = max(1e-3, deadline - time.monotonic())
        study.options = replace(study.options, budget_s=left_s if left_s < math.inf else None)
        result = study.tune()
        summary.tuned.append(entry.name)
        if before and before.winner and before.winner.config != result.config:
            summary.new_winners.append(entry.name)

    def prepare(study: Study) -> None:
        study.prepare(whole_space=not study.finished)

    with session(query, device, "nightly", observer) as shared:
        ordered = _in_order(shared, catalog, entries)
        # However small the budget, one case gets done, so that every night makes progress.
        for count, outcome in enumerate(each_study(shared, catalog, ordered, Options(), work, prepare), 1):
            if outcome is not None:
                summary.problems.append(outcome)
            elif time.monotonic() >= deadline:
                summary.postponed = [entry.name for entry in ordered[count:] if not entry.unsupported]
                break
    return summary


def nightly(
    query: Query,
    first: Device,
    catalog: Catalog,
    entries: Sequence[Entry],
    observer: Observer,
    deadline: float = math.inf,
) -> list[Summary]:
    """On `first` and the adapters that matched along with it. Empty if another copy is running."""
    lock = machine_lock(f"nightly-{content_id(query.database.name)}")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        observer.notice("another `tuner nightly` is running on this database, so this one does nothing")
        return []
    try:
        adapters, summaries = first.matches, []
        for number, adapter in enumerate(adapters):
            share = time.monotonic() + (deadline - time.monotonic()) / (len(adapters) - number)
            with closing(Device(str(adapter.kind), card=adapter.card) if number else first) as device:
                summaries.append(maintain(query, device, catalog, entries, observer, share))
        return summaries
    finally:
        lock.release()
