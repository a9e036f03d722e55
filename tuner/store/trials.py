"""Reads a study's trials: each config's latest verdict, and its latest time for that Plan and environment."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Text, bindparam, cast, select

from tuner.model.display import UNVERIFIED
from tuner.model.expr import Sizes
from tuner.model.results import Trial
from tuner.store import schema as db
from tuner.store.failures import barred_plans
from tuner.store.judged import IN_STUDY, JUDGED
from tuner.store.records import FAILURES, study_id
from tuner.store.rows import built, parsed

_VERDICTS = (
    select(
        *db.verdicts.c["trial_id", "plan_id", "environment_id", "status", "max_abs_error", "depth", "at"],
        db.environments.c.driver,
        *(
            cast(column, Text)
            for column in (db.trials.c.config, db.verdicts.c.tolerance, db.verdicts.c.detail)
        ),
    )
    .select_from(JUDGED)
    .where(IN_STUDY)
    .order_by(db.verdicts.c.id)
)
_TIMINGS = (
    select(
        *db.measurements.c["trial_id", "plan_id", "environment_id"],
        *db.measurements.c["time_us", "low_us", "high_us", "discarded", "settled"],
    )
    .join(db.trials)
    .where(IN_STUDY)
    .order_by(db.measurements.c.id)
)


_ADAPTER = select(*db.classes.c["name", "engine"]).where(db.classes.c.id == bindparam("kind"))


def read_trials(connection: Connection, case_id: str, class_id: str, sizes: Sizes) -> list[Trial]:
    study = {"study": study_id(case_id, class_id)}
    verdicts: Sequence[Any] = connection.execute(_VERDICTS, study).all()
    timings: Sequence[Any] = connection.execute(_TIMINGS, study).all()
    adapter, engine = connection.execute(_ADAPTER, {"kind": class_id}).first() or (None, None)
    counts = Counter([row[0] for row in timings])
    latest = {row[:3]: row[3:] for row in timings}
    values = parsed(text for row in verdicts for text in row[-3:])
    trials, barred = [], barred_plans(connection, case_id, class_id)
    for row, config, tolerance, detail in zip(verdicts, values[::3], values[1::3], values[2::3], strict=True):
        trial_id, plan_id, _, status, max_abs_error, depth, at, driver = row[:-3]
        if status not in FAILURES and (against := barred.get(plan_id)):
            status, depth, max_abs_error = against.status, against.depth, against.max_abs_error
            tolerance, detail = against.tolerance, against.detail
        time_us, low_us, high_us, discarded, settled = latest.get(row[:3], (None, None, None, 0, None))
        trials.append(
            built(
                Trial,
                {
                    "adapter": adapter,
                    "config": config,
                    "status": status,
                    "time_us": time_us,
                    "interval_us": None if time_us is None else (low_us, high_us),
                    "max_abs_error": max_abs_error,
                    "checked": depth,
                    "tolerance": tolerance,
                    "detail": detail,
                    "discarded": discarded,
                    "settled": settled,
                    "measurements": counts[trial_id],
                    "driver": driver,
                    "measured_at": at,
                    "plan_id": plan_id,
                    "class_id": class_id,
                    "verified": status == "ok" and not (detail and detail.get("message") == UNVERIFIED),
                    "engine": engine,
                    "sizes": sizes,
                },
            )
        )
    return sorted(trials, key=lambda trial: (trial.status != "ok", trial.time_us or float("inf")))
