"""Drops old raw samples. Every row stays, with its median, its interval and its count of samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import Connection, select, update

from tuner.errors import UsageError
from tuner.model.case import Case
from tuner.model.results import Record
from tuner.store import schema as db
from tuner.store.database import Database, pages
from tuner.store.records import now, study_id

MAX_DAYS = 36_500


@dataclass(frozen=True)
class Pruned(Record):
    measurements: int
    samples: int


def prune(database: Database, older_than_days: float) -> Pruned:
    """The samples behind the times that `best` shows are kept, however old."""
    if not 0 <= older_than_days <= MAX_DAYS:
        raise UsageError(f"the age must be between 0 and {MAX_DAYS:,} days, not {older_than_days}")
    timed = db.measurements.c
    old = select(timed.id, timed.sample_count).where(
        timed.at < now() - timedelta(days=older_than_days), timed.samples_us.is_not(None)
    )
    measurements = samples = 0

    def walk(connection: Connection) -> None:
        nonlocal measurements, samples
        shown = _shown(connection)
        for page in pages(connection, old):
            rows = [row for row in page if row.id not in shown]
            if rows:
                database.write(partial(_drop_samples, [row.id for row in rows]))
                measurements += len(rows)
                samples += sum(row.sample_count for row in rows)

    database.read(walk)
    if measurements and database.is_sqlite:
        # SQLite gives the space back only so. PostgreSQL reuses it by itself.
        database.read(lambda connection: connection.exec_driver_sql("VACUUM"))
    return Pruned(measurements, samples)


def _shown(connection: Connection) -> set[str]:
    """The ids of the measurements that the standing winners' times come from."""
    timed = db.measurements.c
    same_study = (db.studies.c.case_id == db.standings.c.case_id) & (
        db.studies.c.class_id == db.standings.c.class_id
    )
    reports = (
        select(timed.id, timed.time_us, db.standings.c.winner)
        .select_from(db.standings)
        .join(db.studies, same_study)
        .join(db.events, (db.events.c.study_id == db.studies.c.id) & (db.events.c.at == db.standings.c.at))
        .join(db.measurements, timed.trial_id == db.events.c.trial_id)
        .where(timed.stage == "report", db.standings.c.winner.is_not(None))
    )
    shown = {row.id for row in connection.execute(reports) if row.time_us == row.winner["time_us"]}
    return shown.union(*_shown_of_ranges(connection))


def _shown_of_ranges(connection: Connection) -> Iterator[set[str]]:
    """For each range's winner, those behind its times at the other sizes."""
    standing = select(*db.standings.c["class_id", "winner"], db.cases.c.content).join(db.cases)
    timed = select(*db.measurements.c["id", "time_us"], db.trials.c.study_id).join(db.trials)
    standings: Sequence[Any] = connection.execute(standing).all()
    for class_id, winner, content in standings:
        if winner and winner.get("timed"):
            case = Case.from_json(content)
            times_us = {
                study_id(case.at(one["sizes"]).id, class_id): one["time_us"] for one in winner["timed"]
            }
            rows = connection.execute(timed.where(db.trials.c.study_id.in_(times_us)))
            # Stored samples are rounded.
            yield {row.id for row in rows if math.isclose(row.time_us, times_us[row.study_id], rel_tol=1e-5)}


def _drop_samples(ids: Sequence[str], connection: Connection) -> None:
    connection.execute(update(db.measurements).where(db.measurements.c.id.in_(ids)).values(samples_us=None))
