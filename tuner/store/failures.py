"""The Plans that are known to fail, which no guess may offer."""

from collections.abc import Collection

from sqlalchemy import select

from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.records import Verdict


def failed_plans(
    database: Database, studies: Collection[str], environment_id: str | None
) -> dict[str, Verdict]:
    """By Plan id. A failure holds until the Plan passes that study's hard inputs in this environment."""
    columns = db.verdicts.c["plan_id", "environment_id", "status", "depth", "detail"]
    query = select(*columns, db.trials.c.study_id).join(db.trials).where(db.trials.c.study_id.in_(studies))
    found: dict[tuple[str, str], Verdict] = {}
    for row in database.read(lambda connection: connection.execute(query.order_by(db.verdicts.c.at)).all()):
        verdict = Verdict(row.status, row.depth, detail=row.detail)
        if verdict.failed:
            found[row.study_id, row.plan_id] = verdict
        elif row.depth != "data" and row.environment_id == environment_id:
            found.pop((row.study_id, row.plan_id), None)
    return {plan_id: verdict for (_, plan_id), verdict in found.items()}
