"""A winner's time over the runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import pygal

from tuner.model.display import duration, engine_text, interval, software_text
from tuner.model.ranges import sizes_text
from tuner.model.results import HistoryPoint
from tuner.nightly.regression import is_telling
from tuner.web.plots.chart import DATE_TICKS, LOOK, MAX_SERIES, Chart, printable, round_numbers, svg_of

ALARMS = ("regressed", "revoked")
# The room for times beyond the scale, as a share of the scale.
_MARGIN = 0.18
# So many labels fit side by side.
_LABELS = 4


def card_name(point: HistoryPoint) -> str:
    return (
        point.host
        + f", GPU {point.card}" * bool(point.card)
        + " (adapter limits)" * (point.limits == "adapter")
    )


@dataclass(frozen=True)
class _Scale:
    low_us: float
    high_us: float

    @classmethod
    def of(cls, points: Sequence[HistoryPoint]) -> Self:
        """One night on a busy GPU can be ten times as slow, and would flatten a regression of 10%."""
        times_us = [point.time_us for point in list(filter(is_telling, points)) or points]
        # A few percent of noise must not fill the chart.
        return cls(min(times_us) * 0.9, max(times_us) * 1.1)

    def holds(self, time_us: float) -> bool:
        return self.low_us <= time_us <= self.high_us

    def place(self, time_us: float) -> float:
        if self.holds(time_us):
            return time_us
        margin_us = _MARGIN * (self.high_us - self.low_us)
        return self.high_us + margin_us if time_us > self.high_us else self.low_us - margin_us


def history_chart(points: Sequence[HistoryPoint]) -> Chart | None:
    """A line for each GPU, and an upright one wherever the software changed. `points` are oldest first."""
    if not points:
        return None
    cards = list(dict.fromkeys(map(card_name, reversed(points))))[:MAX_SERIES]
    points = [point for point in points if card_name(point) in cards]
    scale, moments = _Scale.of(points), [point.measured_at.timestamp() for point in points]
    first, last = min(moments), max(moments)
    first, last = (first - 60, last + 60) if last - first < 1 else (first, last)
    heights = [scale.low_us, scale.high_us, *(scale.place(point.time_us) for point in points)]
    chart = pygal.XY(
        **LOOK, range=(min(heights), max(heights)), xrange=(first, last), print_labels=True, dots_size=3
    )
    chart.margin_top, chart.y_labels = 30, round_numbers(scale.low_us, scale.high_us)
    form = "%Y-%m-%d" if last - first > 5 * 86400 else "%m-%d %H:%M" if last - first > 600 else "%H:%M:%S"
    chart.x_value_formatter = lambda x: f"{datetime.fromtimestamp(x, UTC):{form}}"
    chart.x_labels = [first + (last - first) * n / (DATE_TICKS - 1) for n in range(DATE_TICKS)]
    for card in cards:
        chart.add(
            "", [_dot(point, scale) for point in points if card_name(point) == card and is_telling(point)]
        )

    changed, doubtful = [one for one in points if one.changed], [one for one in points if not is_telling(one)]
    beyond = [point for point in doubtful if not scale.holds(point.time_us)]
    room_s = (last - first) / _LABELS
    # One series draws every upright line: a gap separates them.
    labelled = _far_apart(changed, room_s)
    uprights = [end for point in changed for end in _upright(point, scale, point in labelled)]
    chart.add("", uprights, allow_interruptions=True)
    labelled = _far_apart(beyond, room_s)
    chart.add("", [_dot(point, scale, point in labelled) for point in doubtful], stroke=False)

    at_largest = f" at {sizes_text(points[-1].sizes)}" * bool(points[-1].sizes)
    caption = f"The winner's time{at_largest}, run by run (UTC)"
    notes = [
        caption,
        "A red ring is a regression" * any(point.event in ALARMS for point in points),
        "A dotted amber ring is an unsettled or throttled run, and is left out of the line" * bool(doubtful),
        "A solid amber dot is one that lies outside the scale, and the table has its time" * bool(beyond),
        f"A dashed line marks a change of driver, {points[0].engine}, kernel or checks" * bool(changed),
    ]
    return Chart(svg_of(chart, caption, len(cards)), cards, ". ".join(filter(None, notes)) + ".")


def _far_apart(points: Sequence[HistoryPoint], room_s: float) -> list[HistoryPoint]:
    """Those that have room for a label."""
    kept = list(points[:1])
    for point in points:
        if (point.measured_at - kept[-1].measured_at).total_seconds() > room_s:
            kept.append(point)
    return kept


def _upright(point: HistoryPoint, scale: _Scale, labelled: bool) -> list[Any]:
    at, software = point.measured_at.timestamp(), ", ".join(filter(None, [point.driver, engine_text(point)]))
    top = {
        "value": (at, scale.high_us),
        "node": {"class": "change"},
        "tooltip": printable(f"{' and '.join(point.changed)} changed: {software}"),
        "label": ", ".join(point.changed) * labelled,
    }
    return [{"value": (at, scale.low_us), "node": {"r": 0}}, top, (at, None)]


def _dot(point: HistoryPoint, scale: _Scale, labelled: bool = False) -> dict[str, Any]:
    facts = f"{point.event}, {duration(point.time_us)} ({interval(point.interval_us)})"
    ring = "alarm" if point.event in ALARMS else "" if is_telling(point) else "doubtful"
    ring += " beyond" * (not scale.holds(point.time_us))
    return {
        "value": (point.measured_at.timestamp(), scale.place(point.time_us)),
        "tooltip": printable(f"{point.measured_at:%Y-%m-%d %H:%M}: {facts}, {software_text(point)}"),
        "node": {"class": f"dot {ring}", "r": 6} if ring else {},
        "label": f"{'↑' if point.time_us > scale.high_us else '↓'} {duration(point.time_us)}" * labelled,
    }
