"""One study: its winner, what its knobs do, its trials and its failures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose, log

from tuner.errors import TunerError
from tuner.model.adapter import Profile
from tuner.model.case import Config
from tuner.model.effects import Effect, Level, effects
from tuner.model.results import Result, Trial
from tuner.store.query import Query
from tuner.store.records import FAILURES
from tuner.store.tried import Tried, read_tried
from tuner.web.paging import Page, Window
from tuner.web.plots.chart import Chart
from tuner.web.plots.sizes import range_chart
from tuner.web.plots.study import search_chart
from tuner.web.views.comparable import Comparable, comparable
from tuner.web.views.shaders import Program, programs
from tuner.web.views.subject import Subject
from tuner.web.views.trial_rows import Row, trial_rows

# How far the default config's time in a search may be from its time beside the winner.
SAME_TIME = 0.1
# A full bar is at least this slowdown, or noise would fill it.
LEAST_BAR = 1.5


@dataclass(frozen=True)
class Failure:
    status: str
    message: str
    configs: Sequence[Config]


@dataclass(frozen=True)
class Search:
    """Of the trials that can be compared, at one size."""

    trials: int
    left_out: int
    effects: Sequence[Effect]
    fixed: Config
    """The knobs that never took a second value."""
    chart: Chart | None

    def bar(self, level: Level) -> float:
        """Its length, from 0 to 1, on one log scale for all knobs."""
        return log(level.slowdown or 1) / log(max(LEAST_BAR, self.effects[0].factor))


@dataclass(frozen=True)
class Study:
    subject: Subject
    winner: Result | None
    revoked: str | None
    """Why there is none, if there was one."""
    default: Config | None
    default_inferred: bool
    programs: Sequence[Program]
    """The winner's, or one for each piece of a range."""
    sizes_chart: Chart | None
    search: Search | None
    rows: Page[Row]
    failures: Sequence[Failure]
    """Configs that failed alike are listed together."""

    @property
    def knobs(self) -> list[str]:
        """Of the rows on this page. A kernel may have gained or lost some between two trials."""
        return list(dict.fromkeys(knob for row in self.rows.items for knob in row.trial.config))


def study(query: Query, case_id: str, class_id: str, limits: Profile, window: Window) -> Study:
    subject, trials = Subject.find(query, case_id, class_id), query.study_trials(case_id, class_id)
    winner, stored_default = _winner(query, subject, limits)
    alarm = None if winner else query.alarms(limits).get((case_id, class_id))
    tried = query.database.read(lambda connection: read_tried(connection, case_id, class_id))
    largest = subject.case.range.largest if subject.case.range else {}
    own = [trial for trial in trials if trial.sizes == largest]
    default = stored_default or _first_if_default(tried, own, winner)
    alike = comparable(query.snapshot(), own, tried, query.events(case_id, class_id), limits)
    return Study(
        subject,
        winner,
        alarm.cause if alarm else None,
        default,
        default != stored_default,
        programs(query, winner) if winner else [],
        range_chart(winner) if winner and winner.pieces else None,
        _search(alike, winner, default),
        window.of(trial_rows(trials, alike.left_out, winner, default, window.limit)),
        _failures(trials),
    )


def shader_text(query: Query, case_id: str, class_id: str, limits: Profile, name: str) -> str:
    winner, _ = _winner(query, Subject.find(query, case_id, class_id), limits)
    if winner is None:
        raise TunerError("this study has no winner within these limits")
    texts = {one.name: one.text for program in programs(query, winner) for one in program.shaders}
    if name not in texts:
        raise TunerError(f"the winner has no such shader; it has {', '.join(texts)}")
    return texts[name]


def _winner(query: Query, subject: Subject, limits: Profile) -> tuple[Result | None, Config | None]:
    """With the default config that was stored beside it."""
    listing = subject.names[0]
    for row in query.standings([subject.adapter.id], [listing.case_id], limits):
        return query.result(query.snapshot(), listing, row), row.winner.default
    return None, None


def _first_if_default(
    tried: Sequence[Tried], trials: Sequence[Trial], winner: Result | None
) -> Config | None:
    """A first study starts with the default config, unless its space lacks that. So its time must agree."""
    if not (tried and winner and winner.default_us):
        return None
    first = tried[0].config
    time_us = next((trial.time_us for trial in trials if trial.config == first), None)
    return first if time_us and isclose(time_us, winner.default_us, rel_tol=SAME_TIME) else None


def _search(alike: Comparable, winner: Result | None, default: Config | None) -> Search | None:
    if not (trials := alike.trials):
        return None
    found = effects(trials)
    fixed = {k: v for k, v in trials[0].config.items() if all(effect.knob != k for effect in found)}
    floor_us = winner.floor_us if winner and winner.driver == trials[0].driver else None
    chart = search_chart(trials, winner, default, floor_us)
    return Search(len(trials), len(alike.left_out), found, fixed, chart)


def _failures(trials: Sequence[Trial]) -> list[Failure]:
    alike = defaultdict(list)
    for trial in trials:
        # Being slow is no failure.
        if trial.status in FAILURES:
            alike[trial.status, str(trial.detail["message"]) if trial.detail else ""].append(trial.config)
    return [Failure(status, message, configs) for (status, message), configs in alike.items()]
