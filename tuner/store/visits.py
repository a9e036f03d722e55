"""How Plans did on an adapter class, in trials that can be held against that class's own winner."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Table, bindparam, func, select

from tuner.store import schema as db
from tuner.store.calls import verdict_in
from tuner.store.failures import barred_plans
from tuner.store.judged import IN_STUDY
from tuner.store.records import EXCLUDED, Verdict, study_id
from tuner.store.winners import Standing

# A range's resets are in the study of the whole, and hold for each of its samples.
_LAST_RESET = (
    select(func.coalesce(func.max(db.events.c.id), ""))
    .select_from(db.events.join(db.instances))
    .where(db.events.c.study_id == bindparam("whole"), db.events.c.kind == "reset")
    .where(db.instances.c.environment_id == bindparam("environment"))
    .scalar_subquery()
)


def _alike(table: Table, *columns: str) -> Select[*tuple[Any, ...]]:
    query = select(*table.c["plan_id", *columns]).select_from(db.trials.join(table)).order_by(table.c.id)
    return query.where(IN_STUDY, table.c.environment_id == bindparam("environment"), table.c.id > _LAST_RESET)


_VERDICTS = _alike(db.verdicts, "status", "depth", "max_abs_error", "tolerance", "detail").where(
    db.verdicts.c.status != EXCLUDED, db.verdicts.c.plan_id.in_(bindparam("plans", expanding=True))
)
_TIMES = _alike(db.measurements, "time_us").where(
    db.measurements.c.protocol == bindparam("protocol"),
    db.measurements.c.settled,
    db.measurements.c.stage != "probe",
)


class Visit(NamedTuple):
    verdict: Verdict
    time_us: float | None = None
    """The latest settled one, of the winner's protocol."""


def read_visits(
    connection: Connection, host: Standing, sample_id: str, marks: Mapping[str, Collection[str]]
) -> dict[str, Visit]:
    """By Plan id, for those that `host`'s class has tried at one of `Query.samples`.

    `marks` has the Plans' ids, each with what else may bar it, as in `marks_of`. A failure that still counts
    outranks any time. Other trials count only under the winner's driver and engine, and since the last reset:
    what was timed before a regression says nothing of the GPU as it is now.
    """
    given = {
        "study": study_id(sample_id, host.class_id),
        "whole": study_id(host.case_id, host.class_id),
        "environment": host.environment_id,
        "protocol": host.winner.protocol,
        "plans": list(marks),
    }
    times_us = {row.plan_id: row.time_us for row in connection.execute(_TIMES, given)}
    latest = {row.plan_id: row for row in connection.execute(_VERDICTS, given)}
    visits = {plan_id: Visit(verdict_in(row), times_us.get(plan_id)) for plan_id, row in latest.items()}
    barred = barred_plans(connection, sample_id, host.class_id)
    failed = ((plan_id, mark) for plan_id in marks for mark in (*marks[plan_id], plan_id) if mark in barred)
    return visits | {plan_id: Visit(barred[mark]) for plan_id, mark in failed}
