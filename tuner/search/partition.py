"""Divides a range into a few pieces, given each template's times at some sizes. It knows no device."""

import random
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tuner.kernel.pieces import Part, regions
from tuner.kernel.points import Points
from tuner.model.expr import Expr, all_of, evaluate
from tuner.search.atlas import Atlas

Floats = NDArray[np.float64]
Times = Mapping[str, Mapping[int, float]]
"""By a template's id, and by the number of a size in the atlas."""
Rule = tuple[int, int]
"""The numbers of a template and of a cut."""

MAX_PIECES = 6
# What a further piece must gain, since each costs checks, a shader in the bundle and a compilation.
# A CPU's times are far noisier, and pieces would follow the noise.
PIECE_GAIN = {False: 1.004, True: 1.1}
# Slowdowns are averaged at this power, so that one of 1.3 weighs as much as eight of 1.05.
POWER = 6
# Of a template at a size, against what a neighbouring size suggests; and where none suggests anything.
DOUBT, UNKNOWN = 1.02, 3.0
_UNCOVERED = 1e12
_SHAKES = 40


def slowdowns(atlas: Atlas, template_ids: Sequence[str], times_us: Times) -> Floats:
    """Of each template at each size, against the best there. An untimed size goes by the nearest timed."""
    table = np.full((len(template_ids), len(atlas.sizes)), np.inf)
    for row, key in zip(table, template_ids, strict=True):
        row[list(times_us.get(key, ()))] = list(times_us.get(key, {}).values())
    best_us, found = table.min(axis=0, initial=np.inf), np.full(table.shape, UNKNOWN)
    if not len(timed := np.flatnonzero(np.isfinite(best_us))):
        return found
    to_any = atlas.distances[:, timed].min(axis=1)
    for row, times in zip(found, table, strict=True):
        if len(own := np.flatnonzero(np.isfinite(times))):
            nearest, gap = atlas.distances[:, own].argmin(axis=1), atlas.distances[:, own].min(axis=1)
            row[:] = (times[own] / best_us[own])[nearest] * np.where(gap > to_any, DOUBT + gap - to_any, 1)
    return found


class Partition:
    """Each of `options` has its template's guard as its `when`, and together they cover the range."""

    def __init__(
        self, points: Points, atlas: Atlas, options: Sequence[Part], times_us: Times, *, noisy: bool = False
    ) -> None:
        self._gain = PIECE_GAIN[noisy]
        self._points, self._options, self._columns = points, options, atlas.columns
        self._count, self._ids = len(atlas.sizes), [one.template.id for one in options]
        self._costs = np.minimum(slowdowns(atlas, self._ids, times_us), 30) ** POWER
        timed = sorted({number for times in times_us.values() for number in times})
        self._cuts: list[Expr] = [1]
        for measure in points.measures:
            for low, high in pairwise(sorted({evaluate(measure, atlas.sizes[one]) for one in timed})):
                self._cuts += [["<", measure, _roundest(low, high) + 1], ["<", _roundest(low, high), measure]]

    def best(self) -> list[Part]:
        """At most MAX_PIECES, unless the range cannot be covered with so few."""
        while True:
            self._valid = self._masks([one.when for one in self._options])
            self._within = self._masks(self._cuts)
            whens = [
                (self._options[one], all_of(self._options[one].when, self._cuts[cut]))
                for one, cut in self._rules()
            ]
            parts = [option._replace(when=self._points.tidied(when)) for option, when in whens]
            holes = ~np.logical_or.reduce(regions(self._points, parts))
            if not holes.any():
                return parts
            # The atlas has no size of this kind yet.
            hole = self._points.last(holes)
            self._columns = {name: np.append(sizes, hole[name]) for name, sizes in self._columns.items()}
            self._costs = np.column_stack([self._costs, self._costs.min(axis=1)])

    def slowdown(self, parts: Sequence[Part]) -> float:
        """Of parts whose templates are among the options, averaged over the range."""
        costs = np.full(self._costs.shape[1], _UNCOVERED)
        for part, mask in reversed(list(zip(parts, self._masks([one.when for one in parts]), strict=True))):
            costs = np.where(mask, self._costs[self._ids.index(part.template.id)], costs)
        return float(costs.mean() ** (1 / POWER))

    def _masks(self, conditions: Sequence[Expr]) -> NDArray[np.bool_]:
        count = self._costs.shape[1]
        return np.array([np.broadcast_to(evaluate(one, self._columns), count) for one in conditions], bool)

    def _rules(self) -> list[Rule]:
        """A local search: takes a few rules out, fills up greedily, and keeps what is better."""
        draw, best = random.Random(0), self._filled([])
        for _ in range(_SHAKES):
            dropped = draw.sample(range(len(best)), min(len(best), draw.randint(1, 3)))
            other = self._filled([rule for number, rule in enumerate(best) if number not in dropped])
            best = min(best, other, key=self._score)
        return best

    def _outcome(self, rules: Sequence[Rule]) -> tuple[Floats, NDArray[np.int64]]:
        """At each size, the cost and the number of the rule that applies."""
        count = self._costs.shape[1]
        costs, first = np.full(count, _UNCOVERED), np.full(count, len(rules))
        for number, (option, cut) in reversed(list(enumerate(rules))):
            mask = self._valid[option] & self._within[cut]
            costs[mask], first[mask] = self._costs[option, mask], number
        return costs, first

    def _score(self, rules: Sequence[Rule]) -> float:
        return float(self._outcome(rules)[0].mean() ** (1 / POWER) * self._gain ** len(rules))

    def _filled(self, rules: list[Rule]) -> list[Rule]:
        within = self._within.T.astype(float)
        while True:
            costs, first = self._outcome(rules)
            covered = first.max() < len(rules)
            if covered and len(rules) >= MAX_PIECES:
                return rules
            longer = []
            for place in range(len(rules) + 1):
                gains = ((costs - self._costs) * (self._valid & (first >= place))) @ within
                option, cut = np.unravel_index(gains.argmax(), gains.shape)
                longer.append(self._pruned([*rules[:place], (int(option), int(cut)), *rules[place:]]))
            better = min(longer, key=self._score)
            if covered and self._score(better) >= self._score(rules):
                return rules
            rules = better

    def _pruned(self, rules: list[Rule]) -> list[Rule]:
        """Without those that never apply."""
        return [rules[number] for number in np.unique(self._outcome(rules)[1]) if number < len(rules)]


def _roundest(low: int, high: int) -> int:
    """From `low` to below `high`, the multiple of the highest power of two: tiles end there."""
    shift = max(0, (max(low, 1) - 1 ^ high - 1).bit_length() - 1)
    return (high - 1) >> shift << shift
