"""The sizes of a Conv or ConvTranspose, worked out from its tensors' shapes and its attributes."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tuner.kernel import Shape, Unsupported, always, assume, ceil_div, maybe, most

from .activation import Activation

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
# Shaders compute positions in 32 bits, where one before the start wraps around to one past any end.
MAX_REACH = 2**30
# The most outputs past the end of an axis that a thread computes and drops.
OVERHANG = 16
# A shader lists the phases of each axis.
MAX_PHASES = 4096


class Phase(NamedTuple):
    """Where the taps of one phase start, in the kernel and in the input."""

    tap: int
    source: int


@dataclass(frozen=True)
class Axis:
    """One spatial axis, with `pad` elements of padding at its start.

    A transposed axis is `stride` plain convolutions, its *phases*, whose outputs interleave. Each has only
    the taps that meet an input element. A plain axis has one phase. In both, output `q * period + p` sums,
    over j, input `q * step + phases[p].source + j * jump` times tap `phases[p].tap + j * tap_step`.
    """

    size: int
    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    transposed: bool = False

    @property
    def period(self) -> int:
        return self.stride if self.transposed else 1

    @property
    def step(self) -> int:
        return 1 if self.transposed else self.stride

    @property
    def tap_step(self) -> int:
        return self.period // math.gcd(self.period, self.dilation)

    @property
    def jump(self) -> int:
        return -self.dilation // math.gcd(self.stride, self.dilation) if self.transposed else self.dilation

    @property
    def taps(self) -> int:
        """The most that a phase has."""
        return ceil_div(self.kernel, self.tap_step)

    @property
    def positions(self) -> int:
        """The most outputs that a phase has."""
        return ceil_div(self.out, self.period)

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        """One that has no taps starts past the kernel's end."""
        if not self.transposed:
            return (Phase(0, -self.pad),)
        phases = [Phase(self.kernel, 0)] * self.period
        for tap in range(min(self.kernel, self.tap_step)):
            ahead, phase = divmod(tap * self.dilation - self.pad, self.period)
            phases[phase] = Phase(tap, -ahead)
        return tuple(phases)

    def terms(self, output: int) -> list[tuple[int, int]]:
        """The tap and the input position of each term of an output. A position may lie in the padding."""
        position, phase = divmod(output, self.period)
        first, source = self.phases[phase]
        taps = range(first, self.kernel, self.tap_step)
        return [(tap, position * self.step + source + j * self.jump) for j, tap in enumerate(taps)]

    @cached_property
    def inner_taps(self) -> list[int]:
        """Those that meet no padding."""
        ends = {*range(min(self.period, self.out)), *range(max(0, self.out - self.period), self.out)}
        outer = {tap for output in ends for tap, source in self.terms(output) if not 0 <= source < self.size}
        return [tap for tap in range(self.kernel) if tap not in outer]

    @property
    def is_padded(self) -> bool:
        if isinstance(self.size, int):
            return len(self.inner_taps) < self.kernel
        end = (self.out - 1) * self.stride + (self.kernel - 1) * self.dilation
        return self.transposed or maybe(self.pad) or maybe(end >= self.size)

    def has_runs_of(self, run: int) -> bool:
        """Whether each `run` taps of an output meet one aligned vector of the input."""
        return self.jump == 1 and all(
            assume(n % run == 0) for n in (self.kernel, self.stride, self.pad, self.size)
        )

    @property
    def is_identity(self) -> bool:
        return self.kernel == self.stride == 1 and always(self.pad == 0) and always(self.out == self.size)


UNIT = Axis(1, 1, 1)


@dataclass(frozen=True)
class Convolution:
    """`channels` and `filters` count one group's input and output channels. A 1-D one has a single row."""

    images: int
    groups: int
    channels: int
    filters: int
    rows: Axis
    columns: Axis
    transposed: bool
    output: Shape
    has_bias: bool
    has_addend: bool
    activation: Activation

    @property
    def window(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def plane(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def out_plane(self) -> int:
        return self.rows.out * self.columns.out

    @property
    def is_pointwise(self) -> bool:
        return self.rows.is_identity and self.columns.is_identity

    @property
    def phases(self) -> int:
        return self.rows.period * self.columns.period

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    @property
    def positions(self) -> int:
        return self.rows.positions * self.columns.positions

    @property
    def filter_stride(self) -> int:
        """How far apart in `w` the kernels of neighbouring filters are; likewise of channels."""
        return self.window * (1 if self.transposed else self.channels)

    @property
    def channel_stride(self) -> int:
        return self.window * (self.filters if self.transposed else 1)

    @property
    def operations(self) -> int:
        pairs = self.images * self.groups * self.channels * self.filters
        return 2 * pairs * self.window * (self.plane if self.transposed else self.out_plane)


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _numbers(attrs: Mapping[str, Any], name: str, count: int, least: int) -> list[int]:
    """An attribute that lists whole numbers. Without it, each is the least that it may be."""
    values = attrs.get(name, [])
    if not isinstance(values, list | tuple) or len(values) not in (0, count):
        raise ValueError(f"{name} must list {count} numbers, not {values!r}")
    if not all(_is_whole(value, least) for value in values):
        raise ValueError(f"{name} must be whole numbers of at least {least}, not {list(values)}")
    return list(values) or [least] * count


def _settled(pad: int) -> int:
    """A shader holds the padding as a number. Each that a range takes gets a template."""
    return pad if isinstance(pad, int) else next(one for one in itertools.count() if pad == one)


def _axes(sizes: Shape, kernels: Shape, attrs: Mapping[str, Any], transposed: bool) -> list[Axis]:
    rank, auto_pad = len(sizes), attrs.get("auto_pad", "NOTSET")
    if auto_pad not in AUTO_PADS:
        raise ValueError(f"auto_pad must be one of {', '.join(AUTO_PADS)}, not {auto_pad!r}")
    if attrs.get("kernel_shape") and tuple(_numbers(attrs, "kernel_shape", rank, 1)) != kernels:
        raise ValueError(f"kernel_shape is {list(attrs['kernel_shape'])}, but w has {list(kernels)}")
    strides, dilations = (_numbers(attrs, name, rank, 1) for name in ("strides", "dilations"))
    pads, extras = _numbers(attrs, "pads", 2 * rank, 0), _numbers(attrs, "output_padding", rank, 0)
    if any(pads) and auto_pad != "NOTSET":
        raise ValueError(f"pads cannot be given with the auto_pad {auto_pad}")
    wanted = attrs.get("output_shape")
    # Older exporters list the images and channels too.
    whole = isinstance(wanted, list | tuple) and len(wanted) == rank + 2
    wanted = _numbers(attrs, "output_shape", rank + 2 * whole, 1)[-rank:] if wanted else None

    axes = []
    for i, (size, kernel, stride, dilation) in enumerate(
        zip(sizes, kernels, strides, dilations, strict=True)
    ):
        if extras[i] >= max(stride, dilation):
            raise ValueError(f"output_padding {extras} must be less than the strides or the dilations")
        if wanted and not isinstance(size, int):
            raise Unsupported("output_shape is fixed, so a range cannot name the size of an image")
        span = (kernel - 1) * dilation + 1
        full = (size - 1) * stride + span + extras[i]
        pad, total = pads[i], pads[i] + pads[rank + i]
        if wanted or auto_pad.startswith("SAME"):
            if transposed:
                total = most(0, full - (wanted[i] if wanted else size * stride))
            else:
                total = most(0, (ceil_div(size, stride) - 1) * stride + span - size)
            pad = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            pad = _settled(pad)
        out = wanted[i] if wanted else full - total if transposed else (size + total - span) // stride + 1
        if out < 1:
            raise ValueError(f"a kernel that spans {span} leaves no output of {size} with padding of {total}")
        reach = full if transposed else size + OVERHANG * stride
        if most(reach + total, dilation) > MAX_REACH:
            raise Unsupported("strides, dilations or pads reach over 2^30 elements")
        if transposed and stride > MAX_PHASES:
            raise Unsupported(f"a stride is over {MAX_PHASES:,}")
        axes.append(Axis(size, out, kernel, stride, dilation, pad, transposed))
    return axes


def _activation(attrs: Mapping[str, Any]) -> Activation:
    parameters = attrs.get("activation_params", ())
    if not isinstance(parameters, list | tuple) or len(parameters) > 2:
        raise ValueError(f"activation_params must list at most two numbers, not {parameters!r}")
    return Activation.named(attrs.get("activation", ""), *parameters)


def convolution(shapes: Mapping[str, Shape], attrs: Mapping[str, Any], transposed: bool) -> Convolution:
    x, w, groups = shapes["x"], shapes["w"], attrs.get("group", 1)
    if len(x) < 3 or len(w) != len(x):
        raise ValueError(f"x and w must have the same rank, of at least 3, not {list(x)} and {list(w)}")
    if len(x) > 4:
        raise Unsupported(f"the convolution is {len(x) - 2}-D; only 1-D and 2-D ones are supported")
    if not _is_whole(groups, 1):
        raise ValueError(f"group must be a positive whole number, not {groups!r}")
    if not all(isinstance(size, int) for size in w):
        raise Unsupported("a range cannot name the channels or the kernel of a convolution")
    if w[0] % groups:
        raise ValueError(f"the first size of w {list(w)} does not divide into {groups} groups")
    channels, filters = (w[0] // groups, w[1]) if transposed else (w[1], w[0] // groups)
    if x[1] != channels * groups:
        raise ValueError(
            f"x has {x[1]} channels, but w {list(w)} with group {groups} takes {channels * groups}"
        )
    if shapes.get("b", (filters * groups,)) != (filters * groups,):
        raise ValueError(f"b must have the shape [{filters * groups}], not {list(shapes['b'])}")
    if 0 in (*x[1:], *w[2:]):
        raise Unsupported("an image or a kernel is empty")
    axes = _axes(tuple(x[2:]), tuple(w[2:]), attrs, transposed)
    rows, columns = [UNIT, *axes][-2:]
    if rows.is_identity and columns.is_identity:
        # Pointwise: as one long row, vectors may cross the ends of rows.
        plane = rows.size * columns.size
        rows, columns = UNIT, Axis(plane, plane, 1)
    elif columns.is_identity and always(columns.size == 1):
        rows, columns = UNIT, rows
    output = (x[0], filters * groups, *(axis.out for axis in axes))
    if shapes.get("z", output) != output:
        raise ValueError(f"z must have the output's shape {list(output)}, not {list(shapes['z'])}")
    return Convolution(
        x[0],
        groups,
        channels,
        filters,
        rows,
        columns,
        transposed,
        output,
        "b" in shapes,
        "z" in shapes,
        _activation(attrs),
    )
