"""A range's pieces, with their templates at hand."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tuner.errors import Unsupported
from tuner.kernel.points import Mask, Points
from tuner.kernel.space import Space
from tuner.model.case import Config
from tuner.model.expr import Expr, Sizes, all_of
from tuner.model.ranges import Piece, sizes_text
from tuner.model.template import Template


class Part(NamedTuple):
    """The first whose `when` is not 0 applies. That implies its template's guard."""

    when: Expr
    config: Config
    template: Template

    def piece(self, checked: Sequence[Sizes] = ()) -> Piece:
        return Piece(when=self.when, config=self.config, template_id=self.template.id, checked=list(checked))


def regions(points: Points, parts: Iterable[Part]) -> list[Mask]:
    """For each part, the points at which it is the first that applies."""
    left, masks = np.ones(len(points), bool), []
    for part in parts:
        masks.append(left & points.where(part.when))
        left = left & ~masks[-1]
    return masks


def cover(space: Space, configs: Iterable[Config] = ()) -> list[Part]:
    """Parts for the whole range: of the first of these configs that is legal, and else of the default."""
    points, parts = space.points, []
    left = np.ones(len(points), bool)

    def take(config: Config) -> None:
        for template in space.templates(config) if left.any() else ():
            if (mask := left & points.where(template.guard)).any():
                parts.append(Part(template.guard, config, template))
                left[mask] = False

    for config in configs:
        take(config)
    while left.any():
        sample, count = space.at(sizes := points.last(left)), len(parts)
        take(sample.default)
        if len(parts) == count:
            raise Unsupported(
                f"at {sizes_text(sizes)} it {sample.refusal() or 'has no legal default config'}"
            )
    return parts


def parts_of(space: Space, pieces: Iterable[Piece]) -> list[Part] | None:
    """Stored pieces as today's kernel makes them, or None if it no longer makes one of their templates."""
    parts = []
    for piece in pieces:
        config = space.carried(piece["config"])
        same = [one for one in space.templates(config) if one.id == piece["template_id"]]
        if not same:
            return None
        parts.append(Part(piece["when"], config, same[0]))
    return parts


def carried_parts(space: Space, pieces: Iterable[Piece]) -> list[Part] | None:
    """Stored pieces with today's templates of their configs, or None if those no longer cover the range."""
    points, parts = space.points, []
    left = np.ones(len(points), bool)
    for piece in pieces:
        config = space.carried(piece["config"])
        templates = space.templates(config)
        same = [Part(piece["when"], config, one) for one in templates if one.id == piece["template_id"]]
        for part in same or [Part(all_of(piece["when"], one.guard), config, one) for one in templates]:
            if (mask := left & points.where(part.when)).any():
                parts.append(part)
                left[mask] = False
    return None if left.any() else parts
