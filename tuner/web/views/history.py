"""A winner's time, run by run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.model.results import HistoryPoint
from tuner.nightly.regression import is_telling
from tuner.store.query import Query
from tuner.web.paging import Page, Window
from tuner.web.plots.chart import Chart
from tuner.web.plots.history import card_name, history_chart
from tuner.web.views.subject import Subject

MEANINGS = {
    "chosen": "A study chose this winner.",
    "kept": "The winner still stands.",
    "regressed": "The nightly check found the winner slower than before, so the case is tuned again.",
    "revoked": "The winner failed a check and was withdrawn. The time is its last one before that.",
    "unsettled": "The GPU was asleep, changing its speed or shared, so the time says nothing of the kernel.",
    "throttled": "The GPU held a steady speed below its usual one, so the time raises no alarm.",
}


@dataclass(frozen=True)
class Row:
    point: HistoryPoint
    before: HistoryPoint | None
    """The run before it on the same GPU."""
    change: float | None
    """Against that GPU's last time that could be trusted: 0.1 is 10% slower."""

    @property
    def marks(self) -> list[str]:
        point = self.point
        doubts = ["unsettled"] * (not point.settled) + ["throttled"] * point.throttled
        return list(dict.fromkeys([point.event, *doubts]))


@dataclass(frozen=True)
class History:
    subject: Subject
    rows: Page[Row]
    """Newest first."""
    chart: Chart | None

    @property
    def meanings(self) -> dict[str, str]:
        """Of the marks on this page."""
        shown = {mark for row in self.rows.items for mark in row.marks}
        return {mark: text for mark, text in MEANINGS.items() if mark in shown}


def _rows(points: Sequence[HistoryPoint]) -> Iterator[Row]:
    last: dict[str, HistoryPoint] = {}
    trusted_us: dict[str, float] = {}
    for point in points:
        card, measured = card_name(point), is_telling(point) and point.event != "revoked"
        change = point.time_us / trusted_us[card] - 1 if measured and card in trusted_us else None
        yield Row(point, last.get(card), change)
        last[card] = point
        if measured:
            trusted_us[card] = point.time_us


def history(query: Query, case_id: str, class_id: str, window: Window) -> History:
    subject = Subject.find(query, case_id, class_id)
    rows = window.of(list(_rows(query.study_history(case_id, subject.adapter)))[::-1])
    return History(subject, rows, history_chart([row.point for row in reversed(rows.items)]))
