"""What a job carries: a case as data. Which kernel runs it is the worker's business."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PositiveFloat, ValidationError

from tuner.errors import TunerError
from tuner.kernel.catalog import Catalog
from tuner.model.case import Case, Entry, Metric, Value
from tuner.store.schema import storable


class Listed(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    name: str
    primary: bool
    metrics: tuple[Annotated[Metric, PlainSerializer(Metric.to_json)], ...]
    knobs: Mapping[str, tuple[Value, ...]]


class Order(BaseModel):
    """One case, under each of its names."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    case: Case
    names: Sequence[Listed] = Field(min_length=1)
    budget_s: PositiveFloat | None

    @classmethod
    def of(cls, entries: Sequence[Entry], budget_s: float | None) -> Self:
        names = [Listed(name=e.name, primary=e.primary, metrics=e.metrics, knobs=e.knobs) for e in entries]
        return cls(case=entries[0].case, names=names, budget_s=None if budget_s == math.inf else budget_s)

    def to_args(self) -> dict[str, Any]:
        """The order goes as text, since jsonb would reorder knobs and respell numbers, and so change ids."""
        order = self.model_dump(exclude={"case"}, exclude_defaults=True) | {"case": self.case.to_json()}
        return {"op": self.case.op, "case": storable(self.names[0].name), "order": json.dumps(order)}

    @classmethod
    def from_args(cls, args: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate_json(args.get("order", ""))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, ("order", *first["loc"])))
            raise TunerError(f"the job cannot be read: {where}: {first['msg']}") from None

    def entries(self, catalog: Catalog) -> list[Entry]:
        """Checked against this worker's kernels."""
        entries = [catalog.bind(Entry(case=self.case, path=Path("the job"), **dict(n))) for n in self.names]
        if entries[0].unsupported:
            raise TunerError(f"on this worker, {entries[0].unsupported}")
        return entries
