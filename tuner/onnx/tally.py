"""Adds up a model's nodes into its report."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tuner.onnx.report import Cost, Covered, ImportReport, Share, Uncovered


@dataclass
class _Group:
    example: str
    costs: list[Cost] = field(default_factory=list)
    cases: set[str] = field(default_factory=set)

    @property
    def cost(self) -> Cost:
        return sum(self.costs, Cost())


class Tally:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str | None], _Group] = {}
        self.undecided: list[str] = []
        self.estimated: list[str] = []

    def add(self, op: str, node: str, cost: Cost, cases: Collection[str], reason: str | None) -> None:
        """A covered node has cases, and any other a reason."""
        group = self._groups.setdefault((op, reason), _Group(node))
        group.costs.append(cost)
        group.cases.update(cases)

    def share(self, measure: str) -> Share:
        amounts = [
            (getattr(cost, measure), reason is None)
            for (_, reason), group in self._groups.items()
            for cost in group.costs
        ]
        return Share(
            covered=sum(amount for amount, covered in amounts if covered),
            total=sum(amount or 0 for amount, _ in amounts),
            unknown_nodes=sum(amount is None for amount, _ in amounts),
        )

    def report(self, name: str, dims: Mapping[str, tuple[int, int]], files: tuple[Path, ...]) -> ImportReport:
        arithmetic, traffic = self.share("operations"), self.share("size_bytes")

        def rank(group: _Group) -> tuple[float, int]:
            cost = group.cost
            if cost.operations is None or cost.size_bytes is None:
                return math.inf, len(group.costs)
            return max(arithmetic.of(cost.operations), traffic.of(cost.size_bytes)), len(group.costs)

        covered, uncovered = [], []
        for (op, reason), group in sorted(self._groups.items(), key=lambda item: rank(item[1]), reverse=True):
            nodes, cost = len(group.costs), group.cost
            if reason is None:
                covered.append(
                    Covered(op, nodes, len(group.cases), cost.operations or 0, cost.size_bytes or 0)
                )
            else:
                uncovered.append(
                    Uncovered(op, reason, nodes, group.example, cost.operations, cost.size_bytes)
                )
        cases = {key for group in self._groups.values() for key in group.cases}
        return ImportReport(
            arithmetic,
            traffic,
            name,
            dims,
            len(cases),
            files,
            tuple(covered),
            tuple(uncovered),
            tuple(self.undecided),
            tuple(self.estimated),
        )
