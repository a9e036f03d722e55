"""The cases and adapter classes that a filter picks: the same on the overview and in an export."""

from dataclasses import dataclass
from functools import cached_property

from tuner.model.adapter import AdapterClass, Profile
from tuner.model.select import folded, op_named
from tuner.store.query import Query
from tuner.store.snapshot import Listing, Snapshot


@dataclass(frozen=True)
class Selection:
    """An empty field lets everything pass."""

    adapter: str = ""
    engine: str = ""
    op: str = ""
    case: str = ""
    """Words that must all be in `Op/name`, in any order and letter case."""
    regressed: bool = False

    @cached_property
    def _words(self) -> list[str]:
        return folded(self.case).split()

    def matches(self, op: str, name: str) -> bool:
        """Whether a case, stored or not, passes `op` and `case`."""
        if self.op.strip() and not op_named(self.op, [op]):
            return False
        label = folded(f"{op}/{name}")
        return all(word in label for word in self._words)

    def listings(self, snapshot: Snapshot) -> list[Listing]:
        return [one for one in snapshot.listings.values() if self.matches(one.op, one.name)]

    def classes(self, snapshot: Snapshot) -> list[AdapterClass]:
        return snapshot.matching(self.adapter, self.engine)

    def alarms(self, query: Query, limits: Profile) -> set[tuple[str, str]]:
        """The case and class ids of the regressions and revoked winners among `listings` and `classes`."""
        snapshot = query.snapshot()
        case_ids = {one.case_id for one in self.listings(snapshot)}
        class_ids = {kind.id for kind in self.classes(snapshot)}
        return {pair for pair in query.alarms(limits) if pair[0] in case_ids and pair[1] in class_ids}

    def picked(self, query: Query, limits: Profile) -> tuple[list[Listing], list[AdapterClass]]:
        """`listings` and `classes`. With `regressed`, only those that have one of `alarms`."""
        snapshot = query.snapshot()
        listings, kinds = self.listings(snapshot), self.classes(snapshot)
        if not self.regressed:
            return listings, kinds
        alarms = self.alarms(query, limits)
        case_ids, class_ids = {pair[0] for pair in alarms}, {pair[1] for pair in alarms}
        return [one for one in listings if one.case_id in case_ids], [k for k in kinds if k.id in class_ids]

    @property
    def where(self) -> str:
        """For the end of a message."""
        parts = {
            f" of the op {self.op!r}": self.op,
            f" for a case that matches {self.case!r}": self.case,
            f" on an adapter that matches {self.adapter!r}": self.adapter,
            f" in {self.engine}": self.engine,
            " among the regressed cases": self.regressed,
        }
        return "".join(text for text, given in parts.items() if given)
