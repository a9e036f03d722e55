"""Verifies the parts of a range: at their ends, and at each remainder that their tiles make."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple, get_args

import psutil

from tuner.device.protocol import DeviceFault, EngineError
from tuner.device.runs import CompileError
from tuner.errors import UsageError
from tuner.kernel.loading import blamed
from tuner.kernel.memory import host_bytes
from tuner.kernel.pieces import Part
from tuner.kernel.space import Space
from tuner.kernel.threads import one_blas_thread
from tuner.measure.bench import Bench, Candidate
from tuner.measure.verify.oracle import Oracle, SharedInputs
from tuner.measure.verify.range_sizes import tours
from tuner.measure.verify.sweep import sweep
from tuner.measure.verify.verdicts import at_sizes
from tuner.measure.verify.verifier import Subject
from tuner.measure.verify.watch import Watched
from tuner.model.case import Case
from tuner.model.expr import Sizes
from tuner.model.plan import Plan
from tuner.model.ranges import sizes_text
from tuner.search.session import Session
from tuner.store.recorder import Recorder
from tuner.store.records import Verdict, marks_of
from tuner.wgsl.syntax import WgslError

Level = Literal["hard", "ends", "remainders"]
_LEVELS = get_args(Level)
# Sizes that go to the device together. A part that fails is left out of the later ones.
SWEEP_SIZES = 32
# Where so few outputs come from a reduction over a named size, its last term may decide none of them. Its
# remainders then get the first sets of hard inputs too, which have peaks at the borders.
FEW_OUTPUTS_A_TERM, BORDER_SETS = 16, 3
# Of the free memory, for references that wait for their turn.
_MEMORY_SHARE = 1 / 4
# A core does so many in a few seconds. A larger reference is better spread over all.
ONE_CORE_OPERATIONS = 1e11

_Key = tuple[tuple[str, int], ...]


class Checked(NamedTuple):
    sizes: list[dict[str, int]]
    max_abs_error: float


@dataclass(eq=False)
class _Record:
    """What is known of one config's template."""

    part: Part
    passed: dict[_Key, Level] = field(default_factory=dict)
    max_abs_error: float = 0.0
    failure: Verdict | None = None
    runs: list[tuple[int, float]] = field(default_factory=list)
    """The bytes of a sample, and the time there."""

    def plan(self, sample: Case) -> Plan:
        assert sample.range is not None
        return self.part.template.bind(sample.range.sizes)

    def subject(self, sample: Case) -> Subject:
        times_us = (time_us * max(1, sample.size_bytes / max(1, size)) for size, time_us in self.runs)
        return Subject(self.plan(sample), min(times_us, default=1.0))


class _Visit(NamedTuple):
    sample: Case
    level: Level
    records: list[_Record]

    @property
    def sizes(self) -> Sizes:
        assert self.sample.range is not None
        return self.sample.range.sizes

    @property
    def alive(self) -> list[_Record]:
        return [record for record in self.records if not record.failure]


def _key(sizes: Sizes) -> _Key:
    return tuple(sorted(sizes.items()))


class RangeChecks:
    """`space` is the case's at its largest sizes, and `oracle` that sample's, if it has been started.

    A check takes the device's tensors, so a Bench from before it must `reload`.
    """

    def __init__(self, session: Session, space: Space, oracle: Oracle | None = None) -> None:
        assert space.case.range is not None
        self._session, self._space, self._span, self._largest = session, space, space.case.range, oracle
        self._shared, self._expected = SharedInputs(space.case), set[str]()
        self._records: dict[tuple[str, str], _Record] = {}

    def oracle(self, sizes: Sizes, sets: int | None = 0) -> Oracle:
        """Starts on a sample's answers, with so many sets of hard inputs, or with all.

        Samples share the inputs whose shapes stay the same, on the host and on the device.
        """
        if self._largest and sizes == self._span.largest:
            return self._largest
        sample, device = self._space.case.at(sizes), self._session.device
        return Oracle(self._space.loaded, sample, device, sets=sets, shared=self._shared)

    def side_by_side(self) -> AbstractContextManager[None]:
        """For while many samples' references run. BLAS's own threads would have them take turns."""
        loaded = self._space.loaded
        with blamed(loaded.folder):
            operations = loaded.kernel.operations(self._space.case)
        return one_blas_thread() if operations < ONE_CORE_OPERATIONS else nullcontext()

    def expect(self, parts: Sequence[Part]) -> None:
        """Starts compiling for `check`, unless that would disturb what is timed meanwhile."""
        if not self._session.run.adapter.shares_host_memory:
            points = self._space.points
            for template in (part.template for part in parts if part.template.id not in self._expected):
                self._expected.add(template.id)
                plan = template.bind(points.last(points.where(template.guard)))
                # The check meets this again, and tells of it.
                with suppress(WgslError, RecursionError):
                    self._session.device.compile([plan, Watched(plan).plan])

    def check(self, parts: Sequence[Part]) -> list[Checked | Verdict]:
        """For each part. A failure is stored, or was so before. What has passed is not run again."""
        barred = self._recorder(self._space.case).barred()
        records = [
            self._records.setdefault((repr(sorted(part.config.items())), part.template.id), _Record(part))
            for part in parts
        ]
        for record in records:
            record.failure = record.failure or self._stored_failure(record.part, barred)
        self.expect([record.part for record in records if not record.failure and not record.passed])
        visits = self._visits(parts, records)
        with self.side_by_side():
            started = self._started(visits)
            for visit, oracle in islice(started, sum(visit.level != "remainders" for visit in visits)):
                self._examine(visit, oracle)
            while some := list(islice(started, SWEEP_SIZES)):
                self._sweep(some)
        return [
            record.failure or Checked(list(map(dict, sorted(record.passed))), record.max_abs_error)
            for record in records
        ]

    def _stored_failure(self, part: Part, barred: Mapping[str, Verdict]) -> Verdict | None:
        """Of its template or config, or of any that gave the very Plan which it gives at those sizes."""
        template, marks = part.template, marks_of(part.piece(), self._space.loaded.fingerprint.whole)
        places = filter(None, ((verdict.detail or {}).get("sizes") for verdict in barred.values()))
        plans = (
            template.bind(sizes).id for sizes in map(dict, set(map(_key, places))) if template.holds(sizes)
        )
        return next((barred[mark] for mark in (*marks, *plans) if mark in barred), None)

    def _visits(self, parts: Sequence[Part], records: Sequence[_Record]) -> list[_Visit]:
        """The most thorough first, and of those the smallest, whose references are ready first."""
        visits: dict[_Key, _Visit] = {}
        planned = tours(self._span, parts)
        for rank, level in enumerate(_LEVELS):
            for record, tour in zip(records, planned, strict=True):
                for sizes in () if record.failure else getattr(tour, level):
                    if record.passed.get(key := _key(sizes)) not in _LEVELS[: rank + 1]:
                        if key not in visits:
                            visits[key] = _Visit(self._space.case.at(sizes), level, [])
                        visits[key].records.extend({record} - {*visits[key].records})
        return sorted(visits.values(), key=lambda one: (one.level == "remainders", one.sample.size_bytes))

    def _started(self, visits: Iterable[_Visit]) -> Iterator[tuple[_Visit, Oracle]]:
        """Each with its oracle. As many are at work as the memory allows."""
        room_bytes = _MEMORY_SHARE * psutil.virtual_memory().available
        ahead = deque[tuple[int, _Visit, Oracle]]()
        for visit in visits:
            sets = None if visit.level == "hard" else BORDER_SETS * self._has_few_outputs(visit.sample)
            needed_bytes = host_bytes(visit.sample, self._space.loaded.kernel) * (1 if sets == 0 else 4)
            while ahead and needed_bytes > room_bytes:
                room_bytes += ahead[0][0]
                yield ahead.popleft()[1:]
            room_bytes -= needed_bytes
            ahead.append((needed_bytes, visit, self.oracle(visit.sizes, sets)))
        while ahead:
            yield ahead.popleft()[1:]

    def _has_few_outputs(self, sample: Case) -> bool:
        def terms(case: Case) -> tuple[float, int]:
            read = sum(one.count for name, one in case.inputs.items() if name in varying)
            written = max(1, min(one.count for one in case.outputs.values()))
            return read / written, written

        varying = self._span.varying
        (each, outputs), (fewest, _) = terms(sample), terms(sample.at(self._span.smallest))
        return each > 2 * fewest and outputs < FEW_OUTPUTS_A_TERM * each

    def _examine(self, visit: _Visit, oracle: Oracle) -> None:
        """As a finalist is, on the oracle's sets. With all of them, as a winner is."""
        session, sample = self._session, visit.sample
        if not (candidates := {record: Candidate(record.plan(sample)) for record in visit.alive}):
            return
        try:
            bench = Bench(session.device, self._recorder(sample), oracle, sample, session.canary)
            for candidate in candidates.values():
                bench.probe(candidate)
            bench.surviving(list(candidates.values()), bench.harden)
            if visit.level == "hard":
                bench.surviving(list(candidates.values()), bench.confirm)
        except UsageError as error:
            raise UsageError(f"at {sizes_text(visit.sizes)}: {error}") from None
        for record, candidate in candidates.items():
            assert candidate.verdict is not None
            if candidate.ok:
                record.passed[_key(visit.sizes)] = visit.level
                record.max_abs_error = max(record.max_abs_error, candidate.verdict.max_abs_error or 0.0)
                record.runs.append((sample.size_bytes, candidate.estimate_us))
            if not candidate.ok or (visit.level == "hard" and visit.sizes == self._span.largest):
                self._store(record, sample, candidate.verdict)

    def _sweep(self, some: Sequence[tuple[_Visit, Oracle]]) -> None:
        subjects = [{record: record.subject(visit.sample) for record in visit.alive} for visit, _ in some]
        try:
            stops = [
                (answer, list(own.values()))
                for (_, oracle), own in zip(some, subjects, strict=True)
                for answer in ((oracle.data(), *oracle.hard()) if own else ())
            ]
            sweep(self._session.device, stops)
        except (DeviceFault, CompileError, EngineError, UsageError):
            # One at a time, they show which is to blame.
            for visit, oracle in some:
                self._examine(visit, oracle)
            return
        for (visit, oracle), own in zip(some, subjects, strict=True):
            if suspects := [record for record, subject in own.items() if subject.failure]:
                # This looks for the cause, and stores it.
                self._examine(visit._replace(records=suspects), oracle)
            for record, subject in own.items():
                if not subject.failure:
                    record.passed.setdefault(_key(visit.sizes), visit.level)
                elif not record.failure:
                    self._store(record, visit.sample, at_sizes(subject.failure, visit.sample))

    def _store(self, record: _Record, sample: Case, verdict: Verdict) -> None:
        """A failure, or the pass at the largest sizes. A pass without all hard inputs must end no failure."""
        record.failure, recorder = None if verdict.status == "ok" else verdict, self._recorder(sample)
        recorder.verdict(record.part.config, record.plan(sample), verdict)
        recorder.commit()

    def _recorder(self, sample: Case) -> Recorder:
        return Recorder(self._session.query.database, self._session.run, sample, self._space.loaded)
