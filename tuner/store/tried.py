"""What a study tried, in order."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Text, cast, select

from tuner.model.case import Config
from tuner.model.plan import Limits
from tuner.store import schema as db
from tuner.store.judged import IN_STUDY
from tuner.store.records import EXCLUDED, study_id
from tuner.store.rows import parsed

_JSON = db.trials.c.config, db.plans.c.content["features"], db.plans.c.content["limits"]
_TRIED = (
    select(*db.verdicts.c["id", "run_id", "environment_id", "trial_id", "plan_id"])
    .add_columns(*(cast(column, Text) for column in _JSON))
    .select_from(db.trials.join(db.verdicts).join(db.plans))
    .where(IN_STUDY, db.verdicts.c.status != EXCLUDED)
    .order_by(db.verdicts.c.id)
)


class Tried(NamedTuple):
    """One verdict on a config, with what its Plan needs."""

    id: str
    """Ids tell the order, also against events."""
    run_id: str
    environment_id: str
    trial_id: str
    plan_id: str
    config: Config
    features: Sequence[str]
    limits: Limits


def read_tried(connection: Connection, case_id: str, class_id: str) -> list[Tried]:
    rows = connection.execute(_TRIED, {"study": study_id(case_id, class_id)}).all()
    values = parsed(text for row in rows for text in row[-3:])
    return [Tried._make((*row[:-3], *values[3 * n : 3 * n + 3])) for n, row in enumerate(rows)]
