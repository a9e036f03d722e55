"""The command for cron."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.app import AdapterText, AsJson, Db, Kernels, Specs, app, open_tuner
from tuner.cli.output import show, show_json

if TYPE_CHECKING:
    from tuner.service.nightly import Summary

REGRESSION_STATUS = 3


def show_summary(summary: Summary) -> None:
    counts = {
        "tuned": summary.tuned,
        "checked": summary.checked,
        "with a new winner": summary.new_winners,
        "regressed": summary.regressions,
        "failed": summary.failures,
        "skipped": [problem for problem in summary.problems if problem.skipped],
        "not judged on a busy card": summary.unsettled,
        "left for next time": summary.postponed,
    }
    show(
        f"{summary.adapter}: {', '.join(f'{len(c)} {what}' for what, c in counts.items() if c) or 'nothing to do'}"
    )
    for regression in summary.regressions:
        show(f"  {regression.op}/{regression.case}: regression: {regression}")
    for problem in summary.failures:
        show(f"  {problem}")


@app.command()
def nightly(
    spec: Specs = None,
    kernel: Kernels = None,
    adapter: AdapterText = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time for the whole night.")
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Tune what is new or stale, time the winners again, and report regressions."""
    with open_tuner(db, spec, kernel, quiet=True) as tuner:
        summaries = tuner.nightly(adapter=adapter, budget_s=budget)
    if as_json:
        show_json([summary.to_json() for summary in summaries])
    else:
        for summary in summaries:
            show_summary(summary)
    if any(summary.failures for summary in summaries):
        raise typer.Exit(1)
    raise typer.Exit(REGRESSION_STATUS if any(summary.regressions for summary in summaries) else 0)
