"""Other ways to write a case's call: a default left out, an axis from the end, other leading sizes.

Nothing here knows an op. A spelling counts if the kernel makes the very same Plan of it.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tuner.errors import TunerError
from tuner.guess.kept import Kept
from tuner.guess.same_results import same_results
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import blamed
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.model.case import Case, Shape
from tuner.model.expr import Expr
from tuner.model.expr import names as names_in
from tuner.model.ids import canonical_json
from tuner.model.plan import Capabilities

Attrs = Mapping[str, Any]
Spellings = dict[str, list[Any]]
"""By attribute, its values. None stands for leaving it out."""

MAX_COMBINATIONS = 64
MAX_LEADING_SIZES = 3
_NONSENSE = 7919
_FEW = 4
_CAPABILITIES = Capabilities(frozenset({"shader-f16", "subgroups"}))
# One case asks for dozens, many of them twice, and cases that differ in their data ask for the same.
_PLAN_IDS = Kept[str](10_000)


@dataclass(frozen=True)
class Leading:
    """The first `count` sizes of these tensors matter only by their product."""

    tensors: tuple[str, ...]
    count: int
    others: Mapping[int, Spellings]
    """By how many leading sizes a call may have: the attributes that it must then write otherwise."""


@dataclass(frozen=True)
class _Form:
    """The first `count` sizes of these tensors, written as `theirs` sizes."""

    tensors: Sequence[str]
    count: int
    theirs: int

    def calls(self, case: Case, attrs: Attrs) -> list[Case]:
        leads = _leads(math.prod(case.tensors[self.tensors[0]].shape[: self.count]), self.theirs)
        return [_changed(_led(case, self.tensors, self.count, lead), attrs) for lead in leads]


def sample_for(catalog: Catalog, case: Case, call: Case) -> Case | None:
    """The case, or the sample of its range, that is this plain call or makes the very same Plan."""
    dtypes = [{name: tensor.dtype for name, tensor in one.tensors.items()} for one in (case, call)]
    if case.op != call.op or dtypes[0] != dtypes[1]:
        return None
    samples = list(_samples_like(case, call))
    if exact := next((one for one, _ in samples if one.plain.signature == call.signature), None):
        return exact
    if not samples or case.op not in catalog.ops or (wanted := _plan_id(catalog, call)) is None:
        return None
    loaded = catalog.ops[case.op]
    ours, theirs = (loaded.kernel.with_defaults(one.attrs) for one in (case, call))
    # A user's shader may be right only for the value that it was tuned with.
    changed = (name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
    if not (loaded.watch.files.built_in or all(_heeds(catalog, call, name, wanted) for name in changed)):
        return None
    attrs = {**dict.fromkeys(case.attrs), **call.attrs}
    for sample, form in samples:
        if _plan_id(catalog, sample) == wanted and (
            not form or _means_the_same(catalog, sample, form, attrs)
        ):
            return sample
    return None


def attr_spellings(catalog: Catalog, case: Case) -> Spellings:
    """The values of each attribute that has several. All combinations hold."""
    kernel = catalog.ops[case.op].kernel
    names = sorted({*case.attrs, *kernel.defaults}) if kernel.attributes is None else kernel.attributes
    if not names or (own := _plan_id(catalog, case)) is None:
        return {}
    found = {name: [case.attrs.get(name)] for name in names}
    own_templates = _template_ids(catalog, case, {}) if case.range else None

    def throughout(changes: Attrs) -> bool:
        """Padding that is none at the largest sizes may be some at others."""
        return own_templates is not None and _template_ids(catalog, case, changes) == own_templates

    heeded = [name for name in names if _heeds(catalog, case, name, own)]
    for name in heeded:
        for value in _candidates(case, name, kernel.defaults.get(name)):
            wider = found | {name: [*found[name], value]}
            if value in found[name] or math.prod(map(len, wider.values())) > MAX_COMBINATIONS:
                continue
            added = itertools.product(*(found | {name: [value]}).values())
            same = all(_plan_id(catalog, case, dict(zip(names, one, strict=True))) == own for one in added)
            if same and (case.range is None or throughout({name: value})):
                found = wider
    return {name: values for name, values in found.items() if len(values) > 1}


def leading_sizes(catalog: Catalog, case: Case, spellings: Spellings) -> Leading | None:
    """The longest run of them that does not matter. `spellings` are the case's `attr_spellings`.

    A range is tried at its ends and within. The product is tried in each place, and spread over them.
    """
    written = {name: [value] for name, value in case.attrs.items()} | spellings
    for tensors, count in _groups(case):
        probes = [(one, _plan_id(catalog, one)) for one in _probes(case, _shapes(case)[tensors[0]][:count])]
        if any(plan_id is None for _, plan_id in probes):
            return None
        others = {}
        for theirs in range(max(count, MAX_LEADING_SIZES) + 1):
            holds = partial(_holds, catalog, probes, _Form(tensors, count, theirs))
            if (found := _moved(written, theirs - count, holds)) is not None:
                others[theirs] = found
        # Its own number of them proves little, since that may be just the case as it is written.
        if others.keys() - {count}:
            return Leading(tensors, count, others)
    return None


def _holds(catalog: Catalog, probes: Sequence[tuple[Case, str | None]], form: _Form, attrs: Attrs) -> bool:
    """Whether this form, with these attributes, gives each probe's Plan, whose id it has."""
    calls = [(call, plan_id) for one, plan_id in probes for call in form.calls(one, attrs)]
    if not calls or any(_plan_id(catalog, call) != plan_id for call, plan_id in calls):
        return False
    return _means_the_same(catalog, probes[0][0], form, attrs)


def _means_the_same(catalog: Catalog, case: Case, form: _Form, attrs: Attrs) -> bool:
    """A user's shader may ignore a rank that its reference heeds. A few rows are enough to tell."""
    loaded = catalog.ops[case.op]
    if loaded.watch.files.built_in or not loaded.kernel.has_reference:
        return True
    lead = case.tensors[form.tensors[0]].shape[: form.count]
    small = _led(
        case, form.tensors, form.count, tuple(min(size, _FEW if form.theirs else 1) for size in lead)
    )
    return all(same_results(loaded, small, other) for other in form.calls(small, attrs))


def _plan_id(catalog: Catalog, case: Case, changes: Attrs | None = None) -> str | None:
    """Of the default config, for the call on its own. None if the kernel refuses it."""
    loaded = catalog.ops[case.op]

    def render(call: Case) -> str:
        with blamed(loaded.folder):
            return loaded.kernel.plan(call, loaded.kernel.default(call)).id

    try:
        call = catalog.checked(_changed(case.plain, changes or {}))
        return _PLAN_IDS.get(loaded, (call.signature, call.weights), partial(render, call))
    except (TunerError, ValueError):
        return None


def _heeds(catalog: Catalog, case: Case, name: str, plan_id: str) -> bool:
    """An attribute that only the reference reads leaves the Plan alone, whatever it means."""
    return _plan_id(catalog, case, {name: _NONSENSE}) != plan_id


def _template_ids(catalog: Catalog, case: Case, changes: Attrs) -> list[str] | None:
    """What `_plan_id` is for a plain call, for all the sizes of a range."""
    try:
        space = Space(catalog.ops[case.op], catalog.checked(_changed(case, changes)), _CAPABILITIES)
        return [part.template.id for part in cover(space)]
    except (TunerError, ValueError):
        return None


def _changed(case: Case, changes: Attrs) -> Case:
    attrs = {name: value for name, value in {**case.attrs, **changes}.items() if value is not None}
    return replace(case, attrs=attrs)


def _candidates(case: Case, name: str, default: object) -> Iterator[object]:
    yield None
    rank, value = len(next(iter(case.tensors.values())).shape), case.attrs.get(name)
    axes = list(range(rank))
    if value is None or value == []:
        yield from ([], axes, axes[::-1], 0, 1, -1, rank - 1)
        # A default that JSON lacks, such as infinity, can only be left out.
        with suppress(TypeError, ValueError):
            yield json.loads(canonical_json(default))
    elif rank and isinstance(value, int):
        yield from (value % rank, value % rank - rank)
    elif rank and isinstance(value, list) and all(isinstance(item, int) for item in value):
        axes = sorted(item % rank for item in value)
        yield from (axes, [axis - rank for axis in axes], [])


def _moved(written: Spellings, shift: int, holds: Callable[[Attrs], bool]) -> Spellings | None:
    """The attributes whose values differ in a call with `shift` more sizes, or None if none will do."""

    def shifted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shifted, value))
        return value + shift if type(value) is int and value >= 0 else value

    def from_end(values: Sequence[Any]) -> Any:
        """Such an axis stays what it is."""
        return next((one for one in values if one not in (None, []) and shifted(one) == one), values[0])

    start = {name: from_end(values) for name, values in written.items()}
    if not holds(start):
        return None
    found = {}
    for name, values in written.items():
        # Only an axis is known to move, and one is told by its other spelling.
        moved = [shifted(one) for one in values if values[1:] and shifted(one) not in values]
        kept = [one for one in (*values, *moved) if one == start[name] or holds({**start, name: one})]
        if kept != values:
            found[name] = kept
    return found


def _shapes(case: Case) -> Mapping[str, Sequence[Expr]]:
    return case.range.shapes if case.range else {name: one.shape for name, one in case.tensors.items()}


def _groups(case: Case) -> Iterator[tuple[tuple[str, ...], int]]:
    """Tensors that start with the same sizes, an input first, and how many those are: the most first."""
    shapes = _shapes(case)
    for count in reversed(range(max(map(len, shapes.values())))):
        lead = shapes[case.output_name][:count]
        alike = [name for name in case.tensors if len(lead) == count and shapes[name][:count] == lead]
        if alike:
            inputs = [name for name in alike if name in case.inputs]
            # A square weight may start like the rows, and a bias has no leading sizes at all.
            full = [name for name in inputs if len(shapes[name]) == len(shapes[inputs[0]])]
            moving = [name for name in full if not case.inputs[name].weights]
            for chosen in dict.fromkeys(map(tuple, (full, inputs, moving, inputs[:1]))):
                names = tuple(dict.fromkeys([*chosen, *(name for name in alike if name in case.outputs)]))
                if chosen and any(shapes[name][count:] for name in names):
                    yield names, count


def _led(case: Case, tensors: Sequence[str], count: int, lead: Shape) -> Case:
    """The plain call with `lead` for the first `count` sizes of these tensors."""
    inputs, outputs = (
        {k: replace(one, shape=lead + one.shape[count:]) if k in tensors else one for k, one in side.items()}
        for side in (case.inputs, case.outputs)
    )
    return Case(case.op, inputs, outputs, case.attrs)


def _probes(case: Case, lead: Sequence[Expr]) -> list[Case]:
    if case.range is None:
        return [case]
    dims = case.range.dims.items()
    within = {name: min(high, low + 2 + 2 * place) for place, (name, (low, high)) in enumerate(dims)}
    # Only leading sizes of 1 can be left out. Were the others 1 too, one axis would pass for another.
    short = within | {name: case.range.smallest[name] for size in lead for name in names_in(size)}
    # Sizes of 1 hide the most, so they come last.
    samples = (case.at(sizes) for sizes in (within, case.range.largest, short, case.range.smallest))
    return list({one.id: one for one in samples}.values())


def _leads(total: int, count: int) -> list[Shape]:
    """Some ways to write a product as that many sizes."""
    if count == 0:
        return [()] * (total == 1)
    spread, rest = [], total
    for left in range(count, 1, -1):
        spread.append(next(size for size in range(round(rest ** (1 / left)), 0, -1) if rest % size == 0))
        rest //= spread[-1]
    alone = [tuple(total if axis == place else 1 for axis in range(count)) for place in range(count)]
    return list(dict.fromkeys([(*spread, rest), *alone]))


def _splits(total: int, sizes: Sequence[Expr], most: Sequence[int]) -> Iterator[Shape]:
    """Each way to give `total` to `sizes`, with a number staying what it is and none beyond `most`."""
    if not sizes:
        yield from [()] * (total == 1)
        return
    least = sizes[0] if isinstance(sizes[0], int) else -(-total // math.prod(most[1:]))
    for size in range(least, min(most[0], total) + 1):
        if total % size == 0:
            yield from ((size, *rest) for rest in _splits(total // size, sizes[1:], most[1:]))


def _samples_like(case: Case, call: Case) -> Iterator[tuple[Case, _Form | None]]:
    """Those with the call's shapes, and then those that differ from it only in their leading sizes."""

    def solved(other: Case) -> list[Case]:
        shapes = {name: tensor.shape for name, tensor in other.tensors.items()}
        if case.range is None:
            return [case] * (shapes == _shapes(case))
        return [] if (sizes := case.range.solve(shapes)) is None else [case.at(sizes)]

    yield from ((one, None) for one in solved(call))
    largest = case.at(case.range.largest) if case.range else case
    for tensors, count in () if call.is_empty or case.is_empty else _groups(case):
        own, given = largest.tensors[tensors[0]].shape, call.tensors[tensors[0]].shape
        theirs = len(given) - len(own) + count
        if theirs >= 0 and all(call.tensors[name].shape[:theirs] == given[:theirs] for name in tensors):
            splits = _splits(math.prod(given[:theirs]), _shapes(case)[tensors[0]][:count], own[:count])
            samples = (one for split in splits for one in solved(_led(call, tensors, theirs, split)))
            yield from ((one, _Form(tensors, count, theirs)) for one in itertools.islice(samples, 1))
