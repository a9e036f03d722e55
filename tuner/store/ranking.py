"""As little of each trial as it takes to rank configs over many adapters, and that ranking."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, cast, select

from tuner.model.case import Config
from tuner.model.results import Depth, Status
from tuner.store import schema as db
from tuner.store.records import study_id
from tuner.store.rows import collector_paused, parsed
from tuner.store.trials import IN_STUDY, JUDGED

_LATEST_TIME = (
    select(db.measurements.c.time_us)
    .filter_by(
        trial_id=db.trials.c.id, plan_id=db.verdicts.c.plan_id, environment_id=db.verdicts.c.environment_id
    )
    .order_by(db.measurements.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_BRIEF_TRIALS = (
    select(
        cast(db.trials.c.config, Text),
        *db.verdicts.c["plan_id", "status", "depth", "check_id"],
        db.environments.c.driver,
        _LATEST_TIME,
    )
    .select_from(JUDGED)
    .where(IN_STUDY)
    .order_by(db.verdicts.c.id)
)


class BriefTrial(NamedTuple):
    """A config's latest verdict and time. A tuple, since an export can make a million."""

    config: Config
    config_json: str
    """As stored: cheap to compare, but equal configs may differ in the order of their knobs."""
    plan_id: str
    status: Status
    checked: Depth
    check_id: str
    driver: str
    time_us: float | None


@collector_paused()
def read_brief_trials(
    connection: Connection, case_id: str, class_ids: Iterable[str]
) -> dict[str, list[BriefTrial]]:
    """By class id, in the order of their verdicts."""
    studies: dict[str, Sequence[Any]] = {
        class_id: connection.execute(_BRIEF_TRIALS, {"study": study_id(case_id, class_id)}).all()
        for class_id in class_ids
    }
    texts = {row[0] for rows in studies.values() for row in rows}
    configs = dict(zip(texts, parsed(texts), strict=True))
    return {key: [BriefTrial._make((configs[row[0]], *row)) for row in rows] for key, rows in studies.items()}


class Slowdown(NamedTuple):
    key: str
    studies: int
    """How many timed it."""
    worst: float
    """The largest ratio of its time to a study's best."""


def safest_first(studies: Iterable[Mapping[str, float]]) -> list[Slowdown]:
    """Of each study's times by config or Plan: those in the most studies, with the least worst slowdown."""
    factors = defaultdict(list)
    for times_us in filter(None, studies):
        best_us = min(times_us.values())
        for key, time_us in times_us.items():
            factors[key].append(time_us / best_us)
    slowdowns = [Slowdown(key, len(each), max(each)) for key, each in factors.items()]
    return sorted(slowdowns, key=lambda one: (-one.studies, one.worst, one.key))
