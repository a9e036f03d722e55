"""A job's way through the queue. Each step is for one transaction, and is harmless to run twice."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from procrastinate.jobs import Job, Status
from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from tuner.model.adapter import Adapter
from tuner.service.fleet.connector import manager, result_of
from tuner.service.fleet.status import JobStatus, read_jobs
from tuner.service.fleet.tables import OPEN, OURS, TASK, heartbeats, jobs
from tuner.store import schema as db
from tuner.store.database import add_missing
from tuner.store.records import now

MAX_FAILURES = 3
Outcome = Literal["done", "failed", "lost", "stopped"]
"""`lost`: its worker went silent. `stopped`: its worker was asked to stop, which is not the job's fault."""


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    error: str | None = None


def register(connection: Connection, adapter: Adapter, worker_id: int | None = None) -> int:
    """The card's worker id: the one it has, unless it was silent for so long that it was forgotten."""
    if worker_id and connection.scalar(select(heartbeats.c.id).filter_by(id=worker_id)):
        return worker_id
    worker_id = result_of(manager(connection).register_worker())
    about = {"instance_id": adapter.instance_id, "pid": os.getpid(), "started_at": now()}
    connection.execute(insert(db.workers), {"id": worker_id, **about})
    return worker_id


def open_jobs(connection: Connection, class_id: str) -> dict[str, int]:
    """How many of a class's jobs are `todo`, and how many `doing`."""
    counts = select(jobs.c.status, func.count()).where(OURS, OPEN, jobs.c.queue_name == class_id)
    return {row[0]: row[1] for row in connection.execute(counts.group_by(jobs.c.status))}


def begin(connection: Connection, class_id: str, worker_id: int) -> Job | None:
    queue = manager(connection)
    # The server may have given this worker a job, and gone down before the answer arrived.
    job = next(iter(queue.list_jobs(status="doing", worker_id=worker_id)), None)
    if job := job or result_of(queue.fetch_job([class_id], worker_id)):
        attempt = {"job_id": job.id, "number": job.attempts + 1, "worker_id": worker_id, "started_at": now()}
        add_missing(connection, db.attempts, [attempt])
    return job


def _attempt(job: Job) -> ColumnElement[bool]:
    return (db.attempts.c.job_id == job.id) & (db.attempts.c.number == job.attempts + 1)


def outcome(connection: Connection, job: Job) -> Outcome | None:
    """Of the attempt that `job` was fetched for. None while it runs."""
    found: Outcome | None = connection.scalar(select(db.attempts.c.outcome).where(_attempt(job)))
    return found


def end(connection: Connection, job: Job, ending: Ending, retry_after_s: float = 0) -> JobStatus | None:
    """Only the first to end an attempt moves its job. Others, such as a worker taken for lost, get None."""
    assert job.id is not None
    values = {"outcome": ending.outcome, "error": ending.error, "regression": _regression(connection, job)}
    close = update(db.attempts).where(_attempt(job), db.attempts.c.outcome.is_(None)).values(values)
    if connection.execute(close).rowcount:
        queue, failed = manager(connection), db.attempts.c.outcome.in_(("failed", "lost"))
        failures = connection.execute(select(func.count()).where(db.attempts.c.job_id == job.id, failed))
        if ending.outcome == "done":
            result_of(queue.finish_job(job, Status.SUCCEEDED, delete_job=False))
        elif failures.scalar_one() >= MAX_FAILURES:
            result_of(queue.finish_job(job, Status.FAILED, delete_job=False))
        else:
            # By the server's clock, which is the one that the time is compared with.
            retry_at = connection.execute(select(func.now())).scalar_one() + timedelta(seconds=retry_after_s)
            result_of(queue.retry_job(job, retry_at))
    elif ending.outcome == "lost" or outcome(connection, job) != ending.outcome:
        return None
    return next(iter(read_jobs(connection, jobs.c.id == job.id)), None)


def _regression(connection: Connection, job: Job) -> str | None:
    """From the study's events, which outlive a worker that found one and then died."""
    event = db.events.c
    found = (
        select(event.note)
        .select_from(
            db.attempts.join(db.workers).join(db.events, event.instance_id == db.workers.c.instance_id)
        )
        .where(_attempt(job), event.study_id == job.queueing_lock, event.at >= db.attempts.c.started_at)
        .where(event.kind.in_(("regressed", "revoked")))
    )
    note: str | None = connection.scalar(found.order_by(event.id).limit(1))
    return note


def recover(connection: Connection, lost_after_s: float) -> list[JobStatus]:
    """Ends the attempts of silent workers, of any adapter class."""
    stalled = manager(connection).get_stalled_jobs(task_name=TASK, seconds_since_heartbeat=lost_after_s)
    ending = Ending("lost", "its worker died, or lost the database")
    # In one order, so that two workers that do this at once cannot deadlock.
    ordered = sorted(result_of(stalled), key=lambda job: job.id or 0)
    return [status for job in ordered if (status := end(connection, job, ending))]
