"""The study of one case on one adapter: asks `steps` what is next, and has it done."""

import math
import time
from dataclasses import replace
from itertools import islice

from tuner.errors import NoWinner, TunerError
from tuner.guess.adviser import Adviser
from tuner.kernel.loading import LoadedKernel
from tuner.measure.floor import Floor
from tuner.measure.verify.oracle import Oracle
from tuner.model.case import Config, Entry, config_text
from tuner.model.results import EventKind, StudyResult
from tuner.search.appeal import Appeals
from tuner.search.contest import Contest
from tuner.search.journal import Journal
from tuner.search.offer import offer_for
from tuner.search.options import Options
from tuner.search.range_contest import RangeContest
from tuner.search.rig import Rig
from tuner.search.sampler_choice import is_ours
from tuner.search.session import Session
from tuner.search.state import SearchState
from tuner.search.steps import Request, Step, announcement, next_step
from tuner.store.recorder import Recorder
from tuner.store.records import Event, Verdict, Winner
from tuner.store.schema import storable

WARM_STARTS = 4
# What is left of a deadline that has passed. A bounded study still ends with a winner.
LEAST_BUDGET_S = 1e-3


class Study:
    """Making one reads the database and allocates nothing. `Unsupported` says why the case cannot run."""

    def __init__(
        self,
        session: Session,
        loaded: LoadedKernel,
        entry: Entry,
        options: Options,
        oracle: Oracle | None = None,
    ) -> None:
        self.entry, self.adapter, self.limits = entry, session.run.adapter, options.limits
        self._session, self._options = session, options
        self._offer = offer_for(loaded, entry, self.adapter, options, session.observer.notice)
        self._recorder = Recorder(session.query.database, session.run, entry.case, loaded)
        self._floor = Floor(self._offer.space, entry.metrics, session.peaks)
        self._rig = Rig(session, self._offer.space, self._floor, self._recorder, oracle)
        self._journal = Journal(session, self._recorder, entry, self.limits)
        self._appeals = Appeals(session, loaded, entry, self.limits)
        self._new_trials = 0
        self._load()
        if not self._state.configs:
            hint = "; --limits adapter allows larger workgroups" if self.limits == "portable" else ""
            raise TunerError("no config of the space is legal for this case" + hint)

    def next_step(self, request: Request) -> Step:
        """By the rows as they were last read."""
        return next_step(self._stored, self._offer, self._state, request)

    def prepare(self, *, request: Request) -> None:
        """Starts on what the request is likely to need, while other cases have the device."""
        step, state = self.next_step(request), self._state
        if step.action not in ("announce", "nothing"):
            searches = step.action == "reset" or not step.finished
            exhaustive = searches and state.target == len(state.configs)
            self._rig.prepare([step.incumbent, *(state.configs if exhaustive else [])])

    def begin(self, request: Request) -> Step:
        """For when the case's turn has come. Other cases and other writers may have added rows by then."""
        self._recorder.name(self.entry)
        self._catch_up()
        return self.next_step(request)

    def tune(self, request: Request, deadline: float = math.inf) -> StudyResult:
        """What `best` gives afterwards. `deadline`, on the monotonic clock, bounds it as a budget does."""
        began, barred = time.monotonic(), set[str]()
        budget_s = min(self._options.budget_s or math.inf, max(LEAST_BUDGET_S, deadline - began))
        if self.begin(request).action == "reset":
            self._journal.reset()
            self._load()
        # An appeal or another writer may refute the winner. Each round loses a Plan, so this ends.
        while True:
            step = self.next_step("study")
            try:
                winner = self._search(step, began, budget_s) if step.action == "search" else self._renew(step)
            except NoWinner:
                self._appeals.for_overlaps()
                raise
            self._rig.release()
            self._appeals.for_overlaps()
            if time.monotonic() < began + budget_s:
                self._appeals.for_guesses([*winner.configs, self._offer.space.default])
            if not winner.marks_in(self._recorder.barred()):
                return self._result()
            if winner.identity in barred:
                raise TunerError(f"{config_text(winner.config)} passes here, but has failed in another run")
            barred.add(winner.identity)
            self._catch_up()

    def store_name(self) -> None:
        """All that a case needs if it has just been studied under another name."""
        self._journal.store_name()

    def remeasure(self, step: Step, *, new_buffers: bool = False) -> Winner | Verdict:
        """Verifies and times the step's incumbent. A verdict says why it failed."""
        assert step.previous and step.previous.winner
        with self._recorder.rechecking(step.previous.winner):
            if new_buffers and self.entry.case.range:
                # A range's crash is stored at once, and only an appeal gives it its second try.
                self._catch_up()
            if new_buffers:
                self._rig.bench(step.incumbent).reload()
            return self._contest(step).remeasure()

    def announce(self, kind: EventKind, winner: Winner) -> None:
        """Of a winner that has just been measured."""
        self._journal.announce(kind, winner, self._rig.bench().stopwatch.canary_us)

    def raise_alarm(self, kind: EventKind, winner: Winner, note: str) -> None:
        """Also outdates the trials, so that the case is tuned again."""
        self._journal.raise_alarm(kind, winner, note)

    def changes_since(self, event: Event) -> list[str]:
        """Which of the driver, wgpu, the kernel and the checks differ from those of an event's winner."""
        return self._journal.changes_since(event)

    def reload(self, request: Request) -> Step:
        """Stores what has been measured, and reads the rows again."""
        self._recorder.commit()
        self._load()
        return self.next_step(request)

    def _load(self) -> None:
        self._stored = self._recorder.load(self.limits)
        self._state = SearchState(self._offer.space, self._stored, self._options.trials)

    def _catch_up(self) -> None:
        """Loads the rows, with what the stored failures mean for today's kernel."""
        self._appeals.review()
        self._load()
        if self._appeals.for_contenders(self._stored.evidence.failures, self._state):
            self._rig.displaced()
            self._load()

    def _contest(self, step: Step) -> Contest:
        given = self._rig.bench(step.incumbent), self._floor, self._offer, self._state, step
        if self.entry.case.range is None:
            return Contest(*given)
        return RangeContest(
            *given, session=self._session, oracle=self._rig.prepare([]), options=self._options
        )

    def _search(self, step: Step, began: float, budget_s: float) -> Winner:
        """Announces the winner that it finds."""
        observer, state = self._session.observer, self._state

        def stored(count: int) -> None:
            self._new_trials += count
            observer.stored(count, next((candidate.time_us for candidate in state.ranked()), None))

        if state.target == len(state.configs) and not is_ours(self._options.sampler):
            self._notice(f"all {state.target} configs are measured, so the sampler has no say; see --trials")
        observer.begin(self.entry, len(state.done), state.target)
        try:
            contest = self._contest(step)
            winner = contest.run(self._starts(step), self._options.sampler, began, budget_s, stored)
            if failures := contest.failures():
                self._notice(f"{failures}; `tuner trials` has the causes")
            if not winner.settled:
                self._notice("the GPU was asleep, throttled or shared throughout")
            if step.standing and step.standing.pieces and step.standing.marks_in(self._recorder.barred()):
                # The state tells only of the largest sizes, and a piece has failed at others.
                step = replace(step, standing=None)
            self.announce(kind := announcement(step, state, winner), winner)
            # A range's new winner may come from another size's configs.
            if winner.config not in state.configs and not (winner.pieces and kind == "chosen"):
                self._notice("nothing in this space is clearly faster than the standing winner")
            return winner
        finally:
            observer.end()

    def _starts(self, step: Step) -> list[Config]:
        space = self._offer.space
        starts = [*filter(None, [step.incumbent]), space.default]
        if self._state.target < len(self._state.configs):
            guesses = Adviser(self._session.query).guesses(space, self.adapter.kind, self.limits)
            starts += [guess.config for guess in islice(guesses, WARM_STARTS)]
        return starts

    def _renew(self, step: Step) -> Winner:
        self._notice("already tuned, so nothing was measured; --fresh measures again")
        assert step.standing is not None
        # The class's winner may be stale for a cause outside this study's rows, such as a departed driver.
        if step.action == "announce" or self._journal.best().stale:
            self._journal.renew(step.standing)
        return step.standing

    def _result(self) -> StudyResult:
        found = self._journal.best()
        if found.driver != storable(self.adapter.driver):
            self._notice(
                "another machine's winner stands, as its driver has the higher version; "
                "`tuner history` has this one's"
            )
        return StudyResult(**vars(found), new_trials=self._new_trials)

    def _notice(self, text: str) -> None:
        self._session.observer.notice(f"{self.entry.name}: {text}")
