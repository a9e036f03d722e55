"""What an import is given, and what it reports. This module loads without the `onnx` extra."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Given = int | tuple[int, int] | str
"""A symbolic size: a number, the least and the most, or an expression over the other sizes."""
# In a reason, this comes before the cause.
UNKNOWN_SHAPE = "a shape is unknown: "


@dataclass(frozen=True)
class Cost:
    """Of some nodes, at the largest sizes. None is unknown."""

    operations: int | None = 0
    size_bytes: int | None = 0

    def __add__(self, other: "Cost") -> "Cost":
        pairs = (self.operations, other.operations), (self.size_bytes, other.size_bytes)
        return Cost(*(None if a is None or b is None else a + b for a, b in pairs))


@dataclass(frozen=True)
class Share:
    """How much of a model's arithmetic, or of its bytes, the cases cover."""

    covered: int
    total: int
    """Of the nodes whose cost is known."""
    unknown_nodes: int
    """The others. None of them is covered."""

    @property
    def share(self) -> float | None:
        """From 0 to 1, or None while the cost of some node is unknown."""
        return None if self.unknown_nodes else self.of(self.covered) if self.total else 1.0

    def of(self, amount: int) -> float:
        return amount / self.total if self.total else 0.0

    def __str__(self) -> str:
        # Rounded down, so that 100% means all.
        thousandths = self.covered * 1000 // self.total if self.total else 1000
        if not self.unknown_nodes:
            return f"{thousandths / 10:g}%"
        return "an unknown share" + (f" (below {(thousandths + 1) / 10:g}%)" if thousandths < 999 else "")


@dataclass(frozen=True)
class Covered:
    op: str
    nodes: int
    cases: int
    operations: int
    size_bytes: int


@dataclass(frozen=True)
class Uncovered:
    op: str
    reason: str
    nodes: int
    example: str
    """The name of the first such node, or of its output where it has none."""
    operations: int | None
    """None is unknown."""
    size_bytes: int | None

    @property
    def is_free(self) -> bool:
        """Whether a GPU has nothing to do for it."""
        return self.operations == 0 and self.size_bytes == 0


@dataclass(frozen=True)
class ImportReport:
    """Costs are those at the largest sizes. Rows go by cost, and unknown costs come first."""

    arithmetic: Share
    bytes: Share
    name: str
    """The model's, in the specs."""
    dims: Mapping[str, tuple[int, int]]
    """Its ranges."""
    cases: int
    files: tuple[Path, ...]
    covered: tuple[Covered, ...]
    uncovered: tuple[Uncovered, ...]
    undecided: tuple[str, ...]
    """The If nodes whose condition depends on data, or changes within a range. Both branches count."""
    estimated: tuple[str, ...]
    """The cases with a dim whose ends come from a sample of the model's sizes, and may be too narrow."""

    @property
    def covered_nodes(self) -> int:
        return sum(group.nodes for group in self.covered)

    @property
    def total_nodes(self) -> int:
        return self.covered_nodes + sum(group.nodes for group in self.uncovered)

    def __str__(self) -> str:
        return f"{self.name}: {self.arithmetic} of the arithmetic and {self.bytes} of the bytes are covered"

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = asdict(self) | {"files": list(map(str, self.files))}
        content["arithmetic"]["share"], content["bytes"]["share"] = self.arithmetic.share, self.bytes.share
        return content
