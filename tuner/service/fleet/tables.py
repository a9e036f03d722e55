"""The columns of Procrastinate's tables that are read here. Only Procrastinate writes to them."""

from sqlalchemy import JSON, BigInteger, Connection, DateTime, String, column, func, select, table
from sqlalchemy.dialects.postgresql import ENUM

TASK = "tuner.maintain"

_STATUS = ENUM(
    *("todo", "doing", "succeeded", "failed", "cancelled", "aborting", "aborted"),
    name="procrastinate_job_status",
)
# A job's queue is its adapter class's id, and its queueing lock is its study's id.
jobs = table(
    "procrastinate_jobs",
    column("id", BigInteger),
    column("task_name", String),
    column("queue_name", String),
    column("queueing_lock", String),
    column("args", JSON),
    column("status", _STATUS),
    column("worker_id", BigInteger),
)
heartbeats = table(
    "procrastinate_workers", column("id", BigInteger), column("last_heartbeat", DateTime(timezone=True))
)
# The database may hold another program's jobs too.
OURS = jobs.c.task_name == TASK
OPEN = jobs.c.status.in_(("todo", "doing"))


def has_queue(connection: Connection) -> bool:
    return connection.scalar(select(func.to_regclass(jobs.name))) is not None
