"""Measures a range's configs: the survey, the pieces, their checks, and the winner with its evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.kernel.pieces import Part, carried_parts, parts_of
from tuner.kernel.space import config_key
from tuner.measure.bench import Bench, Candidate
from tuner.measure.floor import Floor
from tuner.measure.verify.oracle import Oracle
from tuner.model.case import Config
from tuner.model.expr import any_of
from tuner.model.ranges import Timed
from tuner.search import finals
from tuner.search.contest import SEARCH_SHARE, Contest
from tuner.search.offer import Offer
from tuner.search.options import Options
from tuner.search.partition import Partition
from tuner.search.range_checks import Checked, RangeChecks
from tuner.search.sampler_choice import SamplerChoice
from tuner.search.session import Session
from tuner.search.state import SearchState
from tuner.search.steps import Step
from tuner.search.survey import Searching, Survey
from tuner.store.records import Verdict, Winner

# The sizes at which the space is searched.
SEARCHES = 9
# So many more are timed for each piece that the times so far call for.
SIZES_A_PIECE = 5
# Timing the sizes at which pieces meet may move them, so it is done this often.
BORDER_ROUNDS = 2
# Standing pieces stay unless new ones are faster by this factor, over the range.
CLEARLY_FASTER = 1.015


class RangeContest(Contest):
    """`bench`, `state` and `oracle` are those of the range's largest sizes."""

    def __init__(
        self,
        bench: Bench,
        floor: Floor,
        offer: Offer,
        state: SearchState,
        step: Step,
        *,
        session: Session,
        oracle: Oracle,
        options: Options,
    ) -> None:
        super().__init__(bench, floor, offer, state, step)
        self._space, self._session, self._options = offer.space, session, options
        self._checks = RangeChecks(session, offer.space, oracle)
        self._survey = Survey(session, bench, state, self._checks.oracle)

    def run(
        self,
        starts: Sequence[Config],
        sampler: SamplerChoice,
        began: float,
        budget_s: float,
        report: Callable[[int], None],
    ) -> Winner:
        survey, standing = self._survey, self._standing()
        survey.enter(part.config for part in standing)
        how = Searching(starts, self._options.limits, self._options.trials, sampler, report)
        with self._checks.side_by_side():
            whole = self._sample(standing, how, began, SEARCH_SHARE * budget_s)
        while True:
            parts = self._parts(standing)
            if survey.complete(parts) and (winner := self._verified(parts)):
                return replace(winner, complete=winner.complete and whole)

    def _sample(self, standing: Sequence[Part], how: Searching, began: float, budget_s: float) -> bool:
        """Evenly at first, and then where pieces meet, as each is at its worst there. False if cut short."""
        survey, atlas, deadline = self._survey, self._survey.atlas, began + budget_s
        numbers = range(len(atlas.sizes))
        whole = survey.search(numbers[:SEARCHES], how, began + budget_s * 2 / 3)
        parts, pieces = self._parts(standing), 0
        while len(parts) > pieces:
            pieces = len(parts)
            if not survey.time(numbers[: SEARCHES + SIZES_A_PIECE * pieces], deadline):
                return False
            parts = self._parts(standing)
        # The strict checks' shaders take longest to compile.
        self._checks.expect(parts)
        whole &= survey.search(
            atlas.farthest(atlas.borders(parts), survey.searched, len(parts) - 1), how, deadline
        )
        for _ in range(BORDER_ROUNDS):
            parts = self._parts(standing)
            self._checks.expect(parts)
            whole &= survey.time(atlas.borders(parts), deadline)
        return whole

    def remeasure(self) -> Winner | Verdict:
        """The standing pieces, each verified and timed where it was before. A verdict says why one failed."""
        assert self._step.previous and self._step.previous.winner
        before = self._step.previous.winner
        survey, parts = self._survey, carried_parts(self._space, before.pieces)
        assert parts is not None
        sizes, timed = survey.atlas.sizes, [one["sizes"] for one in before.timed]
        numbers = {0, *(number for number, one in enumerate(sizes) if one in timed)}
        applying = survey.atlas.applying(parts)
        numbers |= {applying.index(n) for n in {*applying} - {applying[number] for number in numbers}}
        survey.enter(part.config for part in parts)
        self._checks.expect(parts)
        with self._checks.side_by_side():
            survey.time(sorted(numbers), math.inf)
        if survey.complete(parts) and (winner := self._verified(parts)):
            return replace(winner, complete=before.complete)
        keys = (config_key(part.config) for part in parts)
        return next(survey.failures[key][1] for key in keys if key in survey.failures)

    def failures(self) -> str:
        count = len(self._survey.failures)
        return f"{count} {'config' if count == 1 else 'configs'} failed at some size" if count else ""

    def _standing(self) -> list[Part]:
        """The pieces to beat, if today's kernel still makes them."""
        before = self._step.previous.winner if self._step.previous and self._step.incumbent else None
        return (parts_of(self._space, before.pieces) or []) if before else []

    def _parts(self, standing: Sequence[Part]) -> list[Part]:
        survey, points = self._survey, self._space.points
        while (holes := ~points.where(any_of(*(one.when for one in survey.options)))).any():
            survey.fill(points.last(holes))
        noisy = self._session.run.adapter.kind.software
        partition = Partition(points, survey.atlas, survey.options, survey.times_us, noisy=noisy)
        parts = partition.best()
        sound = standing and not any(config_key(part.config) in survey.failures for part in standing)
        kept = sound and partition.slowdown(standing) <= CLEARLY_FASTER * partition.slowdown(parts)
        return list(standing) if kept else parts

    def _verified(self, parts: Sequence[Part]) -> Winner | None:
        """None if a part has failed."""
        survey = self._survey
        self._bench.meanwhile()
        outcomes = self._checks.check(parts)
        survey.displaced()
        checked = [one for one in outcomes if isinstance(one, Checked)]
        for part, outcome in zip(parts, outcomes, strict=True):
            if isinstance(outcome, Verdict):
                survey.failures[config_key(part.config)] = part.config, outcome
        return self._reported(parts, checked) if len(checked) == len(parts) else None

    def _reported(self, parts: Sequence[Part], checked: Sequence[Checked]) -> Winner | None:
        """With fresh times at the largest sizes, beside the floor and the default."""
        survey, sizes = self._survey, self._survey.atlas.sizes
        applying = survey.atlas.applying(parts)
        applies = {number: applying[number] for number in survey.default_us}
        last, bench = parts[applies[0]], survey.largest()
        verdict = Verdict("ok", "confirmed", max(one.max_abs_error for one in checked))
        candidate = Candidate(
            last.template.bind(sizes[0]), [last.config], verdict, survey.times_us[last.template.id][0]
        )
        default = self._default()
        default = candidate if default and default.plan.id == candidate.plan.id else default
        if (report := finals.report(bench, candidate, self._floor.fastest_copy(bench), default)) is None:
            bench.recorder.commit()
            survey.note_failures([candidate])
            return None
        timed = [
            Timed(
                sizes=sizes[number],
                piece=index,
                time_us=survey.times_us[parts[index].template.id][number]
                if number
                else report.timing.time_us,
                default_us=survey.default_us[number] if number else report.default_us,
            )
            for number, index in applies.items()
        ]
        for part in parts:
            bench.recorder.keep(part.template)
        winner = self._winner(candidate, report, [])
        return replace(
            winner,
            settled=winner.settled and survey.settled,
            dims={name: list(ends) for name, ends in self._space.points.dims.items()},
            pieces=[part.piece(one.sizes) for part, one in zip(parts, checked, strict=True)],
            timed=sorted(timed, key=lambda one: sorted(one["sizes"].items())),
        )
