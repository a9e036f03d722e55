"""Every stored trial, as one CSV table or as a T4 results file for each study."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from tuner.export.folder import Files
from tuner.model.adapter import AdapterClass, Profile
from tuner.model.display import UNVERIFIED
from tuner.model.expr import Sizes
from tuner.model.ids import content_id
from tuner.model.ranges import piece_at, sizes_text
from tuner.model.results import Status, Trial
from tuner.store import schema as db
from tuner.store.query import Query
from tuner.store.records import study_id
from tuner.store.selection import Selection
from tuner.store.snapshot import Listing
from tuner.version import VERSION

_COLUMNS = (
    *("op", "case", "adapter", "backend", "os", "driver", "status", "winner"),
    *("time_us", "low_us", "high_us", "max_abs_error", "checked", "measured_at", "message", "verified"),
    *("engine", "cold"),
)
# Spreadsheets run a cell that starts like this, and some split cells at a semicolon or a tab.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_INVALIDITY: dict[Status, str] = {
    "ok": "correct",
    "wrong": "correctness",
    "compile_error": "compile",
    "crashed": "runtime",
    "timeout": "timeout",
    "too_slow": "timeout",
}


@dataclass(frozen=True)
class _Study:
    listing: Listing
    kind: AdapterClass
    cold: bool
    sample_id: str
    sizes: Sizes

    @property
    def id(self) -> str:
        return study_id(self.sample_id, self.kind.id)

    def trials(self, query: Query) -> list[Trial]:
        return query.sample_trials(self.sample_id, self.kind.id, self.sizes)


def _studies(query: Query, selection: Selection, limits: Profile) -> list[_Study]:
    """By case and then adapter. A case with two names comes under both, and a range size by size."""
    pairs = select(*db.studies.c["case_id", "class_id"]).where(
        select(db.trials.c.id).where(db.trials.c.study_id == db.studies.c.id).exists()
    )
    stored = {tuple(row) for row in query.database.read(lambda connection: connection.execute(pairs).all())}
    (listings, kinds), cases = selection.picked(query, limits), query.cases()
    found = [
        _Study(listing, kind, bool(case.weights), sample_id, sizes)
        for listing in listings
        for case in [cases[listing.case_id]]
        for kind in kinds
        for sample_id, sizes in (query.samples(case.id) if case.range else {listing.case_id: {}}).items()
        if (sample_id, kind.id) in stored
    ]
    if not found:
        raise query.snapshot().nothing_matches(f"trial to export{selection.where}")
    return found


def csv_files(query: Query, selection: Selection, limits: Profile) -> Files:
    return [("trials.csv", _csv_text(query, _studies(query, selection, limits)))]


def _csv_text(query: Query, studies: Sequence[_Study]) -> Iterator[str]:
    """A study at a time, so that memory does not grow with the database."""

    def knob_names(connection: Connection) -> set[str]:
        return {
            knob
            for study in studies
            for config in connection.scalars(select(db.trials.c.config).filter_by(study_id=study.id))
            for knob in config
        }

    knobs = sorted(query.database.read(knob_names))
    dims = sorted({name for study in studies for name in study.sizes})
    winners = {(row.case_id, row.class_id): row.winner for row in query.standings(None, None, "portable")}
    yield _csv_rows([(*_COLUMNS, *(f"config.{knob}" for knob in knobs), *(f"size.{name}" for name in dims))])
    for study in studies:
        listing, kind = study.listing, study.kind
        winner = winners.get((listing.case_id, kind.id))
        piece = winner and piece_at(winner.pieces, study.sizes)
        winning = piece["config"] if piece else winner and winner.config
        yield _csv_rows(
            (
                *(listing.op, listing.name, kind.name, kind.backend, kind.os, trial.driver, trial.status),
                trial.config == winning,
                *(trial.time_us, *(trial.interval_us or (None, None)), trial.max_abs_error, trial.checked),
                trial.measured_at.isoformat(),
                " ".join(trial.detail["message"].split()) if trial.detail else "",
                trial.verified,
                *(kind.engine, study.cold),
                *map(trial.config.get, knobs),
                *map(study.sizes.get, dims),
            )
            for trial in study.trials(query)
        )


def _csv_rows(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def t4_files(query: Query, selection: Selection, limits: Profile) -> Files:
    return (file for study in _studies(query, selection, limits) for file in _t4_study(query, study))


def _t4_study(query: Query, study: _Study) -> Files:
    """A file for each driver and each size of a range, since times are never compared across them."""
    listing, kind = study.listing, study.kind
    timed = select(*db.measurements.c["plan_id", "time_us", "samples_us"]).join(db.trials)
    timed = timed.where(db.trials.c.study_id == study.id).order_by(db.measurements.c.id)
    rows = query.database.read(lambda connection: connection.execute(timed).all())
    samples_us = {(row.plan_id, row.time_us): row.samples_us for row in rows}
    results = defaultdict(list)
    trials = sorted(study.trials(query), key=lambda trial: trial.measured_at)
    unverified = any(trial.unverified for trial in trials)
    for trial in trials:
        # The verdict `too_slow` does not tell what the output was compared with.
        vouched = trial.verified if trial.status == "ok" else not unverified
        samples = samples_us.get((trial.plan_id, trial.time_us)) or ()
        results[trial.driver].append(_t4_result(trial, samples, vouched=vouched))
    for driver, found in results.items():
        about = {
            "op": listing.op,
            "case": listing.name,
            "adapter": str(kind),
            "os": kind.os,
            "driver": driver,
        }
        words = "_".join(re.sub(r"[^A-Za-z0-9]+", "-", about[key]).strip("-")[:60] for key in list(about)[:3])
        metadata = {"timeunit": "milliseconds", "generator": f"webgpu-tuner {VERSION}", **about}
        metadata["engine"] = kind.engine
        if study.sizes:
            metadata["sizes"] = sizes_text(study.sizes)
        if study.cold:
            metadata["protocol"] = "cold"
        if unverified:
            metadata["note"] = f"A `correct` result with a correctness of 0 is {UNVERIFIED}"
        content = {"schema_version": "1.0.0", "metadata": metadata, "results": found}
        yield f"{words}_{content_id([about, study.id])[:8]}_T4.json", [json.dumps(content, indent=1), "\n"]


def _t4_result(trial: Trial, samples_us: Sequence[float], *, vouched: bool) -> dict[str, Any]:
    """`vouched` says whether a reference is what it was compared with."""
    # A slow config has a time only if it ran to the end and was right.
    invalidity = "correct" if trial.status == "too_slow" and trial.time_us else _INVALIDITY[trial.status]
    time_ms = trial.time_us / 1000 if trial.time_us else None
    return {
        "timestamp": trial.measured_at.isoformat(),
        "configuration": trial.config,
        "times": {"runtimes": [sample_us / 1000 for sample_us in samples_us]},
        "invalidity": invalidity,
        "correctness": int(invalidity == "correct" and vouched),
        "measurements": [{"name": "time", "value": time_ms, "unit": "milliseconds"}] if time_ms else [],
        "objectives": ["time"],
    }
