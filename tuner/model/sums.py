"""A model's time on one adapter, as the sum of its kernels' times."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tuner.model.adapter import AdapterClass
from tuner.model.expr import Sizes
from tuner.model.makeup import Makeup, Member
from tuner.model.results import Record, Result
from tuner.model.timed import Estimate, estimate


@dataclass(frozen=True)
class Share:
    """What the nodes of one op, or of one case, add to a sum."""

    op: str
    case: str | None
    case_id: str | None
    nodes: int
    time_us: float
    default_us: float
    share: float
    """Of the tuned sum."""


@dataclass(frozen=True)
class Missing:
    """A case that has no winner, and so is not in the sum."""

    op: str
    case: str
    nodes: int
    reason: str


@dataclass(frozen=True)
class ModelTime(Record):
    """The sum over a model's nodes of their kernels' times, each timed alone. It is no run of the model."""

    model: str
    adapter: str
    sizes: Mapping[str, int]
    """Of a model with ranges."""
    time_us: float
    default_us: float
    """The same sum with every kernel's default config."""
    interpolated: bool
    """Whether any case's time lies between two sizes that were timed."""
    nodes: int
    """Those in the sum."""
    ops: Sequence[Share]
    """The largest first, as are `cases`."""
    cases: Sequence[Share]
    missing: Sequence[Missing]
    unseen: int
    """How many more cases the model has, in spec files that no study was given."""
    covered: float | None
    """The share of the model's arithmetic that `import` found kernels for."""
    without_default: int
    """How many cases have no time for the default config. Their tuned time stands in for it."""
    at_largest: int
    """How many cases have a size that does not follow from the model's, and count at its largest."""
    stale: int
    """How many cases have a stale winner. Likewise `partial`, for a search that was cut short."""
    partial: int
    limits: str
    class_id: str
    backend: str
    engine: str
    invited: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _time_of(member: Member, result: Result, sizes: Sizes) -> Estimate:
    if result.timed:
        return estimate(result.timed, member.sizes_at(sizes))
    assert result.time_us is not None
    return Estimate(result.time_us, result.default_us, False)


def model_time(
    name: str, makeup: Makeup, kind: AdapterClass, winners: Mapping[str, Result], sizes: Sizes, limits: str
) -> ModelTime:
    """`winners` are the class's, by case id."""
    tuned = [(m, winners[m.case_id]) for m in makeup.members if m.case_id in winners]
    times = [(member, _time_of(member, result, sizes)) for member, result in tuned]
    total_us = sum(member.nodes * one.time_us for member, one in times)

    def share(part: Sequence[tuple[Member, Estimate]], case: Member | None = None) -> Share:
        time_us = sum(member.nodes * one.time_us for member, one in part)
        return Share(
            op=part[0][0].op,
            case=case.name if case else None,
            case_id=case.case_id if case else None,
            nodes=sum(member.nodes for member, _ in part),
            time_us=time_us,
            default_us=sum(member.nodes * (one.default_us or one.time_us) for member, one in part),
            share=time_us / total_us,
        )

    by_op = defaultdict(list)
    for member, one in times:
        by_op[member.op].append((member, one))
    ops = sorted(map(share, by_op.values()), key=lambda one: -one.time_us)
    return ModelTime(
        model=name,
        adapter=kind.name,
        sizes=dict(sizes),
        time_us=total_us,
        default_us=sum(one.default_us for one in ops),
        interpolated=any(one.interpolated for _, one in times),
        nodes=sum(one.nodes for one in ops),
        ops=ops,
        cases=sorted((share([pair], pair[0]) for pair in times), key=lambda one: -one.time_us),
        missing=[
            Missing(member.op, member.name, member.nodes, member.unsupported or "not tuned")
            for member in makeup.members
            if member.case_id not in winners
        ],
        unseen=makeup.unseen,
        covered=makeup.covered,
        without_default=sum(one.default_us is None for _, one in times),
        at_largest=sum(any(isinstance(one, int) for one in m.sizes.values()) for m, _ in tuned),
        stale=sum(result.stale for _, result in tuned),
        partial=sum(not result.complete for _, result in tuned),
        limits=limits,
        class_id=kind.id,
        backend=kind.backend,
        engine=kind.engine,
        invited=bool(kind.visitor),
    )
