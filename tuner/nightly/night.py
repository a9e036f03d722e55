"""The nightly job: tune what is new or stale, time the standing winners again, and report regressions."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

from filelock import Timeout

from tuner.device.device import Device
from tuner.device.locks import CardBusy, machine_lock
from tuner.errors import TunerError
from tuner.kernel.catalog import Catalog
from tuner.model.case import Entry
from tuner.model.ids import content_id
from tuner.nightly.recheck import recheck
from tuner.nightly.regression import Regression, is_telling
from tuner.search.options import Observer, Options, Problem
from tuner.search.runner import each_study, session
from tuner.search.session import Session
from tuner.search.study import Study
from tuner.store.query import Query
from tuner.store.recorder import NEVER, last_seen
from tuner.store.records import study_id


@dataclass
class Summary:
    """One adapter's night. The lists hold case names."""

    adapter: str
    engine: str
    tuned: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    """The card was never quiet enough, or too hot, to judge these."""
    unverified: list[str] = field(default_factory=list)
    """Of those three, the ones whose kernel has no reference."""
    new_winners: list[str] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    error: str | None = None
    """What ended this adapter's night early."""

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
    seen = last_seen(shared.query.database, adapter)

    def urgency(entry: Entry) -> tuple[datetime, bool]:
        at, winner = seen.get(study_id(entry.case.id, adapter.kind.id), (NEVER, None))
        current = (
            winner
            and not entry.unsupported
            and winner.kernel_source == catalog.ops[entry.op].fingerprint.whole
        )
        return at if winner and current and winner.complete else NEVER, not entry.primary

    return sorted(entries, key=urgency)


def _look_after(study: Study, deadline: float, summary: Summary) -> None:
    """Rechecks one case's winner, and tunes the case unless that leaves it finished."""
    # Asked first, since beginning may revoke the winner that the night started with.
    name, before = study.entry.name, study.next_step("nightly").previous
    step = study.begin("nightly")
    if step.action == "recheck":
        found = recheck(study, step)
        if isinstance(found, Regression):
            summary.regressions.append(found)
        elif study.reload("study").finished:
            (summary.checked if is_telling(found) else summary.unsettled).append(name)
            return
    result = study.tune("study", deadline)
    summary.tuned.append(name)
    if (
        before
        and before.winner
        and before.winner.configs != ([piece["config"] for piece in result.pieces] or [result.config])
    ):
        summary.new_winners.append(name)


def maintain(
    query: Query,
    device: Device,
    catalog: Catalog,
    entries: Sequence[Entry],
    observer: Observer,
    deadline: float = math.inf,
    summary: Summary | None = None,
) -> Summary:
    """The night's work on one adapter, until `deadline` on the monotonic clock. Fleet workers call it too."""
    summary = summary or Summary(device.adapter.name, device.adapter.kind.engine)
    handled: set[tuple[str, str]] = set()

    def work(study: Study) -> None:
        key = study.entry.case.id, study.limits
        if key in handled:
            return study.store_name()
        handled.add(key)
        _look_after(study, deadline, summary)
        if (
            not catalog.ops[study.entry.op].kernel.has_reference
            and study.entry.name not in summary.unverified
        ):
            summary.unverified.append(study.entry.name)

    with session(query, device, "nightly", observer, deadline) as shared:
        ordered = _in_order(shared, catalog, entries)
        wide = {
            row.case_id
            for row in query.standings([device.adapter.kind.id], None, "adapter")
            if row.limits == "adapter"
        }
        again = [entry for entry in ordered if entry.case.id in wide]
        outcomes = chain(
            each_study(shared, catalog, ordered, Options(), "nightly", work),
            each_study(shared, catalog, again, Options(limits="adapter"), "nightly", work),
        )
        # However small the budget, one case gets done, so that every night makes progress.
        for count, outcome in enumerate(outcomes, 1):
            if outcome is not None:
                summary.problems.append(outcome)
            elif time.monotonic() >= deadline:
                summary.postponed = [
                    entry.name for entry in (ordered + again)[count:] if not entry.unsupported
                ]
                break
    return summary


def nightly(
    query: Query,
    first: Device,
    engine: str,
    catalog: Catalog,
    entries: Sequence[Entry],
    observer: Observer,
    deadline: float = math.inf,
) -> list[Summary]:
    """On `first` and the adapters that matched along with it. Empty if another copy is running."""
    if all(entry.unsupported for entry in entries):
        example = f": {entries[0].label}: {entries[0].unsupported}" if entries else ""
        raise TunerError(f"none of the {len(entries)} cases is supported{example}")
    lock = machine_lock(f"nightly-{content_id(query.database.name)}-{engine}")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        observer.notice("another `tuner nightly` is running on this database, so this one does nothing")
        return []
    try:
        adapters, summaries = first.matches, []
        for number, adapter in enumerate(adapters):
            share = time.monotonic() + (deadline - time.monotonic()) / (len(adapters) - number)
            summaries.append(summary := Summary(adapter.name, engine))
            try:
                device = Device(adapter.kind.selector, card=adapter.card, engine=engine) if number else first
                with closing(device):
                    maintain(query, device, catalog, entries, observer, share, summary)
            except CardBusy as error:
                observer.notice(str(error))
                summary.postponed = [entry.name for entry in entries if not entry.unsupported]
            except TunerError as error:
                # An alarm is raised only once, so what was found so far must still be told.
                summary.error = str(error)
        return summaries
    finally:
        lock.release()
