"""From spec files to entries."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from pydantic import ValidationError

from tuner.errors import Unsupported, UsageError
from tuner.model.case import Case, Entry, Metric, ModelFacts, Tensor, Value
from tuner.model.select import did_you_mean, near_names, op_named
from tuner.model.tensor_names import Side, TensorNames
from tuner.spec.dims import at_largest, range_of
from tuner.spec.document import MAX_FILE_BYTES, Document, Location
from tuner.spec.dtypes import STORED_BYTES
from tuner.spec.files import holds_tests, json_files, op_of
from tuner.spec.metrics import MetricError, MissingValue, evaluate
from tuner.spec.models import CaseModel, SpecModel, TensorModel, walk
from tuner.spec.recipe import Recipe, canonical_recipe

MAX_ELEMENTS = 2**32 - 1
# As many as the largest file could spell out.
MAX_REFERRED_VALUES = MAX_FILE_BYTES // 2
_ARRAYS = "#/fixtureArrays/"
_MAX_NOTICES = 20
_SIDES: tuple[Side, ...] = ("outputs", "inputs")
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
    known_ops: Mapping[str, TensorNames] = MappingProxyType({}),
    notify: Callable[[str], None],
) -> list[Entry]:
    """The cases of these files and folders, each with an (op, name) of its own.

    `op` names the op where `paths` is one file. A well-formed case that cannot be tuned comes back with
    `unsupported` set. A bad file comes back as one `faulty` entry, or raises UsageError if no file is good.
    """
    named_op = None
    if op and len(paths) == 1 and not paths[0].is_dir():
        named_op = op_named(op, known_ops) or op.strip()

    def read(path: Path, *, in_folder: bool) -> list[Entry] | None:
        """None for a file that is no spec and only happens to lie in the folder."""
        its_op = named_op or op_of(path, known_ops)
        names = known_ops.get(its_op, TensorNames())
        try:
            document = Document.read(path)
            if in_folder and not (isinstance(document.content, dict) and "cases" in document.content):
                notify(f"{path}: skipped, because it has no `cases` key")
                return None
            reader = _Reader(document, its_op, names)
            found = reader.entries()
        except UsageError as error:
            return [Entry(path.name, Case(its_op, {}, {}), path, unsupported=str(error), faulty=True)]
        for notice in reader.notices():
            notify(notice)
        return found

    entries: list[Entry] = []
    for path in paths:
        in_folder = path.is_dir()
        files = [read(file, in_folder=in_folder) for file in (json_files(path) if in_folder else [path])]
        if all(found is None for found in files):
            raise UsageError(f"{path}: no spec files in this folder or below it")
        entries += [entry for found in files for entry in found or ()]
    require_a_sound_entry(entries)
    return _told_apart(entries, notify)


def require_a_sound_entry(entries: Sequence[Entry]) -> None:
    """Raises with the faults, where there is nothing but faults."""
    if entries and all(entry.faulty for entry in entries):
        raise UsageError("\n".join(str(entry.unsupported) for entry in entries))


def _told_apart(found: Sequence[Entry], notify: Callable[[str], None]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    repeats: Counter[str] = Counter()
    for entry in found:
        first = entries.get(entry.label)
        if first and replace(first, path=entry.path) == entry:
            continue
        if first:
            while entry.label in entries:
                repeats[first.label] += 1
                entry = replace(entry, name=f"{first.name}~{repeats[first.label] + 1}")
            notify(f"{entry.path}: {first.label} is also in {first.path}; this one is {entry.label}")
        entries[entry.label] = entry
    return list(entries.values())


class _Reader:
    """Turns one file into entries, and gathers its notices."""

    def __init__(self, document: Document, op: str, tensor_names: TensorNames) -> None:
        self._document = document
        self._op = op
        self._tensor_names = tensor_names
        self._places: dict[str, list[Location]] = {}
        self._arrays: Mapping[str, Any] = {}
        self._referred_values = 0
        self._facts: Mapping[str, ModelFacts] = {}

    def entries(self) -> list[Entry]:
        spec = self._validate()
        self._arrays = spec.fixtureArrays
        self._facts = {
            name: ModelFacts(
                one.cases, {dim: (low, high) for dim, (low, high) in one.dims.items()}, one.covered
            )
            for name, one in spec.models.items()
        }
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
        span = range_of(model, lambda place, cause: self._document.error((*location, *place), cause))
        model = at_largest(model)
        reasons = list(_obstacles(model))
        inputs = {}
        for name, written in self._written(model.inputs, "inputs", location).items():
            tensor = model.inputs[written]
            try:
                data = self._recipe(tensor, name, (*location, "inputs", written))
            except Unsupported as error:
                reasons.append(f"input {written!r}: {error}")
                data = {"kind": "unknown"}
            inputs[name] = Tensor(tuple(tensor.shape), tensor.dtype, data, tensor.weights)
        for written in (name for name, tensor in model.outputs.items() if tensor.weights):
            self._note((*location, "outputs", written), "'weights' has no effect on an output")
        outputs = {
            name: Tensor(tuple(model.outputs[written].shape), model.outputs[written].dtype)
            for name, written in self._written(model.outputs, "outputs", location).items()
        }
        if span:
            shapes = {
                name: span.shapes[f"{side}.{written}"]
                for side in _SIDES
                for name, written in self._written(getattr(model, side), side, location).items()
            }
            span = replace(span, shapes=shapes)
        case = Case(self._op, inputs, outputs, model.attrs, span)
        return Entry(
            name=model.name,
            case=case,
            path=self._document.path,
            preset=model.preset or ("test" if holds_tests(self._document.path) else None),
            primary=model.bench.primary,
            metrics=tuple(self._metrics(model, case, location)),
            knobs=knobs | _knobs(model) | {name: (value,) for name, value in model.tunables.items()},
            unsupported=reasons[0] if reasons else None,
            models={name: nodes for name, nodes in model.models.items() if nodes},
            derived=model.derived,
            model_facts={name: self._facts[name] for name in model.models if name in self._facts},
        )

    def _written(self, tensors: Mapping[str, TensorModel], side: Side, location: Location) -> dict[str, str]:
        """The file's name for each of the kernel's. Ids and default seeds come from the kernel's."""
        try:
            return self._tensor_names.renamed(side, {name: name for name in tensors})
        except ValueError as error:
            raise self._document.error((*location, side), str(error)) from None

    def _recipe(self, tensor: TensorModel, name: str, location: Location) -> Recipe:
        try:
            recipe, unused = canonical_recipe(tensor, name, self._listed)
        except ValueError as error:
            raise self._document.error(location, str(error)) from None
        for key in unused:
            self._note(location, f"{key!r} has no effect on {recipe.get('kind', 'normal')} data")
        return recipe

    def _listed(self, values: Any) -> Any:
        """The array that `{"$ref": "#/fixtureArrays/NAME"}` stands for. Anything else stays as it is."""
        if not (isinstance(values, dict) and "$ref" in values):
            return values
        pointer = str(values["$ref"])
        name = pointer.removeprefix(_ARRAYS).replace("~1", "/").replace("~0", "~")
        if not pointer.startswith(_ARRAYS) or not isinstance(array := self._arrays.get(name), list):
            raise ValueError(f"{pointer!r:.80} names no list in this file's `fixtureArrays`")
        self._referred_values += len(array)
        if self._referred_values > MAX_REFERRED_VALUES:
            raise ValueError(f"the file's references stand for more than {MAX_REFERRED_VALUES:,} values")
        return array

    def _metrics(self, model: CaseModel, case: Case, location: Location) -> Iterator[Metric]:
        for index, metric in enumerate(model.bench.metrics):
            place = (*location, "bench", "metrics", index)
            known = next((known for known in _METRIC_TYPES if known == metric.type), None)
            if known is None:
                hint = did_you_mean(metric.type, _METRIC_TYPES)
                self._note((*place, "type"), f"a metric of type {metric.type!r} is left out{hint}")
                continue
            try:
                amount = evaluate(metric.value, case, model.args | model.vars, self._tensor_names)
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
    if model.skipGpu:
        why = model.skipGpu.get("reason") if isinstance(model.skipGpu, dict) else None
        yield f"it sets `skipGpu`: {why!r:.200}" if why else "it sets `skipGpu`"
    if not model.outputs:
        yield "it has no outputs"
    for name, tensor in (*model.inputs.items(), *model.outputs.items()):
        if tensor.dtype not in STORED_BYTES:
            yield f"{name!r} has the unknown dtype {tensor.dtype!r}{did_you_mean(tensor.dtype, STORED_BYTES)}"
        if math.prod(tensor.shape) > MAX_ELEMENTS:
            yield f"{name!r} has more than {MAX_ELEMENTS:,} elements, the most that a shader can index"
    if args := [name for name in model.args if not _repeats_an_input(model, name)]:
        yield f"it sets `args` ({', '.join(args)}), which only the publisher's own kernels take"


def _repeats_an_input(model: CaseModel, arg: str) -> bool:
    """`constantY: 2` tells the publisher's kernel what the data of the input `y` already says."""
    return any(
        arg.casefold() == f"constant{name}".casefold()
        and tensor.dist == "constant"
        and tensor.value == model.args[arg]
        for name, tensor in model.inputs.items()
    )
