"""The templates, which escape every value that is not `Markup`."""

from base64 import b64encode
from datetime import datetime
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tuner.model.adapter import driven_by
from tuner.model.case import config_text
from tuner.model.display import (
    UNVERIFIED,
    counted,
    dominant,
    duration,
    factor,
    interval,
    marks,
    model_marks,
    software_text,
    span_text,
    timed_text,
)
from tuner.model.ranges import dims_text, sizes_text
from tuner.model.timed import in_order
from tuner.model.wording import listed_sizes, tensor_text, wheres
from tuner.version import VERSION
from tuner.web.legend import MEANINGS, heat
from tuner.web.plots.history import card_name
from tuner.web.views.sorting import Sort

_SCRIPT = (files("tuner.web") / "templates" / "page.js").read_text(encoding="utf-8")
# A page loads nothing, and runs no script but ours.
POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'"
)


def _moment(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M}" if at else ""


TEMPLATES = Environment(
    loader=PackageLoader("tuner.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {
    "driven_by": driven_by,
    "factor": factor,
    "heat": heat,
    "MEANINGS": MEANINGS,
    "Sort": Sort,
    "policy": POLICY,
    "script": Markup(_SCRIPT),
    "version": VERSION,
    "UNVERIFIED": UNVERIFIED,
    "tensor_text": tensor_text,
}
TEMPLATES.filters |= {
    "card_name": card_name,
    "config": config_text,
    "counted": counted,
    "dims": dims_text,
    "dominant": dominant,
    "duration": duration,
    "in_order": in_order,
    "interval": interval,
    "listed_sizes": listed_sizes,
    "marks": marks,
    "model_marks": model_marks,
    "moment": _moment,
    "sizes": sizes_text,
    "software": software_text,
    "span": span_text,
    "timed": timed_text,
    "wheres": wheres,
}
