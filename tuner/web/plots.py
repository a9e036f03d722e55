"""Charts as inline SVG, drawn by pygal and coloured by the pages' style sheet."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil, log2
from typing import Any

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from tuner.model.case import Value, config_text
from tuner.model.display import duration, engine_text, interval, software_text
from tuner.model.ranges import Timed, sizes_text
from tuner.model.results import HistoryPoint, Result, Trial
from tuner.model.timed import in_order, squared_size, volume

X_KNOB, SERIES_KNOB = "WORKGROUP_SIZE", "VARIANT"
# Past this ratio of slowest to fastest, a linear axis would hide the differences among the good configs.
LOG_RATIO = 4
MAX_COLUMNS, MAX_SERIES = 24, 8
_DATE_TICKS, _LOG_TICKS = 5, 7
_LOOK = {
    "width": 760,
    "height": 320,
    "margin": 12,
    "margin_right": 44,
    "show_legend": False,
    "css": [],
    "js": [],
    "no_prefix": True,
    "max_scale": 8,
    "truncate_label": -1,
    "value_formatter": duration,
    "style": Style(label_font_size=12, major_label_font_size=12, title_font_size=12, value_font_size=12),
}


@dataclass(frozen=True)
class Chart:
    svg: Markup
    series: Sequence[str]
    """The legend, in the order of the colours."""
    caption: str


def _text(text: str) -> str:
    """XML has no way to write control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _svg(chart: Any, caption: str, lines: int) -> Markup:
    """A series after the first `lines` is a guide, and is drawn dashed."""
    root = chart.render_tree()
    for group in root.findall(f".//g[@class='series serie-{lines} color-{lines}']"):
        group.set("class", "series guide-line")
    # These serve pygal's own script and style sheet.
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("defs", "desc", etree.Comment) or (parent is root and child.tag == "title"):
                parent.remove(child)
    root.attrib.pop("id")
    root.attrib.update({"role": "img", "aria-label": _text(caption)})
    return Markup(etree.tostring(root, encoding="unicode"))


def _in_order(values: set[Value]) -> list[Value]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _round_times_us(low_us: float, high_us: float) -> list[float]:
    ticks_us = (step * 10.0**power for power in range(-2, 9) for step in (1, 2, 5))
    return [tick for tick in ticks_us if low_us <= tick <= high_us]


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
    chart = pygal.XY(**_LOOK, x_title=_text(measure), xrange=ends, range=(log2(low_us), log2(high_us)))
    ticks_us = _round_times_us(low_us, high_us)
    ticks_us = (
        ticks_us[:: ceil(len(ticks_us) / _LOG_TICKS)] if ticks_us[1:] else [min(times_us), max(times_us)]
    )
    chart.y_labels = [{"value": log2(tick), "label": duration(tick)} for tick in ticks_us]
    powers = range(ceil(ends[0]), int(ends[1]) + 1, ceil((ends[1] - ends[0]) / _LOG_TICKS))
    sizes = [1 << power for power in powers] if powers[1:] else [across[0], across[-1]]
    chart.x_labels = [{"value": log2(size), "label": f"{size:,}"} for size in sizes]

    def dot(one: Timed, time_us: float, what: str) -> dict[str, Any]:
        tooltip = _text(f"{sizes_text(one['sizes'])}: {duration(time_us)}, {what}")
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
    return Chart(
        _svg(chart, caption, len(pieces)),
        [f"piece {number + 1}" for number in range(len(pieces))],
        caption + "." + " The small grey dots are the default config." * bool(defaults),
    )


def study_chart(trials: Sequence[Trial], winner: Result | None, driver: str) -> Chart | None:
    """The fastest trial for each value of two knobs. A kernel without the usual two gets its first ones."""
    timed = [t for t in trials if t.status == "ok" and t.time_us and t.interval_us and t.driver == driver]
    knobs = list(dict.fromkeys(name for trial in timed for name in trial.config))
    if not knobs:
        return None
    across, *rest = sorted(knobs, key=lambda name: (name != X_KNOB, name != SERIES_KNOB))
    fastest: defaultdict[Value, dict[Value, Trial]] = defaultdict(dict)
    columns: set[Value] = set()
    # Trials come fastest first, so a crowded chart keeps the best values.
    for trial in timed:
        x, series = trial.config.get(across, "-"), trial.config.get(rest[0], "-") if rest else "time"
        if (x in columns or len(columns) < MAX_COLUMNS) and (series in fastest or len(fastest) < MAX_SERIES):
            columns.add(x)
            fastest[series].setdefault(x, trial)

    bounds_us = [bound for row in fastest.values() for t in row.values() for bound in t.interval_us or ()]
    floor_us = winner.floor_us if winner and winner.driver == driver else None
    low_us, high_us = min(*bounds_us, floor_us or bounds_us[0]), max(*bounds_us, floor_us or 0)
    logarithmic = high_us > LOG_RATIO * low_us > 0
    chart = pygal.Line(
        **_LOOK,
        x_title=_text(across),
        range=(low_us * 0.97, high_us * 1.03),
        logarithmic=logarithmic,
        dots_size=3.5,
    )
    if logarithmic:
        chart.y_labels = _round_times_us(low_us, high_us)
    chart.x_labels = [_text(str(x)) for x in _in_order(columns)]
    names = _in_order(set(fastest))
    for name in names:
        chart.add("", [_trial_dot(fastest[name].get(x), winner) for x in _in_order(columns)])
    if floor_us:
        dot = {"value": floor_us, "tooltip": f"floor: {duration(floor_us)}"}
        chart.add("", [dot] * len(columns), dots_size=2)
    caption = f"Time by {' and '.join([across, *rest[:1]])}, with 95% intervals"
    caption += f", at the best {', '.join(rest[1:])}" * (len(rest) > 1) + ", on a log scale" * logarithmic
    legend = [f"{rest[0]}={name}" if rest else "time" for name in names]
    return Chart(
        _svg(chart, caption, len(legend)),
        legend,
        caption + "." + " The dashed line is the floor." * bool(floor_us),
    )


def _trial_dot(trial: Trial | None, winner: Result | None) -> dict[str, Any] | None:
    if trial is None or trial.interval_us is None:
        return None
    wins = winner is not None and trial.config == winner.config
    return {
        "value": trial.time_us,
        "ci": {"low": trial.interval_us[0], "high": trial.interval_us[1]},
        "tooltip": _text(
            f"{config_text(trial.config)}: {duration(trial.time_us)} ({interval(trial.interval_us)})"
        ),
        "node": {"class": "dot winner", "r": 6} if wins else {},
    }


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
    chart = pygal.XY(**_LOOK, range=(low_us, high_us), xrange=(first, last), print_labels=True, dots_size=3)
    form = "%Y-%m-%d" if last - first > 5 * 86400 else "%m-%d %H:%M" if last - first > 600 else "%H:%M:%S"
    chart.x_value_formatter = lambda x: f"{datetime.fromtimestamp(x, UTC):{form}}"
    chart.x_labels = [first + (last - first) * n / (_DATE_TICKS - 1) for n in range(_DATE_TICKS)]
    for card in cards:
        chart.add("", [_history_dot(point) for point in points if card_name(point) == card])

    # One series draws every upright line: a gap separates them.
    uprights: list[Any] = []
    labelled = -float("inf")
    for point in points:
        if point.changed:
            at, changed = point.measured_at.timestamp(), " and ".join(point.changed)
            top = {"value": (at, high_us), "node": {"class": "change"}}
            top["tooltip"] = _text(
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
    return Chart(_svg(chart, caption, len(cards)), cards, f"{caption}{notes}.")


def _history_dot(point: HistoryPoint) -> dict[str, Any]:
    facts = f"{point.event}, {duration(point.time_us)} ({interval(point.interval_us)})"
    return {
        "value": (point.measured_at.timestamp(), point.time_us),
        "tooltip": _text(f"{point.measured_at:%Y-%m-%d %H:%M}: {facts}, {software_text(point)}"),
        "node": {"class": "dot alarm", "r": 6} if point.event in ("regressed", "revoked") else {},
    }
