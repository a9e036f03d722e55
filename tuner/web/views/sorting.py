"""The order of the overview's cases."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tuner.model.adapter import Profile
from tuner.model.case import Config, config_text
from tuner.store.query import BATCH_ROWS, Query
from tuner.store.rows import batches, collector_paused
from tuner.store.snapshot import Listing

Column = Literal["case", "time", "floor", "gain", "rate", "config"]
Order = Literal["ascending", "descending"]


@dataclass(frozen=True)
class Sort:
    column: Column = "case"
    order: Order = "ascending"
    by: str = ""
    """The id of a class of the GPU whose column it is. Without one, all GPUs count."""

    @staticmethod
    def of(column: Column, order: Order | None = None, by: str = "") -> "Sort":
        """Without `order`, texts go from A to Z, and the largest number comes first."""
        return Sort(column, order or ("ascending" if column in ("case", "config") else "descending"), by)

    @property
    def reversed(self) -> "Sort":
        return Sort(self.column, "ascending" if self.order == "descending" else "descending", self.by)


BY_NAME = Sort()


class Figures(NamedTuple):
    """Of one winner: as little as sorting needs, since all pages' are kept."""

    class_id: str
    time_us: float
    floor_us: float | None
    default_us: float | None
    config: Config


def _rate(listing: Listing, one: Figures) -> tuple[str, float] | None:
    """Rates in different units stay apart."""
    return next(((metric.unit, metric.rate(one.time_us)) for metric in listing.metrics), None)


_VALUES: Mapping[Column, Callable[[Listing, Figures], Any]] = {
    "time": lambda _, one: one.time_us,
    "floor": lambda _, one: one.time_us / one.floor_us if one.floor_us else None,
    "gain": lambda _, one: one.default_us / one.time_us if one.default_us and one.time_us else None,
    "rate": _rate,
    "config": lambda _, one: config_text(one.config),
}


def _figures(query: Query, class_ids: Sequence[str], limits: Profile) -> dict[str, list[Figures]]:
    """By case id, in the order of `class_ids`."""

    @collector_paused()
    def read() -> dict[str, list[Figures]]:
        found = defaultdict(list)
        for batch in batches(class_ids, max(1, BATCH_ROWS // max(1, len(query.snapshot().listings)))):
            rows = query.standings(batch, None, limits)
            for row in sorted(rows, key=lambda row: batch.index(row.class_id)):
                won = row.winner
                figures = Figures(row.class_id, won.time_us, won.floor_us, won.default_us, won.config)
                found[row.case_id].append(figures)
        return dict(found)

    return query.cached(("figures", limits, *class_ids), read)


def ranked(
    query: Query,
    listings: Sequence[Listing],
    class_ids: Sequence[str],
    pairs: set[tuple[str, str]],
    limits: Profile,
    sort: Sort,
) -> dict[Listing, Figures | None]:
    """The listings in order, each with the winner that gave it its place. Those without a value come last.

    A case counts with the value that comes first, among its winners on `class_ids` that are in `pairs`.
    """
    descending = sort.order == "descending"
    if sort.column == "case":
        return dict.fromkeys(reversed(listings) if descending else listings)
    figures, value_of = _figures(query, class_ids, limits), _VALUES[sort.column]
    leading = {}
    for listing in listings:
        values = [
            (value, one)
            for one in figures.get(listing.case_id, ())
            if (listing.case_id, one.class_id) in pairs and (value := value_of(listing, one)) is not None
        ]
        if values:
            leading[listing] = (max if descending else min)(values, key=lambda pair: pair[0])
    order = sorted(leading, key=lambda listing: leading[listing][0], reverse=descending)
    return {one: leading[one][1] for one in order} | {one: None for one in listings if one not in leading}
