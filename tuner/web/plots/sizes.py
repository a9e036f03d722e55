"""A range's time over its sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, log2
from typing import Any, Self

import pygal

from tuner.model.case import config_text
from tuner.model.display import duration
from tuner.model.ranges import Timed, sizes_text
from tuner.model.results import Result
from tuner.model.timed import in_order, squared_size, volume
from tuner.web.plots.chart import LOG_TICKS, LOOK, MAX_SERIES, Chart, printable, svg_of, time_labels


@dataclass(frozen=True)
class _Axes:
    """The time over the size, on log scales. Several sizes count as their product."""

    chart: Any
    squared: str
    caption: str

    @classmethod
    def of(cls, winner: Result, timed: Sequence[Timed], more_us: Sequence[float] = ()) -> Self | None:
        """With room for all of `timed`, and for `more_us`. None where the sizes do not differ."""
        squared = squared_size(winner.timed) if winner.timed else ""
        if len(across := sorted({volume(one["sizes"], squared) for one in timed})) < 2:
            return None
        times_us = [*(one["time_us"] for one in timed), *more_us]
        low_us, high_us = min(times_us) / 1.15, max(times_us) * 1.15
        measure = " × ".join(name + "²" * (name == squared) for name in sorted(winner.dims))
        # pygal gets the logarithms, so that both axes have labels at round values.
        ends = log2(across[0]), log2(across[-1])
        # Several sizes can have one product, and a line through those would only zigzag.
        look = LOOK | {"x_title": printable(measure), "stroke": len(winner.dims) == 1}
        chart = pygal.XY(**look, xrange=ends, range=(log2(low_us), log2(high_us)))
        chart.y_labels = time_labels(low_us, high_us)
        powers = range(ceil(ends[0]), int(ends[1]) + 1, ceil((ends[1] - ends[0]) / LOG_TICKS))
        sizes = [1 << power for power in powers] if powers[1:] else [across[0], across[-1]]
        chart.x_labels = [{"value": log2(size), "label": f"{size:,}"} for size in sizes]
        return cls(chart, squared, f"The time at each timed size, over {measure}, on log scales")

    def dot(self, one: Timed, time_us: float, what: str) -> dict[str, Any]:
        tooltip = printable(f"{sizes_text(one['sizes'])}: {duration(time_us)}, {what}")
        return {"value": (log2(volume(one["sizes"], self.squared)), log2(time_us)), "tooltip": tooltip}

    def drawn(self, series: Sequence[str], note: str = "") -> Chart:
        return Chart(svg_of(self.chart, self.caption, len(series)), series, f"{self.caption}.{note}")


def range_chart(winner: Result) -> Chart | None:
    """With a colour for each piece."""
    timed, pieces = in_order(winner.timed), winner.pieces[:MAX_SERIES]
    defaults = [(one, time_us) for one in timed if (time_us := one["default_us"])]
    if not (axes := _Axes.of(winner, timed, [time_us for _, time_us in defaults])):
        return None
    for number, piece in enumerate(pieces):
        own = [one for one in timed if one["piece"] == number]
        axes.chart.add(
            "", [axes.dot(one, one["time_us"], config_text(piece["config"])) for one in own], dots_size=5
        )
    if defaults:
        axes.chart.add("", [axes.dot(*pair, "the default config") for pair in defaults], dots_size=2.5)
    names = [f"piece {number + 1}" for number in range(len(pieces))]
    left_out = f" Only the first {MAX_SERIES} pieces are drawn." * (len(winner.pieces) > MAX_SERIES)
    return axes.drawn(names, " The small grey dots are the default config." * bool(defaults) + left_out)


def adapters_chart(winners: Mapping[str, Result]) -> Chart | None:
    """With a colour for each of the first winners, which come by their adapters' names."""
    names = list(winners)[:MAX_SERIES]
    if not (axes := _Axes.of(winners[names[0]], [one for name in names for one in winners[name].timed])):
        return None
    for name in names:
        axes.chart.add(
            "", [axes.dot(one, one["time_us"], name) for one in in_order(winners[name].timed)], dots_size=3.5
        )
    return axes.drawn(
        names, f" {len(names)} of the {len(winners)} adapter classes are shown." * (len(names) < len(winners))
    )
