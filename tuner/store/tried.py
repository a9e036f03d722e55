"""The order in which a study tried its configs."""

from sqlalchemy import Connection, Text, cast, func, select

from tuner.model.case import Config
from tuner.store import schema as db
from tuner.store.judged import IN_STUDY
from tuner.store.records import study_id
from tuner.store.rows import parsed

_TRIED = (
    select(db.environments.c.driver, cast(db.trials.c.config, Text))
    .select_from(db.trials.join(db.verdicts).join(db.environments))
    .where(IN_STUDY)
    .group_by(db.trials.c.id, db.environments.c.driver)
    .order_by(func.min(db.verdicts.c.id))
)


def read_tried(connection: Connection, case_id: str, class_id: str) -> list[tuple[str, Config]]:
    """Each config once for each driver, by its first verdict there."""
    rows = connection.execute(_TRIED, {"study": study_id(case_id, class_id)}).all()
    return list(zip((row[0] for row in rows), parsed(row[1] for row in rows), strict=True))
