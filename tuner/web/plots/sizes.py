"""A range's time over its sizes."""

from math import ceil, log2
from typing import Any

import pygal

from tuner.model.case import config_text
from tuner.model.display import duration
from tuner.model.ranges import Timed, sizes_text
from tuner.model.results import Result
from tuner.model.timed import in_order, squared_size, volume
from tuner.web.plots.chart import LOG_TICKS, LOOK, MAX_SERIES, Chart, printable, svg_of, time_labels


def range_chart(winner: Result) -> Chart | None:
    """The time over the size, with a colour for each piece. Several sizes count as their product."""
    timed = in_order(winner.timed)
    squared = squared_size(timed) if timed else ""
    if len(across := sorted({volume(one["sizes"], squared) for one in timed})) < 2:
        return None
    times_us = [time_us for one in timed for time_us in (one["time_us"], one["default_us"]) if time_us]
    low_us, high_us = min(times_us) / 1.15, max(times_us) * 1.15
    measure = " × ".join(name + "²" * (name == squared) for name in sorted(winner.dims))
    # pygal gets the logarithms, so that both axes have labels at round values.
    ends = log2(across[0]), log2(across[-1])
    chart = pygal.XY(**LOOK, x_title=printable(measure), xrange=ends, range=(log2(low_us), log2(high_us)))
    chart.y_labels = time_labels(low_us, high_us)
    powers = range(ceil(ends[0]), int(ends[1]) + 1, ceil((ends[1] - ends[0]) / LOG_TICKS))
    sizes = [1 << power for power in powers] if powers[1:] else [across[0], across[-1]]
    chart.x_labels = [{"value": log2(size), "label": f"{size:,}"} for size in sizes]

    def dot(one: Timed, time_us: float, what: str) -> dict[str, Any]:
        tooltip = printable(f"{sizes_text(one['sizes'])}: {duration(time_us)}, {what}")
        return {"value": (log2(volume(one["sizes"], squared)), log2(time_us)), "tooltip": tooltip}

    # Several sizes can have one product, and a line through those would only zigzag.
    lines, pieces = len(winner.dims) == 1, winner.pieces[:MAX_SERIES]
    for number, piece in enumerate(pieces):
        own = [one for one in timed if one["piece"] == number]
        dots = [dot(one, one["time_us"], config_text(piece["config"])) for one in own]
        chart.add("", dots, dots_size=5, stroke=lines)
    if defaults := [dot(one, us, "the default config") for one in timed if (us := one["default_us"])]:
        chart.add("", defaults, dots_size=2.5, stroke=lines)
    caption = f"The time at each timed size, over {measure}, on log scales"
    left_out = f" Only the first {MAX_SERIES} pieces are drawn." * (len(winner.pieces) > MAX_SERIES)
    return Chart(
        svg_of(chart, caption, len(pieces)),
        [f"piece {number + 1}" for number in range(len(pieces))],
        caption + "." + " The small grey dots are the default config." * bool(defaults) + left_out,
    )
