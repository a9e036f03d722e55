"""The manifest's form. `manifest.schema.json` is the published copy of `json_schema()`."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, computed_field
from pydantic.json_schema import GenerateJsonSchema

from tuner.model.adapter import EngineName, Profile
from tuner.model.case import Config, Value
from tuner.model.ids import canonical_json
from tuner.model.plan import Access, Grid
from tuner.model.results import Source

SCHEMA_FILE = "manifest.schema.json"
TIMINGS = (
    "Each time was measured in its adapter's `engine`, by repeating dispatches on the same buffers, "
    "or under the protocol `cold` with the weights read from memory. "
    "`wgpu` is wgpu-native and `dawn` is Dawn under Node.js; the others are browsers. "
    "In another engine or on another GPU, the same WGSL may take another time."
)


if TYPE_CHECKING:
    from collections.abc import Sequence as Items

    from tuner.model.expr import Expr as Expr
else:
    # Pydantic checks and writes a tuple in Rust, and a Sequence in Python.
    Items = tuple[TypeVar("T"), ...]
    _ABOUT = (
        "[operator, operand, operand, ...], of numbers, sizes' names and such lists. The operators are "
        "+ - * / // % min max < ==, as in Python, from the left. A comparison is 0 or 1, and x / 0 is 0."
    )
    Expr = int | float | str | Annotated[list[Any], Field(description=_ABOUT)]

Dims = Mapping[str, tuple[int, int]]
Spellings = Mapping[str, Sequence[Any]]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Adapter(Model):
    """An adapter class. `vendor` and `architecture` are Chrome's names, or empty where it has none.

    For wgpu they are worked out from the PCI ids. For any other engine they are what it reported.
    """

    name: str
    """For an invited device, this is whatever its visitor typed: show it as text."""
    engine: EngineName
    """What compiled and timed its Plans."""
    vendor: str
    architecture: str
    software: bool
    backend: str | None = None
    """Null for an adapter that was asked for but never tuned, and for one that stands for look-alikes."""
    os: str | None = None
    vendor_id: int = 0
    """A PCI id, like `device_id`. Both are 0 where they are not known."""
    device_id: int = 0


class Binding(Model):
    group: int
    index: int
    buffer: str
    """A tensor or scratch buffer of the Plan. With `values`, only the variable's name."""
    access: Access
    values: str | None
    """The bytes, in hex, of a buffer that the Plan brings itself."""
    size_bytes: int | None
    """How much of the buffer to bind. Null stands for all the bytes that the Plan lists for it."""


class Step(Model):
    """One dispatch. If its bindings skip a bind group, give that group an empty layout."""

    shader: str = Field(pattern=r"^shaders/[0-9a-f]{32}\.wgsl$")
    """Relative to the manifest."""
    entry_point: str
    bindings: Items[Binding]
    grid: Grid
    constants: Mapping[str, float]
    """The values of `override` constants, by name or `@id`. A bool is 0 or 1."""


class BrowserPlan(Model):
    """The passes, in order. `inputs`, `outputs` and `scratch` give the bytes of each buffer.

    A tensor among both `inputs` and `outputs` is updated in place.
    """

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    scratch: Mapping[str, int]
    features: Items[str]
    """WebGPU's features, and for matrix units each product, such as `subgroup-matrix-f16-f32-16x16x16`."""
    language_features: Items[str]
    """Names in `navigator.gpu.wgslLanguageFeatures`."""
    limits: Mapping[str, int]
    """Only those that must be raised over WebGPU's defaults."""
    passes: Items[Step]


class TemplateBinding(Binding):
    size_bytes: Expr | None  # type: ignore[assignment]
    fields: Items[tuple[int, Literal["u32", "i32", "f32"], Expr]]
    """What to write over `values`, little-endian: an offset in bytes, a type and a value. Integers wrap."""


class TemplateStep(Model):
    shader: str
    """A key of the file that its op's `shaders` names."""
    entry_point: str
    bindings: Items[TemplateBinding]
    grid: tuple[Expr, Expr, Expr]
    constants: Mapping[str, float]


class BrowserTemplate(Model):
    """A Plan template. Evaluating its expressions at a call's sizes gives that call's Plan."""

    inputs: Mapping[str, Expr]
    outputs: Mapping[str, Expr]
    scratch: Mapping[str, Expr]
    features: Items[str]
    language_features: Items[str]
    limits: Mapping[str, int]
    """Without `maxStorageBufferBindingSize` and `maxBufferSize`, which must hold a call's largest buffer."""
    passes: Items[TemplateStep]


class _Buffers(Protocol):
    @property
    def inputs(self) -> Mapping[str, Expr]: ...
    @property
    def outputs(self) -> Mapping[str, Expr]: ...
    @property
    def scratch(self) -> Mapping[str, Expr]: ...


def largest_buffer(plan: _Buffers) -> Expr:
    sizes = [*plan.inputs.values(), *plan.outputs.values(), *plan.scratch.values()]
    return ["max", 0, *{canonical_json(size): size for size in sizes}.values()]


class Piece(Model):
    """A part of a range, with a config of its own. The pieces of one choice do not overlap."""

    when: Expr
    """It applies at the sizes for which this is not 0."""
    config: Config
    template: str
    """A key of `templates`."""
    checked: int
    """At how many sizes it passed the strict checks. 0 for a guess."""
    max_buffer_bytes: int
    """The largest buffer that it takes at any of its sizes."""


class Timed(Model):
    sizes: Mapping[str, int]
    time_us: float


class Measurement(Model):
    """For a range, `time_us` and `interval_us` are those at its largest sizes."""

    time_us: float
    interval_us: tuple[float, float]
    """The 95% confidence interval of the median."""
    max_abs_error: float
    protocol: str
    settled: bool
    """False where the GPU was asleep or shared while it was timed, so that the time is not to be trusted."""
    throttled: bool = False
    """True where the GPU held a steady speed below its usual one."""
    complete: bool
    """False where the search was cut short."""
    regression: str | None
    driver: str
    measured_at: str
    timed: Items[Timed] = ()
    """For a range, each size that was timed."""


class Choice(Model):
    """A Plan for a case, or the pieces of a range, and the reason for it."""

    adapter: str | None
    """A key of `adapters`. Null in a fallback."""
    source: Source | Literal["look_alikes", "unranked"]
    """`measured`, or the kind of guess. `unranked`: a stored Plan, where no times say which is safest.

    `look_alikes`: the Plan with the smallest worst slowdown on tuned devices that a page cannot tell apart.
    """
    basis: str | None = None
    config: Config | None = None
    plan: str | None = None
    """A key of `plans`. For a range it is null, like `config`."""
    pieces: Items[Piece] = ()
    limits: Profile = "portable"
    verified: bool = False
    """True only for a measured winner that was held to its kernel's reference."""
    has_reference: bool
    """False where its kernel has no reference. The Plan was then at best compared with the default config."""
    checked_on: Items[str] = ()
    """The adapters on which this very Plan passed all the strict checks of this version of the tuner.

    Empty without a reference.
    """
    stale: bool = False
    changed: Items[str] = ()
    """What has changed since: `kernel`, `spec`, `checks`, `driver`, or the name of the engine."""
    domain: Mapping[str, Annotated[Sequence[float | None], Field(min_length=2, max_length=2)]] = {}
    """By input, the lowest and the highest value that the Plan is meant for. Null stands for no bound."""
    measurement: Measurement | None = None
    cold: bool = False
    """True where its case has weights, which are timed from memory, as a model reads them."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rank(self) -> int:
        """Of choices that suit a device equally, the lowest goes first.

        It sums up these preferences, the strongest first: fresh before stale; `look_alikes` before `measured`
        before a guess; with a reference before without; with `checked_on` before without; a case of one size
        before a range; `cold` before warm.
        """
        source = {"look_alikes": 0, "measured": 1}.get(self.source, 2)
        doubts = 8 * (not self.has_reference) + 4 * (not self.checked_on) + 2 * bool(self.pieces)
        return 48 * self.stale + 16 * source + doubts + (not self.cold)


class TensorType(Model):
    dtype: str
    shape: Items[Expr]


class Leading(Model):
    """The first `count` sizes of these tensors matter only by their product. They are the same in each."""

    tensors: Items[str]
    count: int
    others: Mapping[str, Spellings]
    """A key for each number of leading sizes that a call may have. Its value overrides `attr_spellings`."""


class CaseEntry(Model):
    name: str
    dims: Dims = {}
    """For a range, the bounds of each named size. Each name stands alone in the shape of some input."""
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    attrs: Mapping[str, Any]
    attr_spellings: Spellings
    """For some attributes, all the values that make this same call. Null stands for leaving it out."""
    leading: Leading | None = None
    choices: Items[Choice]
    fallback: Choice | None
    """For GPUs that nobody tuned: within the default compute limits, with the fewest optional features."""

    @property
    def call_id(self) -> str:
        """Equal for the cases of an op that differ only in their data."""
        return canonical_json(self.model_dump(include={"dims", "inputs", "outputs", "attrs"}))

    @property
    def offers(self) -> list[Choice]:
        return [*self.choices, *filter(None, [self.fallback])]


class Span(Model):
    """The sizes that a row is for: those within `dims` at which `when` is not 0."""

    dims: Dims
    when: Expr


_Columns = (
    *(str, Mapping[str, Items[Expr]], Mapping[str, Any]),
    *(str | None, str, Items[Value | None], str, bool),
)
if TYPE_CHECKING:
    Row = tuple[Any, ...]
else:
    Row = tuple[*_Columns] | tuple[*_Columns, Span]


class ConfigTable(Model):
    """The config for each call, for runtimes that render their own shaders."""

    knobs: Items[str]
    rows: Items[Row]
    """The first output's dtype, input shapes, attributes, adapter (null: the fallback), source, a value for
    each knob, the name of a case with all the call's tensors, and whether the config is verified. A range has
    a row for each piece, with its sizes as one more column.
    """


class OpEntry(Model):
    cases: Items[CaseEntry]
    configs: ConfigTable
    shaders: str | None = Field(None, pattern=r"^shaders/[0-9a-f]{32}\.json$")
    """The file with the shaders of its templates: by key, the lines of each."""


class Manifest(Model):
    """A bundle of WebGPU compute kernels, as `tuner export` writes it."""

    version: Literal[3]
    """The version of this format."""
    generator: str
    timings: str
    adapters: Mapping[str, Adapter]
    ops: Mapping[str, OpEntry]
    plans: Mapping[str, BrowserPlan]
    templates: Mapping[str, BrowserTemplate]


# Each item of these gets one line, so that a new winner is a small diff.
_ITEM_A_LINE = {"adapters", "plans", "templates", "choices", "rows"}
_ONE_LINE = {"dims", "leading", "inputs", "outputs", "attrs", "attr_spellings", "fallback", "knobs", "names"}


def json_text(content: BaseModel) -> str:
    return _lines(content.model_dump(mode="json"), "") + "\n"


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
    schema = Manifest.model_json_schema(schema_generator=_Untitled, mode="serialization")
    return {"$schema": _Untitled.schema_dialect, **schema}
