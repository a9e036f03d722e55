"""The fleet's commands. `nightly --enqueue` is with `nightly`."""

import signal
from typing import Annotated

import typer

from tuner.cli.app import AdapterText, AsJson, Db, Engine, Kernels, app, open_tuner
from tuner.cli.database import Discreet
from tuner.cli.nightly import status_for
from tuner.cli.output import say, show, show_json, show_table
from tuner.errors import TunerError
from tuner.model.adapter import DEFAULT_ENGINE, driven_by
from tuner.model.display import age
from tuner.service.fleet import LOST_AFTER_S


@app.command(cls=Discreet)
def worker(
    kernel: Kernels = None,
    adapter: AdapterText = None,
    engine: Engine = DEFAULT_ENGINE,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once no job is waiting or running.")] = False,
    lost_after: Annotated[
        float, typer.Option(metavar="SECONDS", help="Take a worker for dead once it is silent this long.")
    ] = LOST_AFTER_S,
    db: Db = None,
) -> None:
    """Take the queued jobs for this machine's adapters."""
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGTERM, on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)
    with open_tuner(db, kernel=kernel, quiet=True) as tuner:
        shift = tuner.work(adapter=adapter, engine=engine, drain=drain, lost_after_s=lost_after)
    say(f"{shift.done} done, {len(shift.regressions)} regressed, {len(shift.parked)} parked")
    if not shift.interrupted:
        tuner.exit(status_for(failed=bool(shift.parked), regressed=bool(shift.regressions)))


@app.command(cls=Discreet)
def fleet(
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="The most jobs to list.")] = 20,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List the fleet's workers and jobs."""
    from tuner.service.fleet.status import fleet_status

    with open_tuner(db) as tuner:
        database = tuner.query().database
        status = fleet_status(database, limit=limit)
    if status is None:
        raise TunerError(f"{database.name} has no job queue; on PostgreSQL, `tuner db upgrade` adds it")
    if as_json:
        return show_json(status.to_json())
    workers = [
        (
            w.host,
            w.adapter,
            driven_by(w.backend, w.engine),
            str(w.card),
            f"{age(w.heartbeat_at)} ago",
            w.activity,
        )
        for w in status.workers
    ]
    if workers:
        show_table(("host", "adapter", "back end", "GPU", "heartbeat", "doing"), workers)
        show("")
    if status.jobs:
        show_table(
            ("job", "case", "adapter", "back end", "attempts", "state"),
            (
                (
                    str(j.id),
                    f"{j.op}/{j.case}",
                    j.adapter,
                    driven_by(j.backend, j.engine),
                    str(j.attempts),
                    j.verdict.partition("\n")[0],
                )
                for j in status.jobs
            ),
        )
        show("")
    counts = ", ".join(f"{count} {state}" for state, count in status.counts.items() if count)
    show(f"workers: {sum(w.alive for w in status.workers)}; jobs: {counts or 'none'}")
