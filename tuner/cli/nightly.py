"""The command for cron."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.app import AdapterText, AsJson, Db, Kernels, Specs, app, open_tuner
from tuner.cli.database import Discreet
from tuner.cli.output import show, show_json
from tuner.model.adapter import DEFAULT_ENGINE, title
from tuner.model.display import UNVERIFIED, name_under

if TYPE_CHECKING:
    from tuner.nightly.night import Summary
    from tuner.service.fleet.enqueue import Queued

REGRESSION_STATUS = 3


def status_for(*, failed: bool, regressed: bool) -> int:
    return 1 if failed else REGRESSION_STATUS if regressed else 0


def show_queued(night: Queued) -> None:
    already = f", {night.already_queued} already queued" if night.already_queued else ""
    unmanned = "" if night.workers else "; no worker is running"
    show(f"{title(night.adapter, night.backend, night.engine)}: {night.queued} queued{already}{unmanned}")
    for job in night.regressions:
        show(f"  {job.op}/{job.case}: regression on {job.host}: {job.regression}")
    for job in night.parked:
        show(f"  {job.op}/{job.case}: parked: {job.error}")


def _first_line(text: str) -> str:
    """A compiler's message runs to many lines, which `tuner trials --json` has."""
    first, _, rest = text.partition("\n")
    return f"{first} ..." if rest else first


def show_summary(summary: Summary) -> None:
    counts: dict[str, Sized] = {
        "tuned": summary.tuned,
        "checked": summary.checked,
        "with a new winner": summary.new_winners,
        "not verified": summary.unverified,
        "regressed": summary.regressions,
        "failed": summary.failures,
        "skipped": [problem for problem in summary.problems if problem.skipped],
        "not judged on a busy GPU": summary.unsettled,
        "left for next time": summary.postponed,
    }
    done = ", ".join(f"{len(cases)} {what}" for what, cases in counts.items() if cases)
    show(f"{name_under(summary.adapter, summary.engine)}: {done or 'nothing to do'}")
    for regression in summary.regressions:
        brief = replace(regression, cause=_first_line(regression.cause))
        show(f"  {brief.op}/{brief.case}: regression: {brief}")
    for name in summary.unverified:
        show(f"  {name}: {UNVERIFIED}")
    for problem in summary.failures:
        show(f"  {problem}")
    if summary.error:
        show(f"  stopped: {summary.error}")


@app.command(cls=Discreet)
def nightly(
    spec: Specs = None,
    kernel: Kernels = None,
    adapter: AdapterText = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="wgpu|dawn|chrome", help="Default: wgpu; with --enqueue, every engine."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The time for the night; with --enqueue, for each job."),
    ] = None,
    enqueue: Annotated[bool, typer.Option("--enqueue", help="Queue the work for `tuner worker`.")] = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Tune what is new or stale, time the winners again, and report regressions."""
    tuner = open_tuner(db, spec, kernel, quiet=True)
    if enqueue:
        nights = tuner.enqueue(adapter=adapter, engine=engine, budget_s=budget)
        if as_json:
            show_json([night.to_json() for night in nights])
        else:
            for night in nights:
                show_queued(night)
        failed = any(night.parked for night in nights)
        tuner.exit(status_for(failed=failed, regressed=any(night.regressions for night in nights)))
    with tuner:
        summaries = tuner.nightly(adapter=adapter, engine=engine or DEFAULT_ENGINE, budget_s=budget)
    if as_json:
        show_json([summary.to_json() for summary in summaries])
    else:
        for summary in summaries:
            show_summary(summary)
    failed = any(summary.failures or summary.error for summary in summaries)
    tuner.exit(status_for(failed=failed, regressed=any(summary.regressions for summary in summaries)))
