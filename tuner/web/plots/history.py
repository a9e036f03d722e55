"""A winner's time over the runs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pygal

from tuner.model.display import duration, engine_text, interval, software_text
from tuner.model.ranges import sizes_text
from tuner.model.results import HistoryPoint
from tuner.web.plots.chart import (
    DATE_TICKS,
    LOOK,
    MAX_SERIES,
    Chart,
    printable,
    svg_of,
)


def card_name(point: HistoryPoint) -> str:
    return (
        point.host
        + f" card {point.card}" * bool(point.card)
        + " (adapter limits)" * (point.limits == "adapter")
    )


def history_chart(points: Sequence[HistoryPoint]) -> Chart | None:
    """A line for each card, and an upright one wherever the software changed. `points` are oldest first."""
    if not points:
        return None
    cards = list(dict.fromkeys(map(card_name, reversed(points))))[:MAX_SERIES]
    points = [point for point in points if card_name(point) in cards]
    # A few percent of noise must not fill the chart.
    low_us, high_us = min(p.time_us for p in points) * 0.9, max(p.time_us for p in points) * 1.1
    moments = [point.measured_at.timestamp() for point in points]
    first, last = min(moments), max(moments)
    first, last = (first - 60, last + 60) if last - first < 1 else (first, last)
    chart = pygal.XY(**LOOK, range=(low_us, high_us), xrange=(first, last), print_labels=True, dots_size=3)
    form = "%Y-%m-%d" if last - first > 5 * 86400 else "%m-%d %H:%M" if last - first > 600 else "%H:%M:%S"
    chart.x_value_formatter = lambda x: f"{datetime.fromtimestamp(x, UTC):{form}}"
    chart.x_labels = [first + (last - first) * n / (DATE_TICKS - 1) for n in range(DATE_TICKS)]
    for card in cards:
        chart.add("", [_history_dot(point) for point in points if card_name(point) == card])

    # One series draws every upright line: a gap separates them.
    uprights: list[Any] = []
    labelled = -float("inf")
    for point in points:
        if point.changed:
            at, changed = point.measured_at.timestamp(), " and ".join(point.changed)
            top = {"value": (at, high_us), "node": {"class": "change"}}
            top["tooltip"] = printable(
                f"{changed} changed: {', '.join(filter(None, [point.driver, engine_text(point)]))}"
            )
            if at - labelled > (last - first) / 8:
                top["label"], labelled = ", ".join(point.changed), at
            uprights += [{"value": (at, low_us), "node": {"r": 0}}, top, (at, None)]
    if uprights:
        chart.add("", uprights, allow_interruptions=True)
    at_largest = f" at {sizes_text(points[-1].sizes)}" * bool(points[-1].sizes)
    caption = f"The winner's time{at_largest}, run by run (UTC)"
    notes = f". A dashed line marks a change of driver, {points[0].engine}, kernel or checks" * bool(uprights)
    notes += ". A red ring is a regression" * any(point.event in ("regressed", "revoked") for point in points)
    return Chart(svg_of(chart, caption, len(cards)), cards, f"{caption}{notes}.")


def _history_dot(point: HistoryPoint) -> dict[str, Any]:
    facts = f"{point.event}, {duration(point.time_us)} ({interval(point.interval_us)})"
    return {
        "value": (point.measured_at.timestamp(), point.time_us),
        "tooltip": printable(f"{point.measured_at:%Y-%m-%d %H:%M}: {facts}, {software_text(point)}"),
        "node": {"class": "dot alarm", "r": 6} if point.event in ("regressed", "revoked") else {},
    }
