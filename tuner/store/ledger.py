"""One study's rows: what it has stored, and what it adds."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Table, func, select

from tuner.device.adapter import Adapter, Profile
from tuner.kernel.plan import Plan
from tuner.spec.case import Case, Config, Entry
from tuner.store import schema as db
from tuner.store import standings
from tuner.store.database import Database, add_missing
from tuner.store.records import (
    STANDING_KINDS,
    Event,
    EventKind,
    Run,
    Stage,
    Timing,
    Verdict,
    Winner,
    new_id,
    now,
    study_id,
    trial_id,
)
from tuner.version import VERSION

NEVER = datetime.min.replace(tzinfo=UTC)
# Enough to outvote a night or two on a throttled card.
CANARY_HISTORY = 201


@dataclass
class Stored:
    """What still holds of a study, in one environment. Verdicts and times are by Plan id."""

    events: list[Event]
    standing: Event | None
    """The class's, from any environment."""
    standing_here: Event | None
    reset_at: datetime = NEVER
    entered_at: dict[str, datetime] = field(default_factory=dict)
    """When each Plan became a contender, which a winner chosen before then has not met."""
    tried: list[tuple[Config, str]] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    faults: Counter[str] = field(default_factory=Counter)
    times_us: dict[str, float] = field(default_factory=dict)


def awake_canary_us(database: Database, adapter: Adapter) -> float | None:
    """The canary's usual time on this instance."""
    recent = (
        select(db.events.c.canary_us)
        .where(db.events.c.instance_id == adapter.instance_id, db.events.c.canary_us.is_not(None))
        .order_by(db.events.c.at.desc())
        .limit(CANARY_HISTORY)
    )
    times_us = database.read(lambda connection: connection.scalars(recent).all())
    return float(statistics.median_low(times_us)) if times_us else None


def last_seen(database: Database, adapter: Adapter) -> dict[str, tuple[datetime, Winner | None]]:
    """By study id, the time of this instance's last portable event, and its winner unless that is void."""
    mine = db.events.c.instance_id == adapter.instance_id, db.events.c.limits == "portable"
    last = select(func.max(db.events.c.at)).where(*mine).group_by(db.events.c.study_id)
    query = select(*db.events.c["study_id", "at", "kind", "winner"]).where(*mine, db.events.c.at.in_(last))
    return {
        row.study_id: (row.at, Winner(**row.winner) if row.winner and row.kind != "revoked" else None)
        for row in database.read(lambda connection: connection.execute(query.order_by(db.events.c.at)).all())
    }


def add_run(connection: Connection, run: Run) -> None:
    """Stores a run with its adapter's three levels, so that no stored adapter lacks a run."""
    adapter = run.adapter
    kind = {name: getattr(adapter.kind, name) for name in db.classes.c.keys()}  # noqa: SIM118
    software = {
        name: getattr(adapter, name) for name in ("driver", "wgpu_version", "info", "features", "limits")
    }
    place = {"environment_id": adapter.environment_id, "host": adapter.host, "card": adapter.card}
    call = {"command": run.command, "tuner_version": VERSION, "at": run.at}
    for table, row in (
        (db.classes, kind),
        (db.environments, {"id": adapter.environment_id, "class_id": adapter.kind.id, **software}),
        (db.instances, {"id": adapter.instance_id, **place}),
        (db.runs, {"id": run.id, "instance_id": adapter.instance_id, **call}),
    ):
        add_missing(connection, table, [row])


class Ledger:
    """Rows gather until `commit` writes them in one transaction."""

    def __init__(self, database: Database, run: Run, case: Case, check_id: str) -> None:
        self._database, self._run, self._case, self._check_id = database, run, case, check_id
        self._adapter = run.adapter
        self._study = study_id(case.id, run.adapter.kind.id)
        self._rows: defaultdict[Table, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._winners: dict[str, Event] = {}
        self._judged: dict[str, Verdict] = {}

    def load(self, limits: Profile) -> Stored:
        return self._database.read(lambda connection: self._load(connection, limits))

    def _standings(self, connection: Connection, limits: Profile) -> Stored:
        events, age = standings.read_events(connection, self._study), standings.first_seen(connection)
        here = [event for event in events if event.environment_id == self._adapter.environment_id]
        # A later revocation counts wherever it happened, so that the Plan is verified here once more.
        relevant = [
            event
            for event in events
            if event.kind == "revoked" or event.environment_id == self._adapter.environment_id
        ]
        mine = standings.standing(relevant, limits, dict.fromkeys(age, NEVER))
        stored = Stored(events, standings.standing(events, limits, age), mine)
        latest = {
            event.winner.plan_id: event for event in events if event.winner and event.kind in STANDING_KINDS
        }
        self._winners = {plan_id: event for plan_id, event in latest.items() if event.kind != "revoked"}
        stored.reset_at = max((event.at for event in here if event.kind == "reset"), default=NEVER)
        return stored

    def _load(self, connection: Connection, limits: Profile) -> Stored:
        stored = self._standings(connection, limits)

        def rows(table: Table, *conditions: Any) -> Any:
            columns = [column for column in table.c if column.name != "samples_us"]
            query = (
                select(*columns, db.trials.c.config).select_from(table.join(db.trials)).order_by(table.c.at)
            )
            mine = db.trials.c.study_id == self._study, table.c.environment_id == self._adapter.environment_id
            return connection.execute(query.where(*mine, table.c.at > stored.reset_at, *conditions))

        attempts: set[tuple[str, str]] = set()
        tried: dict[tuple[str, str], tuple[Config, str]] = {}
        for row in rows(db.verdicts, db.verdicts.c.check_id == self._check_id):
            earlier = stored.verdicts.get(row.plan_id)
            if row.status == "ok" and (earlier is None or earlier.status != "ok"):
                stored.entered_at[row.plan_id] = row.at
            stored.verdicts[row.plan_id] = Verdict(
                row.status, row.depth, row.max_abs_error, row.tolerance, row.detail
            )
            tried[row.trial_id, row.plan_id] = row.config, row.plan_id
            if row.status in ("crashed", "timeout"):
                attempts.add((row.plan_id, row.run_id))
        stored.tried = list(tried.values())
        stored.faults.update(plan_id for plan_id, _ in attempts)
        timed = db.measurements.c
        for row in rows(db.measurements, timed.protocol == self._adapter.protocol, timed.stage == "screen"):
            if row.settled:
                if row.plan_id not in stored.times_us:
                    stored.entered_at[row.plan_id] = max(row.at, stored.entered_at.get(row.plan_id, NEVER))
                stored.times_us[row.plan_id] = row.time_us
        return stored

    def standing_here(self, limits: Profile) -> Event | None:
        return self._database.read(lambda connection: self._standings(connection, limits)).standing_here

    def trial_count(self) -> int:
        count = select(func.count()).where(db.trials.c.study_id == self._study)
        return self._database.read(lambda connection: connection.execute(count).scalar_one())

    def _add(self, table: Table, row_id: str, **values: Any) -> None:
        self._rows[table][row_id] = {"id": row_id, **values}

    def _about(self, config: Config, plan: Plan) -> dict[str, Any]:
        trial = trial_id(self._study, config)
        self._add(db.trials, trial, study_id=self._study, config=dict(config))
        self._add(db.plans, plan.id, content=plan.to_json())
        for shader_id, wgsl in plan.shaders.items():
            self._add(db.shaders, shader_id, wgsl=wgsl)
        return {
            "trial_id": trial,
            "plan_id": plan.id,
            "environment_id": self._adapter.environment_id,
            "run_id": self._run.id,
            "at": now(),
        }

    def verdict(self, config: Config, plan: Plan, verdict: Verdict) -> None:
        self._judged[plan.id] = verdict
        self._add(
            db.verdicts, new_id(), **self._about(config, plan), check_id=self._check_id, **vars(verdict)
        )

    def measurement(self, config: Config, plan: Plan, stage: Stage, timing: Timing) -> None:
        values = {**vars(timing), "stage": stage, "sample_count": len(timing.samples_us)}
        self._add(
            db.measurements, new_id(), **self._about(config, plan), protocol=self._adapter.protocol, **values
        )

    def event(
        self,
        kind: EventKind,
        limits: Profile,
        winner: Winner | None = None,
        *,
        note: str | None = None,
        canary_us: float | None = None,
    ) -> None:
        if winner and kind == "revoked":
            self._winners.pop(winner.plan_id, None)
        self._add(
            db.events,
            new_id(),
            study_id=self._study,
            instance_id=self._adapter.instance_id,
            run_id=self._run.id,
            at=now(),
            kind=kind,
            limits=limits,
            trial_id=winner and trial_id(self._study, winner.config),
            plan_id=winner and winner.plan_id,
            winner=winner and vars(winner),
            canary_us=canary_us,
            note=note,
        )

    def name(self, entry: Entry) -> None:
        """Lists the case under the entry's name, with its metrics, unless that is how it stands."""
        listing = {"case_id": entry.case.id, "metrics": [vars(metric) for metric in entry.metrics]}
        names = db.case_names.c
        latest = (
            select(names.case_id, names.metrics)
            .filter_by(op=entry.op, name=entry.name)
            .order_by(names.id.desc())
        )
        row = self._database.read(lambda connection: connection.execute(latest.limit(1)).first())
        if row is None or row._asdict() != listing:
            self._add(db.case_names, new_id(), op=entry.op, name=entry.name, **listing)

    def commit(self) -> None:
        if not self._rows:
            return
        # In the verdict's own transaction, so that no kill leaves a failed Plan standing.
        for plan_id, verdict in self._judged.items():
            if verdict.failed and (won := self._winners.get(plan_id)):
                self.event("revoked", won.limits, won.winner, note=f"{verdict.status}: {verdict.message}")
        self._judged.clear()
        adapter, case = self._adapter, self._case
        self._add(db.cases, case.id, op=case.op, signature=case.signature, content=case.to_json())
        self._add(db.studies, self._study, case_id=case.id, class_id=adapter.kind.id)

        def write(connection: Connection) -> None:
            add_run(connection, self._run)
            for table in db.metadata.sorted_tables:
                add_missing(connection, table, list(self._rows.get(table, {}).values()))
            standings.refresh(connection, case.id, adapter.kind.id, standings.first_seen(connection))

        self._database.write(write)
        self._rows.clear()
