"""Measures a case's configs: the search, the finals, and the winner with its evidence."""

from collections import Counter
from collections.abc import Callable, Sequence

from tuner.errors import NoWinner
from tuner.measure.bench import Bench, Candidate
from tuner.measure.floor import Floor
from tuner.model.case import Config, config_text
from tuner.search import finals
from tuner.search.offer import Offer
from tuner.search.sampler_choice import SamplerChoice
from tuner.search.screening import search, time_briefly
from tuner.search.state import SearchState
from tuner.search.steps import Step, is_complete
from tuner.store.records import Verdict, Winner, domain_of
from tuner.version import CHECKER_VERSION

# The rest of a budget is for the finals.
SEARCH_SHARE = 0.7


class Contest:
    """Takes one step on the device. It stores trials, and announces nothing."""

    def __init__(self, bench: Bench, floor: Floor, offer: Offer, state: SearchState, step: Step) -> None:
        self._bench, self._floor, self._offer, self._state, self._step = bench, floor, offer, state, step

    def run(
        self,
        starts: Sequence[Config],
        sampler: SamplerChoice,
        began: float,
        budget_s: float,
        report: Callable[[int], None],
    ) -> Winner:
        """The budget runs from `began`, on the monotonic clock. `report` counts the stored trials."""
        deadline, trials = began + SEARCH_SHARE * budget_s, 0

        def stored(count: int) -> None:
            nonlocal trials
            trials += count
            report(count)

        def screen(first: Sequence[Config]) -> None:
            search(self._bench, self._state, first, deadline, stored, sampler)

        screen(starts)
        while True:
            winner = self._finals(min(finals.PHASE_US, (1 - SEARCH_SHARE) * budget_s * 1e6 / 3))
            # The finals can knock out what the search relied on, and then it goes on.
            before = trials
            if self._state.reopen() or winner is None:
                screen([])
            if trials == before:
                break
        if winner is None:
            raise NoWinner(f"no config passed: {self._why_none_passed()}")
        return winner

    def remeasure(self) -> Winner | Verdict:
        """The incumbent alone, verified and timed as a winner is. A verdict says why it failed."""
        bench, step = self._bench, self._step
        assert step.incumbent is not None and step.previous and step.previous.winner
        candidate = self._state.candidate(step.incumbent)
        bench.probe(candidate)
        # Repeats must be chosen as they were for the history.
        candidate.time_us = candidate.time_us or candidate.first_run_us
        if finals.decide(bench, [candidate], None):
            copy = self._floor.fastest_copy(bench)
            if report := finals.report(bench, candidate, copy, self._default()):
                return self._winner(candidate, report, step.previous.winner.ties)
        assert candidate.verdict is not None
        return candidate.verdict

    def failures(self) -> str:
        """Such as `2 wrong, 1 timeout`, or empty. The default config is named, since it may be in use."""
        failed = [c for c in self._state.candidates.values() if c.verdict and c.verdict.failed]
        has_default = any(self._offer.space.default in candidate.configs for candidate in failed)
        return _tally(failed) + ", including the default config" * has_default

    def _why_none_passed(self) -> str:
        out = [c for c in self._state.candidates.values() if c.verdict and not c.ok]
        if out and (verdict := out[0].verdict):
            return f"{_tally(out)}. With {config_text(out[0].configs[0])}:\n{verdict.message}"
        return ""

    def _finals(self, phase_us: float) -> Winner | None:
        bench, state = self._bench, self._state
        ranked = {candidate.plan.id: candidate for candidate in state.ranked()}
        if doubtful := bench.stopwatch.doubtful({key: c.estimate_us for key, c in ranked.items()}):
            bench.stopwatch.start_over()
            bench.device.compile([ranked[key].plan for key in doubtful])
            time_briefly(bench, [ranked[key] for key in doubtful])
        incumbent, default = self._incumbent(), self._default()
        finals.expect(bench, state.ranked(), incumbent, phase_us, default)
        copy = self._floor.fastest_copy(bench) if state.ranked() else None
        while decision := finals.decide(bench, state.ranked(), incumbent, phase_us, default):
            winner, ties = decision.winner, decision.ties
            if (report := finals.report(bench, winner, copy, default, phase_us)) is None:
                continue
            # Noise in screening can keep the default out of the race, so these samples have the last word.
            if default and default in state.ranked() and report.overturns(held=winner is incumbent):
                rivals = [winner, *ties] if report.over_default.verdict() == "tie" else []
                winner, ties = default, [rival for rival in rivals if rival is not default]
                checked = finals.decide(bench, [default], None, phase_us)
                report = finals.report(bench, default, copy, default, phase_us) if checked else None
            if report:
                # A winner's rows are stored with its event.
                return self._winner(winner, report, [tie.configs[0] for tie in ties])
        bench.recorder.commit()
        return None

    def _incumbent(self) -> Candidate | None:
        """Screened, even if it lies outside the space."""
        if self._step.incumbent is None:
            return None
        candidate = self._state.candidate(self._step.incumbent)
        if not self._state.finished(candidate):
            self._bench.probe(candidate)
            time_briefly(self._bench, [candidate])
        return candidate

    def _default(self) -> Candidate | None:
        """The baseline that a winner's gain is told against."""
        space = self._offer.space
        plan = space.plan(space.default)
        if plan is None:
            return None
        candidate = self._state.candidates.get(plan.id) or Candidate(plan)
        if candidate.verdict is None:
            self._bench.probe(candidate)
        return candidate

    def _winner(self, candidate: Candidate, report: finals.Report, ties: Sequence[Config]) -> Winner:
        offer, incumbent, kernel = self._offer, self._step.incumbent, self._offer.space.loaded.kernel
        timing, fingerprint = report.timing, self._bench.recorder.fingerprint()
        assert candidate.verdict is not None and candidate.verdict.max_abs_error is not None
        throttled = self._bench.stopwatch.throttled
        floor_us = self._floor.time_us(self._bench, report.copy_us, candidate.plan, timing.time_us)
        return Winner(
            config=incumbent if incumbent and incumbent in candidate.configs else candidate.configs[0],
            plan_id=candidate.plan.id,
            time_us=timing.time_us,
            low_us=timing.low_us,
            high_us=timing.high_us,
            floor_us=floor_us,
            default_us=report.default_us,
            default=offer.space.default,
            ties=[tie for tie in ties if tie in self._state.configs],
            settled=timing.settled,
            complete=is_complete(self._step, offer, self._state),
            max_abs_error=candidate.verdict.max_abs_error,
            protocol=offer.protocol,
            check_id=fingerprint.check_id,
            kernel_location=fingerprint.location,
            kernel_source=fingerprint.whole,
            kernel_files=fingerprint.files,
            source_id=fingerprint.id,
            checker=CHECKER_VERSION,
            knobs=offer.knobs,
            name=offer.name,
            domain=domain_of(kernel.domain),
            throttled=throttled,
            verified=kernel.has_reference,
            arranged=kernel.arranges,
        )


def _tally(candidates: Sequence[Candidate]) -> str:
    counts = Counter(c.verdict.status for c in candidates for _ in c.configs if c.verdict)
    return ", ".join(f"{count} {status}" for status, count in counts.items())
