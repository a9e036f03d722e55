"""Some hundred sizes that stand for a range, and which of them are near each other."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.kernel.loading import blamed
from tuner.kernel.pieces import Part
from tuner.kernel.points import typical_sizes
from tuner.kernel.space import Space
from tuner.model.expr import Sizes, evaluate


class Atlas:
    """Each of `sizes` is as far as can be from those before it, so any first few are spread evenly.

    Distance goes by the kernel's `geometry`, half in ratios and half in differences: short sizes differ
    most in their best config, and long ones take most of the time.
    """

    def __init__(self, space: Space) -> None:
        span = space.case.range
        assert span is not None
        sizes = typical_sizes(span.dims)
        with blamed(space.loaded.folder):
            geometry = np.array([space.loaded.kernel.geometry(space.case.at(one)) for one in sizes], float)
        # Sizes of one geometry may still differ in what is legal, so they are a little apart.
        own = np.array([list(one.values()) for one in sizes], float)
        places = np.hstack([_places(geometry), _places(own) / 16])
        self.distances: NDArray[np.float64] = np.linalg.norm(places[:, None] - places, axis=-1)
        order, gaps = [0], self.distances[0].copy()
        while len(order) < len(sizes):
            gaps[order] = -1
            order.append(1 if len(order) == 1 else int(gaps.argmax()))
            gaps = np.minimum(gaps, self.distances[order[-1]])
        self.sizes: list[Sizes] = [sizes[index] for index in order]
        """The largest come first, and then the smallest."""
        self.distances = self.distances[np.ix_(order, order)]
        self.columns = {name: np.array([one[name] for one in self.sizes]) for name in span.dims}

    def applying(self, parts: Sequence[Part]) -> list[int]:
        """For each size, the number of the part that applies. They must cover the range."""
        masks = [np.broadcast_to(evaluate(part.when, self.columns), len(self.sizes)) for part in parts]
        return [int(number) for number in np.array(masks, bool).argmax(axis=0)]

    def borders(self, parts: Sequence[Part]) -> list[int]:
        """The sizes on both sides of where each part comes closest to the two nearest others."""
        applying = np.array(self.applying(parts))
        members = [np.flatnonzero(applying == number) for number in np.unique(applying)]

        def closest(ours: NDArray[np.intp], theirs: NDArray[np.intp]) -> tuple[float, int, int]:
            row, column = divmod(int(self.distances[np.ix_(ours, theirs)].argmin()), len(theirs))
            return self.distances[ours[row], theirs[column]], int(ours[row]), int(theirs[column])

        pairs = [sorted(closest(ours, one) for one in members if one is not ours)[:2] for ours in members]
        return sorted({number for own in pairs for _, *pair in own for number in pair})

    def farthest(self, among: Sequence[int], taken: Collection[int], count: int) -> list[int]:
        """Up to so many, each as far as can be from the taken ones and from those before it."""
        chosen: list[int] = []
        while len(chosen) < count and (left := [one for one in among if one not in (*taken, *chosen)]):
            chosen.append(left[self.distances[np.ix_(left, [*taken, *chosen])].min(axis=1).argmax()])
        return chosen


def _places(sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    logs = np.log1p(sizes)
    spans = np.ptp(logs, axis=0)
    places: NDArray[np.float64] = logs + spans * sizes / np.maximum(1, sizes.max(axis=0))
    return places / max(1.0, float(np.linalg.norm(spans)))
