"""One case on the device: verifies and times Plans, and enters every finding in the recorder."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tuner.device.device import Device, Probed
from tuner.device.protocol import DeviceFault
from tuner.device.runs import FINE_STEPS, ROUGH_STEPS, Batch, CompileError, Probe
from tuner.errors import TunerError
from tuner.measure.stats import Samples, summarise
from tuner.measure.stopwatch import Canary, Stopwatch, repeats_for
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.oracle import Oracle
from tuner.measure.verify.verdicts import at_sizes, verdict_of
from tuner.measure.verify.verifier import WINNER_RUNS, Subject, Verifier
from tuner.model.case import Case, Config
from tuner.model.plan import Plan
from tuner.model.results import Status
from tuner.store.recorder import Recorder
from tuner.store.records import Stage, Timing, Verdict

T = TypeVar("T")
# A Plan whose runs take this many times as long as the best, and this long, is timed no further.
TOO_SLOW_FACTOR = 10
TOO_SLOW_MIN_US = 2e3
# A slow run may have met a stall, and on a busy machine so may the next. It is repeated until there are this
# many, or they have taken this long together.
SLOW_RUNS, SLOW_RUNS_US = 6, 250e3
# Finding the cause of a wrong result costs a compilation, and further ones tend to have the same.
MAX_EXPLAINED = 16
MAX_RESTARTS = 3


@dataclass(eq=False)
class Candidate:
    """One Plan, and the configs that generate it. A baseline, such as the floor, has none."""

    plan: Plan
    configs: list[Config] = field(default_factory=list)
    verdict: Verdict | None = None
    time_us: float | None = None
    """From screening."""
    first_run_us: float | None = None

    @property
    def ok(self) -> bool:
        return self.verdict is not None and self.verdict.status == "ok"

    @property
    def estimate_us(self) -> float:
        return self.time_us or self.first_run_us or 1.0


def _subject(candidate: Candidate) -> Subject:
    return Subject(candidate.plan, candidate.estimate_us)


def _unhardened(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [c for c in candidates if c.verdict and c.ok and c.verdict.depth == "data"]


class Bench:
    def __init__(
        self,
        device: Device,
        recorder: Recorder,
        oracle: Oracle,
        case: Case,
        canary: Canary | None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        self.meanwhile = meanwhile
        """Work for the host, for when the device waits for the compiler."""
        self.device, self.recorder, self._oracle, self._case = device, recorder, oracle, case
        self.stopwatch = Stopwatch(device.time, case, canary)
        self.best_us = math.inf
        self._verifier, self._explained = Verifier(device, oracle), 0
        self.reload()
        if device.adapter.shares_host_memory:
            oracle.finish()

    def reload(self) -> None:
        """Puts the case's data in new buffers."""
        self.device.load("data", self._oracle.data().contents)

    def judge(self, candidate: Candidate, verdict: Verdict) -> None:
        candidate.verdict = verdict = at_sizes(verdict, self._case)
        for config in candidate.configs:
            self.recorder.verdict(config, candidate.plan, verdict)

    def _fail(self, candidate: Candidate, status: Status, message: str) -> None:
        self.judge(candidate, Verdict(status, detail={"message": message}))

    def record(self, candidate: Candidate, stage: Stage, samples: Samples, repeats: int) -> Timing | None:
        """A candidate whose every sample is discarded fails: it has no time to win with."""
        timing = summarise(samples, repeats, self.stopwatch.settled)
        if timing is None:
            if candidate.ok:
                self._fail(
                    candidate, "timeout", f"all {len(samples)} timings were zero or less, and discarded"
                )
            return None
        for config in candidate.configs:
            self.recorder.measurement(config, candidate.plan, stage, timing)
        return timing

    def _limit_us(self) -> float:
        """For one run."""
        adapter = self.device.adapter
        return (
            max(self._slow_us(), adapter.longest_submit_us)
            if adapter.kind.software
            else adapter.longest_submit_us
        )

    def _slow_us(self) -> float:
        return max(TOO_SLOW_MIN_US, TOO_SLOW_FACTOR * self.best_us)

    def probe_all(self, candidates: Sequence[Candidate], *, check: bool = True) -> None:
        """The first run of each: compiled, timed once, and compared with the reference on the case's data.

        They share their round trips, which a far device needs.
        """
        waiting, slow_runs_us = list(candidates), defaultdict[Candidate, list[float]](list)
        while waiting:
            found = self.device.probes([one.plan for one in waiting], self._limit_us(), check=check)
            for number in sorted(found):
                candidate, first = waiting[number], found[number]
                if isinstance(first, Probe) and self._right_but_slow(first):
                    (runs_us := slow_runs_us[candidate]).append(first.time_us)
                    if len(runs_us) < SLOW_RUNS and sum(runs_us) < SLOW_RUNS_US:
                        del found[number]
                        continue
                    first = replace(first, time_us=min(runs_us))
                self._judge_first_run(candidate, first, check)
                if candidate.ok and candidate.configs:
                    self.best_us = min(self.best_us, candidate.time_us or candidate.first_run_us or math.inf)
            waiting = [one for number, one in enumerate(waiting) if number not in found]

    def _right_but_slow(self, probe: Probe) -> bool:
        right = probe.comparison is not None and not probe.comparison.bad_count
        return right and probe.time_us > self._slow_us()

    def probe(self, candidate: Candidate) -> None:
        """Alone, and without a say in `best_us`."""
        best_us = self.best_us
        self.probe_all([candidate])
        self.best_us = best_us

    def _judge_first_run(self, candidate: Candidate, first: Probed, check: bool) -> None:
        slow_us = self._slow_us()
        try:
            if isinstance(first, DeviceFault) and first.status != "timeout":
                # Other Plans were compiling in threads. In a new process this one is alone.
                first = self.device.probe(candidate.plan, self._limit_us(), check=check)
            if not isinstance(probe := first, Probe):
                raise probe
        except CompileError as error:
            return self._fail(candidate, "compile_error", str(error))
        except DeviceFault as fault:
            return self._fail(candidate, fault.status, str(fault))
        if probe.comparison is None:
            return self._fail(
                candidate, "too_slow", f"a full run would take over {probe.time_us / 1e6:.1f} s"
            )
        candidate.first_run_us = probe.time_us if probe.time_us > 0 else None
        verdict = verdict_of(probe.comparison, self._oracle.data(), "data")
        if verdict.status == "ok" and probe.time_us > slow_us:
            message = f"a run took {probe.time_us / self.best_us:.0f} times as long as the best"
            verdict = replace(
                verdict, status="too_slow", detail={"message": message, "time_us": probe.time_us}
            )
        self.judge(candidate, self._with_cause(candidate, verdict) if verdict.status == "wrong" else verdict)
        if verdict.status == "too_slow":
            self.record(candidate, "probe", [probe.time_us], 1)
        elif candidate.configs and self.best_us == math.inf:
            # The first is the default or the standing winner, and the card is still waking up.
            self.expect([candidate])

    def _with_cause(self, candidate: Candidate, wrong: Verdict) -> Verdict:
        subject = replace(_subject(candidate), failure=wrong)
        if self._explained < MAX_EXPLAINED:
            self._explained += 1
            with suppress(DeviceFault):
                self._verifier.explain(subject)
        return subject.failure or wrong

    def rounds(
        self, candidates: Sequence[Candidate], count: int, repeats: int | None = None
    ) -> Mapping[str, Samples]:
        """Samples by Plan id. Without `repeats` they are for screening, and each gets what suits its time."""
        steps = FINE_STEPS if repeats else ROUGH_STEPS
        batches = {
            c.plan.id: Batch(c.plan, repeats or repeats_for(c.estimate_us), c.estimate_us, steps=steps)
            for c in candidates
        }
        return self.stopwatch.rounds(batches, count) if batches else {}

    def expect(self, candidates: Sequence[Candidate]) -> None:
        """Starts compiling for `harden`, unless that would disturb what is timed meanwhile."""
        if not self.device.adapter.shares_host_memory:
            for candidate in _unhardened(candidates):
                self._verifier.prepare(_subject(candidate))

    def harden(self, candidates: Sequence[Candidate]) -> None:
        """Puts the good candidates through the strict checks, unless they have passed them."""
        waiting = {candidate: _subject(candidate) for candidate in _unhardened(candidates)}
        self._verifier.examine(list(waiting.values()))
        for candidate, subject in waiting.items():
            assert candidate.verdict is not None
            self.judge(candidate, subject.failure or replace(candidate.verdict, depth="hard"))

    def confirm(self, candidates: Sequence[Candidate]) -> None:
        """The last checks of a winner: many more runs, and its whole output in NumPy."""
        answer = self._oracle.data()
        for candidate in candidates:
            self._verifier.repeat([subject := _subject(candidate)], WINNER_RUNS, "confirmed")
            comparison = check_on_host(self.device.outputs(candidate.plan), answer)
            self.judge(candidate, subject.failure or verdict_of(comparison, answer, "confirmed"))

    def surviving(self, candidates: Sequence[Candidate], work: Callable[[list[Candidate]], T]) -> T:
        """Runs `work` on the good candidates. If the device dies, those that kill it alone are dropped."""
        for attempt in range(MAX_RESTARTS):
            try:
                return work([candidate for candidate in candidates if candidate.ok])
            except DeviceFault:
                for candidate in candidates if attempt else ():
                    try:
                        work([candidate] if candidate.ok else [])
                    except DeviceFault as fault:
                        self._fail(candidate, fault.status, str(fault))
        try:
            return work([candidate for candidate in candidates if candidate.ok])
        except DeviceFault as fault:
            raise TunerError(f"the engine keeps failing, and no single config is to blame: {fault}") from None
