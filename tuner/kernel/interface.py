"""What a kernel tells the tuner about one op."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tuner.kernel.import_hints import ImportHints
from tuner.model.case import Case, Config, Shape, Value
from tuner.model.plan import Capabilities, Plan

Array = NDArray[Any]
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Tolerance:
    """An output may be off by `absolute + relative * |expected|`.

    The tuner adds the rounding to the output's dtype, unless both are zero, and lets subnormals flush.
    """

    absolute: float | Array = 0.0
    """One bound, or one for each output element."""
    relative: float = 0.0


class Kernel(ABC):
    """One op's shaders and reference. A folder's `kernel.py` lists its instances in `KERNELS`."""

    op: str
    inputs: tuple[str, ...]
    output: str
    tunables: Mapping[str, Sequence[Value]]
    optional: tuple[str, ...] = ()
    """Inputs that a case may leave out."""
    attributes: tuple[str, ...] | None = ()
    """The attributes that the op knows; None takes any."""
    defaults: Mapping[str, Any] = {}
    """The values of attributes that a case leaves out. A bundle accepts them spelled out too."""
    host_inputs: tuple[str, ...] = ()
    """Attributes that may also come as an input with constant values, as `axes` does."""
    bit_exact: bool = False
    """The op only moves data: its reference gets the case's own dtype, and every bit must match."""
    aliases: Mapping[str, str] = {}
    """Other names that a spec may give a tensor, each with the name that it stands for."""
    domain: Mapping[str, tuple[float, float]] = {}
    """The lowest and highest value of each input that the kernel does not take over its dtype's range."""
    default_hard_inputs: bool = True
    """Whether the tuner adds its own hard inputs. Turn it off only if `hard_inputs` covers as much."""
    import_hints: ImportHints = ImportHints()
    """How `tuner import` makes cases of the op, where that cannot be worked out."""

    def checked_domain(self) -> dict[str, tuple[float, float]]:
        """`domain` in plain floats. ValueError names a mistake in it."""
        form = 'domain must be like {"x": (-10, 10)}: an input\'s name, and its lowest and highest value'
        try:
            ranges = {name: (float(low), float(high)) for name, (low, high) in self.domain.items()}
        except (AttributeError, TypeError, ValueError):
            raise ValueError(form) from None
        for name, (low, high) in ranges.items():
            if name not in self.inputs or not low <= high:
                raise ValueError(f"{form}, not {name}: ({low:g}, {high:g})")
        return ranges

    def with_defaults(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **attrs}

    @abstractmethod
    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape | None:
        """The shape that the op produces, or None to trust the spec. ValueError names a bad call."""

    @abstractmethod
    def plan(self, case: Case, config: Config) -> Plan:
        """The Plan for a legal config."""

    @abstractmethod
    def reference(self, case: Case, inputs: Arrays) -> Array:
        """The right output, from float64 inputs that it must not change."""

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance | None:
        """None leaves it to the tuner, which derives it from how the reference moves under rounding."""
        return Tolerance()

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Named replacements for some of the inputs, of the same shapes. A winner passes them all.

        The tuner adds its own, unless `default_hard_inputs` is off.
        """
        return ()

    def legal(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        """Whether the config suits the case. The tuner checks its Plan's features and limits as well."""
        return True

    def default(self, case: Case) -> Config:
        """The config that an untuned runtime would ship. It must be legal and portable."""
        return {name: values[0] for name, values in self.tunables.items()}

    def promising(self, case: Case, config: Config) -> bool:
        """Whether a legal config that won on another shape is a sound guess for this one."""
        return True

    def geometry(self, case: Case) -> Sequence[int]:
        """The sizes that decide which config is fast. Cases are near when these are in small ratios."""
        return (case.size_bytes,)
