"""Reductions over any axes, and Softmax, which is a reduction followed by a second look at its input."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tuner.kernel import (
    DTYPES,
    VARIANT_WIDTHS,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    Kernel,
    Plan,
    Shape,
    Tolerance,
    Value,
    always,
    largest,
    maybe,
    over_range,
)

from .layout import Share, Walk, folded_walk, held_share, held_walk, merging, share, walk
from .ops import OPS, SOFTMAX, Axes, Op
from .passes import reducing
from .rows import INTEGERS, planted
from .shortlist import LOOPING, columns_for, holds_well, loops_well

# The tolerances hold for running sums of up to this many loads a thread.
MAX_ITEMS = 512
MERGE_MAX_THREADS = 256
MIN_RUN_BYTES = 64
MIN_READ_PER_PARTIAL = 64
ENOUGH_THREADS = 1 << 15
# Softmax's variants that keep the exponentials in registers. Every workgroup of a row reads all of it.
HELD_WIDTHS = {"held": 1, "held4": 4, "held8": 8}
MIN_HELD, MAX_HELD = 16, 128
MAX_HELD_SPLITS = 4


def _element_bytes(case: Case) -> int:
    return DTYPES[case.dtype].bits // 8


def _axis(axis: object, rank: int) -> int:
    if not isinstance(axis, int) or isinstance(axis, bool) or not -rank <= axis < rank:
        raise ValueError(f"axis {axis!r} does not exist in a tensor of rank {rank}")
    return axis % rank


def _flag(attrs: Mapping[str, Any], name: str) -> bool:
    if attrs[name] not in (0, 1):
        raise ValueError(f"{name} is {attrs[name]!r}; it must be 0 or 1")
    return bool(attrs[name])


class Reduce(Kernel):
    inputs: tuple[str, ...] = ("x",)
    output = "y"
    aliases: Mapping[str, str] = {"data": "x", "reduced": "y"}
    attributes: tuple[str, ...] = ("axes", "keepdims", "noop_with_empty_axes")
    defaults: Mapping[str, Any] = {"axes": [], "keepdims": 1, "noop_with_empty_axes": 0}
    host_inputs: tuple[str, ...] = ("axes",)
    default_hard_inputs = False
    normalises = False

    def __init__(self, op: Op) -> None:
        self._op, self.op = op, op.name
        self.dtypes = ("float32", "float16", "int32") if op.integers else ("float32", "float16")
        self.tunables = {
            "WORKGROUP_SIZE": (64, 128, 256, 512, 1024),
            "VARIANT": ("scalar", "vec2", "vec4", "vec8"),
            "REDUCER": ("tree", "subgroup"),
            "ITEMS": (4, 8, 16, 32, 64, 128, 256),
            "COLUMNS": (1, 2, 4, 8, 16, 32, 64),
        }

    def axes(self, rank: int, attrs: Mapping[str, Any]) -> Axes:
        attrs = self.with_defaults(attrs)
        listed = attrs["axes"]
        if not isinstance(listed, list | tuple):
            raise ValueError(f"axes is {listed!r}; it must be a list")
        axes = sorted(_axis(axis, rank) for axis in listed)
        if len(set(axes)) < len(axes):
            raise ValueError(f"axes {listed} names an axis twice")
        return tuple(axes if _flag(attrs, "noop_with_empty_axes") or axes else range(rank))

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        axes, keep = self.axes(len(shapes["x"]), attrs), _flag(self.with_defaults(attrs), "keepdims")
        return tuple(1 if a in axes else size for a, size in enumerate(shapes["x"]) if keep or a not in axes)

    def _call(self, case: Case) -> tuple[Shape, Axes]:
        shape = case.inputs[self.inputs[0]].shape
        return shape, self.axes(len(shape), case.attrs)

    def _elements(self, case: Case) -> int:
        shape, axes = self._call(case)
        return math.prod(shape[axis] for axis in axes)

    def _length_varies(self, case: Case) -> bool:
        span, axes = case.range, self._call(case)[1]
        return span is not None and any(not isinstance(span.shapes[self.inputs[0]][a], int) for a in axes)

    def _shrinks(self, case: Case) -> bool:
        return self._op.shrinks and case.dtype == "float32" and maybe(self._elements(case) > 1)

    def _state_bytes(self, case: Case) -> int:
        return 4 * (self._op.state_floats + self._shrinks(case))

    def _layout(self, case: Case, config: Any) -> tuple[Walk, Share] | None:
        threads, columns = config["WORKGROUP_SIZE"], config["COLUMNS"]
        call = (*self._call(case), VARIANT_WIDTHS[config["VARIANT"]])
        route = (folded_walk(*call) if columns > 1 else None) or walk(*call)
        # Softmax cannot store part of a vector without racing the next row.
        if route is None or (route.ragged_row and self.normalises) or columns > threads:
            return None
        sharing = {"items": config["ITEMS"], "load_bytes": route.width * _element_bytes(case)}
        return route, share(route.units, route.length, threads=threads, columns=columns, **sharing)

    def default(self, case: Case) -> Config:
        config: dict[str, Value] = {"WORKGROUP_SIZE": 256, "REDUCER": "tree", "ITEMS": 32, "COLUMNS": 1}
        for variant in ("vec4", "scalar"):
            if layout := self._layout(over_range(case), config | {"VARIANT": variant}):
                columns = 1 if layout[0].row else columns_for(layout[0], 16)
                return config | {"VARIANT": variant, "COLUMNS": columns}
        raise AssertionError("scalar loads suit every shape")

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if config["ITEMS"] > MAX_ITEMS or (
            config["VARIANT"] in ("vec8", "held8") and case.dtype != "float16"
        ):
            return False
        if (layout := self._layout(case, config)) is None:
            return False
        route, first = layout
        # Rows side by side get fewer lanes each, as the shorter ones of a range need.
        side_by_side = 1 if route.row else largest(route.units)
        if config["COLUMNS"] >= 2 * side_by_side and not self._length_varies(case):
            return False
        # vec2 is for the columns that vec4 cannot take.
        if route.width == 2 and (route.row or self._layout(case, {**config, "VARIANT": "vec4"})):
            return False
        if config["REDUCER"] == "subgroup" and not (route.row and first.suits_subgroups):
            return False
        return (
            route.row
            or always(first.splits * route.fold == 1)
            or self._split_pays(case, route, first)
            or config == self.default(case)
        )

    def _split_pays(self, case: Case, route: Walk, first: Share) -> bool:
        """Column splits that read slivers of a cache line, or write much of what they read, never win."""
        element_bytes = _element_bytes(case)
        wide = (
            first.slots == largest(route.units) or first.slots * route.width * element_bytes >= MIN_RUN_BYTES
        )
        partial_bytes = self._state_bytes(case) * maybe(first.splits > 1)
        return wide and first.span * element_bytes >= MIN_READ_PER_PARTIAL * partial_bytes

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if not case.range:
            return True
        if (config["WORKGROUP_SIZE"], config["ITEMS"]) not in LOOPING:
            return False
        whole, variants = over_range(case), ("vec8", "vec4", "scalar")[case.dtype != "float16" :]
        widest, _ = next(filter(None, (self._layout(whole, {**config, "VARIANT": one}) for one in variants)))
        return VARIANT_WIDTHS[config["VARIANT"]] == widest.width and loops_well(widest, config)

    def promising(self, case: Case, config: Any) -> bool:
        """Where the default fills a GPU, a guess must too, in runs as wide and with no further pass."""
        case = over_range(case)
        layout, default = self._layout(case, config), self._layout(case, self.default(case))
        assert layout is not None and default is not None
        (route, first), (plain_route, plain) = layout, default
        if route.fold > 1 or first.launched < min(plain.launched, ENOUGH_THREADS):
            return False
        if plain.launched < ENOUGH_THREADS:
            return bool(first.splits == 1 or plain.splits > 1 or plain.launched < ENOUGH_THREADS // 8)
        no_worse = route.width >= plain_route.width and (first.splits == 1 or plain.splits > 1)
        return bool(no_worse) and (route.row or first.slots >= plain.slots)

    def geometry(self, case: Case) -> tuple[int, ...]:
        route = walk(*self._call(case), 1)
        assert route is not None
        inner = 1 if route.row or not route.kept else route.kept[-1].size
        return case.size_bytes, case.size_bytes, route.length, min(inner, 256), 1 if route.row else 1024

    def plan(self, case: Case, config: Any) -> Plan:
        layout = self._layout(case, config)
        assert layout is not None
        (route, first), holds = layout, config["VARIANT"] in HELD_WIDTHS
        step = partial(
            reducing,
            self._op,
            names=(self.inputs[0], self.output),
            dtype=case.dtype,
            elements=self._elements(case),
            shrinks=self._shrinks(case),
            subgroups=config["REDUCER"] == "subgroup",
            holds=holds,
            guesses=self._op.guesses and case.dtype == "float16",
        )
        last = "normalised" if self.normalises else "result"
        if holds or always(first.splits * route.fold == 1):
            return Plan.of(case, [step(route, first, "input", last, partials=1)])
        second = layout if self.normalises else merging(route, first.splits, MERGE_MAX_THREADS)
        passes = [
            step(route, first, "input", "partials", partials=first.splits),
            step(*second, "partials", last, partials=first.splits * route.fold),
        ]
        return Plan.of(case, passes, {"partials": route.results * first.splits * self._state_bytes(case)})

    def reference(self, case: Case, inputs: Arrays) -> Array:
        op = self._op.integers if self._op.integers and case.dtype == "int32" else self._op
        return op.reference(inputs[self.inputs[0]], self._call(case)[1]).reshape(case.output.shape)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance:
        if not case.output.is_float:
            return Tolerance()
        return self._op.tolerance(inputs[self.inputs[0]], self._call(case)[1])

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        name, hard_rows = self.inputs[0], self._op.hard_rows if case.output.is_float else INTEGERS
        for number, x in enumerate(planted(inputs[name], self._call(case)[1], hard_rows), 1):
            yield f"planted rows {number}", {name: x}


class Softmax(Reduce):
    inputs = ("input",)
    output = "output"
    aliases: Mapping[str, str] = {"x": "input", "y": "output"}
    attributes = ("axis",)
    defaults: Mapping[str, Any] = {"axis": -1}
    host_inputs = ()
    normalises = True

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.tunables = {**self.tunables, "VARIANT": (*self.tunables["VARIANT"], *HELD_WIDTHS)}

    def _layout(self, case: Case, config: Any) -> tuple[Walk, Share] | None:
        if (width := HELD_WIDTHS.get(config["VARIANT"])) is None:
            return super()._layout(case, config)
        threads, items, columns = config["WORKGROUP_SIZE"], config["ITEMS"], config["COLUMNS"]
        route = held_walk(*self._call(case), width)
        if route is None or columns > threads or items * width > MAX_HELD:
            return None
        sharing = {"threads": threads, "items": items, "columns": columns}
        if route.row and self._length_varies(case):
            part = held_share(route.units, route.length, **sharing)
            return (route, part) if part else None
        part = share(route.units, route.length, **sharing)
        return (route, part) if part.splits <= (MAX_HELD_SPLITS if route.row else 1) else None

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if config["VARIANT"] not in HELD_WIDTHS:
            return super().shortlisted(case, config, capabilities)
        if case.range:
            layout = self._layout(over_range(case), config)
            return layout is not None and holds_well(*layout, config, self._elements(case))
        layout = self._layout(case, config)
        assert layout is not None
        route, part = layout
        if not route.row:
            return part.lanes == 1 and config["COLUMNS"] == 1
        # Ragged vectors are stored element by element, which not every compiler joins up again.
        widths = (16 // _element_bytes(case), 1 if route.ragged_row else None)
        return route.width in widths and config["ITEMS"] * route.width >= MIN_HELD and part.slots == 1

    def promising(self, case: Case, config: Any) -> bool:
        """Whether holding pays turns on the row's exact length."""
        return config["VARIANT"] not in HELD_WIDTHS and super().promising(case, config)

    def axes(self, rank: int, attrs: Mapping[str, Any]) -> Axes:
        return (_axis(self.with_defaults(attrs)["axis"], rank),)

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Shape:
        self.axes(len(shapes["input"]), attrs)
        return shapes["input"]


KERNELS = [*map(Reduce, OPS), Softmax(SOFTMAX)]
