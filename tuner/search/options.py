"""What a user can ask of a study, and how a study reports as it goes."""

import math
from collections.abc import Collection, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Self

from tuner.errors import TunerError, Unsupported, UsageError
from tuner.model.adapter import Profile
from tuner.model.case import Entry, Knobs
from tuner.search.sampler_choice import SamplerChoice, check_sampler


@dataclass(frozen=True)
class Options:
    overrides: Knobs = field(default_factory=dict)
    limits: Profile = "portable"
    trials: int | None = None
    """The most configs that the study of one case holds, stored ones included, once any has passed."""
    budget_s: float | None = None
    """For each case, or with `models` for all of them."""
    fresh: bool = False
    sampler: SamplerChoice = None
    """An Optuna sampler or the name of one, in place of ours."""
    models: Collection[str] = ()
    """Those whose cases are studied."""

    def __post_init__(self) -> None:
        if self.limits not in ("portable", "adapter"):
            raise UsageError(f"limits must be portable or adapter, not {self.limits!r}")
        for name, bound in (("trials", self.trials), ("budget", self.budget_s)):
            if bound is not None and not bound > 0:
                raise UsageError(f"{name} must be more than 0, not {bound}")
        if not isinstance(self.trials, Integral | None):
            raise UsageError(f"trials must be a whole number, not {self.trials!r}")
        for name, values in self.overrides.items():
            if isinstance(values, str) or not isinstance(values, Sized) or not len(values):
                raise UsageError(
                    f"the override of {name} must be a list of one or more values, not {values!r}"
                )
        check_sampler(self.sampler)

    @property
    def is_shared(self) -> bool:
        """Whether the cases share one budget."""
        return bool(self.models and self.budget_s)

    def after(self, spent_s: float) -> Self:
        """For cases that a study must tune again at its end."""
        if self.models and self.budget_s:
            return replace(self, fresh=False, budget_s=max(math.ulp(0), self.budget_s - spent_s))
        return replace(self, fresh=False)


class Observer:
    """Hears of a study's progress. This one ignores it."""

    def notice(self, text: str) -> None:
        pass

    def begin(self, entry: Entry, done: int, target: int) -> None:
        pass

    def stored(self, count: int, best_us: float | None) -> None:
        """`count` more trials are in the database."""

    def end(self) -> None:
        pass


@dataclass(frozen=True)
class Problem:
    """A case that gave no result: skipped because it is not supported, or failed."""

    entry: Entry
    error: TunerError

    @property
    def skipped(self) -> bool:
        return isinstance(self.error, Unsupported) and not self.entry.faulty

    def __str__(self) -> str:
        return f"{self.entry.label}: {'skipped' if self.skipped else 'failed'}: {self.error}"
