"""Picks a winner among finalists. Like the statistics, it knows no device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tuner.measure.stats import MIN_ROUNDS, Samples, leader, ratio

Measure = Callable[[Sequence[str], int], Mapping[str, Samples]]
"""Times the candidates, interleaved, for that many rounds."""
# Tighter than a tie, so that the race spends its rounds on the few that may be the very fastest.
DROP_MARGIN = 0.003


@dataclass(frozen=True)
class Finish:
    winner: str
    ties: list[str]
    samples: dict[str, list[float]]


def race(finalists: Sequence[str], incumbent: str | None, measure: Measure, max_rounds: int) -> Finish:
    """The clearly slower drop out after each few rounds. The incumbent wins unless it is clearly beaten."""
    samples: dict[str, list[float]] = {key: [] for key in finalists}
    running, best = list(finalists), finalists[0]
    while len(running) > 1 and len(samples[best]) < max_rounds:
        for key, more in measure(running, MIN_ROUNDS).items():
            samples[key] += more
        best = leader({key: samples[key] for key in running})
        running = [
            key
            for key in running
            if key == incumbent or ratio(samples[key], samples[best]).verdict(DROP_MARGIN) != "slower"
        ]
    if incumbent is not None and ratio(samples[best], samples[incumbent]).verdict() != "faster":
        best = incumbent
    ties = [key for key in finalists if key != best and ratio(samples[key], samples[best]).verdict() == "tie"]
    return Finish(best, ties, samples)
