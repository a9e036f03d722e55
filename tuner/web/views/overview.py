"""The overview: cases by GPUs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import zip_longest
from urllib.parse import urlencode

from tuner.model.adapter import AdapterClass, Profile
from tuner.model.display import factor, marks
from tuner.model.results import Result
from tuner.model.sums import ModelTime
from tuner.model.timed import Bounds
from tuner.store.query import Query
from tuner.store.selection import Selection
from tuner.store.snapshot import Listing, Snapshot
from tuner.web.legend import NOTABLE
from tuner.web.paging import Page, Window
from tuner.web.views.sorting import BY_NAME, Figures, Sort, ranked

# A mark that all of an adapter's winners on a page have is shown once, if they are at least so many.
MANY_WINNERS = 6
Gpu = Sequence[AdapterClass]
"""One GPU as its engines present it, wgpu's first. They share a column."""


@dataclass(frozen=True)
class Filter(Selection):
    limits: Profile = "portable"

    @property
    def query_string(self) -> str:
        return urlencode({name: value for name, value in asdict(self).items() if value})


@dataclass(frozen=True)
class Overview:
    filter: Filter
    sort: Sort
    snapshot: Snapshot
    cases: Page[Listing]
    gpus: Page[Gpu]
    winners: Mapping[tuple[Listing, str], Result]
    """By case and class id."""
    leading: Mapping[Listing, Figures | None]
    """The winner that gave each case its place in the order."""
    studied: set[tuple[str, str]]
    sought: set[tuple[str, str]]
    """The case and class ids that pass the filter, on any page."""
    regressions: int
    """Among all that pass the filter, on any page."""
    revoked: Mapping[tuple[str, str], str]
    """By case and class id: why the winner left, where it has no successor."""
    models: Sequence[ModelTime]
    """At their largest sizes, on the adapters shown. Only an overview of all cases has them."""

    @cached_property
    def adapters(self) -> list[AdapterClass]:
        return [kind for gpu in self.gpus.items for kind in gpu]

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(op for op, _ in self.snapshot.listings))

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(kind.engine for kind in self.snapshot.classes.values()))

    @cached_property
    def ranges(self) -> dict[str, Bounds]:
        """By case id."""
        return {result.case_id: result.dims for result in self.winners.values() if result.dims}

    @cached_property
    def tuned_on(self) -> dict[str, list[str]]:
        """By case id: the class ids in `sought`."""
        found = defaultdict(list)
        for case_id, class_id in self.sought:
            found[case_id].append(class_id)
        return dict(found)

    def lines(self, listing: Listing) -> list[tuple[AdapterClass | None, ...]]:
        """A case has a line for each engine that tuned it. Each line names a class for each GPU, or none."""
        tuned = (
            [kind for kind in gpu if (listing.case_id, kind.id) in self.studied] for gpu in self.gpus.items
        )
        return list(zip_longest(*tuned)) or [(None,) * len(self.gpus)]

    @cached_property
    def shared_marks(self) -> dict[str, dict[str, str]]:
        """By class id: the marks that all its winners have. A regression always stays beside its time."""
        by_class = defaultdict(list)
        for (_, class_id), result in self.winners.items():
            by_class[class_id].append(marks(result))
        return {
            class_id: {
                name: ", or ".join(sorted({one[name] for one in found})).replace(f"or {name}: ", "or ")
                for name in found[0]
                if name not in ("regressed", "domain") and all(name in one for one in found)
            }
            for class_id, found in by_class.items()
            if len(found) >= MANY_WINNERS
        }

    def own_marks(self, result: Result) -> dict[str, str]:
        shared = self.shared_marks.get(str(result.class_id), {})
        return {name: text for name, text in marks(result).items() if name not in shared}

    @staticmethod
    def line_name(kind: AdapterClass, gpu: Gpu) -> str:
        """The engine, and its back end if it drives this GPU through two."""
        twice = sum(one.engine == kind.engine for one in gpu) > 1
        return f"{kind.engine}, {kind.backend}" if twice else kind.engine

    @staticmethod
    def larger_gain(result: Result) -> str:
        """A range shows its largest sizes, but may gain more at others."""
        gains = [(one["default_us"] or 0) / one["time_us"] for one in result.timed]
        shown = (result.default_us or 0) / (result.time_us or 1)
        return f"up to {factor(max(gains), 1)}" if gains and max(gains) > NOTABLE * shown else ""


def _gpus(kinds: Sequence[AdapterClass]) -> list[Gpu]:
    """Only wgpu tells PCI ids, so the name must say which classes are one GPU.

    Dawn spells "Intel(R) Arc(TM) A770" as "intel-r-arc-tm-a770", so only letters and digits count.
    """
    found = defaultdict(list)
    for kind in kinds:
        found["".join(filter(str.isalnum, kind.name.casefold())), kind.os, kind.visitor].append(kind)
    return list(found.values())


def _ids_to_sort_by(gpus: Sequence[Gpu], sort: Sort) -> list[str]:
    chosen = [gpu for gpu in gpus if any(kind.id == sort.by for kind in gpu)] or gpus
    return [kind.id for gpu in chosen for kind in gpu]


def overview(query: Query, wanted: Filter, rows: Window, columns: Window, sort: Sort = BY_NAME) -> Overview:
    snapshot, limits = query.snapshot(), wanted.limits
    listings, kinds = wanted.listings(snapshot), wanted.classes(snapshot)
    case_ids, class_ids = {listing.case_id for listing in listings}, {kind.id for kind in kinds}
    regressed = wanted.alarms(query, limits)
    studied = query.cached(("studied", *sorted(case_ids)), lambda: query.studied(case_ids))
    sought = regressed if wanted.regressed else {pair for pair in studied if pair[1] in class_ids}
    case_ids, class_ids = {pair[0] for pair in sought}, {pair[1] for pair in sought}
    listings = [listing for listing in listings if listing.case_id in case_ids]
    gpus = _gpus([kind for kind in kinds if kind.id in class_ids])

    sorted_ids = _ids_to_sort_by(gpus, sort)
    # With one GPU its columns are those of all. And the filter may have taken away the GPU to sort by.
    sort = replace(sort, by=sorted_ids[0] if gpus[1:] and sort.by in sorted_ids else "")
    leading = ranked(query, listings, sorted_ids, sought, limits, sort)
    cases, shown = rows.of(list(leading)), columns.of(gpus)
    adapters = [kind for gpu in shown.items for kind in gpu]
    found = query.winners(cases.items, [kind.id for kind in adapters], limits)
    narrowed = wanted.op or wanted.case or wanted.regressed or rows.offset
    return Overview(
        filter=wanted,
        sort=sort,
        snapshot=snapshot,
        cases=cases,
        gpus=shown,
        winners={(snapshot.listings[r.op, r.case], str(r.class_id)): r for r in found},
        leading=leading,
        studied=studied,
        sought=sought,
        regressions=len(regressed),
        revoked={pair: alarm.cause for pair, alarm in query.alarms(limits).items() if alarm.revoked},
        models=[] if narrowed else query.largest_model_times(query.models(), adapters, limits),
    )


def places(query: Query, shown: Overview, sort: Sort) -> list[int]:
    """The indexes of the cases shown, in another order. The report's script sorts by them."""
    listings, class_ids = shown.cases.items, _ids_to_sort_by(shown.gpus.items, sort)
    index = {listing: place for place, listing in enumerate(listings)}
    return [index[one] for one in ranked(query, listings, class_ids, shown.sought, shown.filter.limits, sort)]
