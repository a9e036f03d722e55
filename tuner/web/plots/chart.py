"""What all charts share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from tuner.model.display import duration

# Past this ratio of slowest to fastest, a linear axis would hide the differences among the good configs.
LOG_RATIO = 4
MAX_COLUMNS, MAX_SERIES = 24, 8
DATE_TICKS, LOG_TICKS = 5, 7
LOOK = {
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
    root.attrib.pop("id")
    root.attrib.update({"role": "img", "aria-label": printable(caption)})
    return Markup(etree.tostring(root, encoding="unicode"))


def round_times_us(low_us: float, high_us: float) -> list[float]:
    ticks_us = (step * 10.0**power for power in range(-2, 9) for step in (1, 2, 5))
    return [tick for tick in ticks_us if low_us <= tick <= high_us]
