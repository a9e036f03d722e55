"""A Gaussian process over a finite list of configs, and the order in which it would try them.

It models the rank of a config's time, so that neither a failure nor a time 50 times the best drowns
the differences among the leaders. Two configs correlate by exp(-distance), where the distance is a
weighted sum over the knobs, and the weights are fitted to the trials.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.model.case import Config, Value
from tuner.search.parameters import knob_columns

Floats = NDArray[np.floating]
Positions = NDArray[np.intp]

# The weights before any trial. Each is divided by the number of knobs that vary.
CHOICE_WEIGHT = 1.5
UNEQUAL_WEIGHT = 0.75
ORDER_WEIGHT = 1.5
POWER_OF_TWO_WEIGHT = 0.45
# The share of the variance that no knob explains: where the fit begins, and what keeps it invertible.
NOISE = 0.02
MIN_NOISE = 0.001

# Each fit goes on from the last, so a few steps are enough.
FIT_STEPS = 8
FIT_RATE = 0.3

# These bound the cost of a batch, whatever the size of the space and the length of the study.
MAX_TRIALS = 256
MAX_CANDIDATES = 16_384
SHORTLIST = 512
SPREAD_PICKS = 16


@dataclass(frozen=True)
class _Knob:
    """A knob's values, placed on one axis for each way in which two of them can differ."""

    codes: Positions
    """For each config, which of the values it has."""
    axes: Floats
    """Coordinates, by axis and value. Gaps count up to 1, so whole numbers mean only same or not."""
    weights: tuple[float, ...]

    def gaps(self, codes: Positions, others: Positions) -> Floats:
        return np.minimum(np.abs(self.axes[:, codes, None] - self.axes[:, None, others]), 1)


def _knob(column: Sequence[Value | None]) -> _Knob:
    code_of = {value: code for code, value in enumerate(dict.fromkeys(column))}
    size = len(code_of)
    numbers = np.array([value for value in code_of if isinstance(value, int | float)], float)
    axes: list[NDArray[np.generic]] = [np.arange(size)]
    weights = [CHOICE_WEIGHT]
    if len(numbers) == size > 2:
        axes.append(numbers.argsort().argsort() / (size - 1))
        weights = [UNEQUAL_WEIGHT, ORDER_WEIGHT]
        # Hardware comes in powers of two: 64 often behaves more like 128 than like 48.
        powers_of_two = np.frexp(numbers)[0] == 0.5
        if 0 < powers_of_two.sum() < size:
            axes.append(powers_of_two)
            weights.append(POWER_OF_TWO_WEIGHT)
    return _Knob(np.array([code_of[value] for value in column]), np.array(axes, np.float32), tuple(weights))


class Surrogate:
    def __init__(self, configs: Sequence[Config], rng: np.random.Generator) -> None:
        knobs = map(_knob, knob_columns(configs).values())
        self._knobs = [knob for knob in knobs if knob.codes.any()]
        self._rng = rng
        weights = [weight / len(self._knobs) for knob in self._knobs for weight in knob.weights]
        self._log_prior = np.log([*weights, NOISE])
        self._log_weights = self._log_prior.copy()

    def ranking(self, tried: Positions, times_us: Floats, untried: Positions) -> Iterator[int]:
        """Untried configs, the most promising first: all of them, or a selection in a huge space.

        A failure's time is infinity. The times must not all be equal.
        """
        fastest_first = np.argsort(times_us, kind="stable")
        tried, scores = tried[fastest_first], _scores(times_us[fastest_first])
        kept = self._leaders_and_sample(len(tried), MAX_TRIALS)
        tried, scores = tried[kept], scores[kept]
        self._fit(tried, scores)

        covariance = self._correlation(tried, tried) + self._noise * np.eye(len(tried))
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        white_scores = (whiten @ scores).astype(np.float32)
        scale = float(np.mean(white_scores**2))
        candidates = self._candidates(tried[0], untried)
        explained = self._correlation(candidates, tried) @ whiten.T.astype(np.float32)
        lead = float(scores[0]) - explained @ white_scores
        variance = 1 - np.einsum("ij,ij->i", explained, explained)
        order = np.argsort(-_expected_gain(lead, variance * scale))

        # A batch is chosen before any of it is measured. Each pick is taken to score as predicted,
        # which removes the doubt about its neighbours and so sends the next pick elsewhere.
        short = order[:SHORTLIST]
        shortlist, explained = candidates[short], explained[short]
        lead, variance = lead[short], variance[short]
        picked: list[int] = []
        for _ in range(min(SPREAD_PICKS, len(shortlist))):
            gain = _expected_gain(lead, variance * scale)
            gain[picked] = -1
            pick = int(gain.argmax())
            picked.append(pick)
            yield int(shortlist[pick])
            shared = self._correlation(shortlist, shortlist[[pick]])[:, 0] - explained @ explained[pick]
            shared /= np.sqrt(max(variance[pick], 0) + self._noise)
            explained, variance = np.column_stack([explained, shared]), variance - shared**2
        yield from np.delete(candidates[order], picked).tolist()

    @property
    def _noise(self) -> float:
        return float(np.exp(self._log_weights[-1])) + MIN_NOISE

    def _fit(self, tried: Positions, scores: Floats) -> None:
        """Climb the marginal likelihood by AdaGrad, under a standard normal prior on each log weight."""
        size = len(tried)
        gaps = np.concatenate([knob.gaps(knob.codes[tried], knob.codes[tried]) for knob in self._knobs])
        gaps = gaps.reshape(-1, size * size)
        squares = np.ones_like(self._log_weights)
        for _ in range(FIT_STEPS):
            weights = np.exp(self._log_weights)
            correlation = np.exp(-weights[:-1].astype(np.float32) @ gaps).reshape(size, size)
            inverse = np.linalg.inv(correlation + self._noise * np.eye(size))
            solved = inverse @ scores
            # The likelihood's slope in each entry of the covariance, with the scale at its optimum.
            slope = (np.outer(solved, solved) * size / (solved @ scores) - inverse) / 2
            by_weight = np.append(-(gaps @ (slope * correlation).ravel().astype(np.float32)), slope.trace())
            gradient = weights * by_weight - (self._log_weights - self._log_prior)
            squares += gradient**2
            self._log_weights += FIT_RATE * gradient / np.sqrt(squares)

    def _correlation(self, many: Positions, few: Positions) -> Floats:
        weights = iter(np.exp(self._log_weights).tolist())
        exponent = np.zeros((len(many), len(few)), np.float32)
        for knob in self._knobs:
            # A knob has few values: work out a row for each, and copy it to the configs that have it.
            codes, rows = np.unique(knob.codes[many], return_inverse=True)
            exponent -= np.sum([next(weights) * gap for gap in knob.gaps(codes, knob.codes[few])], 0)[rows]
        return np.exp(exponent, out=exponent)

    def _candidates(self, best: int, untried: Positions) -> Positions:
        """The configs worth scoring. They are shuffled, so that ties do not follow the list's order."""
        untried = self._rng.permutation(untried)
        if len(untried) <= MAX_CANDIDATES:
            return untried
        nearest_first = np.argsort(-self._correlation(untried, np.array([best]))[:, 0])
        return untried[nearest_first[self._leaders_and_sample(len(untried), MAX_CANDIDATES)]]

    def _leaders_and_sample(self, size: int, limit: int) -> Positions:
        """At most `limit` places in a sorted list: half from its head, half at random from the rest."""
        head = limit // 2
        if size <= limit:
            return np.arange(size)
        return np.append(np.arange(head), head + self._rng.choice(size - head, limit - head, replace=False))


def _scores(sorted_times_us: Floats) -> Floats:
    """Ranks with mean 0 and deviation 1. Equal times, and so all failures, share one."""
    ranks = sum(np.searchsorted(sorted_times_us, sorted_times_us, side) for side in ("left", "right"))
    return np.asarray((ranks - np.mean(ranks)) / np.std(ranks))


def _expected_gain(lead: Floats, variance: Floats) -> Floats:
    """Expected improvement, up to a factor, with a logistic curve for the normal one: NumPy has no erf."""
    deviation = np.sqrt(np.maximum(variance, 1e-6))
    return np.asarray(deviation * np.logaddexp(0, 1.7 * lead / deviation))
