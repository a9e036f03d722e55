"""Each op's reference and tolerance. Its WGSL is the macro of its name in `ops.wgsl.jinja`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from tuner.kernel import Array, Case, ImportHints, Tensor, Tolerance, Unsupported

ULP = 2.0**-23
POSITIVE = (0.5, 2)
FLOATS = ("float32", "float16")
# From here on erf is 1 in float64. Below, its table has so many nodes to a unit.
ERF_END, ERF_NODES = 6, 4096
CACHED_ELEMENTS = 1 << 15


def within(absolute: float = 0.0, ulps: float = 0.0) -> Callable[[Array], Tolerance]:
    return lambda x: Tolerance(absolute, ulps * ULP)


def like_exp(more_ulps: float = 0.0, absolute: float = 0.0) -> Callable[[Array], Tolerance]:
    """WGSL allows `exp` 3 + 2|x| ULP. Past |x| = 88 the result has left f32's normal range."""

    def tolerance(x: Array) -> Tolerance:
        reach = float(np.fmin(np.maximum(x.max(), -x.min()), 88))
        return Tolerance(absolute, (3 + 2 * reach + more_ulps) * ULP)

    return tolerance


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable[..., Array]
    tolerance: Callable[[Array], Tolerance] = field(default=within())
    inputs: tuple[str, ...] = ("x",)
    output: str = "y"
    dtypes: tuple[str, ...] = FLOATS
    overflows: bool = False
    """Whether f16 inputs can give a finite result beyond f16."""
    subnormals: tuple[str, ...] = FLOATS
    """The dtypes whose subnormal inputs have one right answer, whether or not a device flushes them."""
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each attribute's values, the default first."""
    factors: Mapping[str, float] = field(default_factory=dict)
    """The attributes that are numbers, with their defaults."""
    hard_scalars: tuple[tuple[str, float], ...] = ()
    """The optional scalar inputs, each with a hard value."""
    has_bias: bool = False
    """Whether the second input must be one row of the first."""
    optional: tuple[str, ...] = ()
    """Besides the scalars."""
    import_hints: ImportHints = field(default_factory=ImportHints)

    @property
    def scalars(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.hard_scalars)


def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    raised = x if low is None else np.maximum(x, low)
    return raised if high is None else np.minimum(raised, high)


def divide(a: Array, b: Array) -> Array:
    """Integers round towards zero. As in WGSL, a division by zero gives `a`, as does one that overflows."""
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray(a / np.where(b == 0, 1, b)).astype(np.int64).astype(a.dtype)


@cache
def _erf_table() -> tuple[Array, Array]:
    """The value and the slope at each node."""
    nodes = np.arange(ERF_END * ERF_NODES + 1) / ERF_NODES
    return np.array([math.erf(node) for node in nodes]), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)


def erf(x: Array) -> Array:
    """Within 1e-12, by Taylor's series at the nearest node. NumPy has none, and `math.erf` is slow."""
    (values, slopes), flat, result = _erf_table(), x.reshape(-1), np.empty(x.size)
    for start in range(0, x.size, CACHED_ELEMENTS):
        part = flat[start : start + CACHED_ELEMENTS]
        size = np.minimum(np.abs(part), ERF_END)
        index = np.rint(np.fmin(size, ERF_END) * ERF_NODES).astype(np.intp)
        node = index / ERF_NODES
        step = size - node
        near = values[index] + slopes[index] * step * (1 - node * step)
        np.copysign(near, part, out=result[start : start + CACHED_ELEMENTS])
    return result.reshape(x.shape)


def gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))))
    return np.asarray(0.5 * x * (1 + erf(x / math.sqrt(2))))


def bias_gelu(a: Array, b: Array, approximate: str = "none") -> Array:
    """The sum is an f32, so it may overflow."""
    return gelu((a + b).astype(np.float32).astype(a.dtype), approximate)


def fast_gelu(x: Array, bias: Array | None) -> Array:
    return gelu(x, "tanh") if bias is None else bias_gelu(x, bias, "tanh")


def as_gelu(inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]) -> list[Case]:
    """ONNX Runtime had the op before ONNX did."""
    if len(inputs) != 1 or not (x := inputs[0]):
        raise Unsupported("it must have one input")
    return [Case("Gelu", {"x": x}, {"y": Tensor(x.shape, x.dtype)}, attrs)]


def leaky_relu(x: Array, alpha: float) -> Array:
    """With an `alpha` of 0 it is Relu, on -inf too."""
    return np.where(x < 0, x * alpha if alpha else 0, x)


of_any_number = partial(Op, dtypes=(*FLOATS, "int32"))
binary = partial(of_any_number, inputs=("a", "b"), output="c", overflows=True)
of_positive = partial(Op, subnormals=("float32",), import_hints=ImportHints(ranges={"x": POSITIVE}))


OPS = [
    of_any_number("Abs", np.abs),
    of_any_number("Neg", np.negative),
    of_any_number("Relu", lambda x: np.maximum(x, 0)),
    of_any_number(
        "Clip",
        clip,
        inputs=("input", "min", "max"),
        output="output",
        hard_scalars=(("min", 4), ("max", 0.5)),
        import_hints=ImportHints(settings={"min": -1, "max": 1}),
    ),
    Op("Exp", np.exp, like_exp()),
    Op("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), like_exp(more_ulps=4, absolute=2.0**-125)),
    of_positive("Sqrt", np.sqrt, within(2.0**-63, ulps=4.5)),
    of_positive("Log", np.log, within(2.0**-21, ulps=3)),
    Op("Sin", np.sin, within(2.0**-14)),
    Op("Cos", np.cos, within(2.0**-14)),
    Op("Tanh", np.tanh, within(2.0**-20)),
    Op("Erf", erf, within(2.0**-19)),
    Op(
        "Gelu",
        gelu,
        within(2.0**-19, ulps=8),
        choices={"approximate": ("none", "tanh")},
        import_hints=ImportHints(splits={"com.microsoft.Gelu": as_gelu}),
    ),
    Op("LeakyRelu", leaky_relu, within(ulps=1), overflows=True, subnormals=(), factors={"alpha": 0.01}),
    binary("Add", np.add, within(ulps=1)),
    binary("Sub", np.subtract, within(ulps=1)),
    binary("Mul", np.multiply, within(ulps=1), subnormals=()),
    binary("Div", divide, within(ulps=2.5), subnormals=(), import_hints=ImportHints(ranges={"b": POSITIVE})),
    binary("BiasGelu", bias_gelu, within(2.0**-19, ulps=8), dtypes=FLOATS, has_bias=True),
    Op(
        "FastGelu",
        fast_gelu,
        within(2.0**-19, ulps=8),
        inputs=("x", "bias"),
        optional=("bias",),
        overflows=True,
        has_bias=True,
    ),
]
