"""The join of each trial with its latest verdict."""

from sqlalchemy import bindparam, select

from tuner.store import schema as db
from tuner.store.records import EXCLUDED

IN_STUDY = db.trials.c.study_id == bindparam("study")
_newer = db.verdicts.alias()
_LATEST_VERDICT = (
    select(_newer.c.id)
    .where(_newer.c.trial_id == db.trials.c.id, _newer.c.status != EXCLUDED)
    .order_by(_newer.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
JUDGED = db.trials.join(db.verdicts, db.verdicts.c.id == _LATEST_VERDICT).join(db.environments)
