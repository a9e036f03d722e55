"""The manifest's form. `manifest.schema.json` is the published copy of `json_schema()`."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import GenerateJsonSchema

from tuner.model.adapter import Profile
from tuner.model.case import Config, Shape, Value
from tuner.model.plan import Grid
from tuner.model.results import Source

SCHEMA_FILE = "manifest.schema.json"
TIMINGS = (
    "Times were measured through wgpu-native, not in a browser, by repeating dispatches on the same buffers. "
    "A browser compiles the same WGSL with its own compiler, and its times may differ."
)


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Adapter(_Model):
    """An adapter class. `vendor` and `architecture` are Chrome's names, or empty where it has none."""

    name: str
    vendor: str
    architecture: str
    software: bool
    backend: str | None = None
    """Null for an adapter that was asked for but never tuned."""
    os: str | None = None


class Binding(_Model):
    index: int
    buffer: str
    access: Literal["read", "read_write"]


class Step(_Model):
    """One dispatch of the shader's `main`, with storage buffers in group 0."""

    shader: str = Field(pattern=r"^shaders/[0-9a-f]{32}\.wgsl$")
    """Relative to the manifest."""
    bindings: Sequence[Binding]
    grid: Grid
    constants: Mapping[str, float]
    """The values of `override` constants. A bool is 0 or 1."""


class BrowserPlan(_Model):
    """The passes, in order. `inputs`, `outputs` and `scratch` give the bytes to bind of each buffer."""

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    scratch: Mapping[str, int]
    features: Sequence[str]
    language_features: Sequence[str]
    """Names in `navigator.gpu.wgslLanguageFeatures`."""
    limits: Mapping[str, int]
    """Only those that must be raised over WebGPU's defaults."""
    passes: Sequence[Step]


class Measurement(_Model):
    time_us: float
    interval_us: tuple[float, float]
    """The 95% confidence interval of the median."""
    max_abs_error: float
    protocol: str
    settled: bool
    """False where the card was asleep, throttled or shared."""
    throttled: bool = False
    """True where the card held a steady speed below its usual one."""
    complete: bool
    """False where the search was cut short."""
    regression: str | None
    driver: str
    measured_at: str


class Choice(_Model):
    """A Plan for a case, and the reason for it."""

    adapter: str | None
    """A key of `adapters`. Null in a fallback."""
    source: Source | Literal["unranked"]
    """`measured`, or the kind of guess. `unranked`: a stored Plan, where nothing says which suits a GPU."""
    basis: str | None = None
    config: Config
    plan: str
    """A key of `plans`."""
    limits: Profile = "portable"
    verified: bool = False
    """True for a measured winner only."""
    checked_on: Sequence[str] = ()
    """The adapters on which this very Plan passed all the strict checks of this version of the tuner."""
    stale: bool = False
    changed: Sequence[str] = ()
    """What has changed since: `kernel`, `spec`, `checks`, `driver` or `wgpu`."""
    domain: Mapping[str, Annotated[Sequence[float | None], Field(min_length=2, max_length=2)]] = {}
    """By input, the lowest and the highest value that the Plan is meant for. Null stands for no bound."""
    measurement: Measurement | None = None


class TensorType(_Model):
    dtype: str
    shape: Shape


class CaseEntry(_Model):
    name: str
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    attrs: Mapping[str, Any]
    attr_spellings: Mapping[str, Sequence[Any]]
    """For some attributes, all the values that make this same call. Null stands for leaving it out."""
    choices: Sequence[Choice]
    fallback: Choice | None
    """Within the default compute limits, and with no optional feature but the dtype's."""


Row = tuple[str, Mapping[str, Shape], Mapping[str, Any], str | None, str, Sequence[Value | None]]


class ConfigTable(_Model):
    """Shape to config, for runtimes that render their own shaders."""

    knobs: Sequence[str]
    rows: Sequence[Row]
    """Dtype, input shapes, attributes, adapter (null: the fallback), source, and a value for each knob."""


class OpEntry(_Model):
    cases: Sequence[CaseEntry]
    configs: ConfigTable


class Manifest(_Model):
    """A bundle of WebGPU compute kernels, as `tuner export` writes it."""

    version: Literal[1]
    """Of this format."""
    generator: str
    timings: str
    adapters: Mapping[str, Adapter]
    ops: Mapping[str, OpEntry]
    plans: Mapping[str, BrowserPlan]

    def text(self) -> str:
        return _lines(self.model_dump(mode="json"), "") + "\n"


# Each item of these gets one line, so that a new winner is a small diff.
_ITEM_A_LINE = {"adapters", "plans", "choices", "rows"}
_ONE_LINE = {"inputs", "outputs", "attrs", "attr_spellings", "fallback", "knobs"}


def _lines(value: Any, margin: str, key: str = "") -> str:
    if not value or not isinstance(value, dict | list) or key in _ONE_LINE:
        return json.dumps(value)
    named = isinstance(value, dict)
    inner = margin + " "
    lines = [
        inner
        + (f"{json.dumps(name)}: " if named else "")
        + (json.dumps(item) if key in _ITEM_A_LINE else _lines(item, inner, name))
        for name, item in (value.items() if isinstance(value, dict) else (("", item) for item in value))
    ]
    opening, closing = ("{", "}") if named else ("[", "]")
    return f"{opening}\n" + ",\n".join(lines) + f"\n{margin}{closing}"


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    return {"$schema": _Untitled.schema_dialect, **Manifest.model_json_schema(schema_generator=_Untitled)}
