"""One study's rows: what it has stored, and what it adds."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Table, func, select

from tuner.kernel.fingerprint import Fingerprint, Reads
from tuner.model.adapter import CLASS_ROW, Adapter, Profile
from tuner.model.case import Case, Config, Entry, agree
from tuner.model.forms import Form
from tuner.model.matrix_units import is_matrix_feature
from tuner.model.plan import Plan
from tuner.model.results import EventKind
from tuner.model.template import Template
from tuner.store import calls
from tuner.store import schema as db
from tuner.store.briefs import drop_brief
from tuner.store.database import Database, add_missing
from tuner.store.evidence import FOUND_WITH, Finding
from tuner.store.failures import barred_plans
from tuner.store.kernels import Kernels, still_read
from tuner.store.machines import Machines, Software, left_behind, read_machines
from tuner.store.order import Ids
from tuner.store.records import (
    EXCLUDED,
    FAILURES,
    TIMING_ROW,
    VERDICT_ROW,
    Run,
    Stage,
    Timing,
    Verdict,
    Winner,
    now,
    study_id,
    trial_id,
)
from tuner.store.standings import PROFILES, WINS
from tuner.store.stored import Stored, inherited, read_stored
from tuner.store.winners import read_standings
from tuner.version import CHECKER_VERSION, VERSION

if TYPE_CHECKING:
    from tuner.kernel.loading import LoadedKernel

NEVER = datetime.min.replace(tzinfo=UTC)
# Enough to outvote a night or two on a throttled card.
CANARY_HISTORY = 201
Row = dict[str, Any]
_ENVIRONMENT_ROW = Form("driver", "wgpu_version", "info", "features", "limits")


def awake_canary_us(database: Database, adapter: Adapter) -> float | None:
    """The canary's usual time on this instance."""
    recent = (
        select(db.events.c.canary_us)
        .where(db.events.c.instance_id == adapter.instance_id, db.events.c.canary_us.is_not(None))
        .order_by(db.events.c.id.desc())
        .limit(CANARY_HISTORY)
    )
    times_us = database.read(lambda connection: connection.scalars(recent).all())
    return float(statistics.median_low(times_us)) if times_us else None


def last_seen(database: Database, adapter: Adapter) -> dict[str, tuple[datetime, Winner | None]]:
    """By study id: when this instance last had a portable event, and its winner unless that is void or stale.

    Where a clock has jumped back, the times are put forward, so that they keep the events' order.
    """
    mine = db.events.c.instance_id == adapter.instance_id, db.events.c.limits == "portable"
    last = select(func.max(db.events.c.id)).where(*mine).group_by(db.events.c.study_id)
    query = select(db.events, db.cases.c.op, db.studies.c.case_id)
    query = query.select_from(db.events.join(db.studies).join(db.cases))
    query = query.where(db.events.c.id.in_(last)).order_by(db.events.c.id)
    standing = database.read(lambda c: read_standings(c, [adapter.kind.id], None, "portable"))
    decided = {row.case_id for row in standing if not row.changed}
    kernels, at, seen = Kernels(database), NEVER, {}
    for row in database.read(lambda connection: connection.execute(query).all()):
        winner = Winner.from_json(row.winner) if row.winner and row.kind != "revoked" else None
        holds = winner and row.case_id in decided and not kernels.changed(row.op, winner)
        at = max(row.at, at + timedelta(microseconds=1))
        seen[row.study_id] = at, winner if holds else None
    return seen


def add_run(connection: Connection, run: Run) -> None:
    """Stores a run with its adapter's three levels, so that no stored adapter lacks a run."""
    adapter = run.adapter
    software = _ENVIRONMENT_ROW.write(adapter)
    place = {"environment_id": adapter.environment_id, "host": adapter.host, "card": adapter.card}
    call = {
        "instance_id": adapter.instance_id,
        "command": run.command,
        "tuner_version": VERSION,
        "at": run.at,
    }
    if run.id and connection.scalar(select(db.runs.c.id).filter_by(id=run.id)):
        return
    run.id, departed = Ids(connection).next(call), left_behind(connection, adapter)
    # A driver that comes back into use brings its failures with it.
    joins = Software.of(adapter) not in read_machines(connection).get(adapter.kind.id, {}).values()
    for table, row in (
        (db.classes, CLASS_ROW.write(adapter.kind)),
        (db.environments, {"id": adapter.environment_id, "class_id": adapter.kind.id, **software}),
        (db.instances, {"id": adapter.instance_id, **place}),
        (db.runs, {"id": run.id, **call}),
    ):
        add_missing(connection, table, [row])
    _note_matrix_units(connection, adapter)
    if departed or joins:
        add_missing(connection, db.departures, [{"id": run_id} for run_id in departed])
        calls.refresh_classes(connection, [adapter.kind.id])


def _note_matrix_units(connection: Connection, adapter: Adapter) -> None:
    """A browser's flag turns them on and off, under one driver and version. The last run counts."""
    row = db.environments.c.id == adapter.environment_id
    stored = connection.scalar(select(db.environments.c.features).where(row)) or ()
    if any(map(is_matrix_feature, {*stored} ^ {*adapter.features})):
        connection.execute(db.environments.update().where(row).values(_ENVIRONMENT_ROW.write(adapter)))


class Recorder:
    """Rows gather until `commit` writes them in one transaction. `check` is the kernel, or its check's id."""

    def __init__(self, database: Database, run: Run, case: Case, check: "LoadedKernel | str") -> None:
        self._database, self._run, self._case, self._check = database, run, case, check
        self._adapter = run.adapter
        self._study = study_id(case.id, run.adapter.kind.id)
        self._call = calls.Call(case.op, case.signature, run.adapter.kind.id)
        self._rows: defaultdict[Table, dict[str, Row]] = defaultdict(dict)
        self._happened: list[tuple[Table, Row]] = []
        self._check_ids: set[str] = set()
        self._read_before: Reads = {}

    def load(self, limits: Profile, since: str = "") -> Stored:
        """`since` is the id of a reset that outdates its trials too, as a range's does for each sample."""

        def read(connection: Connection) -> Stored:
            if isinstance(self._check, str):
                self._check_ids = {self._check}
            else:
                fingerprint = self._check.fingerprint
                earlier = still_read(connection, fingerprint, self._check.folder)
                self._read_before = {path: content for one in earlier for path, content in one.read.items()}
                self._check_ids = {
                    fingerprint.loaded_check_id,
                    *(one.check_id for one in (fingerprint, *earlier)),
                }
            return read_stored(connection, self._case, self._run, limits, set(self._check_ids), since)

        return self._database.read(read)

    def barred(self) -> dict[str, Verdict]:
        """By mark: see `Winner.marks_in`."""
        call = self._call
        return self._database.read(lambda c: barred_plans(c, self._case.id, call.class_id, call.signature))

    @contextmanager
    def rechecking(self, winner: Winner) -> Iterator[None]:
        """A failure meanwhile bars this winner, and leaves it to the caller to tell of that in an event."""
        self._run.rechecked = self._study, winner.identity
        try:
            yield
        finally:
            self._run.rechecked = None

    def fingerprint(self) -> Fingerprint:
        """The kernel with all that it has read, now or when it last ran. It is stored with the next rows."""
        assert not isinstance(self._check, str)
        fingerprint = self._check.fingerprint
        if not self._read_before.items() <= fingerprint.read.items():
            fingerprint = replace(fingerprint, read={**self._read_before, **fingerprint.read})
        self._add(
            db.sources,
            fingerprint.id,
            loaded_check_id=fingerprint.loaded_check_id,
            content=fingerprint.to_json(),
        )
        return fingerprint

    def _add(self, table: Table, row_id: str, **values: Any) -> None:
        self._rows[table][row_id] = {"id": row_id, **values}

    def keep(self, plan: Plan | Template) -> None:
        """It is stored with the next rows."""
        self._add(db.plans, plan.id, content=plan.to_json())
        for shader_id, wgsl in plan.shaders.items():
            self._add(db.shaders, shader_id, wgsl=wgsl)

    def _about(self, config: Config, plan: Plan) -> Row:
        self.keep(plan)
        return self._about_stored(config, plan.id)

    def _about_stored(self, config: Config, plan_id: str) -> Row:
        trial = trial_id(self._study, config)
        self._add(db.trials, trial, study_id=self._study, config=dict(config))
        return {
            "trial_id": trial,
            "plan_id": plan_id,
            "environment_id": self._adapter.environment_id,
            "run_id": None,
            "at": now(),
        }

    def verdict(self, config: Config, plan: Plan, verdict: Verdict) -> None:
        if verdict.failed and self._case.range and "templates" not in (verdict.detail or {}):
            verdict = replace(verdict, detail={**(verdict.detail or {}), **self._implicated(config)})
        self._judge(self._about(config, plan) | VERDICT_ROW.write(verdict))

    def _implicated(self, config: Config) -> Row:
        """What a failure at this sample is about at the range's other sizes. Limits may change a guard."""
        from tuner.kernel.space import Space

        assert not isinstance(self._check, str)
        spaces = (Space(self._check, self._case, self._adapter.capabilities(limits)) for limits in PROFILES)
        templates = {template.id for space in spaces if (template := space.template(config))}
        return {"templates": sorted(templates), "kernel_source": self.fingerprint().whole}

    def _judge(self, row: Row) -> None:
        check_id = self._check if isinstance(self._check, str) else self.fingerprint().check_id
        self._check_ids.add(check_id)
        self._happened.append((db.verdicts, {"check_id": check_id, "checker": CHECKER_VERSION} | row))

    def exclude(self, failed: Finding) -> None:
        """Ends a failure of this case that the kernel rules out now."""
        values = VERDICT_ROW.write(Verdict("ok")) | {"status": EXCLUDED}
        self._judge(self._about_stored(failed.config, failed.plan_id) | values)

    def restate(self, failed: Finding) -> None:
        """Makes an ended failure of this case count again, under the check that found it."""
        verdict = self._database.read(lambda c: inherited(c, failed, self._case, Software.of(self._adapter)))
        values = VERDICT_ROW.write(verdict) | {"check_id": failed.check_id}
        self._judge(self._about_stored(failed.config, failed.plan_id) | values)

    def measurement(self, config: Config, plan: Plan, stage: Stage, timing: Timing) -> None:
        protocol = self._adapter.protocol_for(self._case)
        values = {"stage": stage, "sample_count": len(timing.samples_us), "protocol": protocol}
        self._happened.append(
            (db.measurements, self._about(config, plan) | TIMING_ROW.write(timing) | values)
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
        self._happened.append((db.events, self._event(self._study, kind, limits, winner, note, canary_us)))

    def _event(
        self,
        study: str,
        kind: EventKind,
        limits: Profile,
        winner: Winner | None,
        note: str | None,
        canary_us: float | None = None,
    ) -> Row:
        return {
            "study_id": study,
            "instance_id": self._adapter.instance_id,
            "run_id": self._run.id,
            "at": now(),
            "kind": kind,
            "limits": limits,
            "trial_id": winner and trial_id(study, winner.config),
            "plan_id": winner and winner.plan_id,
            "winner": winner and winner.to_json(),
            "canary_us": canary_us,
            "note": note,
        }

    def name(self, entry: Entry) -> None:
        """Lists the case under the entry's name, with its metrics, unless that is how it stands."""
        listing = {"case_id": entry.case.id, "metrics": [metric.to_json() for metric in entry.metrics]}
        names = db.case_names.c
        latest = (
            select(names.case_id, names.metrics)
            .filter_by(op=entry.op, name=entry.name)
            .order_by(names.id.desc())
        )
        row = self._database.read(lambda connection: connection.execute(latest.limit(1)).first())
        if row is None or row._asdict() != listing:
            self._happened.append((db.case_names, {"op": entry.op, "name": entry.name, **listing}))

    def _is_news(self) -> bool:
        """Even a run that measures nothing tells that its card has another driver now."""
        if self._happened or self._run.id:
            return bool(self._happened)
        return bool(self._database.read(lambda connection: left_behind(connection, self._adapter)))

    def commit(self) -> None:
        if not self._is_news():
            return
        adapter, case = self._adapter, self._case
        self._add(db.cases, case.id, op=case.op, signature=case.signature, content=case.to_json())
        self._add(db.studies, self._study, case_id=case.id, class_id=adapter.kind.id)

        def write(connection: Connection) -> None:
            add_run(connection, self._run)
            rows = defaultdict(list, {table: list(by_id.values()) for table, by_id in self._rows.items()})
            ids = Ids(connection)
            for table, row in self._happened:
                # A row keeps the id of an earlier attempt, which may have been stored after all.
                row.setdefault("id", ids.next(row))
                rows[table].append(row | {"run_id": self._run.id} if "run_id" in row else row)
            self._add_answers(connection, rows[db.verdicts])
            for table in db.metadata.sorted_tables:
                add_missing(connection, table, rows[table])
            machines = read_machines(connection)[adapter.kind.id]
            revocations = self._revocations(connection, rows[db.verdicts], machines)
            add_missing(connection, db.events, [row | {"id": ids.next(row)} for row in revocations])
            # Only a decision, of which a study has few, is worth reading all its trials.
            if not rows[db.events] and (rows[db.verdicts] or rows[db.measurements]):
                drop_brief(connection, case.id, adapter.kind.id)
            calls.refresh(connection, self._call, machines, [case.id] if rows[db.events] else [])

        self._database.write(write)
        self._rows.clear()
        self._happened.clear()

    def _add_answers(self, connection: Connection, verdicts: list[Row]) -> None:
        """Notes on each pass the failures that came before it, which ids alone cannot tell after a merge."""
        if not verdicts:
            return
        columns = db.verdicts.c["id", "trial_id", "plan_id", "check_id", "environment_id", "status", "detail"]
        known = select(*columns, db.trials.c.config).select_from(
            db.verdicts.join(db.trials).join(db.failures)
        )
        of = db.failures.c
        known = known.where(
            of.signature == self._call.signature,
            of.class_id == self._call.class_id,
            of.case_id == self._case.id,
        )
        failed = [row._asdict() for row in connection.execute(known)]
        configs = {trial: row["config"] for trial, row in self._rows[db.trials].items()}

        def answered(passed: Row, failure: Row) -> bool:
            if passed["status"] == EXCLUDED:
                return all(failure[key] == passed[key] for key in ("trial_id", "plan_id"))
            if failure["plan_id"] != passed["plan_id"]:
                return agree(failure["config"], configs[passed["trial_id"]])
            taken_over = FOUND_WITH in (failure["detail"] or {})
            elsewhere = taken_over or bool(failure["environment_id"] != passed["environment_id"])
            return failure["status"] != "wrong" or failure["check_id"] not in self._check_ids or elsewhere

        for row in verdicts:
            answers = (
                [one["id"] for one in failed if answered(row, one)]
                if row["status"] in ("ok", EXCLUDED)
                else []
            )
            row["answers"] = sorted(answers) or None
            if row["status"] in FAILURES:
                failed.append(row | {"config": configs[row["trial_id"]]})

    def _revocations(self, connection: Connection, verdicts: list[Row], machines: Machines) -> Iterator[Row]:
        """For the history of each case that a Plan which has just failed had won."""
        failed = {row["id"] for row in verdicts if row["status"] in FAILURES}
        if not failed:
            return
        evidence = calls.read_evidence(connection, self._call, machines)
        new = replace(evidence, failures=[one for one in evidence.failures if one.finding.id in failed])
        for case_id in calls.contested(connection, self._call, evidence.case_ids):
            study, barred = study_id(case_id, self._call.class_id), new.barred(case_id)
            events = [e for e in calls.read_events(connection, study) if e.kind in (*WINS, "revoked")]
            for event, winner in {e.winner.identity: (e, e.winner) for e in events if e.winner}.values():
                told = event.kind == "revoked" or self._run.rechecked == (study, winner.identity)
                if not told and (marks := winner.marks_in(barred)):
                    yield self._event(study, "revoked", event.limits, winner, barred[marks[0]].verdict.cause)
