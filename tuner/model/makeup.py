"""What an imported model is made of: its cases, and how many of its nodes make each call."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from tuner.errors import UsageError
from tuner.model.case import Entry, ModelFacts
from tuner.model.expr import Expr, Sizes, evaluate, names
from tuner.model.forms import Form
from tuner.model.ids import content_id
from tuner.model.select import did_you_mean, folded, spelled_as
from tuner.model.timed import Bounds, require_within

_MEMBER = Form("op", "name", "case_id", "nodes", sizes={}, unsupported=None)
_MAKEUP = Form("members", dims={}, unseen=0, covered=None)
# A ranged model's sum is given at its largest sizes, and at these fractions of each.
_DIVISORS = (1, 4, 16)


@dataclass(frozen=True)
class Member:
    op: str
    name: str
    case_id: str
    nodes: int
    sizes: Mapping[str, Expr] = field(default_factory=dict)
    """The case's dims in terms of the model's. One that does not follow from those is at its largest."""
    unsupported: str | None = None

    def sizes_at(self, sizes: Sizes) -> dict[str, int]:
        return {name: int(evaluate(expr, sizes)) for name, expr in self.sizes.items()}


@dataclass(frozen=True)
class Makeup:
    members: Sequence[Member]
    dims: Bounds = field(default_factory=dict)
    unseen: int = 0
    """How many more cases the model has, in spec files that were not given."""
    covered: float | None = None
    """The share of the model's arithmetic that has a case at all."""

    @cached_property
    def id(self) -> str:
        return content_id(self.to_json())

    def ladder(self, chosen: Sizes) -> list[dict[str, int]]:
        """The sizes to give sums at, from the largest to the smallest. Those in `chosen` stay as they are."""
        require_within(self.dims, chosen)
        rungs = [{name: max(low, high // by) for name, (low, high) in self.dims.items()} for by in _DIVISORS]
        rungs.append({name: low for name, (low, _) in self.dims.items()})
        rungs = [{**rung, **chosen} for rung in rungs]
        return [rung for number, rung in enumerate(rungs) if rung not in rungs[:number]]

    def to_json(self) -> dict[str, Any]:
        return _MAKEUP.write(self) | {"members": [_MEMBER.write(member) for member in self.members]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**_MAKEUP.read(content, members=[Member(**_MEMBER.read(m)) for m in content["members"]]))


def makeups_in(entries: Sequence[Entry]) -> dict[str, Makeup]:
    """By name: the models that these entries belong to."""
    grouped = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.label):
        for name in entry.models:
            grouped[name].append(entry)
    return {name: _makeup(name, members) for name, members in sorted(grouped.items())}


def _makeup(model: str, entries: Sequence[Entry]) -> Makeup:
    facts = next((one.model_facts[model] for one in entries if model in one.model_facts), ModelFacts())
    dims, members = dict(facts.dims), []
    for entry in entries:
        own = entry.case.range.dims if entry.case.range else {}
        # Specs that were written by hand need not list the model's dims.
        for name in () if facts.cases else own.keys() - entry.derived.keys():
            low, high = dims.get(name, own[name])
            dims[name] = max(low, own[name][0]), min(high, own[name][1])
        sizes = {name: entry.derived.get(name, name if name in dims else own[name][1]) for name in own}
        members.append(
            Member(entry.op, entry.name, entry.case.id, entry.models[model], sizes, entry.unsupported)
        )
    for entry, member in zip(entries, members, strict=True):
        _require_sizes_of(model, dims, entry, member)
    bounds = {name: list(dims[name]) for name in sorted(dims)}
    return Makeup(members, bounds, max(0, facts.cases - len(members)), facts.covered)


def _require_sizes_of(model: str, dims: Bounds, entry: Entry, member: Member) -> None:
    """A time beyond a case's range is not known, and the nearest one would understate the sum."""
    for unknown in {name for expr in member.sizes.values() for name in names(expr)} - dims.keys():
        raise UsageError(f"{entry.label}: `derived` uses {unknown}, which is no dim of {model}")
    ends = entry.case.range.largest if entry.case.range else {}
    for name, size in member.sizes_at({name: high for name, (_, high) in dims.items()}).items():
        if size > ends[name]:
            raise UsageError(f"{entry.label}: {name} ends at {ends[name]}, but reaches {size} in {model}")


def model_named(text: str, known: Collection[str], hint: str) -> str:
    """By its name, or a part that no other has. `hint` says where models come from."""
    whole = spelled_as(text.strip(), known)
    found = [whole] if whole else sorted(name for name in known if folded(text) in folded(name))
    if found[1:]:
        raise UsageError(f"the model {text!r} is ambiguous; choose one of: {', '.join(found)}")
    if not found:
        listed = f"known: {', '.join(sorted(known))}" if known else hint
        raise UsageError(f"unknown model {text!r}{did_you_mean(text, known)}; {listed}")
    return found[0]
