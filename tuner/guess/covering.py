"""Parts that cover a range which was never tuned, from guesses at a few of its sizes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from tuner.errors import Unsupported
from tuner.kernel.pieces import Part, cover
from tuner.kernel.space import Space
from tuner.model.case import Config
from tuner.model.expr import Expr, Sizes, all_of
from tuner.model.ranges import Dims, Piece
from tuner.model.template import Template
from tuner.model.timed import volume

# The sizes below the largest that get a guess of their own: what suits 512 rows is slow for one.
BANDS = 3


def _sizes_at(dims: Dims, part: float) -> Sizes:
    """Powers of two, so far along each dim on a log scale."""
    sizes = {name: max(1, low) ** (1 - part) * high**part for name, (low, high) in dims.items()}
    return {
        name: min(high, max(low, 1 << max(0, round(sizes[name]).bit_length() - 1)))
        for name, (low, high) in dims.items()
    }


def _within(space: Space, when: Expr, config: Config, templates: Iterable[Template]) -> Iterator[Part]:
    return (Part(space.points.tidied(all_of(when, one.guard)), config, one) for one in templates)


def like(space: Space, pieces: Sequence[Piece]) -> Iterator[Part]:
    """Another winner's pieces, wherever their configs are legal in this range."""
    for piece in pieces:
        templates = space.templates(config := space.carried(piece["config"]))
        same = [one for one in templates if one.id == piece["template_id"]]
        yield from _within(space, piece["when"], config, same or templates)


def banded(space: Space, largest: Config, guess_at: Callable[[Space], Config | None]) -> Iterator[Part]:
    """From the smallest sizes up. Each band ends halfway to the next guess."""
    dims, product = space.points.dims, space.points.measures[-1]
    configs = [*(guess_at(space.at(_sizes_at(dims, band / BANDS))) for band in range(BANDS)), largest]
    for band, config in enumerate(configs[:-1]):
        if config is not None and config != configs[band + 1]:
            end = volume(_sizes_at(dims, (band + 0.5) / BANDS))
            yield from _within(space, ["<", product, end + 1], config, space.templates(config))


def covering(
    space: Space, first: Iterable[Part], configs: Iterable[Config], sound: Callable[[Part], bool]
) -> list[Part] | None:
    """`first` where they apply, then these configs, then the defaults. None if any size is left over."""

    def defaults() -> Iterator[Part]:
        yield from cover(space)

    left, parts = np.ones(len(space.points), bool), []
    further = (Part(one.guard, config, one) for config in configs for one in space.templates(config))
    try:
        for part in filter(sound, chain(first, further, defaults())):
            if (mask := left & space.points.where(part.when)).any():
                parts.append(part)
                left &= ~mask
            if not left.any():
                return parts
    except Unsupported:
        return None
    return None
