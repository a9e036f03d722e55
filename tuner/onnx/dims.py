"""The symbolic sizes of a model, and the numbers, ranges and expressions that a user gives them."""

import itertools
import keyword
import math
import random
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import onnx
from onnx import helper

from tuner.errors import UsageError
from tuner.kernel.interface import Arrays
from tuner.model import expr
from tuner.model.expr import Expr, Sizes
from tuner.model.ranges import Dims, sizes_text
from tuner.model.select import did_you_mean, spelled_as
from tuner.onnx.known import Known
from tuner.onnx.report import Given
from tuner.spec.dims import MAX_SIZE
from tuner.spec.load import MAX_ELEMENTS
from tuner.spec.metrics import MetricError, evaluate_names
from tuner.spec.models import MAX_DIMS, MAX_NAME_CHARS

# What exporters write for "any size". Two axes that are marked so need not be equal.
_NO_NAME = re.compile(r"\W*|-\d+|none|null|unk|unknown", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]\w*(?!\w|\()")
_DRAWN_PROBES = 3


@dataclass(frozen=True)
class Symbols:
    formulas: Mapping[str, Expr]
    """By the model's name for a size: a number, or an expression over `ranges`."""
    ranges: Dims
    """By identifier, since a model's names may be any text."""
    written: Collection[str]
    """The texts in the model's shapes."""
    doubtful: Collection[str]
    """Those given that no input has. One binds something only if a shape that names it is needed."""
    drawn: int = _DRAWN_PROBES
    """How many probes lie anywhere within the ranges."""

    @property
    def count(self) -> int:
        """Of all the sizes in the ranges."""
        return math.prod(high - low + 1 for low, high in self.ranges.values())

    @cached_property
    def probes(self) -> list[Sizes]:
        """Where the model is traced: at the largest sizes first, at the corners, beside them and within."""
        ends, draws = list(self.ranges.values()), random.Random(0)
        points = [
            *itertools.product(*(pair[::-1] for pair in ends)),
            tuple(low + 1 for low, _ in ends),
            tuple(high - 1 for _, high in ends),
        ]
        if self.drawn >= self.count:
            points += itertools.product(*(range(low, high + 1) for low, high in ends))
        else:
            points += (tuple(draws.randint(*pair) for pair in ends) for _ in range(self.drawn))
        return [dict(zip(self.ranges, point, strict=True)) for point in dict.fromkeys(points)]

    @cached_property
    def sizes(self) -> list[Sizes]:
        """At each probe, by the model's names."""
        return [self._sizes_at(probe) for probe in self.probes]

    def _sizes_at(self, probe: Sizes) -> Sizes:
        sizes = {name: expr.evaluate(formula, probe) for name, formula in self.formulas.items()}
        for name, size in sizes.items():
            if not 0 <= size <= MAX_SIZE:
                where = f" at {sizes_text(probe)}" if probe else ""
                raise UsageError(f"--dim: {name} is {size}{where}; a size is from 0 to {MAX_SIZE}")
        for text in self.written:
            # Exporters write sizes such as "past_length + 1".
            with suppress(MetricError):
                if text not in sizes and not text.isidentifier():
                    sizes[text] = min(int(evaluate_names(text, sizes)), MAX_SIZE + 1)
        return sizes

    def stated(self, value: onnx.ValueInfoProto, probe: int) -> Known:
        """The type that the model writes, with numbers for its symbolic sizes."""
        sizes, type_, symbols = self.sizes[probe], onnx.TypeProto(), set[str]()
        type_.CopyFrom(value.type)
        for dim in type_.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                symbols |= sizes.keys() & _WORD.findall(dim.dim_param) or {dim.dim_param}
                dim.dim_value = sizes[dim.dim_param]
        return Known(type_, symbols=frozenset(symbols))

    def input(self, value: onnx.ValueInfoProto, probe: int) -> Known:
        known, flag = self.stated(value, probe), self.sizes[probe].get(value.name)
        array = np.full(known.shape or (), flag, bool) if flag is not None and _is_flag(value) else None
        return replace(
            known, value=array, from_data=True, why_unknown=f"the input {value.name!r} has no shape"
        )

    def formula(self, text: str) -> "Expr | None":
        """Of a text in the model's shapes."""
        with suppress(ValueError, KeyError):
            formula = self.formulas[text] if text in self.formulas else _inserted(text, self.formulas)
            return formula if expr.is_whole(formula) else None
        return None


def model_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def bind_dims(graph: onnx.GraphProto, dims: Mapping[str, Given], samples: Arrays | None) -> Symbols:
    """Every size of an input must get a value. One without a name gets a name in the graph too."""
    inputs = model_inputs(graph)
    for value in inputs:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value < 0 or (not dim.HasField("dim_value") and _NO_NAME.fullmatch(dim.dim_param)):
                dim.dim_param = f"{value.name}:{axis}"
    places, written = _places(inputs), _places([*inputs, *graph.value_info, *graph.output])
    flags = [value.name for value in inputs if _is_flag(value)]
    of_inputs = [*_with_words(places), *flags]
    # A size of the user's own serves an expression, as in H = 32*tiles.
    used = {word for size in dims.values() if isinstance(size, str) for word in _WORD.findall(size)}
    names = [*_with_words(written), *flags]
    # In H = 32*h, the factor cannot be the model's H in other letters.
    spare = [name for name in names if name not in dims]
    own_names = [name for name in dims if name in used and name not in names and not spelled_as(name, spare)]
    given = _by_the_models_names(dims, [*names, *own_names], [*places, *flags])
    for name in (name for name in flags if given.get(name, 0) not in (0, 1)):
        raise UsageError(f"--dim {name}: this input is a boolean, so it takes 0 or 1")
    doubtful = given.keys() - of_inputs
    if samples is not None:
        if any(not isinstance(size, Integral) for size in given.values()):
            raise UsageError("--inputs fixes every size, so --dim takes only numbers with it")
        given = _sampled(graph, samples, given)

    formulas: dict[str, Expr] = {}
    ranges: dict[str, tuple[int, int]] = {}
    given = {name: given[name] for name in (*of_inputs, *given) if name in given}
    for name, size in given.items():
        if not isinstance(size, str):
            low, high = _ends(name, size)
            formulas[name] = low
            if low < high:
                formulas[name] = own = identifier(name, ranges)
                ranges[own] = low, high
    if len(ranges) > MAX_DIMS:
        raise UsageError(f"--dim: at most {MAX_DIMS} sizes may have a range")
    formulas |= {
        name: _defined(name, size, formulas) for name, size in given.items() if isinstance(size, str)
    }

    symbols = Symbols(formulas, ranges, list(written), doubtful - used)
    missing = {name: place for name, place in places.items() if name not in symbols.sizes[0]}
    # A sum of sizes follows from them.
    follow = [name for name in missing if (words := set(_with_words([name])[1:])) and words <= places.keys()]
    if missing := {name: place for name, place in missing.items() if name not in follow} or missing:
        options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
        where = "; ".join(f"{name} is {place}" for name, place in missing.items())
        forms = "N may be a number, a range such as 1..512, or an expression over the other sizes"
        example = _growth(graph, missing) or ", such as 'a + b'"
        raise UsageError(f"the model has symbolic sizes: give {options} ({where}). {forms}{example}")
    for value in inputs:
        if math.prod(symbols.stated(value, 0).shape or ()) > MAX_ELEMENTS:
            raise UsageError(f"the input {value.name} would have more than {MAX_ELEMENTS:,} elements")
    return symbols


def _growth(graph: onnx.GraphProto, missing: Collection[str]) -> str:
    """Advice for a size that an output has where an input that is like it has another, as a cache does."""
    inputs, outputs = (
        dict.fromkeys(
            tuple(dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for value in side
        )
        for side in (model_inputs(graph), graph.output)
    )
    for before, after in itertools.product(inputs, outputs):
        changes = [pair for pair in zip(before, after, strict=False) if pair[0] != pair[1]]
        if len(before) == len(after) > 2 and len(changes) == 1 and changes[0][1] in missing:
            past, total = changes[0]
            others = {size for shape in inputs for size in shape if isinstance(size, str)} - {*before, total}
            if isinstance(past, str) and len(others) == 1:
                return (
                    f". For a cache that grows, give --dim {shlex.quote(f'{total}={past} + {others.pop()}')}"
                )
    return ""


def identifier(text: str, taken: Collection[str]) -> str:
    """A name like `text` that an expression can hold."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")[:60]
    if not name.isidentifier() or keyword.iskeyword(name):
        name = f"size_{name}".rstrip("_")
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in taken)


def _is_flag(value: onnx.ValueInfoProto) -> bool:
    """Such an input picks a branch, as between a decoder's first step and its later ones."""
    known = Known(value.type)
    return known.dtype == "bool" and known.shape in ((), (1,))


def _places(values: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    """Each symbolic size, and where it first appears."""
    places: dict[str, str] = {}
    for value in values:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not _NO_NAME.fullmatch(dim.dim_param):
                places.setdefault(dim.dim_param, f"axis {axis} of {value.name}")
    return places


def _with_words(texts: Collection[str]) -> list[str]:
    """With the names that only stand within arithmetic."""
    words = (word for text in texts if re.search(r"[-+*/]", text) for word in _WORD.findall(text))
    return list(dict.fromkeys([*texts, *words]))


def _by_the_models_names(
    dims: Mapping[str, Given], names: Collection[str], of_inputs: Collection[str]
) -> dict[str, Given]:
    given: dict[str, Given] = {}
    for text, size in dims.items():
        if (name := spelled_as(text, names)) is None:
            hint, known = did_you_mean(text, names), ", ".join(of_inputs) or "none"
            raise UsageError(f"--dim: the model has no size called {text!r}{hint}; its inputs have: {known}")
        if name in given:
            raise UsageError(f"--dim gives {name} twice")
        given[name] = size
    return given


def _ends(name: str, size: object) -> tuple[int, int]:
    ends = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends):
        raise UsageError(f"--dim {name}: {size!r:.80} is not a whole number, a pair of them or an expression")
    low, high = map(int, ends)
    if low > high:
        raise UsageError(f"--dim {name}={low}..{high}: the least size comes first")
    if low < 0 or high > MAX_SIZE:
        raise UsageError(f"--dim {name}={low if low < 0 else high}: a size is from 0 to {MAX_SIZE}")
    return low, high


def _inserted(text: str, formulas: Mapping[str, Expr]) -> Expr:
    def insert(part: Expr) -> Expr:
        if isinstance(part, list | tuple):
            return part[0], *map(insert, part[1:])
        return formulas[part] if isinstance(part, str) else part

    if len(text) > MAX_NAME_CHARS:
        raise ValueError(f"an expression has at most {MAX_NAME_CHARS} characters")
    return insert(expr.parse(text))


def _defined(name: str, text: str, formulas: Mapping[str, Expr]) -> Expr:
    try:
        formula = formulas[text] if text in formulas else _inserted(text, formulas)
        if not expr.is_whole(formula):
            raise ValueError("it must be a whole number; // divides so")
    except KeyError as error:
        cause = f"no other --dim gives {error.args[0]} a number or a range"
        raise UsageError(f"--dim {name}: {cause}{did_you_mean(error.args[0], formulas)}") from None
    except ValueError as error:
        raise UsageError(f"--dim {name} takes N, LOW..HIGH or an expression: {error}") from None
    return formula


def _sampled(graph: onnx.GraphProto, samples: Arrays, given: Mapping[str, Given]) -> dict[str, Given]:
    """With the sizes that the arrays have."""
    sizes, sources = dict(given), dict.fromkeys(given, "--dim")
    inputs = {value.name: value for value in model_inputs(graph)}
    for name in sorted(samples.keys() - {value.name for value in graph.input}):
        raise UsageError(f"--inputs: the model has no input {name!r}; it has: {', '.join(inputs)}")
    for name, value in inputs.items():
        if name not in samples:
            raise UsageError(f"--inputs: there is no array for {name!r}")
        array, tensor, dtype = samples[name], value.type.tensor_type, Known(value.type).dtype
        dims = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
        if not tensor.HasField("shape"):
            tensor.shape.CopyFrom(helper.make_tensor_type_proto(0, array.shape).tensor_type.shape)
            dims = list(array.shape)
        pairs = list(zip(dims, array.shape, strict=False))
        if (
            dtype not in (array.dtype.name, "object")
            or len(dims) != array.ndim
            or any(isinstance(dim, int) and dim != size for dim, size in pairs)
        ):
            wanted = f"{dtype}[{', '.join(map(str, dims))}]"
            raise UsageError(f"--inputs: {name} must be {wanted}, not {array.dtype}{list(array.shape)}")
        if _is_flag(value):
            pairs.append((name, int(array.item())))
        for dim, size in pairs:
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                raise UsageError(f"--inputs: {dim} is {size} in {name}, and {sizes[dim]} in {sources[dim]}")
            sources.setdefault(str(dim), name)
    return sizes
