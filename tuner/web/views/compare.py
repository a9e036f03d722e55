"""One case on several adapter classes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.model.adapter import AdapterClass, Profile
from tuner.model.case import Config
from tuner.model.display import marks
from tuner.model.expr import Sizes
from tuner.model.timed import by_volume, require_within
from tuner.store.query import Query
from tuner.store.records import marks_of
from tuner.store.visits import read_visits
from tuner.store.winners import Standing
from tuner.web.plots.chart import Chart
from tuner.web.plots.sizes import adapters_chart
from tuner.web.views.costs import Guest, Side, cost_of
from tuner.web.views.subject import Subject


@dataclass(frozen=True)
class Comparison:
    subject: Subject
    sizes: Sizes
    """Where in its range the case is shown."""
    sides: Sequence[Side]
    """The fastest first."""
    guests: Sequence[Guest]
    """Each winning Plan once, by its worst cost."""
    without: Sequence[tuple[AdapterClass, str | None]]
    """The classes that have a study but no winner, with the cause where it was revoked."""

    @cached_property
    def _values(self) -> dict[str, Counter[object]]:
        configs = [side.winner.config for side in self.sides]
        knobs = dict.fromkeys(knob for config in configs for knob in config)
        return {knob: Counter(config.get(knob) for config in configs) for knob in knobs}

    @property
    def agreed(self) -> Config:
        """The knobs that all winners set alike."""
        first = self.sides[0].winner.config
        return {knob: first[knob] for knob, counts in self._values.items() if len(counts) == 1}

    @cached_property
    def differing(self) -> dict[str, object]:
        """The other knobs, each with the value that most winners have, or None where two are as common."""
        leaders = {knob: counts.most_common(2) for knob, counts in self._values.items() if len(counts) > 1}
        return {knob: first[0] if first[1] > second[1] else None for knob, (first, second) in leaders.items()}

    @cached_property
    def shared_marks(self) -> Mapping[str, str]:
        first, *others = (marks(side.winner) for side in self.sides)
        return {name: text for name, text in first.items() if all(one.get(name) == text for one in others)}

    @property
    def choices(self) -> list[Sizes]:
        """The sizes shown, and the others at which every winner of a range was timed."""
        first, *others = ([one["sizes"] for one in side.winner.timed] for side in self.sides)
        common = [sizes for sizes in first if sizes != self.sizes and all(sizes in one for one in others)]
        return sorted([self.sizes, *common], key=by_volume)

    @cached_property
    def chart(self) -> Chart | None:
        """Of a range. With many classes it has the reader's own and the fastest."""
        sides = sorted(self.sides, key=lambda side: side.adapter != self.subject.adapter)
        return adapters_chart({str(side.adapter): side.winner for side in sides})


def compare(
    query: Query,
    case_id: str,
    limits: Profile,
    kinds: Collection[AdapterClass] | None = None,
    chosen: Sizes | None = None,
    class_id: str | None = None,
) -> Comparison:
    """Of `kinds`, or of all that have a study. A size that is not `chosen` is at its largest.

    `class_id` is the class whose study the reader comes from.
    """
    subject, snapshot = Subject.find(query, case_id, class_id), query.snapshot()
    span, shown = subject.case.range, [kind for kind in subject.others if kinds is None or kind in kinds]
    require_within(span.dims if span else {}, chosen or {})
    sizes = {**span.largest, **(chosen or {})} if span else {}
    rows = {row.class_id: row for row in query.standings([kind.id for kind in shown], [case_id], limits)}
    sides = [
        Side(kind, snapshot.environments[row.environment_id], call, plan)
        for kind in shown
        if (row := rows.get(kind.id))
        for call, plan in query.plans_of(query.result(snapshot, subject.names[0], row), sizes)
    ]
    sides.sort(key=lambda side: side.winner.time_us or 0)
    alarms = query.alarms(limits)
    without = [
        (kind, alarm.cause if (alarm := alarms.get((case_id, kind.id))) else None)
        for kind in shown
        if kind.id not in rows
    ]
    sample_id = subject.case.at(sizes).id if span else case_id
    return Comparison(subject, sizes, sides, _guests(query, sides, rows, sample_id), without)


def _guests(query: Query, sides: Sequence[Side], rows: Mapping[str, Standing], sample_id: str) -> list[Guest]:
    homes, bars = defaultdict[str, list[Side]](list), defaultdict[str, list[str]](list)
    for side in sides:
        own, source = side.winner, rows[side.adapter.id].winner.kernel_source
        homes[side.plan.id].append(side)
        bars[side.plan.id] += marks_of(own.pieces[own.piece], source) if own.piece is not None else ()
    visits = query.database.read(
        lambda c: {key: read_visits(c, row, sample_id, bars) for key, row in rows.items()}
    )
    guests = []
    for plan_id, at_home in homes.items():
        away = [side for side in sides if side.plan.id != plan_id]
        costs = [cost_of(at_home[0].plan, side, visits[side.adapter.id].get(plan_id)) for side in away]
        guests.append(Guest(at_home, sorted(costs, key=lambda cost: cost.harm, reverse=True)))
    return sorted(guests, key=lambda guest: guest.risk)
