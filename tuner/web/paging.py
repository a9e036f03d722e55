"""Pages of long lists. Only the studies that a page touches are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tuner.model.adapter import Profile
from tuner.model.results import HistoryPoint, Result, Trial
from tuner.store.query import Query
from tuner.store.snapshot import Listing

T = TypeVar("T")
Group = TypeVar("Group")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    total: int
    """The length of the whole list."""
    limit: int
    offset: int

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Window:
    limit: int
    offset: int = 0

    def of(self, items: Sequence[T]) -> Page[T]:
        return Page(items[self.offset : self.offset + self.limit], len(items), self.limit, self.offset)

    def across(
        self, groups: Sequence[tuple[Group, int]], read: Callable[[list[Group]], Sequence[T]]
    ) -> Page[T]:
        """`groups` come with their lengths, and `read` gives the items of some of them, end to end."""
        touched, skipped, total = [], 0, 0
        for group, length in groups:
            if total + length <= self.offset:
                skipped += length
            elif length and total < self.offset + self.limit:
                touched.append(group)
            total += length
        page = Window(self.limit, self.offset - skipped).of(read(touched))
        return replace(page, total=total, offset=self.offset)


def winners(
    query: Query, adapter: str | None, op: str | None, limits: Profile, window: Window
) -> Page[Result]:
    """A page of `Query.best`."""

    def answer() -> Page[Result]:
        snapshot = query.snapshot()
        class_ids = [kind.id for kind in snapshot.matching(adapter)]
        counts = query.winner_counts(class_ids, limits)

        def read(listings: list[Listing]) -> list[Result]:
            return query.winners(listings, class_ids, limits)

        return window.across([(listing, counts[listing.case_id]) for listing in snapshot.of_op(op)], read)

    return query.cached(("page of winners", adapter, op, limits, window), answer)


def trials(query: Query, case: str, adapter: str | None, window: Window) -> Page[Trial]:
    """A page of `Query.trials`."""
    case_id, kinds = query.studies(case, adapter)
    counts = query.trial_counts(case_id)
    return window.across(
        [(kind, counts[kind.id]) for kind in kinds],
        lambda touched: [trial for kind in touched for trial in query.study_trials(case_id, kind.id)],
    )


def history(query: Query, case: str, adapter: str | None, window: Window) -> Page[HistoryPoint]:
    """A page of `Query.history`."""
    case_id, kinds = query.studies(case, adapter)
    counts = query.history_counts(case_id)
    return window.across(
        [(kind, counts[kind.id]) for kind in kinds],
        lambda touched: [point for kind in touched for point in query.study_history(case_id, kind)],
    )
