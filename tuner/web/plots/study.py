"""How a search converged."""

from collections.abc import Sequence
from math import ceil, log2
from typing import Any

import pygal

from tuner.model.case import Config
from tuner.model.display import duration
from tuner.model.results import Result, Trial
from tuner.web.plots.chart import LOOK, Chart, round_numbers, svg_of, time_labels

# The axis ends at this many times the best time, since slower configs would hide the contenders' differences.
# It goes on as far as it takes to show this share of the times, the first one and the default config's.
CEILING, LEAST_SHOWN = 3, 0.75
# The axis spans at least this factor, or noise would fill it.
LEAST_SPAN = 1.1
NEAR = 1.05
CROWD, MAX_DOTS = 60, 250

Point = tuple[int, float]
"""A trial's place in the search, from 1, and its time."""


def search_chart(
    tried: Sequence[Trial], winner: Result | None, default: Config | None, floor_us: float | None
) -> Chart | None:
    """Each time, and the fastest so far. `tried` is in the order of the search."""
    points = [(n, t.time_us) for n, t in enumerate(tried, 1) if t.status == "ok" and t.time_us]
    if len(points) < 2:
        return None
    configs = {"winner": winner and winner.config, "default config": default}
    named = {name: p for name, config in configs.items() for p in points if tried[p[0] - 1].config == config}
    steps = _steps(points, len(tried))
    times_us = sorted(time_us for _, time_us in points)
    best_us, most_us = times_us[0], times_us[int(LEAST_SHOWN * (len(points) - 1))]
    needed_us = [best_us * LEAST_SPAN, steps[0][1], *(time_us for _, time_us in named.values())]
    high_us = max(min(times_us[-1], best_us * CEILING), most_us, *needed_us)
    # The floor is drawn only where that takes at most a fifth of the height, or little beyond the least span.
    near_floor = floor_us and best_us / max(LEAST_SPAN, (high_us / best_us) ** 0.25) <= floor_us <= high_us
    low_us = min(best_us, floor_us) if floor_us and near_floor else best_us
    margin = (high_us / low_us) ** 0.04
    low_us, high_us = low_us / margin, high_us * margin

    ends = 0, len(tried) + 1
    chart = pygal.XY(**LOOK, x_title="configs tried", xrange=ends, range=(log2(low_us), log2(high_us)))
    chart.y_labels = time_labels(low_us, high_us)
    counts = round_numbers(0, max(len(tried), 6))
    chart.x_labels = [{"value": n, "label": f"{n:,.0f}"} for n in counts if n <= len(tried)]
    shown = [point for point in points if point[1] <= high_us]
    stride = ceil(len(shown) / MAX_DOTS)
    chart.add("", _placed(shown[::stride]), stroke=False, dots_size=2.5 if len(shown) > CROWD else 4)
    chart.add("", _placed(steps), show_dots=False)
    for name, (place, time_us) in named.items():
        node = {"class": "dot winner", "r": 6} if name == "winner" else {"class": "dot default", "r": 9}
        chart.add("", [{"value": (place, log2(time_us)), "node": node}])
    if floor_us and near_floor:
        chart.add("", _placed([(end, floor_us) for end in ends]), show_dots=False)

    near = next(place for place, time_us in points if time_us <= NEAR * best_us)
    caption = f"The search came within {NEAR - 1:.0%} of its best time with config {near} of {len(tried)}"
    caption += f", and the winner was config {named['winner'][0]}." if "winner" in named else "."
    notes = ["The times are on a log scale."]
    if left_out := len(tried) - len(shown):
        notes.append(f"Not drawn: {left_out} that failed or took over {duration(high_us)}.")
    if stride > 1:
        notes.append(f"One config in {stride} has a dot.")
    if floor_us:
        where = "is the dashed line" if near_floor else "is off the scale"
        notes.append(f"The floor, {duration(floor_us)}, {where}.")
    legend = ["a config", "fastest so far", *named]
    return Chart(svg_of(chart, caption, len(legend)), legend, " ".join([caption, *notes]))


def _steps(points: Sequence[Point], last: int) -> list[Point]:
    """The corners of the line of the fastest time so far."""
    steps = [points[0]]
    for place, time_us in points:
        if time_us < steps[-1][1]:
            steps += [(place, steps[-1][1]), (place, time_us)]
    return [*steps, (last, steps[-1][1])]


def _placed(points: Sequence[Point]) -> list[Any]:
    return [(place, log2(time_us)) for place, time_us in points]
