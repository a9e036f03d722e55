"""The study of one case on one adapter, from what is stored to a verified winner."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from tuner.device.device import Device
from tuner.errors import TunerError, Unsupported
from tuner.guess.adviser import Adviser
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.memory import require_host_memory
from tuner.kernel.space import Space, knobs_for
from tuner.measure.bench import Bench, Candidate
from tuner.measure.floor import floor_plans
from tuner.measure.stopwatch import Canary
from tuner.measure.verify.oracle import Oracle
from tuner.model.case import Config, Entry, config_text
from tuner.model.results import EventKind, Result, StudyResult
from tuner.search import appeal, finals
from tuner.search.options import Observer, Options
from tuner.search.screening import search, time_briefly
from tuner.search.state import SearchState
from tuner.store.query import Query
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Winner, domain_of
from tuner.store.schema import storable
from tuner.store.snapshot import Listing
from tuner.version import CHECKER_VERSION

# The rest of a budget is for the finals.
SEARCH_SHARE = 0.7
WARM_STARTS = 4


@dataclass(frozen=True)
class Session:
    """What the studies of one command on one adapter share."""

    query: Query
    device: Device
    run: Run
    canary: Canary | None
    observer: Observer
    reviewed: set[str] = field(default_factory=set)
    """The ops whose stored failures have been held against today's kernel."""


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
        self.session, self.entry, self.options, self._oracle = session, entry, options, oracle
        notice = session.observer.notice
        knobs = knobs_for(loaded, entry, options.overrides, notice)
        if options.limits == "adapter" and "WORKGROUP_SIZE" in entry.knobs.keys() - options.overrides.keys():
            notice(
                f"{entry.op}: --limits adapter does not widen the spec's list of WORKGROUP_SIZE; --set does"
            )
        self._offered = {name: list(v) for name, v in knobs_for(loaded, entry, {}, notice).items()}
        self._narrowed = any(not set(values) <= set(knobs[name]) for name, values in self._offered.items())
        self.space = Space(loaded, entry.case, session.run.adapter.capabilities(options.limits), knobs)
        if refusal := self.space.refusal():
            raise Unsupported(f"it {refusal} on {session.run.adapter.name}")
        self.recorder = Recorder(session.query.database, session.run, entry.case, loaded)
        self._bench: Bench | None = None
        self.new_trials = 0
        self.reload()
        if not self.state.configs:
            hint = "; --limits adapter allows larger workgroups" if options.limits == "portable" else ""
            raise TunerError("no config of the space is legal for this case" + hint)

    def reload(self) -> None:
        self.stored = self.recorder.load(self.options.limits)
        self.state = SearchState(self.space, self.stored, self.options.trials)

    def catch_up(self) -> None:
        """Reloads, with what the stored failures mean for today's kernel."""
        appeal.review(self)
        self.reload()
        if appeal.for_contenders(self):
            self._bench = None
            self.reload()

    @property
    def standing(self) -> Winner | None:
        """This environment's winner, if its Plan, values, verdict and protocol are still today's."""
        winner = self.stored.standing_here.winner if self.stored.standing_here else None
        if winner is None or self.withdrawn(winner) or winner.check_id not in self.stored.check_ids:
            return None
        plan = self.space.plan(winner.config)
        same = plan and (plan.id, self.session.run.adapter.protocol) == (winner.plan_id, winner.protocol)
        return winner if same and winner.plan_id not in self.stored.refuted else None

    def withdrawn(self, winner: Winner) -> bool:
        """Whether the kernel or the spec has taken back one of its values. One from `--set` stays."""
        own = self.space.loaded.kernel.tunables
        # Release 0.1.0 did not store what was offered. In an unedited kernel, only `--set` explains a value.
        edited = winner.name is None and winner.kernel_files != self.space.loaded.fingerprint.files
        return any(
            (edited or value in winner.knobs.get(name, ()))
            and value not in (*self._offered[name], *self.space.knobs[name])
            # Another spec may list the same case with other values.
            and (winner.name == self.entry.name or value not in own[name])
            for name, value in winner.config.items()
            if name in own
        )

    @property
    def finished(self) -> bool:
        event, winner, stored = self.stored.standing_here, self.standing, self.stored
        entries = (stored.entered.get(candidate.plan.id, "") for candidate in self.state.ranked())
        decided = event is not None and event.id > max([stored.reset_id, *entries])
        return decided and winner is not None and winner.settled and not self.state.remaining

    @property
    def _complete(self) -> bool:
        """A narrowed search is only as complete as the one whose winner it challenged."""
        if self._narrowed:
            return self.standing is not None and self.standing.complete
        return len(self.state.done) >= self.state.full_target

    def prepare(self, *, whole_space: bool = True) -> None:
        """Starts on the reference and on compiling, to overlap other work."""
        if self._oracle is None:
            require_host_memory(self.entry.case)
            self._oracle = Oracle(self.space.loaded, self.entry.case)
        exhaustive = whole_space and self.state.target == len(self.state.configs)
        configs = [*filter(None, [self.incumbent_config]), *(self.state.configs if exhaustive else [])]
        plans = [plan for config in configs if (plan := self.space.plan(config))]
        self.session.device.compile(plans + floor_plans(self.entry.case))

    @property
    def bench(self) -> Bench:
        if self._bench is None:
            if self._oracle is None:
                self.prepare(whole_space=False)
            assert self._oracle is not None
            self._bench = Bench(
                self.session.device, self.recorder, self._oracle, self.entry.case, self.session.canary
            )
        return self._bench

    @property
    def incumbent_config(self) -> Config | None:
        """The config that stands, even from another driver or an earlier version of the kernel."""
        event = self.stored.standing_here or self.stored.standing
        if event is None or event.winner is None or self.withdrawn(event.winner):
            return None
        choices = self.space.carried(event.winner.config), self.space.default
        return next((config for config in choices if self.space.plan(config)), None)

    def reset(self) -> None:
        """Outdates the stored trials, unless the last reset's study is unfinished, which then resumes."""
        event, reset_id = self.stored.standing_here, self.stored.reset_id
        undecided = event is None or event.id < reset_id
        resumes = reset_id and undecided and (self.state.remaining or self.state.ranked())
        if self.stored.tried and not resumes:
            self.recorder.event("reset", self.options.limits)
            self.recorder.commit()
            self.reload()

    def tune(self) -> StudyResult:
        began, barred = time.monotonic(), set[str]()
        self.recorder.name(self.entry)
        self.catch_up()
        if self.options.fresh:
            self.reset()
        # An appeal or another writer may refute the winner. Each round loses a Plan, so this ends.
        while True:
            winner = self._renew() if self.finished else self._search(began)
            if time.monotonic() < began + (self.options.budget_s or math.inf):
                self._appeal(winner)
            if not self.recorder.is_barred(winner.plan_id):
                return self.result()
            if winner.plan_id in barred:
                raise TunerError(f"{config_text(winner.config)} passes here, but has failed in another run")
            barred.add(winner.plan_id)
            self.catch_up()

    def _search(self, began: float) -> Winner:
        """Announces the winner that it finds."""
        observer = self.session.observer

        def stored(count: int) -> None:
            self.new_trials += count
            observer.stored(count, next((candidate.time_us for candidate in self.state.ranked()), None))

        observer.begin(self.entry, len(self.state.done), self.state.target)
        try:
            budget_s = self.options.budget_s or math.inf
            deadline = began + SEARCH_SHARE * budget_s
            search(self.bench, self.state, self._starts(), deadline, stored, self.options.sampler)
            while True:
                winner = self._finals(min(finals.PHASE_US, (1 - SEARCH_SHARE) * budget_s * 1e6 / 3))
                # The finals can knock out what the search relied on, and then it goes on.
                tried = self.new_trials
                if self.state.reopen() or winner is None:
                    search(self.bench, self.state, [], deadline, stored, self.options.sampler)
                if self.new_trials == tried:
                    return self._conclude(winner)
        finally:
            observer.end()

    def _appeal(self, winner: Winner) -> None:
        """For the configs that other shapes would be guessed from."""
        self._bench = self._oracle = None
        others = [self.space.default] if winner.config != self.space.default else []
        appeal.for_guesses(self, [winner.config, *others])

    def _renew(self) -> Winner:
        """Announces a finished study's winner again, unless what stands is for this kernel and driver."""
        self.session.observer.notice(
            f"{self.entry.name}: already tuned, so nothing was measured; --fresh measures again"
        )
        winner, stands = self.standing, self.stored.standing.winner if self.stored.standing else None
        assert winner is not None and stands is not None
        fingerprint = self.recorder.fingerprint()
        current = replace(
            winner,
            kernel_location=fingerprint.location,
            kernel_source=fingerprint.whole,
            kernel_files=fingerprint.files,
        )
        if winner.name == self.entry.name and winner.knobs != self._offered:
            current = replace(current, knobs=self._offered)
            current = replace(current, ties=list(filter(current.offered, winner.ties)))
        if current != winner or current.version != stands.version or self._best().stale:
            renewed = replace(current, source_id=fingerprint.id)
            self.recorder.event(
                "kept", self.options.limits, renewed, note="its Plan and its check are as they were"
            )
        return winner

    def _starts(self) -> list[Config]:
        starts = [*filter(None, [self.incumbent_config]), self.space.default]
        if self.state.target < len(self.state.configs):
            guesses = Adviser(self.session.query).guesses(
                self.space, self.session.run.adapter.kind, self.options.limits
            )
            starts += [guess.config for guess, _ in zip(guesses, range(WARM_STARTS), strict=False)]
        return starts

    def entrant(self, config: Config) -> Candidate:
        """The screened candidate of a config that may lie outside the space."""
        candidate = self.state.candidate(config)
        if not self.state.finished(candidate):
            self.bench.probe(candidate)
            time_briefly(self.bench, [candidate])
        return candidate

    def default_baseline(self) -> Candidate | None:
        plan = self.space.plan(self.space.default)
        if plan is None:
            return None
        candidate = self.state.candidates.get(plan.id) or Candidate(plan)
        if candidate.verdict is None:
            self.bench.probe(candidate)
        return candidate

    def winner_of(self, candidate: Candidate, report: finals.Report, ties: list[Config]) -> Winner:
        timing, fingerprint = report.timing, self.recorder.fingerprint()
        assert candidate.verdict is not None and candidate.verdict.max_abs_error is not None
        config = self.incumbent_config
        return Winner(
            config=config if config is not None and config in candidate.configs else candidate.configs[0],
            plan_id=candidate.plan.id,
            time_us=timing.time_us,
            low_us=timing.low_us,
            high_us=timing.high_us,
            floor_us=report.floor_us,
            default_us=report.default_us,
            ties=[tie for tie in ties if tie in self.state.configs],
            settled=timing.settled,
            complete=self._complete,
            max_abs_error=candidate.verdict.max_abs_error,
            protocol=self.session.run.adapter.protocol,
            check_id=fingerprint.check_id,
            kernel_location=fingerprint.location,
            kernel_source=fingerprint.whole,
            kernel_files=fingerprint.files,
            source_id=fingerprint.id,
            checker=CHECKER_VERSION,
            knobs=self._offered,
            name=self.entry.name,
            domain=domain_of(self.space.loaded.kernel.domain),
            throttled=self.bench.stopwatch.throttled,
        )

    def announce(self, kind: EventKind, winner: Winner, note: str | None = None) -> None:
        # A throttled card must not become the usual one.
        canary_us = None if winner.throttled else self.bench.stopwatch.canary_us
        self.recorder.event(kind, self.options.limits, winner, note=note, canary_us=canary_us)
        self.recorder.commit()

    def _finals(self, phase_us: float) -> Winner | None:
        bench, config = self.bench, self.incumbent_config
        ranked = {candidate.plan.id: candidate for candidate in self.state.ranked()}
        if doubtful := bench.stopwatch.doubtful({key: c.estimate_us for key, c in ranked.items()}):
            bench.stopwatch.start_over()
            bench.device.compile([ranked[key].plan for key in doubtful])
            time_briefly(bench, [ranked[key] for key in doubtful])
        incumbent = self.entrant(config) if config is not None else None
        winner, default = None, self.default_baseline()
        finals.expect(bench, self.state.ranked(), incumbent, phase_us, default)
        floor = finals.fastest_floor(bench, self.entry.case) if self.state.ranked() else None
        while not winner and (
            decision := finals.decide(bench, self.state.ranked(), incumbent, phase_us, default)
        ):
            if report := finals.report(bench, decision.winner, floor, default, phase_us):
                winner = self.winner_of(decision.winner, report, [tie.configs[0] for tie in decision.ties])
        # A winner's rows are stored with its event.
        if winner is None:
            self.recorder.commit()
        return winner

    def _conclude(self, winner: Winner | None) -> Winner:
        if winner is None:
            raise TunerError(f"no config passed: {self._failures()}")
        if failures := self._failures(detail=False):
            self.session.observer.notice(f"{self.entry.name}: {failures}; `tuner trials` has the causes")
        if not winner.settled:
            self.session.observer.notice(
                f"{self.entry.name}: the card was asleep, throttled or shared throughout"
            )
        standing = self.standing
        if not winner.settled and standing and standing.settled and self.state.candidate(standing.config).ok:
            self.announce("unsettled", winner)
        else:
            before = self.stored.standing_here or self.stored.standing
            same = before and before.winner and before.winner.plan_id == winner.plan_id
            self.announce("kept" if same else "chosen", winner)
        if winner.config not in self.state.configs:
            self.session.observer.notice(
                f"{self.entry.name}: nothing in this space is clearly faster than the standing winner"
            )
        return winner

    def _failures(self, *, detail: bool = True) -> str:
        failed = [
            c
            for c in self.state.candidates.values()
            if c.verdict and (c.verdict.failed or (detail and not c.ok))
        ]
        counts = Counter(c.verdict.status for c in failed for _ in c.configs if c.verdict)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        if detail and failed and failed[0].verdict:
            return f"{summary}. With {config_text(failed[0].configs[0])}:\n{failed[0].verdict.message}"
        return summary

    def _best(self) -> Result:
        self.recorder.name(self.entry)
        self.recorder.commit()
        listing = Listing(self.entry.op, self.entry.name, self.entry.case.id, self.entry.metrics)
        query = self.session.query
        query.catch_up()
        for found in query.winners([listing], [self.session.run.adapter.kind.id], self.options.limits):
            return found
        raise TunerError("no winner stands")

    def result(self) -> StudyResult:
        """What `best` gives now. The study's memory is let go."""
        self._bench = self._oracle = None
        found = self._best()
        if found.driver != storable(self.session.run.adapter.driver):
            self.session.observer.notice(
                f"{self.entry.name}: another machine's winner stands, as its driver has the higher version; "
                "`tuner history` has this one's"
            )
        return StudyResult(**vars(found), new_trials=self.new_trials)
