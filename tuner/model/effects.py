"""How much each knob moves the time: the best time with each of its values, the other knobs left free.

A mean would not do, because a sampler tries good values in good company and bad ones at random.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import Literal

from tuner.model.case import Value
from tuner.model.results import Trial

# A value with under this share of the trials of the knob's most tried value may well have a better config.
SELDOM = 1 / 4
# So may one with fewer trials than this, unless one of them is the best config with only this knob changed.
FEW = 5

Evidence = Literal["timed", "seldom tried", "too slow", "failed"]


@dataclass(frozen=True)
class Level:
    """One value of a knob."""

    value: Value
    trials: int
    evidence: Evidence
    time_us: float | None
    """Of its fastest trial. None if all failed, or were dropped before a run had ended."""
    slowdown: float | None
    """Against the knob's best value. Without a time it is a lower bound."""


@dataclass(frozen=True)
class Effect:
    knob: str
    within: Mapping[str, Value]
    """The variant whose trials were compared, where the knob's values are not the same in all."""
    levels: Sequence[Level]
    """In the order of their values."""

    @property
    def slowest(self) -> Level:
        return max(self.levels, key=lambda level: level.slowdown or 0)

    @property
    def factor(self) -> float:
        return self.slowest.slowdown or 1.0


def effects(trials: Sequence[Trial]) -> list[Effect]:
    """Of each knob that took several values, the largest first. The trials have one set of knobs."""
    if not any(map(time_of, trials)):
        return []
    config = trials[0].config
    variants = [knob for knob, value in config.items() if isinstance(value, str)]
    # A config that was dropped without a time would have run for longer than any that has one.
    longest_us = max(time_of(trial) or 0 for trial in trials)
    found = []
    for knob in config:
        # A knob whose values are words chooses a variant. It may depend on those before it.
        above = variants[: variants.index(knob)] if knob in variants else variants
        within, own = _comparable(trials, knob, above)
        if len(groups := _by(knob, own)) > 1:
            found.append(Effect(knob, within, _levels(knob, groups, longest_us)))
    return sorted(found, key=lambda effect: -effect.factor)


def time_of(trial: Trial) -> float | None:
    """A config that failed has no time to its credit, however fast it ran."""
    return trial.time_us if trial.status in ("ok", "too_slow") else None


def _best_us(trials: Iterable[Trial]) -> float:
    return min(time_of(trial) or inf for trial in trials)


def _by(knob: str, trials: Iterable[Trial]) -> dict[Value, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.config[knob]].append(trial)
    return groups


def _comparable(
    trials: Sequence[Trial], knob: str, variants: Sequence[str]
) -> tuple[dict[str, Value], Sequence[Trial]]:
    """Those of the fastest variant that uses the knob, unless all use it with the same values.

    Otherwise a value that only a slow variant has would be blamed for that variant's time.
    """
    within = {}
    for variant in variants:
        branches = _by(variant, trials)
        using = [name for name, own in branches.items() if _uses(knob, own) and _best_us(own) < inf]
        offers = {frozenset(trial.config[knob] for trial in own) for own in branches.values()}
        if using and (len(using) < len(branches) or len(offers) > 1):
            within[variant] = min(using, key=lambda name: _best_us(branches[name]))
            trials = branches[within[variant]]
    return within, trials


def _uses(knob: str, trials: Sequence[Trial]) -> bool:
    """False if it keeps one value, or if configs that differ only in it always have the same Plan."""
    others, plans, pairs = [name for name in trials[0].config if name != knob], dict[object, str](), 0
    for trial in trials:
        rest = tuple(trial.config[name] for name in others)
        pairs += rest in plans
        if plans.setdefault(rest, trial.plan_id) != trial.plan_id:
            return True
    return not pairs and len(_by(knob, trials)) > 1


def _levels(knob: str, groups: Mapping[Value, Sequence[Trial]], longest_us: float) -> list[Level]:
    best = min(chain(*groups.values()), key=lambda trial: time_of(trial) or inf)
    best_us, most = _best_us([best]), max(map(len, groups.values()))

    def level(value: Value, own: Sequence[Trial]) -> Level:
        statuses, time_us = {trial.status for trial in own}, _best_us(own)
        if time_us < inf:
            few = len(own) < FEW and all(trial.config != {**best.config, knob: value} for trial in own)
            seldom = time_us > best_us and (few or len(own) < SELDOM * most)
            evidence: Evidence = "too slow" if "ok" not in statuses else "seldom tried" if seldom else "timed"
            return Level(value, len(own), evidence, time_us, time_us / best_us)
        if "too_slow" in statuses:
            return Level(value, len(own), "too slow", None, longest_us / best_us)
        return Level(value, len(own), "failed", None, None)

    return [level(value, groups[value]) for value in sorted(groups, key=lambda x: (isinstance(x, str), x))]
