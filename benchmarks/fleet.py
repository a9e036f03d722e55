"""Four workers of two adapter classes drain a queue, while one is killed and the server restarts."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, func, select

from benchmarks.common import seconds
from benchmarks.kills import PATIENCE_S, contents, kill, small_spec, start
from benchmarks.record import Results
from tests.postgres import PASSWORD, Postgres
from tuner import Tuner
from tuner.service.fleet import LOST_AFTER_S
from tuner.service.fleet.status import FleetStatus, fleet_status
from tuner.service.fleet.tables import jobs
from tuner.store import schema as db
from tuner.store.database import Database

T = TypeVar("T")
# Mesa's software renderer is two adapter classes, one for each back end.
ADAPTERS = ("vulkan", "opengl")
KNOBS: Mapping[str, Sequence[object]] = {
    "WORKGROUP_SIZE": [64, 256],
    "VARIANT": ["scalar", "vec4"],
    "ITEMS": [1],
}
CONFIGS = 4
OUTAGE_S = 2


def wait_for(find: Callable[[], T | None], patience_s: float = PATIENCE_S) -> T:
    deadline = time.monotonic() + patience_s
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of it in {patience_s} s")
        time.sleep(0.02)
    return found


def status_of(database: Database) -> FleetStatus:
    return fleet_status(database, limit=10**6) or FleetStatus([], [], {})


def mid_job(database: Database) -> Sequence[int]:
    """The process ids of the workers whose running job has stored trials."""
    running = (
        select(db.workers.c.pid)
        .join_from(db.workers, jobs, jobs.c.worker_id == db.workers.c.id)
        .where(jobs.c.status == "doing", select(db.trials).filter_by(study_id=jobs.c.queueing_lock).exists())
    )
    return database.read(lambda connection: connection.scalars(running).all())


def freeze_mid_job(
    database: Database, workers: Sequence[subprocess.Popen[bytes]]
) -> subprocess.Popen[bytes] | None:
    """Suspends a worker that is in the middle of a job, if there is one."""
    for worker in workers:
        if worker.pid in mid_job(database):
            worker.send_signal(signal.SIGSTOP)
            # Time for the server to finish what it was last sent.
            time.sleep(0.2)
            if worker.pid in mid_job(database):
                return worker
            worker.send_signal(signal.SIGCONT)
    return None


@dataclass(frozen=True)
class Drill:
    seconds: float
    done: Counter[str]
    """Jobs by back end."""
    resumed: int
    trials: int
    faults: Mapping[str, int]


def drill(server: Postgres, folder: Path, job_count: int, lost_after_s: float) -> Drill:
    target, cases = server.new_database(), job_count // len(ADAPTERS)
    logs = [folder / f"worker-{number}.log" for number in range(4)]
    workers = [
        start("worker", "--adapter", adapter, "--lost-after", lost_after_s, "--db", target, log=log)
        for adapter, log in zip(ADAPTERS * 2, logs, strict=True)
    ]
    try:
        with (
            closing(Database(target)) as database,
            Tuner(target, spec=small_spec(folder, cases, KNOBS)) as tuner,
        ):
            wait_for(lambda: len(status_of(database).workers) == len(workers))
            began = time.monotonic()
            tuner.enqueue()

            def ended() -> int:
                counts = status_of(database).counts
                return counts["done"] + counts["parked"]

            wait_for(lambda: ended() >= job_count // 4)
            victim = wait_for(lambda: freeze_mid_job(database, workers))
            left, before = kill(victim, signal.SIGKILL), contents(target).row_ids
            wait_for(lambda: ended() >= job_count // 2)
            before |= contents(target).row_ids
            server.stop("immediate")
            time.sleep(OUTAGE_S)
            server.start()
            wait_for(lambda: ended() == job_count, PATIENCE_S + 10 * job_count)
            time_s, survivors = time.monotonic() - began, [w for w in workers if w is not victim]
            left += [child for worker in survivors for child in kill(worker, signal.SIGTERM)]

            status, after = status_of(database), contents(target)
            done = Counter(job.backend for job in status.jobs if job.state == "done")
            output = "".join(log.read_text() for log in logs)
            faults = {
                "not done": job_count - done.total(),
                "no winner": job_count - len(tuner.best()),
                "wrong class": database.read(_by_another_class),
                "lost": len(before - after.row_ids) + job_count * CONFIGS - after.trials.total(),
                "doubled": after.doubled,
                "children left": len(left),
                "workers that failed": sum(worker.returncode != 0 for worker in survivors),
                "tracebacks or passwords": output.count("Traceback") + output.count(PASSWORD),
            }
            if any(faults.values()):
                print(output, file=sys.stderr)
            resumed = sum(job.attempts > 1 for job in status.jobs)
            return Drill(time_s, done, resumed, after.trials.total(), faults)
    finally:
        for worker in workers:
            worker.kill()


def _by_another_class(connection: Connection) -> int:
    attempts = db.attempts.join(db.workers).join(db.instances).join(db.environments)
    wrong = (
        select(func.count())
        .select_from(attempts.join(jobs, jobs.c.id == db.attempts.c.job_id))
        .where(jobs.c.queue_name != db.environments.c.class_id)
    )
    return connection.execute(wrong).scalar_one()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100, help="an even number, 8 or more")
    parser.add_argument("--lost-after", type=float, default=LOST_AFTER_S)
    results = Results(parser, "benchmarks.fleet")
    options, server = results.options, Postgres()
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = drill(server, Path(folder), options.jobs, options.lost_after)
    finally:
        server.remove()
    figures = {
        "jobs done": found.done.total(),
        "by the wrong class": found.faults["wrong class"],
        "resumed": found.resumed,
        "trials stored": f"{found.trials} of {options.jobs * CONFIGS}",
        "lost": found.faults["lost"],
        "doubled": found.faults["doubled"],
    }
    results.add("fleet", list(figures), [list(figures.values())])
    print(f"It took {seconds(found.seconds)}.", file=sys.stderr)
    sys.exit(", ".join(f"{fault}: {count}" for fault, count in found.faults.items() if count) or 0)


if __name__ == "__main__":
    main()
