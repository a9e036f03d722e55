"""What a kernel tells the tuner about one op."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from tuner.kernel.import_hints import ImportHints
from tuner.model.case import Case, Config, Shape, Value
from tuner.model.plan import Capabilities, Plan

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Outputs = Array | Arrays
"""The only output, or each by name."""


@dataclass(frozen=True)
class Tolerance:
    """An output may be off by `absolute + relative * |expected|`.

    The tuner adds the rounding to the output's dtype, unless both are zero, and lets subnormals flush.
    """

    absolute: float | Array = 0.0
    """One bound, or one for each output element."""
    relative: float = 0.0


Tolerances = Tolerance | Mapping[str, Tolerance | None] | None
"""By output, or one for those of floats. Only where there are none of those does it apply to integers."""


class Kernel(ABC):
    """One op's shaders and reference. A folder's `kernel.py` lists its instances in `KERNELS`."""

    op: str
    inputs: tuple[str, ...] = ()
    """A kernel without a reference may leave this empty, and take what its cases list."""
    output: str = "y"
    tunables: Mapping[str, Sequence[Value]]
    added_knobs: Mapping[str, Value] = {}
    """For a built-in kernel: knobs that a release lacked, each with the value that its configs imply."""
    optional: tuple[str, ...] = ()
    """Inputs that a case may leave out."""
    on_request: tuple[str, ...] = ()
    """Optional outputs that a call gives only where a spec or a model lists them."""
    dtypes: tuple[str, ...] | None = None
    """For an op whose tensors all have one dtype: those that it takes. None gives each tensor its own."""
    attributes: tuple[str, ...] | None = ()
    """The attributes that the op knows; None takes any."""
    defaults: Mapping[str, Any] = {}
    """The values of attributes that a case leaves out. A bundle accepts them spelled out too."""
    host_inputs: tuple[str, ...] = ()
    """Attributes that may also come as an input with constant values, as `axes` does."""
    bit_exact: bool = False
    """The op only moves data: its reference gets the case's own dtype, and every bit must match."""
    never_widened: tuple[str, ...] = ()
    """Inputs that the reference only picks from, or unpacks a part at a time, so they need little memory."""
    aliases: Mapping[str, str] = {}
    """Other names that a spec may give a tensor, each with the name that it stands for."""
    domain: Mapping[str, tuple[float, float]] = {}
    """The lowest and highest value of each input that the kernel does not take over its dtype's range."""
    default_hard_inputs: bool = True
    """Whether the tuner adds its own hard inputs. Turn it off only if `hard_inputs` covers as much."""
    import_hints: ImportHints = ImportHints()
    """How `tuner import` makes cases of the op, where that cannot be worked out."""

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Set this instead of `output` for several. With neither, it gives what its cases list.

        One that is also among `inputs` is updated in place.
        """
        return (self.output,) if _overrides(self, "output") else ()

    @cached_property
    def has_reference(self) -> bool:
        return _overrides(self, "reference")

    @cached_property
    def arranges(self) -> bool:
        return _overrides(self, "arrange")

    def checked_domain(self) -> dict[str, tuple[float, float]]:
        """`domain` in plain floats. ValueError names a mistake in it."""
        form = 'domain must be like {"x": (-10, 10)}: an input\'s name, and its lowest and highest value'
        try:
            ranges = {name: (float(low), float(high)) for name, (low, high) in self.domain.items()}
        except (AttributeError, TypeError, ValueError):
            raise ValueError(form) from None
        for name, (low, high) in ranges.items():
            if (self.inputs and name not in self.inputs) or not low <= high:
                raise ValueError(f"{form}, not {name}: ({low:g}, {high:g})")
        return ranges

    def with_defaults(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **attrs}

    def output_shape(
        self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]
    ) -> Shape | Mapping[str, Shape] | None:
        """The output's shape, or each by name, or None to trust the spec. ValueError names a bad call."""
        return None

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> Mapping[str, str] | None:
        """Each output's dtype, given the inputs'. Raises `Unsupported` for a call that it does not take."""
        return None

    def renamed_outputs(self, case: Case, data: Arrays | None) -> Mapping[str, str]:
        """For an op with several forms: the name that an output has in the form of this call.

        `case.outputs` are those that a spec or a model lists, if any. `data` are a caller's arrays.
        """
        return {}

    def check(self, case: Case) -> None:  # noqa: B027
        """Raises ValueError for a bad call that only its shapes and dtypes together show."""

    def check_values(self, case: Case, inputs: Arrays) -> None:  # noqa: B027
        """Raises ValueError for a caller's arrays that a shader would get wrong, and could not say so."""

    @abstractmethod
    def plan(self, case: Case, config: Config) -> Plan:
        """The Plan for a legal config."""

    def reference(self, case: Case, inputs: Arrays) -> Outputs:
        """The right output. Floats come as float64, and only the tensors in place may be changed.

        Without this method, the default config's output serves, and no winner counts as verified.
        """
        raise NotImplementedError

    def tolerance(self, case: Case, inputs: Arrays, expected: Any) -> Tolerances:
        """None leaves it to the tuner, which derives it from how the reference moves under rounding.

        `expected` is the only output, or a dict of several.
        """
        return Tolerance()

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        """Replacements that give generated inputs the structure that the shader needs, as by sorting them.

        It gets the case's data, and each set of the tuner's own hard inputs.
        """
        return {}

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        """Named replacements for some of the inputs, of the same shapes. A winner passes them all.

        The tuner adds its own, unless `default_hard_inputs` is off.
        """
        return ()

    def offers(self, knob: str, value: Value, capabilities: Capabilities) -> bool:
        """Whether any config with this value can be legal. Saying no here spares `legal` all those calls."""
        return True

    def legal(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        """Whether the config suits the case. The tuner checks its Plan's features and limits as well."""
        return True

    def shortlisted(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        """Whether a study should try a legal config. It is not asked once a user sets a knob's values."""
        return True

    def default(self, case: Case) -> Config:
        """The config that an untuned runtime would ship. It must be legal and portable."""
        return {name: values[0] for name, values in self.tunables.items()}

    def promising(self, case: Case, config: Config) -> bool:
        """Whether a legal config that won on another shape is a sound guess for this one."""
        return True

    def operations(self, case: Case) -> int:
        """The multiplications and additions that a call needs, where they may outlast its traffic."""
        return 0

    def touched_bytes(self, case: Case) -> Mapping[str, int]:
        """For each tensor that a call does not read or write whole, how much of it the call does."""
        return {}

    def geometry(self, case: Case) -> Sequence[int]:
        """The sizes that decide which config is fast. Cases are near when these are in small ratios."""
        return (case.size_bytes,)


def moved_bytes(case: Case, kernel: Kernel) -> int:
    """What a call reads and writes."""
    touched = kernel.touched_bytes(case)
    return sum(int(touched.get(name, tensor.size_bytes)) for name, tensor in case.tensors.items())


def _overrides(kernel: Kernel, name: str) -> bool:
    return any(name in vars(owner) for owner in (kernel, *type(kernel).__mro__) if owner is not Kernel)
