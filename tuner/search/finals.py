"""From screened candidates to a winner: the race, the strict checks, the read-back, and fresh samples."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tuner.measure.bench import TOO_SLOW_FACTOR, Bench, Candidate
from tuner.measure.race import race
from tuner.measure.stats import MIN_ROUNDS, TIE_MARGIN, Ratio, Samples, ratio, usable
from tuner.measure.stopwatch import repeats_for
from tuner.store.records import Timing

MAX_FINALISTS = 12
# Screening is good to a few percent on a GPU. On a CPU it is far noisier.
FINALIST_FACTOR = {False: 1.06, True: 1.3}
MAX_RACE_ROUNDS = 18
MAX_REPORT_ROUNDS = 20
# GPU time for each phase. Slow kernels get fewer finalists and rounds, down to what statistics need.
PHASE_US = 1.5e6
# In a space this small, the others get the strict checks too, as many as run within that time.
SMALL_SPACE = 16
HARD_US = 0.1e6


@dataclass(frozen=True)
class Decision:
    winner: Candidate
    ties: list[Candidate]


@dataclass(frozen=True)
class Report:
    timing: Timing
    copy_us: float | None
    default_us: float | None
    over_default: Ratio
    """The winner's time over the default config's, round by round."""

    def overturns(self, *, held: bool) -> bool:
        """Whether the default beats the winner. One that `held` the case before must be clearly slower."""
        if held:
            return self.over_default.verdict() == "slower"
        return self.default_us is not None and self.timing.time_us > (1 + TIE_MARGIN) * self.default_us


def _rounds(candidates: Sequence[Candidate], repeats: int, phase_us: float, most: int) -> int:
    round_us = repeats * sum(candidate.estimate_us for candidate in candidates)
    return max(MIN_ROUNDS, min(most, int(phase_us / round_us)))


def _worth_hardening(
    finalists: Sequence[Candidate], good: Sequence[Candidate], default: Candidate | None
) -> list[Candidate]:
    """A bundle's fallback is one of these, so they include the default and the fastest plain config."""
    plainest = min(good, key=lambda candidate: (len(candidate.plan.features), len(candidate.plan.limits)))
    spent = accumulate(candidate.estimate_us for candidate in good if len(good) <= SMALL_SPACE)
    others = [candidate for candidate, cost_us in zip(good, spent, strict=False) if cost_us < HARD_US]
    # The default runs first, so it is never dropped as too slow. Checking a hopeless one could take minutes.
    if default and default.estimate_us > max(HARD_US, TOO_SLOW_FACTOR * good[0].estimate_us):
        default = None
    return list(dict.fromkeys([*finalists, plainest, *filter(None, [default]), *others]))


def _finalists(
    bench: Bench, good: Sequence[Candidate], incumbent: Candidate | None, phase_us: float
) -> list[Candidate]:
    best_us = good[0].estimate_us
    affordable = int(phase_us / (MIN_ROUNDS * repeats_for(best_us) * best_us))
    reach_us = best_us * FINALIST_FACTOR[bench.device.adapter.kind.software]
    finalists = [c for c in good[: max(2, min(MAX_FINALISTS, affordable))] if c.estimate_us <= reach_us]
    return [*finalists, incumbent] if incumbent and incumbent.ok and incumbent not in finalists else finalists


def expect(
    bench: Bench,
    ranked: Sequence[Candidate],
    incumbent: Candidate | None,
    phase_us: float,
    default: Candidate | None,
) -> None:
    """Starts compiling what the strict checks of `decide` need, to overlap the floor and the race."""
    if ranked:
        bench.expect(_worth_hardening(_finalists(bench, ranked, incumbent, phase_us), ranked, default))


def decide(
    bench: Bench,
    ranked: Sequence[Candidate],
    incumbent: Candidate | None,
    phase_us: float = PHASE_US,
    default: Candidate | None = None,
) -> Decision | None:
    """The winner has passed the strict checks and the read-back. None if no candidate does."""
    while good := [candidate for candidate in ranked if candidate.ok]:
        finalists = _finalists(bench, good, incumbent, phase_us)
        decision = _race(bench, finalists, incumbent, repeats_for(good[0].estimate_us), phase_us)
        # The watched shaders are still compiling.
        bench.meanwhile()
        bench.surviving(_worth_hardening(finalists, good, default), bench.harden)
        if decision and all(candidate.ok for candidate in finalists):
            bench.surviving([decision.winner], bench.confirm)
            if decision.winner.ok:
                return decision
    return None


def _race(
    bench: Bench, finalists: list[Candidate], incumbent: Candidate | None, repeats: int, phase_us: float
) -> Decision | None:
    """None if a finalist failed on the way."""
    by_id = {candidate.plan.id: candidate for candidate in finalists}

    def measure(keys: Sequence[str], count: int) -> dict[str, Samples]:
        found = bench.surviving(
            [by_id[key] for key in keys], lambda alive: bench.rounds(alive, count, repeats)
        )
        return {key: found.get(key, [0.0] * count) for key in keys}

    holder = incumbent.plan.id if incumbent and incumbent in finalists else None
    finish = race(list(by_id), holder, measure, _rounds(finalists, repeats, phase_us, MAX_RACE_ROUNDS))
    for key, samples in finish.samples.items():
        if samples:
            bench.record(by_id[key], "final", samples, repeats)
    if not all(candidate.ok for candidate in finalists):
        return None
    return Decision(by_id[finish.winner], [by_id[key] for key in finish.ties])


def _median(samples: Samples) -> float | None:
    good = usable(samples)
    return statistics.median(good) if good else None


def report(
    bench: Bench,
    winner: Candidate,
    copy: Candidate | None,
    default: Candidate | None,
    phase_us: float = PHASE_US,
) -> Report | None:
    """Fresh samples: those that selected the winner would flatter it. None if the winner fails now."""
    together = [candidate for candidate in dict.fromkeys([winner, copy, default]) if candidate]
    repeats = repeats_for(winner.estimate_us)
    count = _rounds(together, repeats, phase_us, MAX_REPORT_ROUNDS)
    samples = bench.surviving(together, lambda alive: bench.rounds(alive, count, repeats))
    timing = bench.record(winner, "report", samples[winner.plan.id], repeats) if winner.ok else None
    if timing is None:
        return None
    copy_us, default_us = (_median(samples.get(c.plan.id, ())) if c else None for c in (copy, default))
    over_default = ratio(samples[winner.plan.id], samples.get(default.plan.id, ()) if default else ())
    return Report(timing, copy_us, timing.time_us if default is winner else default_us, over_default)
