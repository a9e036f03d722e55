"""As little of each trial as it takes to rank configs, derived into one row a study.

Finding a trial's latest verdict and time takes six look-ups, and an export ranks every trial of a fleet.
A study that is under way has no row, since rewriting it for each batch of trials would take quadratic time.
"""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, cast, delete, insert, select

from tuner.errors import DatabaseError
from tuner.model.case import Config
from tuner.model.results import Depth, Status
from tuner.store import schema as db
from tuner.store.judged import IN_STUDY, JUDGED
from tuner.store.records import study_id
from tuner.store.rows import MAX_PARAMETERS, batches, parsed

_LATEST_TIME = (
    select(db.measurements.c.time_us)
    .filter_by(
        trial_id=db.trials.c.id, plan_id=db.verdicts.c.plan_id, environment_id=db.verdicts.c.environment_id
    )
    .order_by(db.measurements.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_TRIALS = (
    select(
        cast(db.trials.c.config, Text),
        db.verdicts.c.plan_id,
        _LATEST_TIME,
        *db.verdicts.c["status", "depth", "check_id"],
        db.environments.c.driver,
    )
    .select_from(JUDGED)
    .where(IN_STUDY)
    .order_by(db.verdicts.c.id)
)
_OF_STUDY = db.briefs.c.case_id == bindparam("case"), db.briefs.c.class_id == bindparam("kind")
_STORED = select(*db.briefs.c["outcomes", "configs"]).where(*_OF_STUDY)
_BRIEFS = select(db.briefs).where(
    db.briefs.c.case_id.in_(bindparam("cases", expanding=True)),
    db.briefs.c.class_id.in_(bindparam("kinds", expanding=True)),
)


class BriefTrial(NamedTuple):
    """A config's latest verdict and time."""

    config: Config
    config_json: str
    """As stored: cheap to compare, but equal configs may differ in the order of their knobs."""
    plan_id: str
    time_us: float | None
    status: Status
    checked: Depth
    check_id: str
    driver: str


@dataclass(frozen=True)
class Brief:
    """A study's trials by column, fastest first. Only those that are asked for become a `BriefTrial`."""

    configs: str = ""
    """A line of JSON for each trial."""
    plan_ids: Sequence[str] = ()
    times_us: Sequence[float | None] = ()
    ages: Sequence[int] = ()
    """Each trial's place in the order of the verdicts."""
    verdict_numbers: Sequence[int] = ()
    verdicts: Sequence[tuple[Status, Depth, str, str]] = ()
    """Each distinct status, depth, check and driver."""

    def trials(self) -> list[BriefTrial]:
        """Oldest verdict first."""
        return [self._trial(place) for place in sorted(range(len(self.ages)), key=self.ages.__getitem__)]

    def good(self, plan_id: str | None = None) -> Iterator[BriefTrial]:
        """The `ok` ones, of one Plan or of all."""
        places = range(len(self.plan_ids)) if plan_id is None else self._places(plan_id)
        return (one for one in map(self._trial, places) if one.status == "ok")

    def good_times_us(self, driver: str) -> dict[str, float]:
        """By Plan id. Of several configs with one Plan, the slowest counts."""
        counts = [status == "ok" and used == driver for status, _, _, used in self.verdicts]
        trials = zip(self.plan_ids, self.times_us, self.verdict_numbers, strict=True)
        return {plan_id: time_us for plan_id, time_us, number in trials if time_us and counts[number]}

    def _places(self, plan_id: str) -> Iterator[int]:
        place = -1
        for _ in range(self.plan_ids.count(plan_id)):
            yield (place := self.plan_ids.index(plan_id, place + 1))

    @cached_property
    def _lines(self) -> list[str]:
        return self.configs.split("\n")

    def _trial(self, place: int) -> BriefTrial:
        try:
            (config,) = parsed([text := self._lines[place]])
        except (ValueError, IndexError) as error:
            raise DatabaseError(f"a stored value is damaged: {error}") from None
        verdict = self.verdicts[self.verdict_numbers[place]]
        return BriefTrial(config, text, self.plan_ids[place], self.times_us[place], *verdict)


def read_briefs(
    connection: Connection, case_ids: Collection[str], class_ids: Collection[str]
) -> dict[str, dict[str, Brief]]:
    """By case id and then class id, in the order given. A study without trials has an empty one."""
    wanted = {"cases": list(case_ids), "kinds": list(class_ids)}
    rows: list[Any] = list(connection.execute(_BRIEFS, wanted).all())
    missing = {*product(case_ids, class_ids)} - {row[:2] for row in rows}
    rows += [(*study, *_derived(connection, *study)) for study in _studied(connection, missing)]
    found = {case_id: dict.fromkeys(class_ids, Brief()) for case_id in case_ids}
    for (case_id, class_id, _, configs), outcomes in zip(rows, parsed(row[2] for row in rows), strict=True):
        found[case_id][class_id] = Brief(configs, **outcomes)
    return found


def _studied(connection: Connection, pairs: Collection[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Those of these case and class ids that have a study."""
    studies = {study_id(*pair): pair for pair in pairs}
    for some in batches(list(studies), MAX_PARAMETERS):
        stored = connection.scalars(select(db.studies.c.id).where(db.studies.c.id.in_(some))).all()
        yield from (studies[study] for study in stored)


def _derived(connection: Connection, case_id: str, class_id: str) -> tuple[str, str]:
    """The columns `outcomes` and `configs`, from the study's trials."""
    rows: Sequence[Any] = connection.execute(_TRIALS, {"study": study_id(case_id, class_id)}).all()
    ages = sorted(range(len(rows)), key=lambda age: rows[age][2] or math.inf)
    rows = [rows[age] for age in ages]
    verdicts: dict[tuple[str, ...], int] = {}
    columns = {
        "plan_ids": [row[1] for row in rows],
        "times_us": [row[2] for row in rows],
        "ages": ages,
        "verdict_numbers": [verdicts.setdefault(row[3:], len(verdicts)) for row in rows],
        "verdicts": list(verdicts),
    }
    return json.dumps(columns, separators=(",", ":")), "\n".join([row[0] for row in rows])


def drop_brief(connection: Connection, case_id: str, class_id: str) -> None:
    """Until the next `refresh_brief`, readers derive it from the trials."""
    connection.execute(delete(db.briefs).where(*_OF_STUDY), {"case": case_id, "kind": class_id})


def refresh_brief(connection: Connection, case_id: str, class_id: str) -> bool:
    """Rewrites the study's row, and tells whether it changed."""
    outcomes, configs = _derived(connection, case_id, class_id)
    if connection.execute(_STORED, {"case": case_id, "kind": class_id}).first() == (outcomes, configs):
        return False
    drop_brief(connection, case_id, class_id)
    row = {"case_id": case_id, "class_id": class_id, "outcomes": outcomes, "configs": configs}
    connection.execute(insert(db.briefs), row)
    return True
