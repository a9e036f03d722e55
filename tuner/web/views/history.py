"""A winner's time, run by run."""

from dataclasses import dataclass

from tuner.model.results import HistoryPoint
from tuner.store.query import Query
from tuner.web.paging import Page, Window
from tuner.web.plots.chart import Chart
from tuner.web.plots.history import history_chart
from tuner.web.views.subject import Subject


@dataclass(frozen=True)
class History:
    subject: Subject
    points: Page[HistoryPoint]
    """Newest first."""
    chart: Chart | None


def history(query: Query, case_id: str, class_id: str, window: Window) -> History:
    subject = Subject.find(query, case_id, class_id)
    points = window.of(query.study_history(case_id, subject.adapter)[::-1])
    return History(subject, points, history_chart(points.items[::-1]))
