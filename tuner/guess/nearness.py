"""How like a call each stored case is. A range is as near as its nearest sizes."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tuner.kernel.loading import blamed
from tuner.kernel.space import Space
from tuner.model.case import Case
from tuner.model.expr import Sizes
from tuner.model.ranges import Range

# Another dtype counts as much as a size that is off by this factor, on a log scale.
_OTHER_DTYPE = math.log(16)


class Nearness(NamedTuple):
    distance: float
    sizes: Sizes
    """Of a case with a range."""


def nearness(space: Space, cases: Iterable[Case]) -> dict[str, Nearness]:
    """By case id, for the cases that this kernel can take."""
    kernel, call, found = space.loaded.kernel, space.case, {}
    with blamed(space.loaded.folder):
        here, names = kernel.geometry(call), set(kernel.inputs or call.inputs)

        def distance(case: Case) -> float:
            steps = zip(kernel.geometry(case), here, strict=True)
            return sum(abs(math.log(max(1, a) / max(1, b))) for a, b in steps)

        for case in cases:
            # Another kernel of the same op may have stored it.
            if names - set(kernel.optional) <= case.inputs.keys() <= names:
                sizes = _nearest(case, case.range, call, distance) if case.range else {}
                found[case.id] = Nearness(
                    distance(case.at(sizes) if sizes else case)
                    + _OTHER_DTYPE * (case.dtype != call.dtype)
                    + 1e-6 * (case.signature != call.signature),
                    sizes,
                )
    return found


def _nearest(case: Case, span: Range, call: Case, distance: Callable[[Case], float]) -> Sizes:
    """Starts from the call's own sizes on the same axes, and tries each dim at the powers of two."""
    told = {
        expr: size
        for name, tensor in call.inputs.items()
        for expr, size in zip(span.shapes.get(name, ())[::-1], tensor.shape[::-1], strict=False)
        if isinstance(expr, str)
    }
    sizes = {name: min(high, max(low, told.get(name, low))) for name, (low, high) in span.dims.items()}
    for name, (low, high) in span.dims.items():
        powers = [1 << power for power in range(low.bit_length(), high.bit_length())]
        tried = [sizes, *({**sizes, name: size} for size in (low, *powers, high))]
        sizes = min(tried, key=lambda one: round(distance(case.at(one)), 9))
    return sizes
