"""The named sizes of a case, and the pieces that a study divides their range into."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

# Before Python 3.12, Pydantic makes the HTTP API's schema only from this one.
from typing_extensions import TypedDict

from tuner.model.expr import Expr, Sizes, as_json, evaluate, names, text

Dims = Mapping[str, tuple[int, int]]
"""By name, the least and the most that a size may be."""


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sorted(sizes.items()))


def dims_text(dims: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{name}={low}..{high}" for name, (low, high) in sorted(dims.items()))


@dataclass(frozen=True)
class Range:
    dims: Dims
    shapes: Mapping[str, tuple[Expr, ...]]
    """Of every tensor. Each dim stands alone in some input's shape, so that a call tells its size."""
    sizes: Sizes
    """Where in the range its case lies."""

    @property
    def largest(self) -> dict[str, int]:
        return {name: high for name, (_, high) in self.dims.items()}

    @property
    def smallest(self) -> dict[str, int]:
        return {name: low for name, (low, _) in self.dims.items()}

    @property
    def corners(self) -> list[dict[str, int]]:
        return [dict(zip(self.dims, ends, strict=True)) for ends in itertools.product(*self.dims.values())]

    @property
    def varying(self) -> set[str]:
        """The tensors whose shapes have a named size."""
        return {name for name, shape in self.shapes.items() if any(map(names, shape))}

    def holds(self, sizes: Sizes) -> bool:
        return sizes.keys() == self.dims.keys() and all(
            low <= sizes[name] <= high for name, (low, high) in self.dims.items()
        )

    def shape(self, tensor: str, sizes: Sizes) -> tuple[int, ...]:
        return tuple(evaluate(size, sizes) for size in self.shapes[tensor])

    def shape_text(self, tensor: str) -> str:
        return f"[{', '.join(map(text, self.shapes[tensor]))}]"

    def solve(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int] | None:
        """The sizes within the range at which these tensors have these shapes, if there are any."""
        sizes = {
            expr: size
            for name, shape in shapes.items()
            for expr, size in zip(self.shapes.get(name, ()), shape, strict=False)
            if isinstance(expr, str)
        }
        fits = self.holds(sizes) and all(
            name in self.shapes and self.shape(name, sizes) == tuple(shape) for name, shape in shapes.items()
        )
        return sizes if fits else None

    def to_json(self) -> dict[str, Any]:
        return {
            "dims": {name: list(ends) for name, ends in self.dims.items()},
            "shapes": {name: as_json(shape) for name, shape in self.shapes.items()},
            "sizes": dict(self.sizes),
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        dims = {name: (low, high) for name, (low, high) in content["dims"].items()}
        return cls(dims, {name: tuple(shape) for name, shape in content["shapes"].items()}, content["sizes"])


class Piece(TypedDict):
    """A part of a range with one Plan template. The first piece whose `when` is not 0 applies."""

    when: Expr
    config: Mapping[str, Any]
    template_id: str
    checked: Sequence[Sizes]
    """Where its template was verified. Empty for a guess."""


class Timed(TypedDict):
    """The winner's time at one size of a range, and the default config's."""

    sizes: Sizes
    piece: int
    time_us: float
    default_us: float | None


def piece_at(pieces: Iterable[Piece], sizes: Sizes) -> Piece | None:
    return next((piece for piece in pieces if evaluate(piece["when"], sizes)), None)
