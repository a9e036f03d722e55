"""The runs that a Plan must pass before it can win. docs/verification.md says what each is for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.device.device import Device
from tuner.device.runs import MAX_CHECKS, POISON, Check, Comparison, CompileError, Control, Slot
from tuner.measure.verify.answers import Answer
from tuner.measure.verify.oracle import Oracle
from tuner.measure.verify.verdicts import verdict_of
from tuner.measure.verify.watch import Finding, Watched
from tuner.model.plan import Plan
from tuner.model.results import Depth
from tuner.store.records import Verdict
from tuner.wgsl.syntax import WgslError

# Each word means the same as one f32 and as two f16. `max` drops a NaN, so that alone would not do.
# Together they set and clear every bit, which shows an unwritten integer of any width and value.
FILLS = {POISON: "NaN", 0x7B7B7B7B: "large numbers", 0xFBFBFBFB: "large negative numbers", 0: "zeros"}
# A finalist runs this often on the case's data, or as often as fits the time, but once on each fill.
FINALIST_RUNS = 8
WINNER_RUNS = 32
RUNS_US = 50e3
# A watched run may take this many times as long as a plain one, and goes in parts of that share of a submit.
WATCH_FACTOR = 20
SLICE_SHARE = 1 / 3
EVERY_NOTE = _OTHER_READER = 0xFFFFFFFF


@dataclass(eq=False)
class Subject:
    plan: Plan
    time_us: float
    """Roughly."""
    failure: Verdict | None = None


class Verifier:
    """The device must hold the oracle's data. Each method leaves what it finds in the subjects' `failure`."""

    def __init__(self, device: Device, oracle: Oracle) -> None:
        self._device, self._oracle = device, oracle
        self._watched: dict[str, Watched] = {}

    def examine(self, subjects: Sequence[Subject]) -> None:
        """Many runs on the case's data and one on each set of hard inputs, and all of them under watch."""
        if not subjects:
            return
        for subject in subjects:
            self.prepare(subject)
        data = self._oracle.data()
        self.repeat(_alive(subjects), FINALIST_RUNS)
        self._watch(_alive(subjects), data, "data", "hard", salt=_OTHER_READER)
        answer = None
        for answer in self._oracle.hard():
            if not (alive := _alive(subjects)):
                break
            self._try(alive, answer)
            # A fault that the case's data shows as well is not that of the hard inputs.
            self._watch([one for one in alive if one.failure], data, "data", "hard", salt=0)
        if answer is None:
            # Hard inputs would have been watched in the usual order.
            self._watch(_alive(subjects), data, "data", "hard", salt=0)

    def _try(self, subjects: Sequence[Subject], hard: Answer) -> None:
        """A plain and a watched run of each, in one round trip. Their watched Plans must have run before."""
        self._device.load("hard", hard.contents)
        runs = [(one, Check(one.plan)) for one in subjects]
        results = self._run(runs + [(one, self._watching(one, Control())) for one in subjects], "hard")
        for subject, plain, watched in zip(subjects, results, results[len(runs) :], strict=False):
            if plain.bad_count:
                subject.failure = verdict_of(plain, hard, "hard")
            self._judge_watched(subject, watched, hard, "hard", "hard")

    def explain(self, subject: Subject) -> None:
        """For a Plan that is wrong on the case's data: looks for the cause."""
        self.prepare(subject)
        self.repeat([subject], len(FILLS), "data")

    def repeat(self, subjects: Sequence[Subject], most: int, depth: Depth = "hard") -> None:
        """Runs on the case's data, from each fill in turn."""
        words, data = list(FILLS), self._oracle.data()
        runs = [
            (subject, Check(subject.plan, words[number % len(words)]))
            for subject in subjects
            for number in range(max(len(words), min(most, int(RUNS_US / subject.time_us))))
        ]
        results = list(zip(runs, self._run(runs, "data"), strict=True))
        for subject in subjects:
            own = [(check.fill, found) for (one, check), found in results if one is subject]
            if bad := [(fill, found) for fill, found in own if found.bad_count]:
                fill, found = bad[0]
                if any(other == fill and not result.bad_count for other, result in own):
                    cause = f"the result varies, as a race makes it: {len(bad)} of {len(own)} runs are wrong"
                elif len(bad) < len(own):
                    cause = (
                        "the result depends on old contents of the output or scratch, or on padding that is "
                        f"out of bounds of an input: it is wrong with {FILLS[fill]} ({fill:#010x}) there"
                    )
                else:
                    cause = ""
                subject.failure = verdict_of(found, data, depth, cause)
        self._watch([subject for subject in subjects if subject.failure], data, "data", depth, salt=0)

    def prepare(self, subject: Subject) -> None:
        """Rewrites its Plan for watching and starts compiling that, once for each Plan."""
        if subject.plan.id not in self._watched:
            try:
                self._watched[subject.plan.id] = watched = Watched(subject.plan)
            except (WgslError, RecursionError) as error:
                return _cannot_watch(subject, error)
            self._device.compile([watched.plan])

    def _watch(
        self, subjects: Sequence[Subject], answer: Answer, slot: Slot, depth: Depth, salt: int
    ) -> None:
        watched = [one for one in subjects if one.plan.id in self._watched]
        try:
            results = self._run([(one, self._watching(one, Control(salt=salt))) for one in watched], slot)
        except CompileError as error:
            if len(watched) == 1:
                return _cannot_watch(watched[0], error)
            for subject in watched:
                self._watch([subject], answer, slot, depth, salt)
            return
        for subject, found in zip(watched, results, strict=True):
            self._judge_watched(subject, found, answer, slot, depth)

    def _judge_watched(
        self, subject: Subject, found: Comparison, answer: Answer, slot: Slot, depth: Depth
    ) -> None:
        """What the watch has found is the cause of any failure so far, and takes its place."""
        findings = self._watched[subject.plan.id].findings(found.notes)
        if findings and not findings[0].is_load:
            subject.failure = verdict_of(found, answer, depth, findings[0].message)
        elif findings and (culprit := self._telling_load(subject, findings, found, slot)):
            cause = f"{culprit[0].message}, and the result depends on it"
            subject.failure = verdict_of(culprit[1], answer, depth, cause)
        elif found.bad_count and not subject.failure:
            subject.failure = verdict_of(found, answer, depth)

    def _telling_load(
        self, subject: Subject, loads: Sequence[Finding], clamped: Comparison, slot: Slot
    ) -> tuple[Finding, Comparison] | None:
        """A load out of bounds that changes the result, and a wrong result that it gives."""

        def wrong_with(spoiled: int) -> Iterator[Comparison]:
            runs = [(subject, self._watching(subject, Control(spoiled, junk))) for junk in FILLS]
            results = [*self._run(runs, slot), clamped]
            # A Plan that is just as wrong whatever these loads give has another fault.
            outcomes = {(one.bad_count, one.max_abs_error) for one in results}
            return (one for one in results if one.bad_count and len(outcomes) > 1)

        if (together := next(wrong_with(EVERY_NOTE), None)) is None:
            return None
        alone = ((load, found) for load in loads if loads[1:] for found in wrong_with(1 << load.note))
        return next(alone, (loads[0], together))

    def _run(self, runs: Sequence[tuple[Subject, Check]], slot: Slot) -> list[Comparison]:
        found = []
        for start in range(0, len(runs), MAX_CHECKS):
            part = runs[start : start + MAX_CHECKS]
            work_us = sum(one.time_us * (WATCH_FACTOR if check.control else 1) for one, check in part)
            found += self._device.verify([check for _, check in part], slot, 10 * work_us / 1e6)
        return found

    def _watching(self, subject: Subject, control: Control) -> Check:
        return watching(self._device, self._watched[subject.plan.id], subject.time_us, control)


def watching(device: Device, watched: Watched, time_us: float, control: Control, fill: int = POISON) -> Check:
    """`time_us` is that of a plain run."""
    slices = math.ceil(WATCH_FACTOR * time_us / (SLICE_SHARE * device.adapter.longest_submit_us))
    return Check(watched.plan, fill, replace(control, slices=slices, layouts=watched.layouts))


def _alive(subjects: Sequence[Subject]) -> list[Subject]:
    return [subject for subject in subjects if not subject.failure]


def _cannot_watch(subject: Subject, error: Exception) -> None:
    message = f"the shader compiles, but cannot be checked for bounds and races: {error}"
    subject.failure = subject.failure or Verdict("compile_error", "hard", detail={"message": message})
