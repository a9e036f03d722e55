"""Kills `tuner study` at random moments, on both databases, and checks what each kill leaves behind."""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import Connection, create_engine, select

from benchmarks.record import Results
from tests.postgres import Postgres
from tuner import Tuner
from tuner.store import schema as db
from tuner.store.location import database_url

PROGRESS = re.compile(r"^(\S+): (\d+)/\d+ trials", re.MULTILINE)
PATIENCE_S = 600
CHILD_EXIT_S = 10


def small_spec(
    folder: Path, cases: int, knobs: Mapping[str, Sequence[object]], dtype: str = "float32"
) -> Path:
    """Cases of Exp named small-0, small-1 and so on."""

    def case(number: int) -> dict[str, Any]:
        tensor = {"dtype": dtype, "shape": [1000 + number]}
        return {"name": f"small-{number}", "inputs": {"x": tensor}, "outputs": {"y": tensor}}

    path = folder / "Exp.json"
    path.write_text(json.dumps({"tunableSpace": knobs, "cases": [case(number) for number in range(cases)]}))
    return path


def start(*arguments: object, log: Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    """`tuner` in a process group of its own, as a shell would run it, with all its output in `log`."""
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "tuner", *map(str, arguments)],
            stdout=output,
            stderr=output,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )


def kill(process: subprocess.Popen[bytes], number: signal.Signals) -> list[psutil.Process]:
    """Signals the group, as Ctrl-C does, and gives the children that outlive the process."""
    children = []
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        # Held still, so that no child is started between the listing and the signal.
        parent = psutil.Process(process.pid)
        parent.suspend()
        children = parent.children(recursive=True)
        os.killpg(process.pid, number)
        parent.resume()
    process.wait(PATIENCE_S)
    deadline = time.monotonic() + CHILD_EXIT_S
    while (children := list(filter(_running, children))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return children


def _running(child: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Contents:
    """What a database holds of its trials."""

    row_ids: frozenset[str] = frozenset()
    trials: Counter[str] = field(default_factory=Counter)
    """How many each case has finished: timed, or failed."""
    doubled: int = 0
    """Trials that were screened more than once."""


def contents(target: str) -> Contents:
    def read(connection: Connection) -> Contents:
        if not connection.dialect.has_table(connection, db.trials.name):
            return Contents()
        timed = db.measurements.c
        screened = Counter(connection.scalars(select(timed.trial_id).filter_by(stage="screen")))
        failed = connection.scalars(select(db.verdicts.c.trial_id).where(db.verdicts.c.status != "ok"))
        finished = {*screened, *failed}
        named = db.trials.join(db.studies).join(db.cases).join(db.case_names)
        names = connection.execute(select(db.trials.c.id, db.case_names.c.name).select_from(named).distinct())
        trials = Counter(name for trial, name in names if trial in finished)
        tables = (db.trials, db.verdicts, db.measurements, db.events)
        row_ids = frozenset(key for one in tables for key in connection.scalars(select(one.c.id)))
        return Contents(row_ids, trials, sum(times > 1 for times in screened.values()))

    # Not through `Database`, which would make the tables that a killed first run left unmade.
    engine = create_engine(database_url(target))
    try:
        with engine.connect() as connection:
            return read(connection)
    finally:
        engine.dispose()


class Drill:
    """One command on one database, killed any number of times. `tally` counts kills, and what went wrong."""

    def __init__(self, target: str, spec: Path, tally: Counter[str]) -> None:
        self._target, self._tally, self._log = target, tally, spec.with_name("log")
        self._arguments = ("study", "--all", "--spec", spec, "--db", target)
        self._cases = len(json.loads(spec.read_text())["cases"])
        self.before = Contents()

    def run(self, number: signal.Signals, due: Callable[[float, str], bool]) -> bool:
        """Sends the signal once `due(seconds, output)`. False if the command got to its end before that."""
        process, began, tally = start(*self._arguments, log=self._log), time.monotonic(), self._tally
        while process.poll() is None and not due(time.monotonic() - began, self._log.read_text()):
            time.sleep(0.002)
        lines_then = len(PROGRESS.findall(self._log.read_text()))
        left = kill(process, number) if process.poll() is None else []
        output, after = self._log.read_text(), contents(self._target)
        killed = process.returncode != 0
        reported = Counter({name: int(done) for name, done in PROGRESS.findall(output)})
        faults = {
            "lost": (reported - after.trials).total() + len(self.before.row_ids - after.row_ids),
            "doubled": after.doubled - self.before.doubled,
            "children left": len(left),
            "tracebacks": "Traceback" in output and not _python_was_starting(output),
            "failed": killed
            and process.returncode not in (-number, 128 + number)
            and "Traceback" not in output,
            "ignored": not killed and len(PROGRESS.findall(output)) > lines_then + 1,
            "no winner": not killed and self._winners() != self._cases,
        }
        if any(faults.values()):
            print(f"{number.name}, status {process.returncode}: {faults}\n{output}", file=sys.stderr)
        tally.update(faults)
        tally["kills"] += killed
        tally["after a trial"] += killed and bool(after.trials)
        tally["while Python started"] += "Traceback" in output and _python_was_starting(output)
        tally["studies completed"] += not killed
        self.before = after
        return killed

    def finish(self) -> None:
        self.run(signal.SIGKILL, lambda seconds, output: seconds > PATIENCE_S)

    def _winners(self) -> int:
        with Tuner(self._target) as tuner:
            return sum(bool(result.verified and result.complete) for result in tuner.query().best())


def _python_was_starting(output: str) -> bool:
    """Whether the interrupt came while Python started or found the package, before any handler can exist."""
    entry = r"(__main__|__init__|errors|lazy|version|cli/__init__)\.py"
    ours = re.findall(r'File ".*/tuner/(.*)", line \d+, in (.*)', output)
    return (
        all(re.fullmatch(entry, file) and where != "main" for file, where in ours) and "typer" not in output
    )


FAULTS = ("lost", "doubled", "children left", "tracebacks", "failed", "ignored", "no winner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    results = Results(parser, "benchmarks.kills")
    options = results.options
    # A shell starts background jobs with SIGINT ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    draw, numbers, server, rows = random.Random(options.seed), count(), Postgres(), []
    try:
        with tempfile.TemporaryDirectory() as folder:
            spec = small_spec(Path(folder), 2, {"WORKGROUP_SIZE": [32, 64, 128, 256]})
            makers = {"SQLite": lambda: f"{folder}/{next(numbers)}.db", "PostgreSQL": server.new_database}
            for kind, new_database in makers.items():
                for number in (signal.SIGINT, signal.SIGKILL):
                    tally = _series(new_database, spec, number, -(-options.kills // 4), draw)
                    rows.append((kind, number.name, tally))
                    print(kind, number.name, dict(tally), file=sys.stderr)
    finally:
        server.remove()
    columns = ("kills", "after a trial", "while Python started", "studies completed", *FAULTS)
    results.add(
        "kills",
        ("database", "signal", *columns),
        [(*row, *(tally[c] for c in columns)) for *row, tally in rows],
    )
    sys.exit(any(tally[fault] for *_, tally in rows for fault in FAULTS))


def _series(
    new_database: Callable[[], str], spec: Path, number: signal.Signals, kills: int, draw: random.Random
) -> Counter[str]:
    """Each kill comes at a uniformly random moment of the time that the whole command takes."""
    began, tally = time.monotonic(), Counter[str]()
    Drill(new_database(), spec, Counter()).finish()
    whole_s = time.monotonic() - began

    def after(delay_s: float) -> Callable[[float, str], bool]:
        return lambda seconds, output: seconds >= delay_s

    while tally["kills"] < kills:
        drill = Drill(new_database(), spec, tally)
        while drill.run(number, after(draw.uniform(0, whole_s))):
            if tally["kills"] == kills:
                drill.finish()
                break
    return tally


if __name__ == "__main__":
    main()
