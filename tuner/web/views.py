"""What each page shows, gathered from the query layer. The server and the report share these."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tuner.errors import TunerError
from tuner.model.adapter import AdapterClass, Profile
from tuner.model.case import Case, Config
from tuner.model.expr import Sizes
from tuner.model.plan import Plan
from tuner.model.results import HistoryPoint, Result, Trial
from tuner.model.select import folded
from tuner.model.sums import ModelTime
from tuner.model.timed import Bounds
from tuner.store.query import Query
from tuner.store.records import FAILURES
from tuner.store.snapshot import Environment, Listing
from tuner.web.paging import Page, Window
from tuner.web.plots import Chart, history_chart, range_chart, study_chart


@dataclass(frozen=True)
class Filter:
    adapter: str = ""
    op: str = ""
    case: str = ""
    """Part of a case's name."""
    limits: Profile = "portable"
    regressed: bool = False
    engine: str = ""


@dataclass(frozen=True)
class Overview:
    filter: Filter
    cases: Page[Listing]
    adapters: Page[AdapterClass]
    winners: Mapping[tuple[Listing, str], Result]
    """By case and class id."""
    studied: set[tuple[str, str]]
    regressions: int
    """Among all that pass the filter, on any page."""
    revoked: Mapping[tuple[str, str], str]
    """By case and class id: why the winner left, where it has no successor."""
    ops: Sequence[str]
    engines: Sequence[str]
    environments: Mapping[str, Environment]
    models: Sequence[ModelTime]
    """At their largest sizes, on the adapters shown. Only an overview of all cases has them."""

    @cached_property
    def ranges(self) -> dict[str, Bounds]:
        """By case id."""
        return {result.case_id: result.dims for result in self.winners.values() if result.dims}


def overview(query: Query, wanted: Filter, rows: Window, columns: Window) -> Overview:
    snapshot, part = query.snapshot(), folded(wanted.case)
    listings = [one for one in snapshot.of_op(wanted.op.strip()) if part in folded(one.label)]
    case_ids = {listing.case_id for listing in listings}
    kinds = snapshot.matching(wanted.adapter, wanted.engine)
    class_ids = {kind.id for kind in kinds}
    alarms = query.alarms(wanted.limits)
    revoked = {pair: alarm.cause for pair, alarm in alarms.items() if alarm.revoked}
    regressed = {(a, b) for a, b in alarms if a in case_ids and b in class_ids}
    studied = query.cached(("studied", *sorted(case_ids)), lambda: query.studied(case_ids))
    shown = regressed if wanted.regressed else {pair for pair in studied if pair[1] in class_ids}
    case_ids, class_ids = {pair[0] for pair in shown}, {pair[1] for pair in shown}
    cases = rows.of([listing for listing in listings if listing.case_id in case_ids])
    adapters = columns.of([kind for kind in kinds if kind.id in class_ids])
    found = query.winners(cases.items, [kind.id for kind in adapters.items], wanted.limits)
    winners = {(snapshot.listings[r.op, r.case], str(r.class_id)): r for r in found}
    ops = list(dict.fromkeys(op for op, _ in snapshot.listings))
    engines = list(dict.fromkeys(kind.engine for kind in snapshot.classes.values()))
    narrowed = wanted.op or wanted.case or wanted.regressed or rows.offset
    models = [] if narrowed else query.largest_model_times(query.models(), adapters.items, wanted.limits)
    return Overview(
        wanted,
        cases,
        adapters,
        winners,
        studied,
        len(regressed),
        revoked,
        ops,
        engines,
        snapshot.newest,
        models,
    )


@dataclass(frozen=True)
class Model:
    """A model on an adapter class."""

    adapter: AdapterClass
    dims: Bounds
    sums: Sequence[ModelTime]
    """From the largest sizes to the smallest."""
    chosen: Sizes


def model(query: Query, name: str, class_id: str, limits: Profile, chosen: Sizes) -> Model:
    makeup, kind = query.models().get(name), query.snapshot().classes.get(class_id)
    if not (
        makeup and kind and (sums := query.model_times(name, makeup, [kind], limits, makeup.ladder(chosen)))
    ):
        raise TunerError("no case of such a model has a winner on this adapter")
    return Model(kind, makeup.dims, sums, chosen)


@dataclass(frozen=True)
class Subject:
    """A case on an adapter class."""

    names: Sequence[Listing]
    case: Case
    adapter: AdapterClass
    others: Sequence[AdapterClass]
    """Every class with a study of the case."""

    @classmethod
    def find(cls, query: Query, case_id: str, class_id: str) -> Self:
        studied, snapshot = query.studied({case_id}), query.snapshot()
        if (case_id, class_id) not in studied or case_id not in snapshot.names_of:
            raise TunerError("there is no such study")
        names = snapshot.names_of[case_id]
        others = [kind for kind in snapshot.classes.values() if (case_id, kind.id) in studied]
        return cls(names, query.cases(names[0].op)[case_id], snapshot.classes[class_id], others)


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
