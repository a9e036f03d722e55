"""The one query layer, behind the command line, the Python API, the HTTP API and the pages."""

import gc
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Column, ColumnElement, Connection, Select, Table, Text, bindparam, cast, func, select

from tuner.device.adapter import AdapterClass, Profile
from tuner.kernel.plan import Plan
from tuner.kernel.source import read_source
from tuner.spec.case import Case
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.records import Event, Winner, study_id
from tuner.store.results import HistoryPoint, Result, Trial
from tuner.store.snapshot import Environment, Listing, Snapshot, read_snapshot
from tuner.store.standings import read_events

T = TypeVar("T")
# How long a kernel folder's fingerprint is trusted before its files are read again.
SOURCE_CACHE_S = 1.0
# The cache starts again past this weight: about one for each kB that it holds.
MAX_CACHE_WEIGHT = 100_000
# SQLite allows 32,766 in a statement.
MAX_PARAMETERS = 10_000
# Rows read at a time. Memory that is used again is much cheaper than fresh pages.
BATCH_ROWS = 400


@dataclass(frozen=True)
class Standing:
    class_id: str
    limits: Profile
    case_id: str
    environment_id: str
    at: datetime
    trials: int
    regression: str | None
    winner: Winner


def changes(before: Event, driver: str, wgpu_version: str, kernel_source: str) -> list[str]:
    """What differs from the time of an event."""
    assert before.winner is not None
    pairs = {
        "driver": (before.driver, driver),
        "wgpu": (before.wgpu_version, wgpu_version),
        "kernel": (before.winner.kernel_source, kernel_source),
    }
    return [name for name, (old, new) in pairs.items() if old != new]


def _within(limits: Profile) -> ColumnElement[bool]:
    return db.standings.c.limits.in_(sorted({limits, "portable"}))


def _built(kind: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass from all of its fields, several times as fast as by its `__init__`."""
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", fields)
    return record


def _parsed(texts: Iterable[str | None]) -> list[Any]:
    """A JSON column that was read as text. One call for all rows is much faster than one for each."""
    values: list[Any] = json.loads(f"[{','.join([text or 'null' for text in texts])}]")
    return values


@contextmanager
def _collector_paused() -> Iterator[None]:
    """New rows hold no cycles, yet thousands of them would set off a full collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _weight(answer: object) -> int:
    rows = len(answer) if isinstance(answer, Sized) else 0
    return 10 + (rows // 1000 if isinstance(answer, bytes) else rows)


_STANDINGS = select(
    db.standings.c["class_id", "limits", "case_id", "environment_id", "at", "trials", "regression"],
    cast(db.standings.c.winner, Text),
)
_IN_STUDY = db.trials.c.study_id == bindparam("study")
_newer = db.verdicts.alias()
_LATEST_VERDICT = (
    select(_newer.c.id)
    .where(_newer.c.trial_id == db.trials.c.id)
    .order_by(_newer.c.at.desc(), _newer.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_VERDICTS = (
    select(
        db.verdicts.c["trial_id", "plan_id", "environment_id", "status", "max_abs_error", "depth", "at"],
        *(
            cast(column, Text)
            for column in (db.trials.c.config, db.verdicts.c.tolerance, db.verdicts.c.detail)
        ),
    )
    .join_from(db.trials, db.verdicts, db.verdicts.c.id == _LATEST_VERDICT)
    .where(_IN_STUDY)
    .order_by(db.verdicts.c.at, db.verdicts.c.id)
)
_TIMINGS = (
    select(
        db.measurements.c["trial_id", "plan_id", "environment_id"],
        db.measurements.c["time_us", "low_us", "high_us", "discarded", "settled"],
    )
    .join(db.trials)
    .where(_IN_STUDY)
    .order_by(db.measurements.c.at)
)


class Query:
    """Answers are cached until the database or a kernel's files change. Do not modify them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._revision = -1
        self._answers: dict[Hashable, Any] = {}
        self._weight = 0
        self._thread = threading.local()
        self._sources: dict[str, str | None] = {}
        self._sources_at = time.monotonic()

    def cached(self, key: Hashable, answer: Callable[[], T]) -> T:
        """The answers that `answer` itself asks for do not ask the database for its revision again."""
        outer = getattr(self._thread, "answering", False)
        if not outer:
            self._catch_up()
        answers = self._answers
        if key not in answers:
            self._thread.answering = True
            try:
                answers[key] = answer()
            finally:
                self._thread.answering = outer
            self._weight += _weight(answers[key])
        found: T = answers[key]
        return found

    def _catch_up(self) -> None:
        """Follows a read of rows too, so that the next snapshot knows all that they refer to."""
        revision = self.database.revision()
        if revision != self._revision or self._kernels_changed() or self._weight > MAX_CACHE_WEIGHT:
            self._answers, self._revision, self._weight = {}, revision, 0

    def _kernels_changed(self) -> bool:
        if time.monotonic() - self._sources_at < SOURCE_CACHE_S:
            return False
        before, self._sources, self._sources_at = dict(self._sources), {}, time.monotonic()
        return before != {location: self._source(location) for location in before}

    def _source(self, location: str) -> str | None:
        sources = self._sources
        if location not in sources:
            source = read_source(location)
            sources[location] = source and source.whole
        return sources[location]

    def snapshot(self) -> Snapshot:
        return self.cached("snapshot", lambda: self.database.read(read_snapshot))

    def cases(self, op: str | None = None) -> dict[str, Case]:
        """The stored cases by id."""
        query = select(db.cases.c["id", "content"]).where(*([db.cases.c.op == op] if op else []))

        def read(connection: Connection) -> dict[str, Case]:
            return {row.id: Case.from_json(row.content) for row in connection.execute(query)}

        return self.cached(("cases", op), lambda: self.database.read(read))

    def standings(
        self, class_ids: Collection[str] | None, case_ids: Collection[str] | None, limits: Profile
    ) -> list[Standing]:
        """None means all. A portable winner stands in for a missing one within the adapter's limits."""
        table = db.standings.c
        query = _STANDINGS.where(_within(limits))
        if class_ids is not None:
            query = query.where(table.class_id.in_(class_ids))
        if case_ids is not None and len(case_ids) < MAX_PARAMETERS:
            query = query.where(table.case_id.in_(case_ids))
        found: dict[tuple[str, str], Standing] = {}
        rows = self._rows(query)
        self._catch_up()
        for row, winner in zip(rows, _parsed(row[-1] for row in rows), strict=True):
            class_id, profile, case_id, environment_id, at, trials, regression, _ = row
            key = class_id, case_id
            if (case_ids is None or case_id in case_ids) and (profile == limits or key not in found):
                found[key] = _built(
                    Standing,
                    {
                        "class_id": class_id,
                        "limits": profile,
                        "case_id": case_id,
                        "environment_id": environment_id,
                        "at": at,
                        "trials": trials,
                        "regression": regression,
                        "winner": _built(Winner, winner),
                    },
                )
        return list(found.values())

    def best(
        self,
        cases: Sequence[str] = (),
        *,
        adapter: str | None = None,
        op: str | None = None,
        limits: Profile = "portable",
    ) -> list[Result]:
        """The measured winners, by case and then adapter. `tuner.advice` adds guesses."""

        def answer() -> list[Result]:
            snapshot = self.snapshot()
            listings = [snapshot.listing(name, op) for name in dict.fromkeys(cases)] or snapshot.of_op(op)
            return self.winners(listings, [kind.id for kind in snapshot.matching(adapter)], limits)

        return list(self.cached(("best", tuple(cases), adapter, op, limits), answer))

    @_collector_paused()
    def winners(self, listings: Sequence[Listing], class_ids: Sequence[str], limits: Profile) -> list[Result]:
        """In the order of `listings`, and then of `class_ids`."""
        results: list[Result] = []
        for batch in _batches(listings, max(1, BATCH_ROWS // max(1, len(class_ids)))):
            standing = self.standings(class_ids, {listing.case_id for listing in batch}, limits)
            rows = {(row.case_id, row.class_id): row for row in standing}
            snapshot = self.snapshot()
            results += [
                self.result(snapshot, listing, row)
                for listing in batch
                for class_id in class_ids
                if (row := rows.get((listing.case_id, class_id)))
            ]
        return results

    def winner_counts(self, class_ids: Sequence[str], limits: Profile) -> Counter[str]:
        """By case id: how many of these classes have a winner."""
        table = db.standings.c
        query = select(table.case_id, func.count(table.class_id.distinct())).group_by(table.case_id)
        query = query.where(_within(limits), table.class_id.in_(class_ids))
        return self.cached(("winner_counts", limits, *class_ids), lambda: self._counts(query))

    def regressed(self, limits: Profile) -> set[tuple[str, str]]:
        """The case and class ids of the winners with an open regression."""
        table, own = db.standings.c, db.standings.alias().c
        has_own = select(own.limits).filter_by(class_id=table.class_id, limits=limits, case_id=table.case_id)
        query = select(table["case_id", "class_id"]).where(
            table.regression.is_not(None), (table.limits == limits) | (_within(limits) & ~has_own.exists())
        )
        return self.cached(("regressed", limits), lambda: {(a, b) for a, b in self._rows(query)})

    def _rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        return self.database.read(lambda connection: connection.execute(query).all())

    def _counts(self, query: Select[*tuple[Any, ...]]) -> Counter[str]:
        return Counter(dict(self._rows(query)))

    def result(self, snapshot: Snapshot, listing: Listing, row: Standing) -> Result:
        winner, kind = row.winner, snapshot.classes[row.class_id]
        environment = snapshot.environments[row.environment_id]
        changed = self._changed(winner, environment, snapshot.newest[row.class_id])
        return _built(
            Result,
            {
                "op": listing.op,
                "case": listing.name,
                "adapter": kind.name,
                "config": winner.config,
                "source": "measured",
                "limits": row.limits,
                "case_id": row.case_id,
                "class_id": row.class_id,
                "backend": kind.backend,
                "basis": None,
                "time_us": winner.time_us,
                "interval_us": (winner.low_us, winner.high_us),
                "floor_us": winner.floor_us,
                "default_us": winner.default_us,
                "verified": True,
                "max_abs_error": winner.max_abs_error,
                "metrics": [
                    {"type": m.type, "name": m.name, "value": m.rate(winner.time_us), "unit": m.unit}
                    for m in listing.metrics
                ],
                "ties": winner.ties,
                "settled": winner.settled,
                "complete": winner.complete,
                "stale": bool(changed),
                "changed": changed,
                "regression": row.regression,
                "protocol": winner.protocol.partition("/")[0],
                "driver": environment.driver,
                "measured_at": row.at,
                "trials": row.trials,
                "plan_id": winner.plan_id,
            },
        )

    def _changed(self, winner: Winner, then: Environment, newest: Environment) -> list[str]:
        # Where this machine lacks the kernel's folder, nothing shows that it changed.
        changed = [] if self._source(winner.kernel_location) in (None, winner.kernel_source) else ["kernel"]
        if then is not newest:
            changed += ["driver"] * (then.driver != newest.driver) + ["wgpu"] * (
                then.wgpu_version != newest.wgpu_version
            )
        return changed

    def plans(self, plan_ids: Collection[str]) -> dict[str, Plan]:
        contents = self._by_id(db.plans.c.content, plan_ids)
        wanted = {step["shader"] for content in contents.values() for step in content["passes"]}
        shaders = self._by_id(db.shaders.c.wgsl, wanted)
        return {plan_id: Plan.from_json(contents[plan_id], shaders) for plan_id in set(plan_ids)}

    def _by_id(self, column: Column[Any], ids: Collection[str]) -> dict[str, Any]:
        key, batches = column.table.c.id, _batches(list(set(ids)), MAX_PARAMETERS)
        return dict(row for batch in batches for row in self._rows(select(key, column).where(key.in_(batch))))

    def studied(self, case_ids: Collection[str]) -> set[tuple[str, str]]:
        """The case and class ids of these cases' studies, with a winner or without."""
        query = select(db.studies.c["case_id", "class_id"])
        if len(case_ids) < MAX_PARAMETERS:
            query = query.where(db.studies.c.case_id.in_(case_ids))
        return {(case_id, class_id) for case_id, class_id in self._rows(query) if case_id in case_ids}

    def studies(self, case: str, adapter: str | None) -> tuple[str, list[AdapterClass]]:
        """The case's id, and the matching classes that have a study of it."""
        snapshot = self.snapshot()
        case_id = snapshot.listing(case).case_id
        tuned = self.studied({case_id})
        kinds = [kind for kind in snapshot.matching(adapter) if (case_id, kind.id) in tuned]
        if not kinds:
            raise snapshot.nothing_matches(f"study of {case} on an adapter that matches {adapter!r}")
        return case_id, kinds

    def trial_counts(self, case_id: str) -> Counter[str]:
        """By class id: the length of `study_trials`."""
        judged = select(db.verdicts.c.trial_id).where(db.verdicts.c.trial_id == db.trials.c.id).exists()
        return self._per_study(case_id, db.trials, judged)

    def history_counts(self, case_id: str) -> Counter[str]:
        """By class id: the length of `study_history`."""
        return self._per_study(case_id, db.events, db.events.c.winner.is_not(None))

    def _per_study(self, case_id: str, table: Table, condition: ColumnElement[bool]) -> Counter[str]:
        kind = db.studies.c.class_id
        query = select(kind, func.count()).select_from(db.studies.join(table)).group_by(kind)
        query = query.where(db.studies.c.case_id == case_id, condition)
        return self.cached(("per_study", table.name, case_id), lambda: self._counts(query))

    def trials(self, case: str, *, adapter: str | None = None) -> list[Trial]:
        case_id, kinds = self.studies(case, adapter)
        return [trial for kind in kinds for trial in self.study_trials(case_id, kind.id)]

    def study_trials(self, case_id: str, class_id: str) -> list[Trial]:
        """Good trials first, fastest first."""
        study = {"study": study_id(case_id, class_id)}
        verdicts, timings = self.database.read(
            lambda c: (c.execute(_VERDICTS, study).all(), c.execute(_TIMINGS, study).all())
        )
        self._catch_up()
        snapshot = self.snapshot()
        counts = Counter([row[0] for row in timings])
        latest = {row[:3]: row[3:] for row in timings}
        values = _parsed(text for row in verdicts for text in row[-3:])
        trials = []
        for row, config, tolerance, detail in zip(
            verdicts, values[::3], values[1::3], values[2::3], strict=True
        ):
            trial_id, plan_id, environment_id, status, max_abs_error, depth, at = row[:-3]
            time_us, low_us, high_us, discarded, settled = latest.get(row[:3], (None, None, None, 0, None))
            trials.append(
                _built(
                    Trial,
                    {
                        "adapter": snapshot.classes[class_id].name,
                        "config": config,
                        "status": status,
                        "time_us": time_us,
                        "interval_us": None if time_us is None else (low_us, high_us),
                        "max_abs_error": max_abs_error,
                        "checked": depth,
                        "tolerance": tolerance,
                        "detail": detail,
                        "discarded": discarded,
                        "settled": settled,
                        "measurements": counts[trial_id],
                        "driver": snapshot.environments[environment_id].driver,
                        "measured_at": at,
                        "plan_id": plan_id,
                        "class_id": class_id,
                    },
                )
            )
        return sorted(trials, key=lambda trial: (trial.status != "ok", trial.time_us or float("inf")))

    def events(self, case_id: str, class_id: str) -> list[Event]:
        return self.database.read(lambda connection: read_events(connection, study_id(case_id, class_id)))

    def history(self, case: str, *, adapter: str | None = None) -> list[HistoryPoint]:
        case_id, kinds = self.studies(case, adapter)
        return [point for kind in kinds for point in self.study_history(case_id, kind)]

    def study_history(self, case_id: str, kind: AdapterClass) -> list[HistoryPoint]:
        """Oldest first."""
        points = []
        previous: dict[tuple[str, int], Event] = {}
        for event in self.events(case_id, kind.id):
            if (winner := event.winner) is None:
                continue
            before = previous.get((event.host, event.card), event)
            previous[event.host, event.card] = event
            points.append(
                HistoryPoint(
                    adapter=kind.name,
                    host=event.host,
                    card=event.card,
                    event=event.kind,
                    limits=event.limits,
                    config=winner.config,
                    time_us=winner.time_us,
                    interval_us=(winner.low_us, winner.high_us),
                    floor_us=winner.floor_us,
                    settled=winner.settled,
                    driver=event.driver,
                    wgpu_version=event.wgpu_version,
                    measured_at=event.at,
                    plan_id=winner.plan_id,
                    note=event.note,
                    changed=changes(before, event.driver, event.wgpu_version, winner.kernel_source),
                )
            )
        return points
