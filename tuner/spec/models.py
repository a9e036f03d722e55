"""The format of `bench.json` and `test.json`. Unknown keys are kept, for the loader to point out."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WrapValidator,
    model_validator,
)

from tuner.model.case import Value
from tuner.model.expr import is_whole, names, parse
from tuner.spec.document import Location, json_number

MAX_CASES = 10_000
MAX_RANK = 16
MAX_MEMBERS = 256
MAX_METRICS = 16
MAX_KNOBS = 64
MAX_KNOB_VALUES = 1024
MAX_NAME_CHARS = 256
MAX_DIMS = 6

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _printable(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("should hold no control characters")
    return text


def _as_meant(value: Any) -> Any:
    """A string without its margins, or as a number where it spells one; likewise in a list."""
    if isinstance(value, list):
        return [_as_meant(item) for item in value]
    if not isinstance(value, str):
        return value
    return json_number(float(value)) if _NUMBER.fullmatch(value.strip()) else value.strip()


def _knob_value(value: Any) -> Value:
    value = _as_meant(value)
    if not isinstance(value, Value):
        raise ValueError("should be a number, a string, true or false")
    return value


def _number_or_expression(value: Any, as_number: Callable[[Any], int]) -> Any:
    if not isinstance(value, str) or not re.search(r"[^\W\d]", value) or _NUMBER.fullmatch(value.strip()):
        return as_number(value)
    if len(value) > MAX_NAME_CHARS:
        raise ValueError(f"should have at most {MAX_NAME_CHARS} characters")
    if not names(expr := parse(value)) or not is_whole(expr):
        raise ValueError(
            "should be a whole number, a name from `dims`, or whole arithmetic such as 'B*T // 2'"
        )
    return expr


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _without_nulls(value: Any) -> Any:
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def _list_as_values(value: Any) -> Any:
    return {"kind": "values", "values": value} if isinstance(value, list) else value


def _at_most(count: int) -> BeforeValidator:
    """Pydantic's own limit on a dict applies only after every item has been validated."""

    def check(value: Any) -> Any:
        if isinstance(value, dict | list) and len(value) > count:
            raise ValueError(f"should have at most {count} items, not {len(value)}")
        return value

    return BeforeValidator(check)


# Writers of JSON spell "absent" as null, as for an optional input.
_NullIsAbsent = BeforeValidator(_without_nulls)

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS), AfterValidator(_printable)]
Word = Annotated[Name, AfterValidator(str.lower)]
Natural = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_bool)]
Extent = Annotated[Natural, WrapValidator(_number_or_expression)]
Seed = Annotated[int, BeforeValidator(_not_bool)]
Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_bool)]
KnobValue = Annotated[Value, PlainValidator(_knob_value)]
KnobValues = Annotated[
    list[KnobValue], Field(min_length=1, max_length=MAX_KNOB_VALUES), BeforeValidator(_as_list)
]
Space = Annotated[dict[Name, KnobValues], _at_most(MAX_KNOBS), _NullIsAbsent]
Members = Annotated[
    dict[Name, Annotated[Any, AfterValidator(_as_meant)]], _at_most(MAX_MEMBERS), _NullIsAbsent
]


class Model(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        return _without_nulls(value)


class Parameters(Model):
    """What a `dist` or a `data.kind` may take."""

    seed: Seed | None = None
    scale: Finite | None = None
    offset: Finite | None = None
    signed: bool | None = None
    min: Finite | None = None
    max: Finite | None = None
    step: Finite | None = None
    mod: Finite | None = None
    start: Finite | None = None
    end: Finite | None = None
    sinStep: Finite | None = None
    cosStep: Finite | None = None
    # Elements may be of any dtype, strings among them.
    value: Any = None
    values: Any = None


class DataModel(Parameters):
    kind: Name | None = None


class Judged(Model):
    """How the publisher's tests compare an output. Here the kernel's own tolerance does."""

    tolerance: Any = None
    relTolerance: Any = None
    allowNaN: Any = None


class TensorModel(Parameters, Judged):
    shape: Annotated[list[Extent], _at_most(MAX_RANK)]
    dtype: Word
    weights: bool = False
    dist: Name | None = None
    data: Annotated[DataModel, BeforeValidator(_list_as_values)] | None = None


class MetricModel(Model):
    type: Word
    name: Name | None = None
    value: Annotated[str, Field(coerce_numbers_to_str=True)]


class BenchModel(Model):
    primary: bool = False
    metrics: Annotated[list[MetricModel], _at_most(MAX_METRICS)] = Field(default_factory=list)


Ends = Annotated[list[Natural], Field(min_length=2, max_length=2)]
Tensors = Annotated[dict[Name, TensorModel], _at_most(MAX_MEMBERS), _NullIsAbsent]


class CaseModel(Judged):
    name: Name
    preset: Word | None = None
    vars: Members = Field(default_factory=dict)
    args: Members = Field(default_factory=dict)
    attrs: Members = Field(default_factory=dict)
    dims: Annotated[dict[Name, Ends], _at_most(MAX_DIMS), _NullIsAbsent] = Field(default_factory=dict)
    models: Annotated[dict[Name, Natural], _at_most(MAX_MEMBERS), _NullIsAbsent] = Field(default_factory=dict)
    derived: Annotated[dict[Name, Extent], _at_most(MAX_DIMS), _NullIsAbsent] = Field(default_factory=dict)
    inputs: Tensors = Field(default_factory=dict)
    outputs: Tensors = Field(default_factory=dict)
    bench: BenchModel = Field(default_factory=BenchModel)
    provenance: Any = None
    requires: Any = None
    skipGpu: Any = None
    tunables: Annotated[dict[Name, KnobValue], _at_most(MAX_KNOBS), _NullIsAbsent] = Field(
        default_factory=dict
    )
    tunableSpace: Space = Field(default_factory=dict)


class FactsModel(Model):
    cases: Natural = 0
    dims: Annotated[dict[Name, Ends], _at_most(MAX_MEMBERS), _NullIsAbsent] = Field(default_factory=dict)
    covered: Annotated[Finite, Field(ge=0, le=1)] | None = None


class SpecModel(Model):
    cases: Annotated[list[CaseModel], Field(fail_fast=True), _at_most(MAX_CASES)]
    tunableSpace: Space = Field(default_factory=dict)
    provenance: Any = None
    models: Annotated[dict[Name, FactsModel], _at_most(MAX_MEMBERS), _NullIsAbsent] = Field(
        default_factory=dict
    )
    credit: Any = None
    fixtureArrays: dict[str, Any] = Field(default_factory=dict)


def walk(value: Any, location: Location = ()) -> Iterator[tuple[Location, Model]]:
    """Every model at or below `value`, with its place in the file."""
    if isinstance(value, Model):
        yield location, value
        for key in ("cases", "inputs", "outputs", "data", "bench", "metrics"):
            if child := vars(value).get(key):
                yield from walk(child, (*location, key))
    else:
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*location, step))
