"""MatMul, and the ops that add transposes, a scale, a bias or an activation to it. They sum in f32."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.kernel import (
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Shape,
    Tolerance,
    always,
    assume,
    finite_f32,
    maybe,
    most,
)

from .activation import Activation
from .blocks import Product, block_of
from .calls import Call, axes_of, bias_of, multiplied
from .remembered import by_case, shapes_of
from .tiles import THIN, Loads, Tiled, is_matrix

# Hard inputs repeat after so many rows of `a` and elements of `b`, which makes them and their product cheap
# to send. Both are primes, so that no tile meets the same values twice.
HARD_ROWS, HARD_ELEMENTS = 61, 65521
# It has one bit more than an f16 holds, and its square overflows one.
LARGE = 2049


class Dense(Tiled):
    operands = "dense.wgsl.jinja"
    inputs: tuple[str, ...] = ("a", "b")
    output = "y"
    dtypes: tuple[str, ...] | None = ("float32", "float16")

    def __init__(self) -> None:
        super().__init__()
        variants = self.tunables["VARIANT"]
        self.tunables = {
            **self.tunables,
            "VARIANT": (*variants, "gemv"),
            "LANES_N": (1, 8, 16, 32),
            "TILE_K": (4, 8, 16, 32, 64),
        }
        self._call = by_case(lambda case: self.read(shapes_of(case), case.attrs))

    def _axes(self, name: str, rank: int, attrs: Mapping[str, Any]) -> list[int]:
        flags = {key: attrs.get(key, 0) for key in (f"trans{name.upper()}", f"transBatch{name.upper()}")}
        for key, value in flags.items():
            if not isinstance(value, int):
                raise ValueError(f"{key} must be 0 or 1, not {value!r}")
        return axes_of(rank, *flags.values())

    def read(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Call:
        a, b = shapes["a"], shapes["b"]
        call = multiplied(a, b, self._axes("a", len(a), attrs), self._axes("b", len(b), attrs))
        alpha, beta = (finite_f32(name, attrs.get(name, 1)) for name in ("alpha", "beta"))
        parameters = attrs.get("activation_alpha"), attrs.get("activation_beta")
        activation = Activation.named(attrs.get("activation", ""), *parameters)
        bias = bias_of(call.output, shapes["c"]) if "c" in shapes else None
        # A bias that is scaled by zero is not read, so that its NaNs do not count.
        return replace(call, alpha=alpha, beta=beta, activation=activation, bias=bias if beta else None)

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        return self.read(shapes, attrs).output

    def sizes(self, case: Case) -> Product:
        return self._call(case).size

    def loads(self, case: Case, config: Config) -> tuple[Loads, Loads]:
        call, run = self._call(case), 8 if is_matrix(config) else 4
        a = Loads("k" if always(call.a.k_stride == 1) else "gather", run)
        if always(call.b.k_stride == 1):
            return a, Loads("k", run)
        in_rows = config["VARIANT"] == "gemv" or (
            config["VARIANT"] != "scalar" and assume(call.size.n % run == 0)
        )
        return a, Loads("n" if in_rows else "gather", run)

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        return {"call": self._call(case), "vectors": config["VARIANT"] != "scalar"}

    def default(self, case: Case) -> Config:
        size, config = self.product(case), super().default(case)
        if min(size.m, size.n) > THIN:
            return config
        thin = {"VARIANT": "gemv", "LANES_N": 1 if size.n <= THIN else 8, "THREAD_M": 1, "TILE_K": 4}
        return self._with_enough_splits(case, {**config, **thin, "SPLIT_K": 1})

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        size = self.product(case)
        one_lane = config["LANES_N"] == 1
        streams_k = one_lane and config["VARIANT"] == "gemv" and always(self._call(case).b.k_stride == 1)
        fits = streams_k or (size.n <= THIN if one_lane else maybe(size.n > THIN))
        if not fits or not super().legal(case, config, capabilities):
            return False
        block = block_of(size, config)
        return maybe(block.columns <= most(2 * size.n, 64 * maybe(size.n > THIN), 4)) and (
            maybe(size.m > THIN) or maybe(block.rows < most(2 * size.m, 17 if is_matrix(config) else 9))
        )

    def _matrices(self, case: Case, a: Array, b: Array) -> tuple[Array, Array]:
        """Views with the transposes undone."""
        a_axes, b_axes = self._axes("a", a.ndim, case.attrs), self._axes("b", b.ndim, case.attrs)
        return a.transpose(a_axes), b.transpose(b_axes)

    def _product(self, case: Case, a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(*self._matrices(case, a, b)))

    def _largest_sum(self, case: Case, a: Array, b: Array) -> float:
        """A bound that needs no product: the length of a's longest row times that of b's longest column."""
        a, b = self._matrices(case, a, b)
        lines = a, (b.swapaxes(-1, -2) if b.ndim > 1 else b)
        return math.prod(math.sqrt(np.einsum("...k,...k", x, x).max(initial=0)) for x in lines)

    def reference(self, case: Case, inputs: Arrays) -> Array:
        call, y = self._call(case), self._product(case, inputs["a"], inputs["b"])
        if call.alpha != 1:
            # As in BLAS, a factor of zero also drops NaN.
            y = y * call.alpha if call.alpha else np.zeros_like(y)
        if call.bias:
            y += call.beta * inputs["c"]
        return call.activation(y)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        """A running sum of k terms drifts by up to k / 2 ULP of their magnitudes, and by k / 8 in practice.

        Sums of small integers are exact in any order.
        """
        call = self._call(case)
        sizes = {name: np.asarray(np.abs(x, dtype=np.float32)) for name, x in inputs.items()}
        for x in sizes.values():
            x[~np.isfinite(x)] = 0
        a, b, k = sizes["a"], sizes["b"], call.size.k
        exact = all((x == np.rint(x)).all() for x in (a, b)) and self._largest_sum(case, a, b) <= 2**24
        if exact and call.alpha == 1 and not call.bias and not call.activation.name:
            return Tolerance(relative=2.0**-24)
        error = self._product(case, a, b) * (abs(call.alpha) * (2 if exact else k / 8 + 4) * 2.0**-23)
        if call.bias:
            error += sizes["c"] * abs(call.beta) * 2.0**-22
        return Tolerance(call.activation.error(error), 2.0**-21 * bool(call.activation.name))

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Integers, where one lost term or a rounding to f16 shows; and NaN and inf, which must stay put."""
        random, size = np.random.default_rng(0), self.product(case)
        values = np.array([-31, -2, -1, 1, 3, 29], case.dtype)
        periods = {"a": HARD_ROWS * size.k, "b": HARD_ELEMENTS, "c": HARD_ELEMENTS}
        hard = {
            name: np.resize(random.choice(values, min(x.size, periods[name])), x.shape)
            for name, x in inputs.items()
        }
        a, b = self._matrices(case, hard["a"], hard["b"])
        is_wide = min(size.m, size.n) > 2
        if size.k:
            # In a row and a column that stay finite.
            row, column = (0, 0) if is_wide else (size.m // 2, size.n // 2)
            a.flat[row * size.k + size.k // 2] = b.flat[size.k // 2 * size.n + column] = LARGE
        if size.k and is_wide:
            # A term past K that is not made zero on both sides turns these into NaN.
            a.flat[size.k], a.flat[2 * size.k - 1], b.flat[b.size - 1] = np.inf, np.inf, np.inf
            if size.m > 4:
                a.flat[2 * size.k] = np.nan
            # Where a row's last vector starts, which a load past K may read again.
            a.flat[(3 if size.m > 4 else 1) * size.k + (size.k - 1) // 4 * 4] = np.inf
        elif size.k and max(size.m, size.n) > 2:
            longer = a if size.m > size.n else b
            longer.flat[0], longer.flat[longer.size - 1] = np.nan, np.inf
        yield "integers, NaN and infinity", hard


class MatMul(Dense):
    op = "MatMul"
    added_knobs = {"SUBGROUP_SIZE": 32}  # noqa: RUF012
    import_hints = ImportHints(operations="2 * numel(shapes.y) * dim(shapes.a, -1)")

    def __init__(self) -> None:
        super().__init__()
        self.tunables = {
            **self.tunables,
            "WORKGROUP_SIZE": (64, 128, 256, 512),
            "VARIANT": ("scalar", *self.tunables["VARIANT"]),
            "LANES_N": (1, 8, 16, 32, 64),
            "PREFETCH": (False, True),
        }

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        """For one size without matrix units, the sampler searches the whole space."""
        if case.range is None and not self.has_matrices(case, capabilities):
            return True
        usual = config["VARIANT"] == "gemv" or (config["VARIANT"] != "scalar" and config["PREFETCH"])
        return (case.range is None or usual) and super().shortlisted(case, config, capabilities)


class FusedMatMul(Dense):
    op = "FusedMatMul"
    attributes = ("alpha", "transA", "transB", "transBatchA", "transBatchB")
    defaults = {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0}  # noqa: RUF012


class Gemm(Dense):
    op = "Gemm"
    inputs = ("a", "b", "c")
    optional = ("c",)
    attributes: tuple[str, ...] = ("alpha", "beta", "transA", "transB")
    defaults = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}  # noqa: RUF012
    import_hints = ImportHints(operations="2 * numel(shapes.a) * dim(shapes.y, -1)")

    def read(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Call:
        if len(shapes["b"]) != 2:
            raise ValueError(f"b must be a matrix, not {list(shapes['b'])}")
        return super().read(shapes, attrs)


class FusedGemm(Gemm):
    op = "FusedGemm"
    # Of ONNX Runtime's activations only Selu, which is unsupported, has a gamma.
    attributes = (*Gemm.attributes, "activation", "activation_alpha", "activation_beta", "activation_gamma")
