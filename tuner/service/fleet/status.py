"""The fleet's workers and jobs, for `tuner fleet` and the pages. It needs no Procrastinate.

Heartbeats and jobs do not change the database's revision, so do not put this behind `Query.cached`.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from sqlalchemy import ARRAY, BigInteger, ColumnElement, Connection, any_, case, func, literal, select

from tuner.model.adapter import title
from tuner.model.display import UNVERIFIED
from tuner.model.results import Record
from tuner.service.fleet import LOST_AFTER_S
from tuner.service.fleet.tables import OURS, has_queue, heartbeats, jobs
from tuner.store import schema as db
from tuner.store.database import Database

State = Literal["running", "parked", "waiting", "done", "cancelled"]
"""In the order in which jobs are listed."""
_STATES: Mapping[str, State] = {
    "doing": "running",
    "failed": "parked",
    "todo": "waiting",
    "succeeded": "done",
}
_PLACES = db.workers.join(db.instances)


@dataclass(frozen=True)
class WorkerStatus(Record):
    """One card of one `tuner worker`."""

    id: int
    host: str
    card: int
    pid: int
    adapter: str
    backend: str
    engine: str
    class_id: str
    driver: str
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    case: str | None
    """What it is working on, as Op/name."""

    @property
    def activity(self) -> str:
        return (self.case or "idle") if self.alive else "silent"


@dataclass(frozen=True)
class JobStatus(Record):
    id: int
    op: str
    case: str
    adapter: str
    backend: str
    engine: str
    class_id: str
    state: State
    attempts: int
    """How often a worker has begun it."""
    host: str | None
    """Of the latest attempt, as is `started_at`."""
    started_at: datetime | None
    error: str | None
    """Why the last attempt that ended failed. For a job that is done: why the adapter skipped the case."""
    regression: str | None
    unverified: bool = False
    """Whether it is done, with a winner whose kernel has no reference."""

    @property
    def verdict(self) -> str:
        """The state, with all that a reader should know of it."""
        regression = self.regression and f"regression: {self.regression}"
        return "; ".join(filter(None, [self.state, UNVERIFIED * self.unverified, self.error, regression]))

    def __str__(self) -> str:
        return f"{self.op}/{self.case} on {title(self.adapter, self.backend, self.engine)}"


@dataclass(frozen=True)
class FleetStatus:
    workers: Sequence[WorkerStatus]
    jobs: Sequence[JobStatus]
    """One page of them: by state, then newest first."""
    counts: Mapping[State, int]
    """Of all jobs, with every state present."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "workers": [worker.to_json() for worker in self.workers],
            "jobs": [job.to_json() for job in self.jobs],
            "counts": dict(self.counts),
        }


def fleet_status(database: Database, *, limit: int = 100, offset: int = 0) -> FleetStatus | None:
    """None where the database has no queue."""

    def read(connection: Connection) -> FleetStatus | None:
        if not has_queue(connection):
            return None
        by_class = count_jobs(connection).values()
        counts = {state: sum(one[state] for one in by_class) for state in get_args(State)}
        page = read_jobs(connection, limit=limit, offset=offset)
        return FleetStatus(read_workers(connection), page, counts)

    return None if database.is_sqlite else database.read(read)


def count_jobs(connection: Connection) -> defaultdict[str, Counter[State]]:
    """By class id."""
    queue, counts = jobs.c.queue_name, defaultdict[str, Counter[State]](Counter)
    by_status = select(queue, jobs.c.status, func.count()).where(OURS).group_by(queue, jobs.c.status)
    for class_id, status, count in connection.execute(by_status):
        counts[class_id][_STATES.get(status, "cancelled")] += count
    return counts


def read_workers(connection: Connection) -> list[WorkerStatus]:
    label = func.concat(jobs.c.args["op"].as_string(), "/", jobs.c.args["case"].as_string())
    busy = select(label).where(jobs.c.worker_id == db.workers.c.id, jobs.c.status == "doing")
    rows = connection.execute(
        select(
            *db.workers.c["id", "pid", "started_at"],
            *db.instances.c["host", "card"],
            db.classes.c.name.label("adapter"),
            *db.classes.c["backend", "engine"],
            *db.environments.c["class_id", "driver"],
            func.timezone("UTC", heartbeats.c.last_heartbeat, type_=db.UtcTime).label("heartbeat_at"),
            (func.extract("epoch", func.now() - heartbeats.c.last_heartbeat) < LOST_AFTER_S).label("alive"),
            busy.limit(1).scalar_subquery().label("case"),
        )
        .select_from(_PLACES.join(db.environments).join(db.classes))
        .join(heartbeats, heartbeats.c.id == db.workers.c.id)
        .order_by(db.instances.c.host, db.instances.c.card, db.workers.c.id)
    )
    return [WorkerStatus(**row._asdict()) for row in rows]


def read_jobs(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[JobStatus]:
    rank = case(*((jobs.c.status == status, n) for n, status in enumerate(_STATES)), else_=len(_STATES))
    rows = connection.execute(
        select(
            *jobs.c["id", "status", "queue_name"],
            *(jobs.c.args[key].as_string().label(key) for key in ("op", "case")),
            *db.classes.c["name", "backend", "engine"],
        )
        .join_from(jobs, db.classes, db.classes.c.id == jobs.c.queue_name)
        .where(OURS, *conditions)
        .order_by(rank, jobs.c.id.desc())
        .limit(limit)
        .offset(offset)
    ).all()
    tries = defaultdict(list)
    for attempt in connection.execute(
        select(db.attempts, db.instances.c.host)
        .select_from(db.attempts.join(_PLACES))
        .where(db.attempts.c.job_id == any_(literal([row.id for row in rows], ARRAY(BigInteger))))
        .order_by(db.attempts.c.number.desc())
    ):
        tries[attempt.job_id].append(attempt)
    return [_job(row, tries[row.id]) for row in rows]


def _job(row: Any, tries: Sequence[Any]) -> JobStatus:
    """`tries` are its attempts, newest first."""
    remark = next((attempt.error for attempt in tries if attempt.outcome), None)
    return JobStatus(
        id=row.id,
        op=row.op,
        case=row.case,
        adapter=row.name,
        backend=row.backend,
        engine=row.engine,
        class_id=row.queue_name,
        state=_STATES.get(row.status, "cancelled"),
        attempts=len(tries),
        host=tries[0].host if tries else None,
        started_at=tries[0].started_at if tries else None,
        error=None if remark == UNVERIFIED else remark,
        unverified=remark == UNVERIFIED,
        regression=next((attempt.regression for attempt in tries if attempt.regression), None),
    )
