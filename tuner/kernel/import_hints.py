"""What `tuner import` needs to know of an op, beyond what a model and ONNX's schemas say."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from tuner.model.case import Case, Tensor

Split = Callable[[Sequence[Tensor | None], Mapping[str, Any]], Sequence[Case]]
"""The calls that a node makes, from its inputs in order and its attributes. They need no outputs."""


@dataclass(frozen=True, kw_only=True)
class ImportHints:
    """Inputs go by the kernel's names.

    >>> ImportHints(ranges={"base": (0.5, 2)}, settings={"exponent": 2}, operations="numel(shapes.y)")
    """

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The ends of uniform data, for each input that normal data does not suit."""
    settings: Mapping[str, float] = field(default_factory=dict)
    """Scalar inputs that keep the model's value, each with the one to use where only a run would tell."""
    operations: str | None = None
    """The arithmetic of one call, as the expression of a spec's `gflops` metric."""
    splits: Mapping[str, Split] = field(default_factory=dict)
    """Fused ops without a kernel, by domain and name, that a runtime computes as this op and others."""

    def __post_init__(self) -> None:
        for name, ends in self.ranges.items():
            is_pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(map(_is_finite, ends))
            if not is_pair or ends[0] > ends[1]:
                raise ValueError(
                    f"the range of {name} must be a finite lowest and highest value, not {ends!r}"
                )
        for name, value in self.settings.items():
            if not _is_finite(value):
                raise ValueError(f"the setting {name} must be a finite number, not {value!r}")
        if not isinstance(self.operations, str | None):
            raise ValueError('operations must be an expression, such as "2 * numel(shapes.y)"')


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
