"""Verifies and times a standing winner again, and records what comes of it."""

import statistics

from tuner.nightly.regression import (
    Regression,
    baseline,
    failure_cause,
    needs_second_look,
    on_card,
    slowdown,
    slowdown_cause,
)
from tuner.search.steps import Step
from tuner.search.study import Study
from tuner.store.records import Winner


def recheck(study: Study, step: Step) -> Winner | Regression:
    """Takes a `recheck` step. After a regression the trials are outdated, so that the case is tuned again."""
    adapter, software = study.adapter, study.adapter.kind.software
    history = baseline(step.events, adapter, study.limits, adapter.protocol_for(study.entry.case))
    found = study.remeasure(step)
    if needs_second_look(history, found, software):
        found = study.remeasure(step, new_buffers=True)
    winner = found if isinstance(found, Winner) else None
    slower = slowdown(history, winner, software) if winner else None
    if winner and not slower:
        # A kept winner says that the study is decided, so an unfinished one is left to `tune`.
        if not winner.settled:
            study.announce("unsettled", winner)
        elif step.finished:
            study.announce("kept", winner)
        return winner

    assert step.previous and step.previous.winner
    if isinstance(found, Winner):
        assert slower is not None
        before_us, cause = slower.before_us, slowdown_cause(slower, verified=found.verified)
    else:
        before_us = statistics.median(earlier.time_us for earlier in history or [step.previous.winner])
        cause = failure_cause(found, was_verified=step.previous.winner.verified)
    regression = Regression(
        op=study.entry.op,
        case=study.entry.name,
        adapter=adapter.name,
        cause=cause,
        before_us=before_us,
        after_us=slower.after_us if slower else None,
        changed=study.changes_since((on_card(step.events, adapter) or [step.previous])[-1]),
    )
    study.raise_alarm("regressed" if winner else "revoked", winner or step.previous.winner, str(regression))
    return regression
