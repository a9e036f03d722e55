"""The overview: cases by adapters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.model.adapter import AdapterClass, Profile
from tuner.model.results import Result
from tuner.model.select import folded
from tuner.model.sums import ModelTime
from tuner.model.timed import Bounds
from tuner.store.query import Query
from tuner.store.snapshot import Environment, Listing
from tuner.web.paging import Page, Window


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
