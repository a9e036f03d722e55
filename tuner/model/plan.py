"""A Plan: all that a device needs to run one config of one case, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

from tuner.model.case import Case
from tuner.model.expr import Expr, as_json
from tuner.model.forms import Form
from tuner.model.ids import content_id
from tuner.model.matrix_units import MATRIX_FEATURE, MatrixShape
from tuner.model.select import did_you_mean
from tuner.model.size import always, least, most
from tuner.model.strides import ceil_div

Grid = tuple[int, int, int]
Limits = Mapping[str, int]
Access = Literal["read", "read_write", "uniform"]
ENTRY_POINT = "main"

# WebGPU's defaults, under their names in the JavaScript API.
COMPUTE_LIMITS: Limits = {
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
    "maxComputeWorkgroupStorageSize": 16384,
    "maxComputeWorkgroupsPerDimension": 65535,
    "maxStorageBuffersPerShaderStage": 8,
    "maxUniformBuffersPerShaderStage": 12,
    "maxUniformBufferBindingSize": 65536,
    "maxBindGroups": 4,
    "maxBindingsPerBindGroup": 1000,
}
SIZE_LIMITS: Limits = {"maxStorageBufferBindingSize": 128 << 20, "maxBufferSize": 256 << 20}
DEFAULT_LIMITS: Limits = {**COMPUTE_LIMITS, **SIZE_LIMITS}

_BINDING = Form("index", "buffer", "access", group=0, values=None, size_bytes=None, fields=[])
_PASS = Form("bindings", "grid", "constants", entry_point=ENTRY_POINT)
_PLAN = Form("inputs", "outputs", "scratch", "passes", "features", "limits")


def padded(size_bytes: int) -> int:
    """Buffers come in whole 16-byte vectors, so that a vector access can reach the last element."""
    return most(16, ceil_div(size_bytes, 16) * 16)


def grid_for(workgroups: int) -> Grid:
    """A grid of at least that many workgroups, with a second dimension past 65,535."""
    width = COMPUTE_LIMITS["maxComputeWorkgroupsPerDimension"]
    rows = 1 if always(workgroups <= width) else most(1, ceil_div(workgroups, width))
    return (ceil_div(workgroups, rows), rows, 1)


def size_limits(largest_bytes: int) -> Limits:
    """Those that a buffer needs raised. Over a range they vary, and binding a template adds them."""
    fixed = isinstance(largest_bytes, int)
    return {name: largest_bytes for name, usual in SIZE_LIMITS.items() if fixed and largest_bytes > usual}


@dataclass(frozen=True)
class Capabilities:
    """The optional features and the limits that a Plan may use."""

    features: frozenset[str] = frozenset({"shader-f16"})
    limits: Limits = field(default_factory=lambda: COMPUTE_LIMITS)
    """A limit that is not listed is unbounded."""
    matrices: frozenset[MatrixShape] = frozenset()
    """M, N and K of each product that the matrix units make of f16 factors, with f32 sums."""
    subgroup_sizes: tuple[int, int] = (4, 128)
    """The least and the most lanes that a subgroup may have."""

    def lacks(self, features: Sequence[str], limits: Limits) -> str | None:
        """Names the first of the features or limits that is out of reach."""
        for feature in features:
            if feature not in self.features:
                return f"needs the feature {feature}"
        for name, needed in limits.items():
            if needed > self.limits.get(name, needed):
                return f"needs {name} of {needed:,}, over the limit of {self.limits[name]:,}"
        return None


@dataclass(frozen=True)
class Variable:
    """What a shader's declaration asks of the buffer that is bound to it."""

    name: str
    least_bytes: int
    length_step_bytes: int | None = None
    """The size of an element, if the array must end where the tensor does."""


@dataclass(frozen=True)
class Binding:
    index: int
    buffer: str
    """A tensor or scratch buffer of the Plan. With `values`, only the variable's name."""
    access: Access
    group: int = 0
    values: str | None = None
    """The bytes, in hex, of a buffer that the Plan brings itself."""
    size_bytes: int | None = None
    """How much of the buffer is bound, unless it is all of it."""
    variable: Variable | None = field(default=None, compare=False)
    """It is never stored."""
    fields: tuple[tuple[int, str, Expr], ...] = ()
    """In a template: the offset in bytes, the type and the expression of each value that follows a size."""

    def to_json(self) -> dict[str, Any]:
        return _BINDING.write(self) | ({"fields": as_json(self.fields)} if self.fields else {})

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(**_BINDING.read(content, fields=tuple(map(tuple, content.get("fields", ())))))


@dataclass(frozen=True)
class Pass:
    """One dispatch of a shader's entry point. See `make_pass`."""

    wgsl: str
    bindings: tuple[Binding, ...]
    grid: Grid
    constants: Mapping[str, float] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    limits: Limits = field(default_factory=dict)
    zeroed: str | None = None
    """What to compile instead, where the engine does not zero workgroup memory. It is never stored."""
    entry_point: str = ENTRY_POINT

    @cached_property
    def shader_id(self) -> str:
        return content_id(self.wgsl)

    def to_json(self) -> dict[str, Any]:
        """Without `features` and `limits`, which its Plan sums up."""
        bindings = [binding.to_json() for binding in self.bindings]
        return {"shader": self.shader_id, **_PASS.write(self), "bindings": bindings}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], shaders: Mapping[str, str]) -> Self:
        bindings = tuple(map(Binding.from_json, content["bindings"]))
        fields = _PASS.read(content, bindings=bindings, grid=tuple(content["grid"]))
        return cls(shaders[fields.pop("shader")], **fields)


@dataclass(frozen=True)
class Plan:
    inputs: Mapping[str, int]
    """Bytes that each buffer must hold; likewise `outputs` and `scratch`. One in place is on both sides."""
    outputs: Mapping[str, int]
    scratch: Mapping[str, int]
    passes: tuple[Pass, ...]
    features: tuple[str, ...]
    limits: Limits
    """Only the limits that the Plan needs raised over WebGPU's defaults."""

    @classmethod
    def of(cls, case: Case, passes: Sequence[Pass], scratch: Mapping[str, int] | None = None) -> Self:
        """The Plan that runs `passes` in order. `scratch` gives the bytes of each further buffer."""
        inputs = {name: padded(tensor.size_bytes) for name, tensor in case.inputs.items()}
        outputs = {name: padded(tensor.size_bytes) for name, tensor in case.outputs.items()}
        exact = {name: tensor.size_bytes for name, tensor in case.tensors.items()}
        for name, size in (scratch or {}).items():
            if name in exact or (isinstance(size, Real) and size != int(size)) or size < 0:
                raise ValueError(f"the scratch buffer {name!r} needs a name of its own, and a size in bytes")
            exact[name] = int(size) if isinstance(size, Real) else size
        scratch = {name: padded(exact[name]) for name in scratch or ()}
        sizes = inputs | outputs | scratch
        passes = [_fitted(step, exact) for step in passes]
        needed = dict(size_limits(most(*sizes.values())))
        for name in COMPUTE_LIMITS:
            needed[name] = max((step.limits.get(name, 0) for step in passes), default=0)
        return cls(
            inputs,
            outputs,
            scratch,
            tuple(passes),
            tuple(sorted({feature for step in passes for feature in step.features})),
            {name: value for name, value in needed.items() if value > DEFAULT_LIMITS[name]},
        )

    @cached_property
    def id(self) -> str:
        return content_id(self.to_json())

    @cached_property
    def writable_inputs(self) -> frozenset[str]:
        """The inputs that a run can change, whether it is meant to or not."""
        bindings = (binding for step in self.passes for binding in step.bindings)
        writable = {one.buffer for one in bindings if one.access == "read_write" and one.values is None}
        return frozenset(writable & self.inputs.keys())

    @property
    def uses_matrices(self) -> bool:
        return MATRIX_FEATURE in self.features

    @property
    def shaders(self) -> dict[str, str]:
        return {step.shader_id: step.wgsl for step in self.passes}

    def to_json(self) -> dict[str, Any]:
        """The Plan with each shader replaced by its id in `shaders`."""
        return _PLAN.write(self) | {"passes": [step.to_json() for step in self.passes]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], shaders: Mapping[str, str]) -> Self:
        passes = tuple(Pass.from_json(step, shaders) for step in content["passes"])
        return cls(**_PLAN.read(content, passes=passes, features=tuple(content["features"])))


def _fitted(step: Pass, sizes: Mapping[str, int]) -> Pass:
    """With its bindings held against buffers of these sizes. ValueError names one that cannot be bound."""
    bindings, taken = [], dict[str, Binding]()
    for binding in step.bindings:
        if binding.values is None:
            binding = _sized(binding, sizes)
            first = taken.setdefault(binding.buffer, binding)
            if first is not binding and "read_write" in (first.access, binding.access):
                raise ValueError(
                    f"{binding.buffer!r} is bound twice in one pass; WebGPU allows that only for reading"
                )
        bindings.append(binding)
    return step if tuple(bindings) == step.bindings else replace(step, bindings=tuple(bindings))


def _sized(binding: Binding, sizes: Mapping[str, int]) -> Binding:
    name, variable = binding.buffer, binding.variable
    if name not in sizes:
        remedy = (
            "Give its values with `uniforms`"
            if binding.access == "uniform"
            else "Name a tensor after it, or map it to one with `buffers`"
        )
        near = did_you_mean(name, sizes)
        raise ValueError(f"the shader binds {name!r}{near}; the buffers are {', '.join(sizes)}. {remedy}")
    if variable is None:
        return binding
    whole = padded(sizes[name])
    if variable.least_bytes > whole:
        raise ValueError(
            f"{variable.name} takes {variable.least_bytes:,} bytes, and {name!r} has {sizes[name]:,}"
        )
    size_bytes = padded(variable.least_bytes) if binding.access == "uniform" else whole
    if step := variable.length_step_bytes:
        # Without the padding, but in whole elements. WebGPU binds whole words.
        elements = ceil_div(most(0, sizes[name] - variable.least_bytes), step)
        size_bytes = least(whole, ceil_div(variable.least_bytes + elements * step, 4) * 4)
    return binding if always(size_bytes == whole) else replace(binding, size_bytes=size_bytes)
