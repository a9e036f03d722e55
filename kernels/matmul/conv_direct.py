"""The direct variants: a thread keeps a patch of outputs in registers, and loads each input under it once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from tuner.kernel import (
    Capabilities,
    Case,
    Config,
    Pass,
    always,
    assume,
    ceil_div,
    grid_for,
    largest,
    make_pass,
    maybe,
)

from .conv_shapes import Axis, Convolution
from .conv_shortlist import FEW_FILTERS
from .shortlist import ENOUGH_THREADS
from .tiles import MAX_ACCUMULATORS, MAX_STEPS, TEMPLATES

# The knobs of tiles that mean nothing here, at the only values that are legal.
UNUSED: Config = {"LANES_N": 16, "TILE_K": 16, "SUBGROUP_SIZE": 32, "REPACK": "none"}
MAX_STATEMENTS = 800
# With no more in a group, weights are too few to stage.
FEW_CHANNELS = 4
# Floats of weights that a workgroup stages at a time.
STAGED = 2560
# A taller kernel's rows are a loop where they can be, which keeps the shader short.
UNROLLED_WINDOW = 25


@dataclass(frozen=True)
class Strip:
    """A patch's `length` outputs along one axis. Input offsets count from `advance` times its number."""

    axis: Axis
    length: int
    width: int = 1
    """Input elements in one load."""

    @property
    def count(self) -> int:
        return ceil_div(self.axis.out, self.length)

    @property
    def advance(self) -> int:
        return self.length // self.axis.period * self.axis.step

    @cached_property
    def terms(self) -> list[tuple[int, int, int]]:
        """The output, tap and input offset of each."""
        outputs = range(min(self.length, largest(self.axis.out)))
        return [(output, tap, source) for output in outputs for tap, source in self.axis.terms(output)]

    @cached_property
    def loads(self) -> list[int]:
        """The offset of each load."""
        return sorted({source - source % self.width for _, _, source in self.terms})

    def may_pad(self, offset: int) -> bool:
        return offset < 0 or maybe((self.count - 1) * self.advance + offset >= self.axis.size)


@dataclass(frozen=True)
class Patches:
    """A thread takes `filters` filters of one patch, and every `slices`-th channel.

    Where filters are `staged`, a workgroup's threads all take the same ones, from shared memory.
    """

    size: Convolution
    threads: int
    filters: int
    slices: int
    staged: bool
    rows: Strip
    columns: Strip

    @property
    def lanes(self) -> int:
        """Patches in a workgroup."""
        return self.threads // self.slices

    @property
    def count(self) -> int:
        """Patches in all images of one channel."""
        return self.size.images * self.rows.count * self.columns.count

    @property
    def blocks(self) -> int:
        """Blocks of filters in a group."""
        return ceil_div(self.size.filters, self.filters)

    @property
    def workgroups(self) -> int:
        blocks = self.size.groups * self.blocks
        if self.staged:
            return blocks * ceil_div(self.count, self.lanes)
        return ceil_div(blocks * self.count, self.lanes)

    @property
    def chunk(self) -> int:
        """Channels whose weights are staged at a time: a multiple of `slices`, in equal shares."""
        turns = ceil_div(self.size.channels, self.slices)
        most = max(1, STAGED // (self.filters * self.size.window * self.slices)) if self.staged else turns
        return ceil_div(turns, ceil_div(turns, most)) * self.slices

    @property
    def rolls_rows(self) -> bool:
        size = self.size
        return self.rows.length == 1 and not size.transposed and size.window > UNROLLED_WINDOW

    @property
    def row_terms(self) -> list[tuple[int, int, int]]:
        return self.rows.terms[:1] if self.rolls_rows else self.rows.terms

    @property
    def sums(self) -> int:
        return self.filters * self.rows.length * self.columns.length

    @property
    def pack(self) -> int:
        """Sums are vectors across so many filters."""
        return 1 if self.filters % 4 else 4

    @property
    def statements(self) -> int:
        """The multiply-adds in the shader's text."""
        return self.filters // self.pack * len(self.row_terms) * len(self.columns.terms)

    @property
    def store_width(self) -> int:
        return _vector(self.columns.length, self.size.columns.out)


def _vector(step: int, size: int) -> int:
    """The widest that divides both. A named size gets only the widest that `step` allows, or none."""
    widest = math.gcd(4, step)
    if assume(size % widest == 0):
        return widest
    return 2 if widest == 4 and always(size % 2 == 0) else 1


@lru_cache(64)
def _strips(size: Convolution, outputs: int) -> tuple[Strip, Strip]:
    """A patch of about so many outputs, one vector wide, so that threads side by side load neighbours."""
    positions = max(1, outputs // size.phases)
    across, down = size.columns.positions, largest(size.rows.positions)
    width = math.gcd(4, positions, across if isinstance(across, int) else 0)
    height = min(positions // width, down)
    width *= max(1, positions // (width * height))
    # Equal shares, such as 7 of 14 rows.
    height = ceil_div(down, ceil_div(down, height))
    columns = Strip(size.columns, width * size.columns.period)
    vector = _vector(columns.advance, size.columns.size)
    return Strip(size.rows, height * size.rows.period), replace(columns, width=vector)


class Direct:
    """THREAD_M counts the filters of a thread, THREAD_N its outputs of each, and SPLIT_K the slices."""

    def __init__(self, convolution: Callable[[Case], Convolution]) -> None:
        self._convolution = convolution

    def _patches(self, case: Case, config: Any) -> Patches:
        size, staged = self._convolution(case), config["VARIANT"] == "staged"
        strips = _strips(size, config["THREAD_N"])
        return Patches(size, config["WORKGROUP_SIZE"], config["THREAD_M"], config["SPLIT_K"], staged, *strips)

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if any(config[knob] != value for knob, value in UNUSED.items()):
            return False
        own = self._patches(case, config)
        size = own.size
        if own.threads % own.slices or own.slices > (size.channels if own.staged else 1):
            return False
        return (
            own.sums <= MAX_ACCUMULATORS
            and max(size.rows.kernel, size.columns.kernel) <= MAX_STATEMENTS
            and own.statements <= MAX_STATEMENTS
            and own.filters < 4 * size.filters
            and size.channels * size.rows.kernel <= MAX_STEPS // 2
            and (not own.staged or own.filters * size.window * own.slices <= STAGED)
        )

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        own = self._patches(case, config)
        size = own.size
        if own.filters > max(1, size.filters + 1) or (own.filters == 1 and size.filters > 2):
            return False
        if not own.staged:
            return size.channels <= FEW_CHANNELS and size.filters <= FEW_FILTERS and own.threads >= 128
        # Slices make up for too few patches, and then need a few channels each.
        threads = own.workgroups * own.threads
        sliced = own.slices == 1 or (
            own.lanes >= 16 and size.channels >= 4 * own.slices and threads <= ENOUGH_THREADS
        )
        return (
            size.channels * size.filters > FEW_CHANNELS
            and sliced
            and own.slices != 2
            and own.threads == (128 if own.slices <= 4 else 256)
            and own.sums <= (64 if size.phases == 1 else MAX_ACCUMULATORS)
            and (own.sums >= 32 or threads <= ENOUGH_THREADS or size.filters <= FEW_FILTERS)
            and (own.sums <= 16 or threads >= ENOUGH_THREADS / 8)
            and (own.filters >= 8 or own.sums <= 16 or size.phases > 1 or size.filters <= FEW_FILTERS)
        )

    def passes(self, case: Case, config: Config) -> tuple[list[Pass], dict[str, int]]:
        own = self._patches(case, config)
        grid = grid_for(own.workgroups)
        wgsl = TEMPLATES.render("conv_direct.wgsl.jinja", dtype=case.dtype, patches=own, grid=grid)
        return [make_pass(wgsl, grid, needs_zeros=False)], {}
