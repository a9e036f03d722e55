"""A plain and a watched run on each of many small sets of tensors, all on their way at once."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.device.device import Device
from tuner.device.runs import Check, Comparison, Control, Stop
from tuner.measure.verify.answers import Answer
from tuner.measure.verify.verdicts import verdict_of
from tuner.measure.verify.verifier import EVERY_NOTE, FILLS, WATCH_FACTOR, Subject, watching
from tuner.measure.verify.watch import Watched

# The plain run starts from NaN, which `max` would drop.
_LARGE = list(FILLS)[1]


class _Run(NamedTuple):
    subject: Subject
    watched: Watched
    checks: Sequence[Check]


def sweep(device: Device, stops: Sequence[tuple[Answer, Sequence[Subject]]]) -> None:
    """Leaves what it finds in the subjects' `failure`."""

    def both(subject: Subject) -> _Run:
        watched = Watched(subject.plan)
        check = watching(device, watched, subject.time_us, Control(), _LARGE)
        return _Run(subject, watched, [Check(subject.plan), check])

    def spoiled(run: _Run) -> _Run:
        controls = [Control(EVERY_NOTE, junk) for junk in FILLS]
        return run._replace(
            checks=[watching(device, run.watched, run.subject.time_us, one) for one in controls]
        )

    strays = _judged(device, [(answer, list(map(both, subjects))) for answer, subjects in stops])
    _judged(device, [(answer, list(map(spoiled, runs))) for answer, runs in strays if runs])


def _judged(device: Device, stops: Sequence[tuple[Answer, list[_Run]]]) -> list[tuple[Answer, list[_Run]]]:
    """Gives the runs that were right, but loaded out of bounds."""
    longest_us = max(
        (sum(run.subject.time_us * len(run.checks) for run in runs) for _, runs in stops), default=0
    )
    results = device.sweep(
        [Stop(answer.contents, [check for run in runs for check in run.checks]) for answer, runs in stops],
        10 * WATCH_FACTOR * longest_us / 1e6,
    )
    return [
        (answer, [run for run in runs if _judge(run, [next(found) for _ in run.checks], answer)])
        for (answer, runs), found in zip(stops, map(iter, results), strict=True)
    ]


def _judge(run: _Run, results: Sequence[Comparison], answer: Answer) -> bool:
    subject, findings = run.subject, run.watched.findings(results[-1].notes)
    cause = findings[0].message if findings and not findings[0].is_load else ""
    bad = next((one for one in results if one.bad_count), None)
    if cause or bad:
        subject.failure = subject.failure or verdict_of(bad or results[-1], answer, "hard", cause)
    return bool(findings) and not subject.failure
