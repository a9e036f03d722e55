"""Reads what is known of one call on one adapter class, and derives `standings`, `failures` and `briefs`.

Cases that differ only in their data are one call, and share their Plans.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, or_, select

from tuner.model.ids import canonical_json
from tuner.store import schema as db
from tuner.store import standings
from tuner.store.briefs import refresh_brief
from tuner.store.evidence import FOUND_WITH, Failure, Finding, failures_in
from tuner.store.machines import Machines, Software, read_machines
from tuner.store.records import EXCLUDED, FAILURES, Event, Verdict, Winner, study_id, trial_id

_EVENTS = (
    select(
        db.events,
        db.runs.c.command,
        *db.instances.c["environment_id", "host", "card"],
        *db.environments.c["driver", "wgpu_version"],
        db.classes.c.engine,
    )
    .select_from(
        db.events.join(db.instances)
        .join(db.environments)
        .join(db.classes)
        .join(db.runs, db.runs.c.id == db.events.c.run_id)
    )
    .where(db.events.c.study_id == bindparam("study"))
    .order_by(db.events.c.id)
)
_STUDIES = db.studies.join(db.cases)
_CASES = (
    select(db.cases.c.id)
    .select_from(_STUDIES)
    .where(db.cases.c.signature == bindparam("signature"), db.studies.c.class_id == bindparam("class_id"))
)
_VERDICTS = (
    select(db.verdicts, *db.trials.c["config", "study_id"], *db.environments.c["driver", "wgpu_version"])
    .select_from(db.verdicts.join(db.trials).join(db.environments))
    .order_by(db.verdicts.c.id)
)
_TRIAL_COUNT = select(func.count()).where(db.trials.c.study_id == bindparam("study"))


class Call(NamedTuple):
    op: str
    signature: str
    class_id: str


def calls_of(connection: Connection, class_ids: Collection[str]) -> list[Call]:
    query = select(*db.cases.c["op", "signature"], db.studies.c.class_id).select_from(_STUDIES).distinct()
    return sorted(map(Call._make, connection.execute(query.where(db.studies.c.class_id.in_(class_ids)))))


def read_events(connection: Connection, study: str) -> list[Event]:
    """In causal order."""
    return [
        Event(
            row.id,
            row.kind,
            row.limits,
            row.winner and Winner.from_json(row.winner),
            row.note,
            row.at,
            row.run_id,
            row.command,
            row.environment_id,
            row.driver,
            row.wgpu_version,
            row.host,
            row.card,
            row.engine,
        )
        for row in connection.execute(_EVENTS, {"study": study})
    ]


def verdict_in(row: Any) -> Verdict:
    return Verdict(row.status, row.depth, row.max_abs_error, row.tolerance, row.detail)


@dataclass(frozen=True)
class Evidence:
    case_ids: Sequence[str]
    failures: Sequence[Failure]
    """In causal order, with those that have ended."""
    passes: Sequence[Finding]
    """Of the configs and Plans that have failed."""

    @property
    def unexcused(self) -> list[Failure]:
        """The failures as they would stand if the kernel had never excluded a case or a config."""
        return failures_in([*(failure.finding for failure in self.failures), *self.passes])

    def barred(self, case_id: str) -> dict[str, Finding]:
        """By mark: see `Winner.marks_in`."""
        return {mark: failure.finding for failure in self.failures for mark in failure.bars(case_id)}


def read_evidence(connection: Connection, call: Call, machines: Machines) -> Evidence:
    case_ids = sorted(connection.scalars(_CASES, call._asdict()))
    cases = {study_id(case_id, call.class_id): case_id for case_id in case_ids}
    in_call = db.trials.c.study_id.in_(cases)

    def findings(*conditions: ColumnElement[bool]) -> list[Finding]:
        return [
            Finding(
                *(row.id, cases[row.study_id], row.trial_id, row.config, row.plan_id, row.check_id),
                verdict_in(row),
                software := Software(*(row.detail or {}).get(FOUND_WITH, (row.driver, row.wgpu_version))),
                software not in machines.values(),
                row.answers or (),
            )
            for row in connection.execute(_VERDICTS.where(in_call, *conditions))
        ]

    failed = findings(db.verdicts.c.status.in_(sorted(FAILURES)))
    if not failed:
        return Evidence(case_ids, [], [])
    doubted = or_(
        db.verdicts.c.plan_id.in_({one.plan_id for one in failed}),
        db.verdicts.c.trial_id.in_({one.trial_id for one in failed}),
        db.verdicts.c.answers.is_not(None),
    )
    later = findings(db.verdicts.c.status.in_(["ok", EXCLUDED]), doubted)
    return Evidence(
        case_ids, failures_in(failed + later), [one for one in later if one.verdict.status == "ok"]
    )


def contested(connection: Connection, call: Call, case_ids: Sequence[str]) -> list[str]:
    """Those that have events. A range's other samples have only trials."""
    if not case_ids[1:]:
        return list(case_ids)
    studies = {study_id(case_id, call.class_id): case_id for case_id in case_ids}
    query = select(db.events.c.study_id).where(db.events.c.study_id.in_(studies)).distinct()
    return sorted(studies[study] for study in connection.scalars(query))


def _standings(
    connection: Connection, call: Call, case_id: str, evidence: Evidence, machines: Machines
) -> Iterator[dict[str, Any]]:
    study = study_id(case_id, call.class_id)
    events, barred = read_events(connection, study), evidence.barred(case_id)
    plans = {
        one.trial_id: one.plan_id
        for one in sorted([*evidence.passes, *barred.values()], key=lambda one: one.id)
    }
    for limits in standings.PROFILES:
        wins = [e for e in events if e.limits == limits and e.kind in standings.WINS]
        if not wins or (winner := wins[-1].winner) is None:
            continue
        row: dict[str, Any] = {"winner": None, "changed": ""}
        event, regression = wins[-1], standings.open_regression(events, limits)
        if claim := standings.standing(standings.claims(events, limits, barred, machines)):
            event, winner = claim.event, claim.winner
            ties = [tie for tie in winner.ties if plans.get(trial_id(study, tie)) not in barred]
            row |= {"winner": replace(winner, ties=ties).to_json(), "changed": " ".join(claim.changed)}
        elif marks := winner.marks_in(barred):
            regression = barred[marks[0]].verdict.cause
        else:
            regression = next((e.note for e in events[::-1] if e.kind == "revoked"), None) or "revoked"
        count = connection.scalar(_TRIAL_COUNT, {"study": study})
        yield row | {
            "class_id": call.class_id,
            "limits": limits,
            "case_id": case_id,
            "environment_id": event.environment_id,
            "at": event.at,
            "trials": count,
            "regression": regression,
        }


def refresh(
    connection: Connection, call: Call, machines: Machines, briefed: Collection[str] | None = None
) -> bool:
    """Rewrites the call's derived rows, and tells whether any changed.

    `briefed` has the ids of the cases whose briefs are among them. None means all.
    """
    evidence = read_evidence(connection, call, machines)
    failures = [
        {
            **{name: getattr(call, name) for name in ("op", "signature", "class_id")},
            **{name: getattr(found, name) for name in ("id", "case_id", "trial_id", "plan_id")},
            "config": canonical_json(found.config),
            "status": found.verdict.status,
            "against_plan": against_plan,
            "against_config": against_config,
        }
        # One that has ended may count again, once an edit is undone or a driver is back.
        for found, against_plan, against_config in evidence.failures
    ]
    winners = [
        row
        for case_id in contested(connection, call, evidence.case_ids)
        for row in _standings(connection, call, case_id, evidence, machines)
    ]
    changed = False
    for case_id in evidence.case_ids if briefed is None else briefed:
        changed |= refresh_brief(connection, case_id, call.class_id)
    for table, rows, of_call in (
        (db.failures, failures, db.failures.c.signature == call.signature),
        (db.standings, winners, db.standings.c.case_id.in_(evidence.case_ids)),
    ):
        mine = of_call, table.c.class_id == call.class_id
        before = [row._asdict() for row in connection.execute(select(table).where(*mine))]
        if sorted(map(_comparable, before)) != sorted(map(_comparable, rows)):
            changed = True
            connection.execute(delete(table).where(*mine))
            if rows:
                connection.execute(insert(table), rows)
    return changed


def _comparable(row: dict[str, Any]) -> str:
    return json.dumps(row, sort_keys=True, default=str)


def refresh_classes(connection: Connection, class_ids: Collection[str] | None = None) -> None:
    """None means all."""
    machines = read_machines(connection)
    for call in calls_of(connection, list(machines) if class_ids is None else class_ids):
        refresh(connection, call, machines[call.class_id])
