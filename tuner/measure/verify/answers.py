"""A set of inputs with its right output, and how far from that an output may be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tuner.device.runs import UNCHECKED, Contents, Expectation
from tuner.errors import UsageError
from tuner.kernel.interface import Array, Arrays, Tolerance
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.measure.verify.inputs import Recipe
from tuner.measure.verify.tolerance import (
    Derived,
    count_terms,
    derive,
    has_few_values,
    in_f32,
    is_whole,
    typical,
)
from tuner.model.case import Case
from tuner.model.plan import padded

# f32 adds whole numbers exactly up to 2^24, which leaves room for partial sums beyond the total.
_EXACT_BELOW = 2**22
# With more, the function is chaotic there, as sin is at 1e9, and the rest only seem stable by chance.
_MOST_UNSTABLE = 0.01


@dataclass(frozen=True)
class Answer:
    name: str
    contents: Contents
    expected: Array | None
    """Flat, in float64 unless bit-exact. Only kept for the case's own data."""
    absolute: Array
    relative: float
    stretch: float = 1.0
    """How many times a stated absolute tolerance grows for these inputs, with the size of their output."""
    varied: tuple[str, ...] = ()
    """The inputs whose values are the tuner's own choice, which a domain can narrow."""

    @cached_property
    def tolerance(self) -> dict[str, float]:
        """As it is stored: where each element has its own bound, the largest."""
        finite = self.absolute[np.isfinite(self.absolute)]
        return {"absolute": float(finite.max(initial=0)), "relative": self.relative}


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def contents_of(case: Case, inputs: Arrays, expectation: Expectation | None = None) -> Contents:
    outputs = {case.output_name: padded(case.output.size_bytes)}
    return Contents({name: _bytes(array) for name, array in inputs.items()}, outputs, expectation)


class Question:
    """One set of inputs, put to a kernel's reference."""

    def __init__(self, loaded: LoadedKernel, case: Case, inputs: Arrays) -> None:
        self._loaded, self._case, self._kernel, self.inputs = loaded, case, loaded.kernel, inputs
        exact = self._kernel.bit_exact
        self.wide = {key: np.asarray(x, x.dtype if exact else np.float64).view() for key, x in inputs.items()}
        for array in self.wide.values():
            array.flags.writeable = False
        with blamed(loaded.folder), np.errstate(all="ignore"):
            self.expected = np.asarray(self._reference(self.wide), case.dtype if exact else np.float64)
        if self.expected.shape != case.output.shape:
            raise UsageError(
                f"{case.op}: the reference gives shape {list(self.expected.shape)}, "
                f"but outputs.{case.output_name}.shape is {list(case.output.shape)}"
            )

    def _reference(self, inputs: Arrays) -> Array:
        return np.asarray(self._kernel.reference(self._case, inputs))

    @cached_property
    def terms(self) -> int:
        with np.errstate(all="ignore"):
            return count_terms(self._reference, self.wide, self.expected)

    @cached_property
    def whole(self) -> set[str]:
        """The inputs that hold only whole numbers."""
        return {name for name, x in self.wide.items() if is_whole(x)}

    @cached_property
    def coarse(self) -> set[str]:
        return {name for name, x in self.wide.items() if name in self.whole or has_few_values(x)}

    @cached_property
    def derived(self) -> Derived:
        with blamed(self._loaded.folder), np.errstate(all="ignore"):
            return self._derive(terms=self.terms, rounding="any", coarse=self.coarse, built_ins=True)

    @property
    def _derive(self) -> partial[Derived]:
        return partial(derive, self._reference, self.wide, self.expected)

    def _stated(self) -> tuple[Array, float] | None:
        """The absolute and relative bound, unless the kernel leaves them to the tuner."""
        with blamed(self._loaded.folder), np.errstate(all="ignore"):
            tolerance = self._kernel.tolerance(self._case, self.wide, self.expected)
            if tolerance is None and not self._kernel.bit_exact:
                return None
            tolerance = tolerance or Tolerance()
            absolute = np.asarray(tolerance.absolute, np.float64)
            if absolute.size not in (1, self.expected.size):
                absolute = np.broadcast_to(absolute, self.expected.shape)
            if (absolute < 0).any() or tolerance.relative < 0:
                raise ValueError("a tolerance cannot be negative")
            return absolute.reshape(-1), float(tolerance.relative)

    def answer(self, name: str, *, keep: bool = True) -> Answer:
        return self._answer(name, *self._stated() or (self.derived.absolute, 0.0), keep=keep)

    def generated_answer(self, recipe: Recipe, data: "Question") -> Answer | None:
        """For inputs of the tuner's making. None if the reference says too little about them.

        A stated tolerance was chosen for the case's `data`, so here it only widens the derived one.
        """
        if self._kernel.bit_exact:
            return self.answer(recipe.name, keep=False)
        expected = self.expected.reshape(-1)
        with blamed(self._loaded.folder), np.errstate(all="ignore"):
            in_range = np.abs(expected) < float(np.finfo(self._case.dtype).max)
            if not in_range.any() or not (recipe.ordinary or self._works_in_f32(surely=recipe.extreme)):
                return None
            varied = tuple(name for name, x in self.inputs.items() if x is not data.inputs[name])
            absolute, unstable = self._derived_for(recipe, data, varied)
            stated, relative = self._stated() or (np.zeros(1), 0.0)
            stretch = max(1.0, typical(expected) / (typical(data.expected) or np.inf))
            absolute += np.nan_to_num(stated) * (stretch if stated.size == 1 else 1)
            checked = in_range & ~unstable
        if not checked.any() or (in_range & unstable).mean() > _MOST_UNSTABLE:
            return None
        return self._answer(recipe.name, absolute, relative, checked=checked, stretch=stretch, varied=varied)

    def _derived_for(self, recipe: Recipe, data: "Question", varied: Sequence[str]) -> tuple[Array, Array]:
        """Each element's bound on a recipe's inputs, and whether it moves too much to have one."""
        expected = self.expected.reshape(-1)
        exact = recipe.rounding == "none" and is_whole(expected) and np.abs(expected).max() < _EXACT_BELOW
        rounding = "any" if recipe.rounding == "none" and not exact else recipe.rounding
        # Large values are whole numbers by chance, and are rounded like any other.
        by_chance = set(varied) - self._kernel.domain.keys() if recipe.magnitude else set()
        derived = self._derive(
            terms=data.terms,
            rounding=rounding,
            coarse=self.coarse & data.coarse - by_chance if data.coarse else (),
            built_ins=rounding == "random",
        )
        absolute = np.minimum(derived.absolute, 0.5) if exact else derived.absolute
        if recipe.rounding == "any":
            # WGSL's built-ins have absolute errors too: tanh(1e-9) may well be 0.
            absolute += data.derived.floor
        return absolute, derived.unstable

    def _works_in_f32(self, *, surely: bool) -> bool:
        """Whether f32 has the range for each step. Of a reference that computes in f64, that is unknown."""
        with suppress(FloatingPointError):
            with np.errstate(over="raise"):
                narrow = in_f32(self._reference, self.wide)
            if narrow is None:
                return not surely
            slack = max(1e-2 * typical(self.expected), float(np.finfo(np.float32).smallest_normal))
            return bool(np.isclose(narrow, self.expected, 1e-2, slack, equal_nan=True).mean() > 0.99)
        return False

    def _answer(
        self,
        name: str,
        absolute: Array,
        relative: float,
        *,
        keep: bool = False,
        checked: Array | None = None,
        stretch: float = 1.0,
        varied: tuple[str, ...] = (),
    ) -> Answer:
        case, exact, expected = self._case, self._kernel.bit_exact, self.expected.reshape(-1)
        if not exact:
            # WGSL lets a conversion round either way, and subnormals flush to zero.
            info = np.finfo(case.dtype)
            relative += float(info.eps) if relative or absolute.any() else 0.0
            absolute = absolute + float(info.smallest_normal)
        if checked is not None:
            absolute = np.where(checked, absolute, UNCHECKED)
        with np.errstate(all="ignore"):
            expectation = Expectation(
                _bytes(expected if exact else expected.astype(np.float32)),
                _bytes(absolute.astype(np.float32, copy=False)),
                relative,
                expected.size,
                half=case.dtype == "float16",
                bit_exact=exact,
            )
        contents = contents_of(case, self.inputs, expectation)
        return Answer(name, contents, expected if keep else None, absolute, relative, stretch, varied)


def answer(loaded: LoadedKernel, case: Case, name: str, inputs: Arrays, *, keep: bool = True) -> Answer:
    return Question(loaded, case, inputs).answer(name, keep=keep)
