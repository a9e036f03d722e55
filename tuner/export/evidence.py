"""What the studies of one case on several adapter classes say about its Plans."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tuner.export.manifest import Choice
from tuner.model.case import Config
from tuner.store.briefs import Brief, BriefTrial
from tuner.store.query import Query
from tuner.store.ranking import Slowdown, safest_first
from tuner.store.winners import Standing
from tuner.version import CHECKER_VERSION


class Evidence:
    def __init__(
        self, query: Query, winners: Sequence[Standing], briefs: Mapping[str, Brief], failed: Collection[str]
    ) -> None:
        """`briefs` is by class id. `failed` has the ids of the Plans that are out, whatever they passed."""
        self._query, self._failed = query, failed
        self.rows = {row.class_id: row for row in winners}
        self.briefs = {key: briefs[key] for key in self.rows}

    def _passes(self, plan_id: str) -> Iterator[tuple[Standing, BriefTrial]]:
        """On each class, its fastest trial that passed the strict checks."""
        for key, row in () if plan_id in self._failed else self.rows.items():
            for one in self.briefs[key].good(plan_id):
                # A pass under another check than the winner's says nothing of today's.
                strict = one.checked != "data" and one.check_id == row.winner.check_id
                if strict and row.winner.offered(one.config):
                    yield row, one
                    break

    def has_passed(self, plan_id: str) -> bool:
        return any(self._passes(plan_id))

    def passed(self) -> Iterator[str]:
        """The ids of the Plans that passed the strict checks anywhere, sorted."""
        return filter(
            self.has_passed, sorted({one for brief in self.briefs.values() for one in brief.plan_ids})
        )

    def config(self, plan_id: str) -> Config:
        return next(self._passes(plan_id))[1].config

    def passed_on(self, plan_id: str) -> list[Standing]:
        """The winners of the classes on which it passed the strict checks."""
        return [row for row, _ in self._passes(plan_id)]

    def safest_first(self, class_ids: Iterable[str]) -> Iterator[Slowdown]:
        """The Plans that have passed, by their times on these classes under each winner's driver."""
        environments = self._query.snapshot().environments
        ranked = safest_first(
            self.briefs[key].good_times_us(environments[self.rows[key].environment_id].driver)
            for key in class_ids
        )
        return (one for one in ranked if self.has_passed(one.key))


def vouched_choice(on: Sequence[Standing], doubts: Sequence[Sequence[str]], **fields: object) -> Choice:
    """For a Plan that passed where `on` won. Of what has changed for each, `doubts`, the least counts."""
    changed = min(doubts, key=len)
    verified = [row for row in on if row.winner.verified]
    known = {
        "has_reference": bool(verified),
        "checked_on": sorted(row.class_id for row in verified if row.winner.checker == CHECKER_VERSION),
        "stale": bool(changed),
        "changed": changed,
        "domain": on[doubts.index(changed)].winner.domain,
    }
    return Choice.model_validate(known | fields)
