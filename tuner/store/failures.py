"""Reads the failures that still count."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, String, bindparam, func, select

from tuner.model.adapter import DEFAULT_ENGINE, AdapterClass
from tuner.model.case import Config, agree
from tuner.store import schema as db
from tuner.store.calls import verdict_in
from tuner.store.evidence import marks_barred
from tuner.store.records import Verdict

_FAILED = db.failures.c
_SIGNATURE = select(db.cases.c.signature).where(db.cases.c.id == bindparam("case")).scalar_subquery()


class Witnesses(NamedTuple):
    """Whose failures speak against a guess.

    wgpu's always do. Another engine's say nothing of wgpu's compiler. An invited device may lie, so it
    speaks only for itself.
    """

    other_engines: bool
    own_id: str | None = None

    @classmethod
    def of(cls, engine: str, kind: AdapterClass | None = None) -> "Witnesses":
        return cls(engine != DEFAULT_ENGINE, kind.id if kind and kind.visitor else None)


def _told_by(witnesses: Witnesses | None) -> list[ColumnElement[bool]]:
    """None means every class."""
    if witnesses is None:
        return []
    kind = db.classes.c
    trusted = kind.visitor == "" if witnesses.other_engines else kind.engine == DEFAULT_ENGINE
    return [_FAILED.class_id.in_(select(kind.id).where(trusted | (kind.id == witnesses.own_id)))]


def _with_verdicts(*columns: Any) -> Select[*tuple[Any, ...]]:
    verdict = db.verdicts.c["status", "depth", "max_abs_error", "tolerance", "detail"]
    return select(*columns, *verdict).join_from(db.failures, db.verdicts).order_by(_FAILED.id)


_BARRING = _with_verdicts(*_FAILED["case_id", "config", "plan_id", "against_plan", "against_config"]).where(
    _FAILED.signature == func.coalesce(bindparam("signature", type_=String), _SIGNATURE),
    _FAILED.class_id == bindparam("kind"),
    _FAILED.against_plan | _FAILED.against_config,
)


def barred_plans(
    connection: Connection, case_id: str, class_id: str, signature: str | None = None
) -> dict[str, Verdict]:
    """What cannot win this study: Plans by id, and for a range the other marks of `Winner.marks_in`.

    `signature` is needed if the case may not be stored yet.
    """
    barred: dict[str, Verdict] = {}
    for row in connection.execute(_BARRING, {"case": case_id, "kind": class_id, "signature": signature}):
        verdict, counts = verdict_in(row), (row.against_plan, row.against_config)
        marks = marks_barred(verdict, json.loads(row.config), row.plan_id, row.case_id == case_id, *counts)
        barred |= dict.fromkeys(marks, verdict)
    return barred


class Failed(NamedTuple):
    """What counts against an op's configs and Plans."""

    configs: list[Config]
    """Those that have failed on any shape."""
    plans: dict[str, set[str]]
    """Their ids, by the signature of the call."""


_OF_OPS = (
    select(*_FAILED["op", "signature", "plan_id", "config", "against_plan", "against_config"])
    .where(_FAILED.op.in_(bindparam("ops", expanding=True)))
    .distinct()
)


def read_failed(connection: Connection, ops: Sequence[str], witnesses: Witnesses | None) -> dict[str, Failed]:
    """By op."""
    query = _OF_OPS.where(*_told_by(witnesses)) if witnesses else _OF_OPS
    found, seen = {op: Failed([], {}) for op in ops}, set[tuple[str, str]]()
    rows: Sequence[Any] = connection.execute(query, {"ops": ops}).all()
    for op, signature, plan_id, config, against_plan, against_config in rows:
        if against_config and (op, config) not in seen:
            seen.add((op, config))
            found[op].configs.append(json.loads(config))
        if against_plan:
            found[op].plans.setdefault(signature, set()).add(plan_id)
    return found


def failed_templates(connection: Connection, signature: str, witnesses: Witnesses | None) -> set[str]:
    """The ids of those of a call with a range."""
    query = select(db.verdicts.c.detail).join_from(db.failures, db.verdicts)
    query = query.where(_FAILED.signature == signature, _FAILED.against_plan, *_told_by(witnesses))
    return {mark for detail in connection.scalars(query) for mark in (detail or {}).get("templates", ())}


class Wrong(NamedTuple):
    case_id: str
    config: Config
    plan_id: str


def wrong_configs(connection: Connection, op: str, class_id: str) -> list[Wrong]:
    """The wrong results on this class that still count against their configs."""
    query = select(*_FAILED["case_id", "config", "plan_id"]).where(_FAILED.against_config).distinct()
    rows = connection.execute(query.filter_by(op=op, class_id=class_id, status="wrong"))
    return [Wrong(case_id, json.loads(config), plan_id) for case_id, config, plan_id in sorted(rows)]


def last_failure(
    connection: Connection, op: str, config: Config, plan_id: str, witnesses: Witnesses | None
) -> tuple[str, Verdict] | None:
    """Of the config or its Plan, with its case's id."""
    query = _with_verdicts(*_FAILED["case_id", "config", "plan_id", "against_config", "against_plan"])
    for row in connection.execute(query.where(_FAILED.op == op, *_told_by(witnesses))).all()[::-1]:
        of_config = row.against_config and agree(config, json.loads(row.config))
        if of_config or (row.against_plan and row.plan_id == plan_id):
            return row.case_id, verdict_in(row)
    return None


def failed_cases(
    connection: Connection, op: str, class_id: str, configs: Sequence[Config] | None = None
) -> set[str]:
    """The ids of the cases on which a failure counts against any of `configs`, or on which any ever did."""
    query = select(*_FAILED["case_id", "config", "against_config"]).filter_by(op=op, class_id=class_id)
    return {
        case_id
        for case_id, key, counts in connection.execute(query.distinct())
        if configs is None or (counts and any(agree(config, json.loads(key)) for config in configs))
    }
