"""What a device is asked to hold and to check, and what it finds."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tuner.errors import TunerError
from tuner.model.plan import Plan

# A NaN both as one f32 and as two f16. It is the usual fill of outputs, scratch and padding.
POISON = 0x7FF57FF5
# The bound of an element that may have any value.
UNCHECKED = -1.0
# The two further buffers of a watched Plan. No shader's variable has such a name.
WATCH, CONTROL = "the watch", "the control"
NOTE_FORM = struct.Struct("<4I")
NOTES_BYTES = 16 * NOTE_FORM.size
CONTROL_FORM = struct.Struct("<6I")
# In one call of `verify`.
MAX_CHECKS = 256
# Of a coarse clock, the steps that a timed pass must last: to screen, and to decide. Each end of a pass is
# off by up to one.
ROUGH_STEPS, FINE_STEPS = 24, 64
# A patch tells of words in groups of 32, and covers only whole groups.
GROUP_BYTES = 128

Slot = Literal["data", "hard"]
Bytes = memoryview | bytes
Part = tuple[Literal["input", "values", "absolute"], str]
"""An input, or a field of an output's expectation, with the tensor's name."""


@dataclass(frozen=True)
class Expectation:
    """The output that the GPU checker holds a run to."""

    values: Bytes
    """f32, or if `exact` the output's own dtype."""
    absolute: Bytes
    """One bound, or one for each element: f32, or if `short_bounds` the upper half of each f32."""
    relative: float
    count: int
    dtype: str
    exact: bool = False
    """Whether elements are compared as integers. Those of floats are their bits."""
    short_bounds: bool = False


class Patch(NamedTuple):
    """How to make a buffer's 32-bit words on the device. docs/traffic.md has an example."""

    data: memoryview
    """Words: how many it makes, `groups`, `lag` and a step. Then for each group its number, a mask of the
    words to store, and how many the groups before it store. Then those words."""
    over: Literal["base", "zeros", "nothing"]
    """What the other words are. Over nothing, `data` is simply all of them."""
    groups: int = 0
    lag: int = 0
    """Unless 0, each word then gains the step and the finished word that lies so many before it."""


@dataclass(frozen=True, eq=False)
class Contents:
    """One set of buffers: the inputs' bytes and the padded size of each output. One in place has both."""

    inputs: Mapping[str, Bytes]
    outputs: Mapping[str, int]
    expectations: Mapping[str, Expectation] | None = None
    base: "Contents | None" = None
    patches: Mapping[Part, Patch] = field(default_factory=dict)
    """What to send in place of some parts, to a device whose `data` slot holds `base`."""

    @cached_property
    def parts(self) -> dict[Part, Bytes]:
        parts: dict[Part, Bytes] = {("input", name): data for name, data in self.inputs.items()}
        for name, one in (self.expectations or {}).items():
            parts["values", name], parts["absolute", name] = one.values, one.absolute
        return parts


@dataclass(frozen=True)
class Control:
    """How to run a watched Plan. See tuner/measure/verify/watch.py."""

    spoiled: int = 0
    """A bit for each note whose loads out of bounds give `junk`. The others give the last element."""
    junk: int = 0
    salt: int = 0
    """Unless 0, the invocations run in the opposite order, and another of an element's readers is noted."""
    slices: int = 1
    """Each pass goes to the queue in this many parts, so that no watchdog fires."""
    layouts: tuple[bytes, ...] = ()
    """For each pass, what follows these in its uniform: its grid, and where its stamps lie."""


@dataclass(frozen=True)
class Check:
    """One checked run."""

    plan: Plan
    fill: int = POISON
    """The word that outputs, scratch and the inputs' padding start as."""
    control: Control | None = None


class Batch(NamedTuple):
    """One timed pass."""

    plan: Plan
    repeats: int
    estimate_us: float
    """Of one repeat."""
    placement: int = 0
    """Which copy of the case's tensors it runs on."""
    steps: int = FINE_STEPS
    """Where the clock is coarse, it repeats until it lasts so many of its steps."""
    weights: tuple[str, ...] = ()
    """The inputs that each run must find in memory, and not in the cache."""


@dataclass(frozen=True)
class Comparison:
    max_abs_error: float
    bad_count: int = 0
    first_bad_index: int = 0
    got: float = 0.0
    expected: float = 0.0
    tensor: str = ""
    """The first that has bad elements."""
    is_input: bool = False
    """Whether that is one which should have stayed as it was. Its elements are then 32-bit words."""
    unwritten: bool = False
    """Whether `got` is the poison."""
    notes: bytes = b""
    """Of a watched run."""


def together(comparisons: Sequence[Comparison]) -> Comparison:
    """Of one run's tensors."""
    first = next((one for one in comparisons if one.bad_count), comparisons[0])
    return replace(first, max_abs_error=max(one.max_abs_error for one in comparisons))


class Stop(NamedTuple):
    """One set of tensors in a sweep, and the runs on it."""

    contents: Contents
    checks: Sequence[Check]


@dataclass(frozen=True)
class Probe:
    """A Plan's first run."""

    time_us: float
    comparison: Comparison | None
    """None if a part of the grid showed that the whole would pass the limit; the time is then projected."""


class CompileError(TunerError):
    """The compiler's or the validator's message about a Plan."""
