"""Reads the failures that still count."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, bindparam, select

from tuner.model.case import Config, agree
from tuner.store import schema as db
from tuner.store.calls import verdict_in
from tuner.store.records import Verdict

_FAILED = db.failures.c
_SIGNATURE = select(db.cases.c.signature).where(db.cases.c.id == bindparam("case")).scalar_subquery()


def _with_verdicts(*columns: Any) -> Select[*tuple[Any, ...]]:
    verdict = db.verdicts.c["status", "depth", "max_abs_error", "tolerance", "detail"]
    return select(*columns, *verdict).join_from(db.failures, db.verdicts).order_by(_FAILED.id)


_BARRING = _with_verdicts(_FAILED.plan_id).where(
    _FAILED.signature == _SIGNATURE,
    _FAILED.class_id == bindparam("kind"),
    _FAILED.against_plan,
    (_FAILED.status == "wrong") | (_FAILED.case_id == bindparam("case")),
)


def barred_plans(connection: Connection, case_id: str, class_id: str) -> dict[str, Verdict]:
    """Those that cannot win this study, by id."""
    rows = connection.execute(_BARRING, {"case": case_id, "kind": class_id})
    return {row.plan_id: verdict_in(row) for row in rows}


def failed_plans(connection: Connection, signature: str) -> set[str]:
    """Of this call, on any adapter."""
    query = select(_FAILED.plan_id).where(_FAILED.signature == signature, _FAILED.against_plan)
    return set(connection.scalars(query.distinct()))


def failed_configs(connection: Connection, op: str) -> list[Config]:
    """Those that have failed on any shape and adapter."""
    query = select(_FAILED.config).where(_FAILED.op == op, _FAILED.against_config)
    return list(map(json.loads, connection.scalars(query.distinct())))


def last_failure(connection: Connection, op: str, config: Config, plan_id: str) -> tuple[str, Verdict] | None:
    """Of the config or its Plan, with its case's id."""
    query = _with_verdicts(*_FAILED["case_id", "config", "plan_id", "against_config", "against_plan"])
    for row in connection.execute(query.where(_FAILED.op == op)).all()[::-1]:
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
