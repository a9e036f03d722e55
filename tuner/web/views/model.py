"""A model on one adapter class."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.errors import TunerError
from tuner.model.adapter import AdapterClass, Profile
from tuner.model.expr import Sizes
from tuner.model.sums import ModelTime
from tuner.model.timed import Bounds
from tuner.store.query import Query


@dataclass(frozen=True)
class Model:
    """A model on an adapter class."""

    adapter: AdapterClass
    dims: Bounds
    sums: Sequence[ModelTime]
    """From the largest sizes to the smallest."""
    chosen: Sizes


def model(query: Query, name: str, class_id: str, limits: Profile, chosen: Sizes) -> Model:
    makeup, kind = query.models().get(name), query.snapshot().classes.get(class_id)
    if not (
        makeup and kind and (sums := query.model_times(name, makeup, [kind], limits, makeup.ladder(chosen)))
    ):
        raise TunerError("no case of such a model has a winner on this adapter")
    return Model(kind, makeup.dims, sums, chosen)
