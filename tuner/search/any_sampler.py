"""What it takes for any Optuna sampler, which knows nothing of legal configs, to search a kernel's knobs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study, samplers
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.search.parameters import LegalConfigs, Parameter, Parameters
from tuner.search.sampler_choice import SamplerChoice, class_named, copy_of


def chosen_sampler(
    choice: SamplerChoice, knobs: Mapping[str, Sequence[Parameter]], seed: int
) -> BaseSampler | None:
    """A sampler for one study, or None where the choice is ours."""
    if not isinstance(choice, str):
        return None if choice is None else copy_of(choice)
    if (name := class_named(choice)) is None:
        return None
    if name == "GridSampler":
        return samplers.GridSampler(Parameters(knobs).values, seed=seed)
    named: BaseSampler = getattr(samplers, name)(seed=seed)
    return named


def bears_rounding(sampler: BaseSampler | None) -> bool:
    """Random draws would favour some values, and the other two would keep trying the gaps between values."""
    return not isinstance(sampler, samplers.RandomSampler | samplers.BruteForceSampler | samplers.GPSampler)


class Rounding(BaseSampler):
    """Another sampler, held to the values that knobs have: from the range 64 to 256, 100 becomes 128."""

    def __init__(self, sampler: BaseSampler, parameters: Parameters) -> None:
        self._sampler, self._rounded = sampler, parameters.rounded

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        proposed = self._sampler.sample_relative(study, trial, search_space)
        return {name: self._rounded(name, value) for name, value in proposed.items()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        proposed = self._sampler.sample_independent(study, trial, param_name, param_distribution)
        return self._rounded(param_name, proposed)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._sampler.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._sampler.after_trial(study, trial, state, values)


class StandIns:
    """Chooses for a sampler that finds no new legal config, as near to its wishes as can be."""

    def __init__(self, legal: LegalConfigs, seed: int) -> None:
        self._legal, self._rng = legal, np.random.default_rng(seed)
        self._wished: dict[str, set[Parameter]] = {name: set() for name in legal.parameters.values}
        self._last: Mapping[str, Parameter] = {}

    @cached_property
    def _codes(self) -> dict[str, NDArray[np.intp]]:
        """For each knob and config, which of the values it has."""
        knobs, columns = self._legal.parameters.values, zip(*self._legal.positions, strict=True)
        return {n: np.array(list(map(knobs[n].index, c))) for n, c in zip(knobs, columns, strict=True)}

    def note(self, proposal: Mapping[str, Parameter]) -> None:
        self._last = proposal
        for name, value in proposal.items():
            self._wished[name].add(value)

    def choose(self, taken: Sequence[int]) -> int:
        """The position of the config that differs from the last proposal in the fewest knobs.

        A value that the sampler has never proposed outweighs them all, so a knob that it fixes stays fixed.
        """
        knobs = self._legal.parameters.values
        distances = self._rng.random(len(self._legal.configs))
        for name, values in knobs.items():
            wished, last = self._wished[name], self._last.get(name)
            by_value = [value != last if value in wished else len(knobs) + 1 for value in values]
            distances += np.array(by_value)[self._codes[name]]
        distances[taken] = np.inf
        return int(distances.argmin())
