"""`tuner report`: the overview and the studies as one HTML file."""

import os
import sys
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tuner.errors import TunerError, UsageError
from tuner.model.ids import content_id
from tuner.model.sums import ModelTime
from tuner.store.query import Query
from tuner.web.paging import Window
from tuner.web.render import TEMPLATES
from tuner.web.views.compare import compare
from tuner.web.views.model import model
from tuner.web.views.overview import Filter, overview, places
from tuner.web.views.study import study

# A study takes about 35 kB, and a browser must hold the whole file.
MAX_STUDIES = 2000
TRIALS_SHOWN = Window(100)


def _anchor(case_id: str, class_id: str) -> str:
    return f"#study-{case_id}-{class_id}"


def _model_anchor(one: ModelTime) -> str:
    return f"#model-{content_id(one.model)}-{one.class_id}"


def write_report(query: Query, out: Path, wanted: Filter) -> int:
    """Gives the number of studies. A failure leaves an earlier file at `out` whole."""
    out = out.expanduser().resolve()
    if out.is_dir():
        raise UsageError(f"{out} is a folder; --out takes a file's name, such as report.html")
    if out.exists() and (not out.is_file() or out == Path(query.database.name)):
        raise UsageError(f"{out} is {'the database itself' if out.is_file() else 'not a regular file'}")
    shown = overview(query, wanted, Window(sys.maxsize), Window(sys.maxsize))
    pairs = [
        (case_id, kind.id)
        for case_id in dict.fromkeys(listing.case_id for listing in shown.cases.items)
        for kind in shown.adapters
        if (case_id, kind.id) in shown.studied
    ]
    if not pairs:
        narrowed = bool(wanted.adapter or wanted.engine or wanted.op)
        raise query.snapshot().nothing_matches("study" + " matches" * narrowed)
    if len(pairs) > MAX_STUDIES:
        raise UsageError(
            f"a report holds at most {MAX_STUDIES:,} studies, not {len(pairs):,}; "
            "narrow it with --adapter or --op, or use `tuner serve`"
        )
    compared = [case_id for case_id, count in Counter(pair[0] for pair in pairs).items() if count > 1]
    text = TEMPLATES.get_template("report.html").generate(
        overview=shown,
        studies=(study(query, *pair, wanted.limits, TRIALS_SHOWN) for pair in pairs),
        models=(model(query, one.model, one.class_id, wanted.limits, {}) for one in shown.models),
        comparisons=(compare(query, case_id, wanted.limits, shown.adapters) for case_id in compared),
        study_link=_anchor,
        compare_link=lambda case_id, **_: f"#compare-{case_id}" * (case_id in compared),
        model_link=_model_anchor,
        places=partial(places, query, shown),
        served=False,
        made_at=datetime.now(UTC),
    )
    draft = out.with_name(f".report-{os.getpid()}.part")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(text)
            draft.replace(out)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TunerError(f"cannot write {out}: {error.strerror}") from None
    return len(pairs)
