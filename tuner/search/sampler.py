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
from optuna.trial import FrozenTrial

from tuner.search.surrogate import Surrogate
from tuner.spec.case import Config

POSITION = "position"
RANDOM_TRIALS = 16


class LegalSampler(BaseSampler):
    """Proposes a config that no trial of the study has: at random first, then by the surrogate."""

    def __init__(self, configs: Sequence[Config], *, seed: int = 0) -> None:
        self._configs = configs
        self._rng = np.random.default_rng(seed)
        self._ranking: Iterator[int] = iter(())
        self._ranked_after = 0

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self._configs)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        trials = [t for t in study.get_trials(deepcopy=False) if POSITION in t.params]
        finished = [t for t in trials if t.state.is_finished()]
        untried = np.ones(len(self._configs), bool)
        untried[[t.params[POSITION] for t in trials]] = False
        if len(finished) < RANDOM_TRIALS:
            return int(self._rng.choice(np.flatnonzero(untried)))
        if len(finished) != self._ranked_after:
            self._ranked_after = len(finished)
            tried = np.array([t.params[POSITION] for t in finished])
            times_us = np.array([np.inf if t.value is None else t.value for t in finished])
            self._ranking = self._surrogate.ranking(tried, times_us, np.flatnonzero(untried))
        return next(position for position in self._ranking if untried[position])
