"""An Optuna sampler over a list of legal configs.

A trial has one parameter, the position of its config in the list. Knobs sampled one by one could
combine into an illegal config; a position cannot.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import TunerError
from tuner.model.case import Config
from tuner.search.surrogate import Positions, Surrogate

POSITION = "position"

# The results needed before a model is worth fitting.
RANDOM_TRIALS = 8


class LegalSampler(BaseSampler):
    """Proposes a config that no trial of the study has: at random first, then by the surrogate.

    It serves one study, in one thread, whose trials call `suggest_int(POSITION, 0, len(configs) - 1)`.
    """

    def __init__(self, configs: Sequence[Config], *, seed: int = 0) -> None:
        self._configs = configs
        self._rng = np.random.default_rng(seed)
        self._ranking: Iterator[int] = iter(())
        self._tried = np.zeros(len(configs), bool)
        self._trials_seen = 0

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self._configs, self._rng)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        trials = study.get_trials(deepcopy=False)
        self._tried[[past.params[POSITION] for past in trials[self._trials_seen : trial.number]]] = True
        self._trials_seen = trial.number
        position = next((position for position in self._ranking if not self._tried[position]), None)
        if position is None:
            self._ranking = self._rank(trials, np.flatnonzero(~self._tried))
            position = next(self._ranking)
        return position

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        # Only a result outdates the ranking, so a batch costs one fit.
        self._ranking = iter(())

    def _rank(self, trials: Sequence[FrozenTrial], untried: Positions) -> Iterator[int]:
        if not len(untried):
            raise TunerError("Every legal config has been tried.")
        finished = [trial for trial in trials if trial.state.is_finished()]
        times_us = np.array([np.inf if trial.value is None else trial.value for trial in finished])
        if len(finished) < RANDOM_TRIALS or times_us.min() == times_us.max():
            return map(int, self._rng.permutation(untried))
        tried = np.array([trial.params[POSITION] for trial in finished])
        return self._surrogate.ranking(tried, times_us, untried)
