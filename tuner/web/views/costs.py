"""What one adapter class's winner costs on another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.model.adapter import AdapterClass, capabilities_of
from tuner.model.plan import Plan
from tuner.model.results import Result
from tuner.store.snapshot import Environment
from tuner.store.visits import Visit

SEEMS_FASTER = 0.95
Outcome = Literal["failed", "cannot run", "too slow", "timed", "not measured"]


@dataclass(frozen=True)
class Side:
    """An adapter class with its winner. For a range, that of the sizes shown."""

    adapter: AdapterClass
    environment: Environment
    winner: Result
    plan: Plan


@dataclass(frozen=True)
class Cost:
    """Of another class's winner on `side`."""

    side: Side
    outcome: Outcome
    time_us: float | None = None
    ratio: float | None = None
    """Its time over that of the side's own winner."""
    note: str = ""

    @property
    def harm(self) -> tuple[int, float]:
        """A key to sort by."""
        rank = {"failed": 3, "cannot run": 2, "too slow": 1, "timed": 0, "not measured": -1}[self.outcome]
        return rank, self.ratio or 0


@dataclass(frozen=True)
class Guest:
    """A Plan that wins on some classes, as the others ran it."""

    homes: Sequence[Side]
    costs: Sequence[Cost]
    """The worst first."""

    @property
    def known(self) -> list[Cost]:
        return [cost for cost in self.costs if cost.outcome != "not measured"]

    @property
    def risk(self) -> tuple[object, ...]:
        """A key to sort by. A Plan without a known cost must not look the best."""
        worst = max((cost.harm for cost in self.costs), default=(0, 0))
        return worst <= (0, 0), worst


def cost_of(plan: Plan, side: Side, visit: Visit | None) -> Cost:
    if visit and visit.verdict.failed:
        return Cost(side, "failed", note=visit.verdict.cause)
    if visit and visit.verdict.status == "too_slow":
        return Cost(side, "too slow", note=visit.verdict.message)
    if visit and visit.time_us:
        own = side.winner
        if own.time_us and own.settled and not (own.throttled or own.interpolated):
            ratio = visit.time_us / own.time_us
            note = "not timed in the same rounds as the winner here, so no proof that it is faster"
            return Cost(side, "timed", visit.time_us, ratio, note * (ratio < SEEMS_FASTER))
        return Cost(side, "timed", visit.time_us, note="the winner here has no steady time to divide by")
    offered = capabilities_of(side.environment.features, side.environment.limits, "adapter")
    if not visit and (lack := offered.lacks(plan.features, plan.limits)):
        return Cost(side, "cannot run", note=f"it {lack}")
    return Cost(side, "not measured")
