"""Works out each study's standing winner from its events."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import Connection, delete, func, insert, select

from tuner.device.adapter import Profile
from tuner.store import schema as db
from tuner.store.records import STANDING_KINDS, Event, Winner, study_id

PROFILES: tuple[Profile, ...] = ("portable", "adapter")
_EVENTS = (
    select(
        db.events,
        *db.instances.c["environment_id", "host", "card"],
        *db.environments.c["driver", "wgpu_version"],
    )
    .select_from(db.events.join(db.instances).join(db.environments))
    .order_by(db.events.c.at, db.events.c.id)
)


def read_events(connection: Connection, study: str) -> list[Event]:
    """Oldest first."""
    return [
        Event(
            row.kind,
            row.limits,
            row.winner and Winner(**row.winner),
            row.note,
            row.at,
            row.run_id,
            row.environment_id,
            row.driver,
            row.wgpu_version,
            row.host,
            row.card,
        )
        for row in connection.execute(_EVENTS.where(db.events.c.study_id == study))
    ]


def first_seen(connection: Connection) -> dict[str, datetime]:
    """When each environment was first used, which decides the newest of a class."""
    earliest = (
        select(func.min(db.runs.c.at)).where(db.runs.c.instance_id == db.instances.c.id).scalar_subquery()
    )
    rows = connection.execute(select(db.instances.c.environment_id, earliest))
    return dict(sorted(((key, at) for key, at in rows if at), key=lambda pair: pair[1], reverse=True))


def standing(events: Sequence[Event], limits: Profile, age: Mapping[str, datetime]) -> Event | None:
    """The winner of the newest environment that has one, unless its Plan has been revoked since."""
    decisive = [event for event in events if event.kind in STANDING_KINDS and event.winner]
    revocations = [event for event in decisive if event.kind == "revoked"]
    latest = {e.environment_id: e for e in decisive if e.kind != "revoked" and e.limits == limits}
    good = [event for event in latest.values() if not any(_revokes(r, event, age) for r in revocations)]
    return max(good, key=lambda event: age[event.environment_id], default=None)


def _revokes(revocation: Event, event: Event, age: Mapping[str, datetime]) -> bool:
    assert revocation.winner is not None and event.winner is not None
    return revocation.winner.plan_id == event.winner.plan_id and (
        revocation.at > event.at or age[revocation.environment_id] > age[event.environment_id]
    )


def _open_regression(events: Sequence[Event], limits: Profile) -> str | None:
    """The note of the last regression, until a later run finds the winner as it should be."""
    alarm = None
    for event in events:
        if event.limits == limits and event.kind in ("regressed", "revoked"):
            alarm = event
        elif alarm and event.limits == limits and event.kind == "kept" and event.run_id != alarm.run_id:
            alarm = None
    return alarm.note if alarm else None


def refresh(connection: Connection, case_id: str, class_id: str, age: Mapping[str, datetime]) -> None:
    """Rewrites a study's rows in `standings`. `age` is from `first_seen`."""
    study = study_id(case_id, class_id)
    events = read_events(connection, study)
    count = connection.scalar(select(func.count()).where(db.trials.c.study_id == study))
    connection.execute(delete(db.standings).filter_by(case_id=case_id, class_id=class_id))
    for limits in PROFILES:
        if (event := standing(events, limits, age)) is not None:
            row = {
                "class_id": class_id,
                "limits": limits,
                "case_id": case_id,
                "environment_id": event.environment_id,
                "at": event.at,
                "trials": count,
                "regression": _open_regression(events, limits),
                "winner": vars(event.winner),
            }
            connection.execute(insert(db.standings), row)
