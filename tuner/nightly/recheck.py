"""Verifies and times a standing winner again, and tells a regression from noise."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.measure.bench import Candidate
from tuner.measure.stats import slower_than_history
from tuner.search import finals
from tuner.search.study import Study
from tuner.store.history import changes
from tuner.store.machines import Software
from tuner.store.records import Event, Winner
from tuner.store.standings import WINS
from tuner.version import CHECKER_VERSION

# Runs on one GPU differ by a percent or two. A CPU shares its cores with everything else.
MARGIN = {False: 0.05, True: 0.5}
# Where its buffers lie moves a small kernel, and its floor with it, by up to this much.
PLACEMENT_US = 0.4
HISTORY = 7


@dataclass(frozen=True)
class Regression:
    op: str
    case: str
    adapter: str
    cause: str
    before_us: float
    after_us: float | None
    """None where the winner no longer verifies."""
    changed: Sequence[str]

    def __str__(self) -> str:
        return f"{self.cause}; changed: {', '.join(self.changed) or 'nothing'}"


def _telling(winner: Winner) -> bool:
    """Whether its time can be compared with those of other nights."""
    return winner.settled and not winner.throttled


def _history(study: Study) -> list[Event]:
    """This card's settled results since its baseline was last set, even under an earlier driver."""
    adapter, history = study.session.run.adapter, list[Event]()
    for event in study.stored.events:
        mine = (event.host, event.card, event.limits) == (adapter.host, adapter.card, study.options.limits)
        new_software = history and event.environment_id != history[0].environment_id and event.kind == "kept"
        sound = event.winner and _telling(event.winner) and event.winner.protocol == adapter.protocol
        if mine and ((new_software and sound) or event.kind in ("chosen", "regressed", "revoked")):
            history = []
        if mine and sound and event.kind in WINS:
            history.append(event)
    # The first stays, so that a slow creep cannot drag the baseline along.
    return history[:HISTORY]


def is_slower(history: Sequence[Winner], now: Winner, software: bool) -> bool:
    margin, times_us = MARGIN[software], [winner.time_us for winner in history]
    if not slower_than_history(times_us, now.low_us, margin):
        return False
    ratios = [winner.time_us / winner.floor_us for winner in history if winner.floor_us]
    floor_kept_pace = (
        now.floor_us and ratios and now.time_us / now.floor_us <= statistics.median(ratios) * (1 + margin)
    )
    return not (floor_kept_pace and (software or now.time_us - statistics.median(times_us) < PLACEMENT_US))


def _measure(study: Study, candidate: Candidate, before: Winner) -> Winner | None:
    bench = study.bench
    bench.probe(candidate)
    # Repeats must be chosen as they were for the history.
    candidate.time_us = candidate.time_us or candidate.first_run_us
    if finals.decide(bench, [candidate], None) is None:
        return None
    report = finals.report(
        bench, candidate, finals.fastest_floor(bench, study.entry.case), study.default_baseline()
    )
    return study.winner_of(candidate, report, list(before.ties)) if report else None


def recheck(study: Study) -> Regression | None:
    """Records the outcome. After a regression the study's trials are outdated, so that it is tuned again."""
    study.catch_up()
    event, config = study.stored.standing_here or study.stored.standing, study.incumbent_config
    if event is None or event.winner is None or config is None:
        return None
    adapter, history = study.session.run.adapter, _history(study)
    past = [earlier.winner for earlier in history if earlier.winner]
    candidate = study.state.candidate(config)
    if candidate.plan.id in study.stored.refuted:
        return None
    was_finished = study.finished

    def suspect(winner: Winner | None) -> bool:
        return winner is None or (
            _telling(winner) and bool(past) and is_slower(past, winner, adapter.kind.software)
        )

    winner = _measure(study, candidate, event.winner)
    # A result that is wrong only at times is a race, and no second look excuses it.
    if suspect(winner) and not (candidate.verdict and candidate.verdict.status == "wrong"):
        study.bench.reload()
        winner = _measure(study, candidate, event.winner)
    if winner and not suspect(winner):
        # A kept winner says that the study is decided, so an unfinished one is left to `tune`.
        if not winner.settled:
            study.announce("unsettled", winner)
        elif was_finished:
            study.announce("kept", winner)
        study.recorder.commit()
        return None

    own = [e for e in study.stored.events if e.winner and (e.host, e.card) == (adapter.host, adapter.card)]
    fingerprint = study.recorder.fingerprint()
    today = replace(
        event.winner,
        kernel_source=fingerprint.whole,
        kernel_files=fingerprint.files,
        check_id=fingerprint.check_id,
        checker=CHECKER_VERSION,
    )
    changed = changes((own or [event])[-1], Software(adapter.driver, adapter.wgpu_version), today)
    before_us = statistics.median(earlier.time_us for earlier in past or [event.winner])
    if winner:
        cause = (
            f"{winner.time_us / before_us - 1:.0%} slower: {winner.time_us:.2f} µs, was {before_us:.2f} µs"
        )
    else:
        assert candidate.verdict is not None
        cause = f"no longer verifies ({candidate.verdict.cause})"
    found = Regression(
        study.entry.op,
        study.entry.name,
        adapter.name,
        cause,
        before_us,
        winner.time_us if winner else None,
        changed,
    )
    study.recorder.event(
        "regressed" if winner else "revoked", study.options.limits, winner or event.winner, note=str(found)
    )
    study.recorder.event("reset", study.options.limits)
    study.recorder.commit()
    return found
