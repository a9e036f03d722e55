"""The search proper: Optuna proposes configs, and each is verified, timed briefly and stored."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import islice

from tuner.kernel.space import Space, config_key
from tuner.measure.bench import TOO_SLOW_FACTOR, Bench, Candidate
from tuner.measure.stats import summarise, usable
from tuner.measure.stopwatch import repeats_for
from tuner.model.case import Config
from tuner.store.stored import Stored

# A space of up to this many configs is tried whole. A larger one gets DEFAULT_TRIALS.
EXHAUSTIVE = 256
DEFAULT_TRIALS = 200
# A crash or a hang may have had another cause, so such a trial gets a second try in a later run.
MAX_ATTEMPTS = 2
# Trials are stored at least this often, give or take one.
COMMIT_S = 1.0
# After one round, only those within this factor of the best get further ones.
CONTENDING = 1.5
FURTHER_ROUNDS = 2


class Field:
    """A study's candidates by Plan id, beginning with those whose stored results still hold."""

    def __init__(self, space: Space, stored: Stored, trials: int | None) -> None:
        self.space, self._stored = space, stored
        self.candidates: dict[str, Candidate] = {}
        self.done: dict[str, Config] = {}
        """The space's configs that need no further trial, by key."""
        self.small = len(space.configs) <= 2 * EXHAUSTIVE
        self.configs = [config for config in space.configs if not self.small or space.plan(config)]
        keys = set(map(config_key, self.configs))
        for config, plan_id in stored.tried:
            plan = space.plan(config) if config_key(config) in keys else None
            if plan is not None and plan.id == plan_id and self.finished(self.candidate(config)):
                self.done[config_key(config)] = config
        size = len(self.configs)
        self.full_target = size if size <= EXHAUSTIVE else DEFAULT_TRIALS
        self.target = min(size, trials or self.full_target)
        if self.done and len(self.done) < (wanted := max(self.target, self.full_target)):
            # A large space may have fewer configs with a Plan than the target.
            self.cap(len(list(islice(filter(space.plan, self.configs), wanted))))
        self.reopen()

    def cap(self, count: int) -> None:
        self.target, self.full_target = min(self.target, count), min(self.full_target, count)

    def reopen(self) -> bool:
        """Takes back the `too_slow` verdicts that rested on a config that has failed since."""
        reopened = False
        for candidate in self.candidates.values():
            time_us = candidate.verdict and (candidate.verdict.detail or {}).get("time_us")
            if time_us and time_us <= TOO_SLOW_FACTOR * self.best_us:
                candidate.verdict, reopened = None, True
                for config in candidate.configs:
                    self.done.pop(config_key(config), None)
        return reopened

    @property
    def best_us(self) -> float:
        return min((c.time_us for c in self.candidates.values() if c.ok and c.time_us), default=math.inf)

    def candidate(self, config: Config) -> Candidate:
        """Of a legal config."""
        plan, stored = self.space.plan(config), self._stored
        assert plan is not None
        if plan.id not in self.candidates:
            verdict = stored.verdicts.get(plan.id)
            if verdict and verdict.status in ("crashed", "timeout") and stored.faults[plan.id] < MAX_ATTEMPTS:
                verdict = None
            verdict = stored.refuted.get(plan.id, verdict)
            self.candidates[plan.id] = Candidate(plan, [], verdict, stored.times_us.get(plan.id))
        candidate = self.candidates[plan.id]
        if config not in candidate.configs:
            candidate.configs.append(config)
        return candidate

    @staticmethod
    def finished(candidate: Candidate) -> bool:
        return candidate.verdict is not None and (not candidate.ok or candidate.time_us is not None)

    @property
    def remaining(self) -> int:
        return max(0, self.target - len(self.done))

    def ranked(self) -> list[Candidate]:
        """The good candidates, fastest first."""
        good = [candidate for candidate in self.candidates.values() if candidate.ok and candidate.time_us]
        return sorted(good, key=lambda candidate: candidate.estimate_us)


def time_briefly(bench: Bench, candidates: Sequence[Candidate]) -> None:
    def work(running: list[Candidate]) -> None:
        samples = {key: list(times) for key, times in bench.rounds(running, 1).items()}
        best_us = min([bench.best_us, *usable([times[0] for times in samples.values()])])
        close = [candidate for candidate in running if samples[candidate.plan.id][0] <= CONTENDING * best_us]
        # A first run that was close earns more rounds too, so that one outlier drops nobody.
        close += [c for c in running if c not in close and c.estimate_us <= CONTENDING * best_us + 5]
        for key, more in bench.rounds(close, FURTHER_ROUNDS).items():
            samples[key] += more
        for candidate in running:
            times = samples[candidate.plan.id]
            if bench.record(candidate, "screen", times, repeats_for(candidate.estimate_us)):
                candidate.time_us = statistics.median(usable(times))
                bench.best_us = min(bench.best_us, candidate.time_us)

    bench.surviving(candidates, work)


def search(
    bench: Bench, field: Field, starts: Sequence[Config], deadline: float, report: Callable[[int], None]
) -> None:
    """Runs until the target or, once there is a good config, the deadline. `report` counts trials."""
    from tuner.search.proposals import BATCH, Proposals

    proposals = Proposals(field.configs, starts=starts)

    def tell(config: Config) -> None:
        candidate = field.candidate(config)
        known = candidate.ok or (candidate.verdict is not None and candidate.verdict.status == "too_slow")
        proposals.tell(config, (candidate.time_us or candidate.first_run_us) if known else None)

    for config in field.done.values():
        tell(config)
    bench.best_us, before = field.best_us, len(field.done)

    def wanted() -> bool:
        # A bound may cut a study short, but not leave it without a winner, or without any progress.
        in_time = time.monotonic() < deadline or len(field.done) == before
        return (field.remaining > 0 and in_time) or not field.ranked()

    whole = field.target == len(field.configs)
    while wanted() and len(field.done) < max(field.target, EXHAUSTIVE):
        asked = proposals.ask(max(1, field.remaining if whole else min(BATCH, field.remaining)))
        if not asked:
            field.cap(len(field.done))
            break
        queue = [config for config in asked if field.space.plan(config)]
        for config in asked:
            if not field.space.plan(config):
                proposals.tell(config, None)
        bench.device.compile([plan for config in queue if (plan := field.space.plan(config))])
        while queue and wanted():
            stored = _try_some(bench, field, queue, min(deadline, time.monotonic() + COMMIT_S))
            for config in stored:
                field.done[config_key(config)] = config
                tell(config)
            report(len(stored))


def _try_some(bench: Bench, field: Field, queue: list[Config], until: float) -> list[Config]:
    """Takes configs off the queue until the time is up, and stores their trials."""
    taken: list[Config] = []
    probed: list[Candidate] = []
    while queue and (not taken or time.monotonic() < until):
        taken.append(config := queue.pop(0))
        candidate = field.candidate(config)
        if candidate.verdict is not None and (candidate in probed or field.finished(candidate)):
            # Another config has generated the same code.
            bench.ledger.verdict(config, candidate.plan, candidate.verdict)
            if candidate.time_us and (timing := summarise([candidate.time_us])):
                bench.ledger.measurement(config, candidate.plan, "screen", timing)
        else:
            bench.probe(candidate)
            probed.append(candidate)
            if candidate.ok:
                bench.best_us = min(
                    bench.best_us, candidate.time_us or candidate.first_run_us or bench.best_us
                )
    time_briefly(bench, [candidate for candidate in probed if candidate.time_us is None])
    bench.ledger.commit()
    return taken
