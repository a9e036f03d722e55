"""Our Optuna sampler. It proposes all knobs together, since knobs sampled one by one could be illegal."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import TunerError
from tuner.search.parameters import LegalConfigs
from tuner.search.surrogate import Positions, Surrogate

# The results needed before a model is worth fitting.
RANDOM_TRIALS = 8


class LegalSampler(BaseSampler):
    """Proposes a legal config that no trial of the study has: at random first, then by the surrogate.

    It serves one study, in one thread, whose trials come from `ask(legal.parameters.distributions)`.
    """

    def __init__(self, legal: LegalConfigs, *, seed: int = 0) -> None:
        self._legal = legal
        self._rng = np.random.default_rng(seed)
        self._ranking: Iterator[int] = iter(())
        self._tried = np.zeros(len(legal.configs), bool)
        self._positions: list[int | None] = []
        """Of each trial's config, by trial number."""

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self._legal.configs, self._rng)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._legal.parameters.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = study.get_trials(deepcopy=False)[: trial.number]
        for past in trials[len(self._positions) :]:
            self._positions.append(position := self._legal.position_of_trial(past.params))
            if position is not None:
                self._tried[position] = True
        position = next((position for position in self._ranking if not self._tried[position]), None)
        if position is None:
            self._ranking = self._rank(trials, np.flatnonzero(~self._tried))
            position = next(self._ranking)
        return self._legal.parameters.of(self._legal.configs[position])

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise TunerError(f"{param_name} is not a knob, or {param_distribution} lacks some of its values.")

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        # Only a result outdates the ranking, so a batch costs one fit.
        self._ranking = iter(())

    def _rank(self, trials: Sequence[FrozenTrial], untried: Positions) -> Iterator[int]:
        if not len(untried):
            raise TunerError("Every legal config has been tried.")
        results = {
            position: np.inf if trial.value is None else trial.value
            for position, trial in zip(self._positions, trials, strict=True)
            if position is not None and trial.state.is_finished()
        }
        times_us = np.array(list(results.values()))
        if len(results) < RANDOM_TRIALS or times_us.min() == times_us.max():
            return map(int, self._rng.permutation(untried))
        return self._surrogate.ranking(np.array(list(results)), times_us, untried)
