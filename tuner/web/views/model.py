"""A model on one adapter class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.errors import TunerError
from tuner.model.adapter import AdapterClass, Profile
from tuner.model.expr import Sizes
from tuner.model.sums import ModelTime
from tuner.model.timed import Bounds, by_volume
from tuner.store.query import Query


@dataclass(frozen=True)
class Model:
    """A model on an adapter class."""

    adapter: AdapterClass
    dims: Bounds
    chosen: Sizes
    shown: ModelTime
    """At the chosen sizes, and otherwise at the largest."""
    sums: Sequence[ModelTime]
    """From the largest sizes to the smallest."""
    case_sizes: Mapping[str, Sizes]
    """By case id: where in its own range each case of `shown` lies."""
    everywhere: Sequence[tuple[AdapterClass, ModelTime]]
    """On each class, at the sizes of `shown`: the fastest first, but after those that lack fewer nodes."""


def model(query: Query, name: str, class_id: str, limits: Profile, chosen: Sizes) -> Model:
    makeup, classes = query.models().get(name), query.snapshot().classes
    rungs = makeup.ladder(chosen) if makeup else []
    everywhere = query.model_times(name, makeup, list(classes.values()), limits, rungs[:1]) if makeup else []
    shown = next((one for one in everywhere if one.class_id == class_id), None)
    if not (makeup and shown):
        raise TunerError("no case of such a model has a winner on this adapter")
    if not rungs[1:]:
        # With every size chosen, the usual ones stay in reach.
        rungs += [rung for rung in makeup.ladder({}) if rung not in rungs]
    kind = classes[class_id]
    return Model(
        kind,
        makeup.dims,
        chosen,
        shown,
        query.model_times(name, makeup, [kind], limits, sorted(rungs, key=by_volume, reverse=True)),
        {member.case_id: member.sizes_at(shown.sizes) for member in makeup.members},
        [
            (classes[one.class_id], one)
            for one in sorted(everywhere, key=lambda one: (-one.nodes, one.time_us))
        ],
    )
