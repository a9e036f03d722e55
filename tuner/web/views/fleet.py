"""The fleet, adapter class by adapter class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.model.adapter import AdapterClass
from tuner.service.fleet.status import JobStatus, State, WorkerStatus, count_jobs, fleet_status
from tuner.store.query import Query
from tuner.web.paging import Page, Window


@dataclass(frozen=True)
class Crew:
    """The workers and the jobs of one adapter class."""

    adapter: AdapterClass
    workers: Sequence[WorkerStatus]
    counts: Counter[State]

    @property
    def stranded(self) -> int:
        """The open jobs, if no worker is left to do them."""
        return (
            0 if any(one.alive for one in self.workers) else self.counts["waiting"] + self.counts["running"]
        )

    @property
    def troubled(self) -> bool:
        return bool(self.stranded or self.counts["parked"] or not all(one.alive for one in self.workers))


@dataclass(frozen=True)
class Job:
    status: JobStatus
    case_id: str | None
    """None until it has a study."""
    abandoned: bool
    """Whether it counts as running, but its worker is lost."""


@dataclass(frozen=True)
class Fleet:
    counts: Mapping[State, int]
    crews: Sequence[Crew]
    """Those in trouble first."""
    jobs: Page[Job]

    @property
    def lost(self) -> int:
        return sum(not worker.alive for crew in self.crews for worker in crew.workers)


def fleet(query: Query, window: Window) -> Fleet | None:
    """None where the database has no queue."""
    status = fleet_status(query.database, limit=window.limit, offset=window.offset)
    if status is None:
        return None
    counts, snapshot = query.database.read(count_jobs), query.snapshot()
    crews = [
        Crew(kind, workers, counts[kind.id])
        for kind in snapshot.classes.values()
        if (workers := [one for one in status.workers if one.class_id == kind.id]) or counts[kind.id]
    ]
    crews.sort(key=lambda crew: (not crew.troubled, crew.adapter.name.casefold()))
    case_ids = {name: listing.case_id for name, listing in snapshot.listings.items()}
    studied = query.studied({case_ids.get((job.op, job.case), "") for job in status.jobs})
    dropped = {(worker.class_id, worker.case) for worker in status.workers if not worker.alive}

    def listed(job: JobStatus) -> Job:
        case_id = case_ids.get((job.op, job.case))
        abandoned = job.state == "running" and (job.class_id, f"{job.op}/{job.case}") in dropped
        return Job(job, case_id if (case_id, job.class_id) in studied else None, abandoned)

    jobs = Page(list(map(listed, status.jobs)), status.total, window.limit, window.offset)
    return Fleet(status.counts, crews, jobs)
