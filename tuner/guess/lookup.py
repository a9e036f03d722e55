"""`best` for a case or an adapter that was never tuned: a guess, named as one."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tuner.errors import TunerError, Unsupported, UsageError
from tuner.guess.adviser import Adviser, Target
from tuner.guess.matching import tuned_as
from tuner.kernel.catalog import Catalog
from tuner.kernel.pieces import Part
from tuner.kernel.space import Space
from tuner.model.adapter import DEFAULT_ENGINE, AdapterClass, Profile, capabilities_of, engine_named
from tuner.model.case import Case, Shape, Tensor
from tuner.model.dtypes import DTYPES
from tuner.model.pci import names_in
from tuner.model.plan import Capabilities
from tuner.model.ranges import piece_at
from tuner.model.results import Result
from tuner.model.timed import at_sizes
from tuner.store.query import Query
from tuner.store.records import domain_of
from tuner.store.snapshot import Listing

_KINDS = {"f": "float", "i": "int", "u": "uint"}


def case_of(catalog: Catalog, op: str, shapes: Sequence[Shape], dtype: str, attrs: Mapping[str, Any]) -> Case:
    """Shapes go to the op's inputs in order. A single shape serves every required input."""
    kernel, examples = catalog.find(op).kernel, catalog.examples(op)
    names = kernel.inputs or (tuple(examples[0].inputs) if examples else ())
    required = [name for name in names if name not in kernel.optional]
    given = list(shapes) * len(required) if len(shapes) == 1 else shapes
    if not len(required) <= len(given) <= len(names):
        raise UsageError(f"{kernel.op} takes the inputs {', '.join(names)}; got {len(shapes)} shapes")
    if any(size < 0 for shape in shapes for size in shape):
        raise UsageError("a shape's sizes cannot be negative")
    dtype = re.sub(r"^(fp?|[iu])(?=\d)", lambda short: _KINDS[short[1][0]], dtype.strip().lower())
    if dtype not in (kernel.dtypes or DTYPES):
        raise UsageError(f"the dtype must be {' or '.join(kernel.dtypes or DTYPES)}, not {dtype}")
    named = {name: tuple(shape) for name, shape in zip(names, given, strict=False)}
    errors = []
    for dtypes in _dtypes_like(examples, named, dtype):
        inputs = {name: Tensor(shape, dtypes.get(name, dtype)) for name, shape in named.items()}
        try:
            if dtype != "float32" and all(one.dtype != dtype for one in inputs.values()):
                raise UsageError(f"no case of {kernel.op} has an input of {dtype}; add one to its spec")
            return catalog.call(op, inputs, attrs)
        except (UsageError, Unsupported) as error:
            errors.append(error)
    raise errors[0]


def _dtypes_like(examples: Sequence[Case], shapes: Mapping[str, Shape], dtype: str) -> list[dict[str, str]]:
    """The inputs' dtypes in each known case, likest first. One that lacks `dtype` gives only its integers."""

    def likeness(case: Case) -> tuple[bool, bool]:
        tensors = case.inputs
        return any(one.dtype == dtype for one in tensors.values()), shapes == {
            k: tensors[k].shape for k in tensors
        }

    return [
        {name: one.dtype for name, one in like.inputs.items() if likeness(like)[0] or not one.is_float}
        for like in sorted(examples, key=likeness, reverse=True)
    ] or [{}]


def call_name(case: Case) -> str:
    return " ".join(map(str, case.inputs.values()))


def capabilities_for(query: Query, adapter: AdapterClass | Target, limits: Profile) -> Capabilities:
    """Of an adapter never seen, only WebGPU's defaults and the case's own dtype are assumed."""
    if isinstance(adapter, Target):
        return Capabilities()
    environment = query.snapshot().newest[adapter.id]
    return capabilities_of(environment.features, environment.limits, limits)


def answers(
    query: Query,
    catalog: Catalog,
    case: Case,
    name: str,
    kinds: Sequence[AdapterClass],
    adapter: str | None,
    engine: str | None,
    limits: Profile,
) -> list[Result]:
    """One for each of `kinds`. Without any, one for the adapter that `adapter` and `engine` describe."""
    snapshot = query.snapshot()
    if case.op not in catalog.ops:
        raise snapshot.nothing_matches(
            f"winner for {name}, and a guess needs --kernel with {case.op}'s folder"
        )
    if case.is_empty:
        raise Unsupported("the output is empty, so there is nothing to run")
    targets: Sequence[AdapterClass | Target] = kinds or [
        Target(*names_in(adapter or ""), engine_named(engine or DEFAULT_ENGINE))
    ]
    results, refusal, unnamed = [], None, name == call_name(case)
    for target in targets:
        space = Space(catalog.ops[case.op], case, capabilities_for(query, target, limits))
        adviser, parts = Adviser(query, for_model=unnamed), list[Part]()
        known = target if isinstance(target, AdapterClass) else None
        if case.range:
            guess, parts = adviser.cover(space, target, limits) or (None, [])
        else:
            tuned = tuned_as(query, catalog, space, known, limits) if known and unnamed else ()
            guess = next(chain(tuned, adviser.guesses(space, target, limits)), None)
        if guess is None:
            refusal = Adviser(query).refusal(space, target)
        # A named case has data of its own, which another case's winner was not verified on.
        elif guess.standing and (unnamed or guess.standing.case_id == case.id):
            stored_id = guess.standing.case_id
            listings = snapshot.names_of.get(stored_id) or [Listing(case.op, name, stored_id, ())]
            listing = next((listing for listing in listings if listing.name == name), listings[0])
            found = query.result(snapshot, listing, guess.standing)
            results.append(at_sizes(found, guess.sizes) if guess.sizes else found)
        else:
            pieces = [part.piece() for part in parts]
            largest = piece_at(pieces, case.range.largest) if case.range else None
            results.append(
                Result(
                    op=case.op,
                    case=name,
                    adapter=known.name if known else adapter or "any",
                    config=largest["config"] if largest else guess.config,
                    source="nearest_shape" if guess.standing else guess.source,
                    limits=limits,
                    case_id=case.id,
                    class_id=known.id if known else None,
                    backend=known.backend if known else None,
                    basis=guess.basis,
                    domain=domain_of(space.loaded.kernel.domain),
                    engine=target.engine,
                    invited=bool(known and known.visitor),
                    dims={name: list(ends) for name, ends in case.range.dims.items()} if case.range else {},
                    pieces=pieces,
                    sizes=case.range.largest if case.range else {},
                )
            )
    if not results:
        raise TunerError(f"{name} cannot run there: it {refusal}")
    return results
