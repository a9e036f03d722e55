"""A bundle's configs without its Plans, for runtimes that build their own shaders from knob values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from tuner.export.folder import Files
from tuner.export.manifest import (
    Adapter,
    CaseEntry,
    Choice,
    Dims,
    Expr,
    Leading,
    Manifest,
    Model,
    Spellings,
    TensorType,
    Timed,
    json_text,
    largest_buffer,
)
from tuner.model.case import Config
from tuner.model.expr import evaluate
from tuner.model.ids import canonical_json

TABLE_FILE = "configs.json"
_OF_A_CHOICE = {"adapter", "source", "verified", "has_reference", "stale", "cold", "rank", "domain"}
_NEEDS = {"features", "language_features", "limits"}


class TableChoice(Model):
    """Its fields are those of the manifest's choice, measurement and Plan. A range has one for each piece."""

    adapter: str | None
    when: Expr
    config: Config
    source: str
    verified: bool
    has_reference: bool
    stale: bool
    cold: bool
    rank: int
    time_us: float | None
    """Null for a range, whose `timed` has the sizes within this piece."""
    timed: Sequence[Timed]
    domain: Mapping[str, Sequence[float | None]]
    features: Sequence[str]
    language_features: Sequence[str]
    limits: Mapping[str, int]
    buffer_bytes: Expr | None
    """For a range, a call's largest buffer, which WebGPU's two limits on buffers must allow."""


class Call(Model):
    names: Sequence[str]
    """Of its cases."""
    dims: Dims
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    attrs: Mapping[str, Any]
    attr_spellings: Spellings
    leading: Leading | None
    choices: Sequence[TableChoice]
    """In the order of their `rank`, but the fallbacks, which have no adapter, come last."""


class Table(Model):
    version: Literal[2] = 2
    generator: str
    adapters: Mapping[str, Adapter]
    ops: Mapping[str, Sequence[Call]]


def table_files(table: Table) -> Files:
    return [(TABLE_FILE, [json_text(table)])]


def table_of(manifest: Manifest) -> Table:
    ops = {}
    for op, entry in manifest.ops.items():
        calls = defaultdict(list)
        for case in entry.cases:
            calls[case.call_id].append(case)
        ops[op] = [_call(manifest, cases) for cases in calls.values()]
    return Table(generator=manifest.generator, adapters=manifest.adapters, ops=ops)


def _call(manifest: Manifest, cases: Sequence[CaseEntry]) -> Call:
    offers = [choice for case in cases for choice in case.offers]
    choices: dict[str, TableChoice] = {}
    for offer in sorted(offers, key=lambda choice: (choice.adapter is None, choice.rank)):
        for one in _choices(manifest, offer):
            # An adapter's second choice is only ever taken by a device that lacks what its first needs.
            needs = one.features, one.language_features, one.limits, one.buffer_bytes
            choices.setdefault(canonical_json([one.adapter, one.when, *needs]), one)
    return Call(
        names=[case.name for case in cases],
        **cases[0].model_dump(include={"dims", "inputs", "outputs", "attrs", "attr_spellings", "leading"}),
        choices=list(choices.values()),
    )


def _choices(manifest: Manifest, choice: Choice) -> Iterator[TableChoice]:
    about, measured = choice.model_dump(include=_OF_A_CHOICE), choice.measurement
    if choice.plan:
        yield TableChoice(
            **about,
            **manifest.plans[choice.plan].model_dump(include=_NEEDS),
            when=1,
            config=choice.config or {},
            time_us=measured.time_us if measured else None,
            timed=(),
            buffer_bytes=None,
        )
    for piece in choice.pieces:
        template = manifest.templates[piece.template]
        yield TableChoice(
            **about,
            **template.model_dump(include=_NEEDS),
            when=piece.when,
            config=piece.config,
            time_us=None,
            timed=[one for one in measured.timed if evaluate(piece.when, one.sizes)] if measured else (),
            buffer_bytes=largest_buffer(template),
        )
