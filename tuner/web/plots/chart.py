"""What all charts share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log2, log10
from typing import Any

from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from tuner.model.display import duration

MAX_SERIES = 8
DATE_TICKS, LOG_TICKS = 5, 7
# charts.css sets the size of the text, which must not shrink with the chart. This only leaves room for it.
FONT = 15
LOOK = {
    "width": 600,
    "height": 340,
    "margin": 12,
    "margin_right": 56,
    "show_legend": False,
    "css": [],
    "js": [],
    "no_prefix": True,
    "max_scale": 8,
    "truncate_label": -1,
    "value_formatter": duration,
    "style": Style(label_font_size=FONT, major_label_font_size=FONT, title_font_size=FONT),
}

_DECIMALS = re.compile(r"(?<=\.\d\d)\d+")


@dataclass(frozen=True)
class Chart:
    svg: Markup
    series: Sequence[str]
    """The legend, in the order of the colours."""
    caption: str


def printable(text: str) -> str:
    """XML has no way to write control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def svg_of(chart: Any, caption: str, lines: int) -> Markup:
    """A series after the first `lines` is a guide, and is drawn dashed."""
    root = chart.render_tree()
    for group in root.findall(f".//g[@class='series serie-{lines} color-{lines}']"):
        group.set("class", "series guide-line")
    # These serve pygal's own script and style sheet.
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("defs", "desc", etree.Comment) or (parent is root and child.tag == "title"):
                parent.remove(child)
    _slim(root)
    root.attrib.pop("id")
    root.attrib.update({"role": "img", "aria-label": printable(caption)})
    return Markup(etree.tostring(root, encoding="unicode"))


def _slim(root: Any) -> None:
    """A report holds many charts of many dots. pygal gives each dot a group, and six decimals."""
    for parent in list(root.iter("g")):
        for place, child in enumerate(parent):
            if child.get("class") == "dots" and len(child) == 1:
                parent[place] = child[0]
    for node in root.iter():
        for name in node.attrib.keys() & {"cx", "cy", "x", "y", "d"}:
            node.set(name, _DECIMALS.sub("", node.get(name)))
        if classes := node.get("class"):
            node.set("class", classes.replace(" reactive", "").replace(" tooltip-trigger", ""))


def round_numbers(low: float, high: float) -> list[float]:
    """Up to `LOG_TICKS` within these bounds, at even steps."""
    least = (high - low) / (LOG_TICKS - 1)
    step = next(one for times in (1, 2, 5, 10) if (one := times * 10.0 ** floor(log10(least))) >= least)
    return [count * step for count in range(ceil(low / step), floor(high / step) + 1)]


def time_labels(low_us: float, high_us: float) -> list[dict[str, Any]]:
    """For an axis on which pygal gets each time's logarithm, since its own log scale has odd labels."""
    for steps in ((1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        decades = (step * 10.0**power for power in range(-2, 9) for step in steps)
        if (ticks_us := [tick for tick in decades if low_us <= tick <= high_us])[2:]:
            ticks_us = ticks_us[:: ceil(len(ticks_us) / LOG_TICKS)]
            break
    else:
        ticks_us = round_numbers(low_us, high_us)
    return [{"value": log2(tick), "label": duration(tick)} for tick in ticks_us]
