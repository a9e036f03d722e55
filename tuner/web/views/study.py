"""One study: its winner, its trials and its failures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.model.adapter import Profile
from tuner.model.case import Config
from tuner.model.plan import Plan
from tuner.model.results import Result, Trial
from tuner.store.query import Query
from tuner.store.records import FAILURES
from tuner.web.paging import Page, Window
from tuner.web.plots.chart import Chart
from tuner.web.plots.sizes import range_chart
from tuner.web.plots.study import study_chart
from tuner.web.views.subject import Subject


@dataclass(frozen=True)
class Failure:
    status: str
    message: str
    configs: Sequence[Config]


@dataclass(frozen=True)
class Study:
    subject: Subject
    winner: Result | None
    revoked: str | None
    """Why there is none, if there was one."""
    plans: Sequence[tuple[Result, Plan]]
    """The winner's, or one for each piece of a range."""
    chart: Chart | None
    trials: Page[Trial]
    failures: Sequence[Failure]
    """Configs that failed alike are listed together."""


def study(query: Query, case_id: str, class_id: str, limits: Profile, window: Window) -> Study:
    subject, trials = Subject.find(query, case_id, class_id), query.study_trials(case_id, class_id)
    winner = next(iter(query.winners(subject.names[:1], [class_id], limits)), None)
    plans = query.plans_of(winner) if winner else []
    alike = defaultdict(list)
    for trial in trials:
        # Being slow is no failure.
        if trial.status in FAILURES:
            alike[trial.status, str(trial.detail["message"]) if trial.detail else ""].append(trial.config)
    failures = [Failure(status, message, configs) for (status, message), configs in alike.items()]
    alarm = None if winner else query.alarms(limits).get((case_id, class_id))
    drivers = {trial.driver for trial in trials if trial.status == "ok" and trial.time_us}
    if subject.case.range:
        chart = range_chart(winner) if winner else None
    else:
        driver = query.snapshot().driver_to_show(class_id, drivers) if drivers else None
        chart = None if driver is None else study_chart(trials, winner, driver)
    return Study(subject, winner, alarm.cause if alarm else None, plans, chart, window.of(trials), failures)
