"""How Plans did on an adapter class, in trials that can be held against that class's own winner."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, func, select

from tuner.store import schema as db
from tuner.store.calls import verdict_in
from tuner.store.failures import barred_plans
from tuner.store.records import EXCLUDED, Verdict, study_id
from tuner.store.winners import Standing


class Visit(NamedTuple):
    verdict: Verdict
    time_us: float | None = None
    """None unless it passed, and has a settled time of the winner's protocol."""


def read_visits(
    connection: Connection, host: Standing, sample_id: str, marks: Mapping[str, Collection[str]]
) -> dict[str, Visit]:
    """By Plan id, for those that `host`'s class has tried at one of `Query.samples`.

    `marks` has the Plans' ids, each with what else may bar it, as in `marks_of`. A failure that still counts
    outranks any time. Other trials count only under the winner's driver and engine, and since the last reset:
    what was timed before a regression says nothing of the GPU as it is now.
    """
    event = db.events.c
    last_reset = (
        select(func.coalesce(func.max(event.id), ""))
        .select_from(db.events.join(db.instances))
        .where(event.study_id == study_id(host.case_id, host.class_id), event.kind == "reset")
        .where(db.instances.c.environment_id == host.environment_id)
    )
    since = connection.scalar(last_reset)

    def latest(table: Table, columns: tuple[str, ...], *conditions: Any) -> dict[str, Any]:
        query = select(*table.c["plan_id", *columns]).select_from(db.trials.join(table)).order_by(table.c.id)
        query = query.where(db.trials.c.study_id == study_id(sample_id, host.class_id), *conditions)
        query = query.where(table.c.environment_id == host.environment_id, table.c.id > since)
        return {row.plan_id: row for row in connection.execute(query) if row.plan_id in marks}

    timed = db.measurements.c
    alike = timed.protocol == host.winner.protocol, timed.settled, timed.stage != "probe"
    times = latest(db.measurements, ("time_us",), *alike)
    judged = "status", "depth", "max_abs_error", "tolerance", "detail"
    visits = {
        plan_id: Visit(
            verdict_in(row), times[plan_id].time_us if row.status == "ok" and plan_id in times else None
        )
        for plan_id, row in latest(db.verdicts, judged, db.verdicts.c.status != EXCLUDED).items()
    }
    barred = barred_plans(connection, sample_id, host.class_id)
    return visits | {
        plan_id: Visit(barred[mark])
        for plan_id in marks
        for mark in (*marks[plan_id], plan_id)
        if mark in barred
    }
