"""Knobs as the parameters of Optuna trials."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.model.case import Config, Value

# The parameter of a knob that a config lacks is None.
Parameter = Value | None
Key = tuple[Parameter, ...]


def knob_columns(configs: Sequence[Config]) -> dict[str, list[Parameter]]:
    return {name: [config.get(name) for config in configs] for name in sorted(set().union(*configs))}


class Parameters:
    """A parameter for each knob, with the knob's name and values.

    Numbers become a range, which keeps their order, and the rest become choices. Without `rounding`, so do
    numbers whose range would hold others too, as that of 64, 128 and 256 does.
    """

    def __init__(self, knobs: Mapping[str, Sequence[Parameter]], *, rounding: bool = True) -> None:
        self.values: dict[str, list[Parameter]] = {}
        self.distributions: dict[str, BaseDistribution] = {}
        # Optuna takes True for 1. Where a knob has both kinds, its booleans go as words.
        self._spelled_out: set[str] = set()
        for name, column in knobs.items():
            kinds = set(map(type, column))
            if bool in kinds and kinds & {int, float}:
                self._spelled_out.add(name)
                column = list(map(_spell_out, column))
            values = self.values[name] = sorted(set(column), key=_numbers_first)
            ordered = len(values) > 1 and kinds <= {int, float} and (rounding or _is_stepped(values))
            self.distributions[name] = _range(values) if ordered else CategoricalDistribution(values)

    def of(self, config: Config) -> dict[str, Parameter]:
        return dict(zip(self.values, self.key(config), strict=True))

    def key(self, config: Config) -> Key:
        """The config's parameters, in the order of `distributions`."""
        if self._spelled_out:
            config = {n: _spell_out(v) if n in self._spelled_out else v for n, v in config.items()}
        return tuple(map(config.get, self.values))

    def rounded(self, name: str, proposed: Any) -> Any:
        """The knob's nearest value, for a number within its range. Anything else stays as it is."""
        span = self.distributions[name]
        if not isinstance(span, IntDistribution | FloatDistribution) or not span.low <= proposed <= span.high:
            return proposed
        scale = math.log if span.log else float
        values: list[Any] = self.values[name]
        return min(values, key=lambda value: abs(scale(value) - scale(proposed)))


def _spell_out(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


def _numbers_first(value: Parameter) -> tuple[bool, bool, Parameter]:
    return value is None, isinstance(value, str), value


def _is_stepped(ascending: Sequence[Any]) -> bool:
    steps = {high - low for low, high in pairwise(ascending)}
    return len(steps) == 1 and all(isinstance(value, int) for value in ascending)


def _range(ascending: Sequence[Any]) -> BaseDistribution:
    """On the scale, linear or logarithmic, that spreads the values more evenly."""
    low, high = ascending[0], ascending[-1]
    log = low > 0 and len(ascending) > 2 and _widest_gap(map(math.log, ascending)) < _widest_gap(ascending)
    if not all(isinstance(value, int) for value in ascending):
        return FloatDistribution(low, high, log=log)
    return IntDistribution(low, high, log=log, step=1 if log else math.gcd(*(v - low for v in ascending)))


def _widest_gap(ascending: Iterable[float]) -> float:
    """As a share of the whole span."""
    gaps = [high - low for low, high in pairwise(ascending)]
    return max(gaps) / (sum(gaps) or 1)


class LegalConfigs:
    """The distinct configs of a space, each known by its position among them."""

    def __init__(self, configs: Sequence[Config], parameters: Parameters | None = None) -> None:
        self.parameters = parameters or Parameters(knob_columns(configs))
        distinct = dict(zip(map(self.parameters.key, configs), configs, strict=True))
        self.configs = list(distinct.values())
        self.positions = {key: position for position, key in enumerate(distinct)}

    def position(self, config: Config) -> int | None:
        # A config from an older kernel may have a further knob.
        known = config.keys() <= self.parameters.values.keys()
        return self.positions.get(self.parameters.key(config)) if known else None

    def position_of_trial(self, params: Mapping[str, Parameter]) -> int | None:
        return self.positions.get(tuple(map(params.get, self.parameters.values)))
