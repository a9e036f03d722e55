"""From spec files to entries."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from tuner.errors import Unsupported, UsageError
from tuner.spec.case import Case, Entry, Metric, Tensor, Value
from tuner.spec.document import Document, Location
from tuner.spec.dtypes import STORED_BYTES
from tuner.spec.files import json_files, op_of
from tuner.spec.metrics import MetricError, MissingValue, evaluate
from tuner.spec.models import CaseModel, SpecModel, TensorModel, walk
from tuner.spec.recipe import Recipe, canonical_recipe
from tuner.spec.select import did_you_mean, near_names, spelled_as

MAX_ELEMENTS = 2**32 - 1
_MAX_NOTICES = 20
_METRIC_TYPES: tuple[Literal["bandwidth", "gflops"], ...] = ("bandwidth", "gflops")
_PLAIN_CAUSES = {
    "missing": "is missing",
    "model_type": "should be an object",
    "dict_type": "should be an object",
    "list_type": "should be a list",
}


def load_specs(
    paths: Sequence[Path],
    *,
    op: str | None = None,
    known_ops: Collection[str] = (),
    notify: Callable[[str], None],
) -> list[Entry]:
    """The cases of these files and folders, each with an (op, name) of its own.

    `op` names the op where `paths` is one file. A bad file raises UsageError; a well-formed case that
    cannot be tuned comes back with `unsupported` set.
    """
    named_op = None
    if op and len(paths) == 1 and not paths[0].is_dir():
        named_op = spelled_as(op.strip(), known_ops) or op.strip()

    entries: dict[str, Entry] = {}
    repeats: Counter[str] = Counter()
    for document in _documents(paths, notify):
        reader = _Reader(document, named_op or op_of(document.path, known_ops))
        for entry in reader.entries():
            first = entries.get(entry.label)
            if first and replace(first, path=entry.path) == entry:
                continue
            if first:
                while entry.label in entries:
                    repeats[first.label] += 1
                    entry = replace(entry, name=f"{first.name}~{repeats[first.label] + 1}")
                notify(f"{entry.path}: {first.label} is also in {first.path}; this one is {entry.label}")
            entries[entry.label] = entry
        for notice in reader.notices():
            notify(notice)
    return list(entries.values())


def _documents(paths: Sequence[Path], notify: Callable[[str], None]) -> Iterator[Document]:
    for path in paths:
        if not path.is_dir():
            yield Document.read(path)
            continue
        found = False
        for document in map(Document.read, json_files(path)):
            if isinstance(document.content, dict) and "cases" in document.content:
                found = True
                yield document
            else:
                notify(f"{document.path}: skipped, because it has no `cases` key")
        if not found:
            raise UsageError(f"{path}: no spec files in this folder or below it")


class _Reader:
    """Turns one file into entries, and gathers its notices."""

    def __init__(self, document: Document, op: str) -> None:
        self._document = document
        self._op = op
        self._places: dict[str, list[Location]] = {}

    def entries(self) -> list[Entry]:
        spec = self._validate()
        self._note_unknown_keys(spec)
        if not spec.cases:
            self._note(("cases",), "the list is empty")
        numbers: dict[str, int] = {}
        for index, model in enumerate(spec.cases):
            if (first := numbers.setdefault(model.name, index)) != index:
                cause = f"cases {first + 1} and {index + 1} have the same name"
                raise self._document.error(("cases", index, "name"), cause)
        knobs = _knobs(spec)
        return [self._entry(model, ("cases", index), knobs) for index, model in enumerate(spec.cases)]

    def notices(self) -> Iterator[str]:
        """One line for each cause, however many cases repeat it."""
        for cause, places in list(self._places.items())[:_MAX_NOTICES]:
            more = f" (and in {len(places) - 1} more places)" if len(places) > 1 else ""
            yield self._document.describe(places[0], cause + more)
        if len(self._places) > _MAX_NOTICES:
            yield self._document.describe((), f"{len(self._places) - _MAX_NOTICES} more notices")

    def _note(self, location: Location, cause: str) -> None:
        self._places.setdefault(cause, []).append(location)

    def _note_unknown_keys(self, spec: SpecModel) -> None:
        hints: dict[str, str] = {}
        for location, model in walk(spec):
            for key in model.model_extra or ():
                if key not in hints and len(hints) < _MAX_NOTICES:
                    hints[key] = did_you_mean(key, type(model).model_fields)
                self._note(location, f"unknown key {key!r:.80} is ignored{hints.get(key, '')}")

    def _validate(self) -> SpecModel:
        try:
            return SpecModel.model_validate(self._document.content)
        except ValidationError as error:
            first = error.errors(include_url=False)[0]
        location, given = first["loc"], first["input"]
        cause = _PLAIN_CAUSES.get(first["type"]) or first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            cause += "".join(f" (is {key!r} a typo?)" for key in near_names(str(location[-1]), given))
        elif not isinstance(given, dict | list):
            cause += f", got {given!r:.60}"
        raise self._document.error(location, cause.removeprefix("Input "))

    def _entry(self, model: CaseModel, location: Location, knobs: dict[str, tuple[Value, ...]]) -> Entry:
        reasons = list(_obstacles(model))
        inputs = {}
        for name, tensor in model.inputs.items():
            try:
                data = self._recipe(tensor, name, (*location, "inputs", name))
            except Unsupported as error:
                reasons.append(f"input {name!r}: {error}")
                data = {"kind": "unknown"}
            inputs[name] = Tensor(tuple(tensor.shape), tensor.dtype, data)
        outputs = {name: Tensor(tuple(t.shape), t.dtype) for name, t in model.outputs.items()}
        case = Case(self._op, inputs, outputs, model.attrs)
        return Entry(
            name=model.name,
            case=case,
            path=self._document.path,
            preset=model.preset,
            primary=model.bench.primary,
            metrics=tuple(self._metrics(model, case, location)),
            knobs=knobs | _knobs(model) | {name: (value,) for name, value in model.tunables.items()},
            unsupported=reasons[0] if reasons else None,
        )

    def _recipe(self, tensor: TensorModel, name: str, location: Location) -> Recipe:
        try:
            recipe, unused = canonical_recipe(tensor, name)
        except ValueError as error:
            raise self._document.error(location, str(error)) from None
        for key in unused:
            self._note(location, f"{key!r} has no effect on {recipe.get('kind', 'normal')} data")
        return recipe

    def _metrics(self, model: CaseModel, case: Case, location: Location) -> Iterator[Metric]:
        for index, metric in enumerate(model.bench.metrics):
            place = (*location, "bench", "metrics", index)
            known = next((known for known in _METRIC_TYPES if known == metric.type), None)
            if known is None:
                hint = did_you_mean(metric.type, _METRIC_TYPES)
                self._note((*place, "type"), f"a metric of type {metric.type!r} is left out{hint}")
                continue
            try:
                amount = evaluate(metric.value, case, model.args | model.vars)
            except MissingValue as error:
                self._note((*place, "value"), f"the metric is left out: {error}")
            except MetricError as error:
                raise self._document.error((*place, "value"), str(error)) from None
            else:
                yield Metric(known, metric.name or known, amount)


def _knobs(model: SpecModel | CaseModel) -> dict[str, tuple[Value, ...]]:
    return {name: tuple(dict.fromkeys(values)) for name, values in model.tunableSpace.items()}


def _obstacles(model: CaseModel) -> Iterator[str]:
    """Why no kernel could run this case, whatever its op."""
    if not model.outputs:
        yield "it has no outputs"
    for name, tensor in (*model.inputs.items(), *model.outputs.items()):
        if tensor.dtype not in STORED_BYTES:
            yield f"{name!r} has the unknown dtype {tensor.dtype!r}{did_you_mean(tensor.dtype, STORED_BYTES)}"
        if math.prod(tensor.shape) > MAX_ELEMENTS:
            yield f"{name!r} has more than {MAX_ELEMENTS:,} elements, the most that a shader can index"
    if model.args:
        yield f"it sets `args` ({', '.join(model.args)}), which only the publisher's own kernels take"
