"""Reads the standing winners, and makes results of them."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from tuner.model.adapter import Profile
from tuner.model.results import Result
from tuner.store import schema as db
from tuner.store.records import Winner
from tuner.store.rows import MAX_PARAMETERS, built, parsed
from tuner.store.snapshot import Listing, Snapshot

_STANDINGS = select(
    *db.standings.c[
        "class_id", "limits", "case_id", "environment_id", "at", "trials", "regression", "changed"
    ],
    cast(db.standings.c.winner, Text),
)


class Standing(NamedTuple):
    class_id: str
    limits: Profile
    case_id: str
    environment_id: str
    at: datetime
    trials: int
    regression: str | None
    changed: str
    """`driver`, the engine's name or both, where the cards that measured it have others now."""
    winner: Winner


class Alarm(NamedTuple):
    """An open regression."""

    cause: str
    revoked: bool
    """Whether no winner is left."""


def _within(limits: Profile) -> ColumnElement[bool]:
    return db.standings.c.limits.in_(sorted({limits, "portable"})) & db.standings.c.winner.is_not(None)


def read_standings(
    connection: Connection,
    class_ids: Collection[str] | None,
    case_ids: Collection[str] | None,
    limits: Profile,
) -> list[Standing]:
    table = db.standings.c
    query = _STANDINGS.where(_within(limits))
    if class_ids is not None:
        query = query.where(table.class_id.in_(class_ids))
    if case_ids is not None and len(case_ids) < MAX_PARAMETERS:
        query = query.where(table.case_id.in_(case_ids))
    found: dict[tuple[str, str], Standing] = {}
    rows: Sequence[Any] = connection.execute(query).all()
    for row, winner in zip(rows, parsed(row[-1] for row in rows), strict=True):
        class_id, profile, case_id, environment_id, at, trials, regression, changed, _ = row
        key = class_id, case_id
        if (case_ids is None or case_id in case_ids) and (profile == limits or key not in found):
            found[key] = Standing(
                class_id,
                profile,
                case_id,
                environment_id,
                at,
                trials,
                regression,
                changed,
                Winner.from_json(winner),
            )
    return list(found.values())


def count_winners(connection: Connection, class_ids: Collection[str], limits: Profile) -> Counter[str]:
    table = db.standings.c
    query = select(table.case_id, func.count(table.class_id.distinct())).group_by(table.case_id)
    query = query.where(_within(limits), table.class_id.in_(class_ids))
    return Counter(dict(connection.execute(query).all()))


def read_alarms(connection: Connection, limits: Profile) -> dict[tuple[str, str], Alarm]:
    """By case and class id."""
    table = db.standings.c
    query = select(table.case_id, table.class_id, table.limits, table.regression, table.winner.is_(None))
    troubled = select(table.case_id).where(table.regression.is_not(None))
    query = query.where(table.limits.in_(sorted({limits, "portable"})), table.case_id.in_(troubled))
    # The row that answers comes last: one with a winner, and of those the profile's own.
    rows = sorted(connection.execute(query), key=lambda row: (not row[-1], row.limits == limits))
    answering = {(row.case_id, row.class_id): Alarm(row.regression, bool(row[-1])) for row in rows}
    return {key: alarm for key, alarm in answering.items() if alarm.cause}


def result_of(snapshot: Snapshot, listing: Listing, row: Standing, changed: list[str]) -> Result:
    """`changed` tells of the kernel and the checks."""
    winner, kind = row.winner, snapshot.classes[row.class_id]
    environment = snapshot.environments[row.environment_id]
    changed = changed + row.changed.split()
    return built(
        Result,
        {
            "op": listing.op,
            "case": listing.name,
            "adapter": kind.name,
            "config": winner.config,
            "source": "measured",
            "limits": row.limits,
            "case_id": listing.case_id,
            "class_id": kind.id,
            "backend": kind.backend,
            "basis": None,
            "time_us": winner.time_us,
            "interval_us": (winner.low_us, winner.high_us),
            "floor_us": winner.floor_us,
            "default_us": winner.default_us,
            "verified": winner.verified,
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
            "domain": winner.domain,
            "throttled": winner.throttled,
            "engine": kind.engine,
            "engine_version": environment.wgpu_version,
            "invited": bool(kind.visitor),
            "dims": winner.dims,
            "pieces": winner.pieces,
            "timed": winner.timed,
            "sizes": winner.largest,
            "piece": None,
            "interpolated": False,
        },
    )
