"""What the pages of one case have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tuner.errors import TunerError
from tuner.model.adapter import AdapterClass
from tuner.model.case import Case
from tuner.store.query import Query
from tuner.store.snapshot import Listing


@dataclass(frozen=True)
class Subject:
    """A case on an adapter class."""

    names: Sequence[Listing]
    case: Case
    adapter: AdapterClass
    others: Sequence[AdapterClass]
    """Every class with a study of the case."""

    @classmethod
    def find(cls, query: Query, case_id: str, class_id: str | None) -> Self:
        """Without `class_id`, on the first class that has a study of it."""
        studied, snapshot = query.studied({case_id}), query.snapshot()
        others = [kind for kind in snapshot.classes.values() if (case_id, kind.id) in studied]
        adapter = next((kind for kind in others if class_id in (None, kind.id)), None)
        if adapter is None or case_id not in snapshot.names_of:
            raise TunerError("there is no such study")
        names = snapshot.names_of[case_id]
        return cls(names, query.cases(names[0].op)[case_id], adapter, others)
