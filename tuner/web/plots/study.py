"""The charts of a study's trials."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pygal

from tuner.model.case import Value, config_text
from tuner.model.display import duration, interval
from tuner.model.results import Result, Trial
from tuner.web.plots.chart import (
    LOG_RATIO,
    LOOK,
    MAX_COLUMNS,
    MAX_SERIES,
    Chart,
    printable,
    round_times_us,
    svg_of,
)

X_KNOB, SERIES_KNOB = "WORKGROUP_SIZE", "VARIANT"


def _in_order(values: set[Value]) -> list[Value]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))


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
        **LOOK,
        x_title=printable(across),
        range=(low_us * 0.97, high_us * 1.03),
        logarithmic=logarithmic,
        dots_size=3.5,
    )
    if logarithmic:
        chart.y_labels = round_times_us(low_us, high_us)
    chart.x_labels = [printable(str(x)) for x in _in_order(columns)]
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
        svg_of(chart, caption, len(legend)),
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
        "tooltip": printable(
            f"{config_text(trial.config)}: {duration(trial.time_us)} ({interval(trial.interval_us)})"
        ),
        "node": {"class": "dot winner", "r": 6} if wins else {},
    }
