"""How far the search of one space has come."""

import math
from itertools import islice

from tuner.kernel.space import Space, config_key
from tuner.measure.bench import TOO_SLOW_FACTOR, Candidate
from tuner.model.case import Config
from tuner.store.stored import Stored

# A space of up to this many configs is tried whole. A larger one gets DEFAULT_TRIALS.
EXHAUSTIVE = 256
DEFAULT_TRIALS = 200
# A crash or a hang may have had another cause, so such a trial gets a second try in a later run.
MAX_ATTEMPTS = 2


class SearchState:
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
            listed, verdict = config_key(config) in keys, stored.verdicts.get(plan_id)
            # A shortlist only spares trials. What passed outside it, as under other limits, still competes.
            counts = listed or (verdict and verdict.status == "ok" and space.spans(config))
            plan = space.plan(config) if counts else None
            if plan is not None and plan.id == plan_id and self.finished(self.candidate(config)) and listed:
                self.done[config_key(config)] = config
        size = len(self.configs)
        self.full_target = size if size <= EXHAUSTIVE else DEFAULT_TRIALS
        self.target = min(size, trials or self.full_target)
        if self.done and len(self.done) < (wanted := max(self.target, self.full_target)):
            # A large space may have fewer configs with a Plan than the target.
            self.cap(len(list(islice(filter(space.plan, self.configs), wanted))))
        self.reopen()

    @property
    def reset_id(self) -> str:
        return self._stored.reset_id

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
