"""What still holds of a study, for one environment and one check."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Table, select

from tuner.model.adapter import Profile
from tuner.model.case import Case, Config
from tuner.store import schema as db
from tuner.store import standings
from tuner.store.calls import Call, Evidence, read_events, read_evidence, verdict_in
from tuner.store.evidence import FOUND_WITH, Finding
from tuner.store.machines import Software, read_machines
from tuner.store.records import EXCLUDED, Event, Run, Verdict, study_id


@dataclass
class Stored:
    """Verdicts and times are by Plan id. Ids of rows tell their order."""

    events: list[Event]
    standing: Event | None
    """The class's, from any environment."""
    standing_here: Event | None
    check_ids: Collection[str]
    """Those that mean today's check."""
    evidence: Evidence
    """Of every case of the call on this class."""
    refuted: dict[str, Verdict]
    """The Plans that are wrong, and that this study cannot try again."""
    reset_id: str = ""
    entered: dict[str, str] = field(default_factory=dict)
    """The row with which each Plan became a contender, which a winner chosen before it has not met."""
    tried: list[tuple[Config, str]] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    faults: Counter[str] = field(default_factory=Counter)
    times_us: dict[str, float] = field(default_factory=dict)


def inherited(connection: Connection, found: Finding, case: Case, here: Software) -> Verdict:
    """A study stores this again as its own trial, so it must tell where it really comes from."""
    detail = dict(found.verdict.detail or {})
    if found.software != here:
        detail[FOUND_WITH] = [found.software.driver, found.software.wgpu_version]
    if found.case_id != case.id:
        names = select(db.case_names.c.name).filter_by(case_id=found.case_id)
        name = connection.scalar(names.order_by(db.case_names.c.id.desc()).limit(1))
        # A range's sample has no name, and its message gives its sizes.
        if name is not None:
            detail["message"] = f"as the case {name} of the same call showed: {found.verdict.message}"
    return replace(found.verdict, detail=detail or None)


def read_stored(
    connection: Connection, case: Case, run: Run, limits: Profile, check_ids: Collection[str], since: str = ""
) -> Stored:
    adapter = run.adapter
    study, here = study_id(case.id, adapter.kind.id), adapter.environment_id
    machines = read_machines(connection).get(adapter.kind.id, {})
    # Storing a run gives its card its driver. From then on, the database has the last word, as for writers.
    now = machines if run.id else {**machines, (adapter.host, adapter.card): Software.of(adapter)}
    evidence = read_evidence(connection, Call(case.op, case.signature, adapter.kind.id), now)
    events, barred = read_events(connection, study), evidence.barred(case.id)
    claims = standings.claims(events, limits, barred, machines)
    standing = standings.standing(claims)
    # Wrong under this check is final. Under another, or once its driver is gone, a Plan gets a new trial,
    # but only on the same data.
    refuted = {
        found.plan_id: inherited(connection, found, case, Software.of(adapter))
        for found, counts, _ in sorted(evidence.failures, key=lambda one: one.finding.case_id == case.id)
        if found.is_final(check_ids)
        or (found.verdict.status == "wrong" and counts and found.case_id != case.id)
    }
    stored = Stored(
        events,
        standing and standing.event,
        next((claim.event for claim in claims if claim.event.environment_id == here), None),
        check_ids,
        evidence,
        refuted,
        max((e.id for e in events if e.kind == "reset" and e.environment_id == here), default=since),
    )

    def rows(table: Table, *conditions: Any) -> Any:
        columns = [column for column in table.c if column.name != "samples_us"]
        query = select(*columns, db.trials.c.config).select_from(table.join(db.trials)).order_by(table.c.id)
        mine = db.trials.c.study_id == study, table.c.environment_id == here
        return connection.execute(query.where(*mine, table.c.id > stored.reset_id, *conditions))

    attempts: set[tuple[str, str]] = set()
    tried: dict[tuple[str, str], tuple[Config, str]] = {}
    answered: set[str] = set()
    lapsed = {found.id for found, *_ in evidence.failures if found.retired}
    for row in rows(db.verdicts, db.verdicts.c.check_id.in_(check_ids), db.verdicts.c.status != EXCLUDED):
        if row.id in lapsed:
            continue
        earlier = stored.verdicts.get(row.plan_id)
        news = earlier is None or earlier.status != "ok" or not answered.issuperset(row.answers or ())
        if row.status == "ok" and news:
            stored.entered[row.plan_id] = row.id
        stored.verdicts[row.plan_id] = verdict_in(row)
        tried[row.trial_id, row.plan_id] = row.config, row.plan_id
        answered.update(row.answers or ())
        if row.status in ("crashed", "timeout"):
            attempts.add((row.plan_id, row.run_id))
    for found, counts, _ in evidence.failures:
        # A pass from before a failure says nothing about it.
        verdict = stored.verdicts.get(found.plan_id)
        passed = verdict is not None and verdict.status == "ok"
        if passed and counts and found.case_id == case.id and found.id not in answered:
            del stored.verdicts[found.plan_id]
    stored.tried = list(tried.values())
    stored.faults.update(plan_id for plan_id, _ in attempts)
    timed = db.measurements.c
    for row in rows(db.measurements, timed.protocol == adapter.protocol_for(case), timed.stage == "screen"):
        if row.settled:
            if row.plan_id not in stored.times_us:
                stored.entered[row.plan_id] = max(row.id, stored.entered.get(row.plan_id, ""))
            stored.times_us[row.plan_id] = row.time_us
    return stored
