"""LayerNormalization and its kin. A row is read once and held in registers, unless it is too long."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tuner.kernel import (
    VARIANT_WIDTHS,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    ImportHints,
    Kernel,
    Pass,
    Plan,
    Shape,
    Templates,
    Tolerance,
    Unsupported,
    ceil_div,
    grid_for,
    make_pass,
    most,
)

from .answers import Answers
from .layout import Operand, Share, operand, power_of_two, share
from .ops import OPS, OPTIONAL, STATISTICS, TERMS, Op
from .rows import extremes, planted

TEMPLATES = Templates(__file__)
FLOAT = 1
"""ONNX's number for float32, as `stash_type` gives it."""
MAX_BUFFERS = 8
# Elements in a thread's registers. With fewer than FEW the sums across threads dominate, and more than AMPLE
# pay only where they spare a pass.
FEW_HELD, USUAL_HELD, AMPLE_HELD, MAX_HELD = 8, 16, 64, 128
PORTABLE_THREADS = 256
# A row of up to this many loads is never worth a second pass.
SHORT_ROW = 2048
PARTIAL_BYTES = 8


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))


class Norm(Kernel):
    default_hard_inputs = False

    def __init__(self, op: Op) -> None:
        self._op, self.op, self.defaults, self.aliases = op, op.name, op.defaults, op.aliases
        self.inputs, self.outputs, self.attributes = tuple(op.inputs), tuple(op.outputs), tuple(op.defaults)
        self.optional = tuple(name for name, role in {**op.inputs, **op.outputs}.items() if role in OPTIONAL)
        self.on_request = self.outputs[1:]
        self.import_hints = ImportHints(
            ranges={name: (0.5, 1.5) for name, role in op.inputs.items() if role == "scale"}
        )
        self.tunables = {
            "WORKGROUP_SIZE": (64, 128, 256, 512, 1024),
            "VARIANT": ("scalar", "vec2", "vec4", "vec8"),
            "REDUCER": ("tree", "subgroup"),
            "ITEMS": (1, 2, 4, 8, 16, 32, 64),
            "ROWS": (1, 4),
        }

    def _axis(self, shape: Shape, attrs: Mapping[str, Any]) -> int:
        axis = attrs.get("axis", -1)
        if not isinstance(axis, int) or isinstance(axis, bool) or not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis!r} does not exist in a tensor of rank {len(shape)}")
        return axis % len(shape)

    def _epsilon(self, attrs: Mapping[str, Any]) -> float:
        epsilon = self.with_defaults(attrs)["epsilon"]
        if not isinstance(epsilon, int | float) or isinstance(epsilon, bool) or not 0 <= epsilon < 2**127:
            raise ValueError(f"epsilon is {epsilon!r}; it must be a finite number of at least 0")
        return float(epsilon)

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> Mapping[str, str]:
        dtype, *others = dtypes = list(dict.fromkeys(inputs.values()))
        if others or dtype not in ("float32", "float16"):
            raise Unsupported(f"uses {' and '.join(dtypes)}; inputs must be all float32 or all float16")
        if attrs.get("stash_type", FLOAT) != FLOAT:
            raise Unsupported(f"stash_type is {attrs['stash_type']!r}; only {FLOAT}, float32, is supported")
        return {name: "float32" if role in STATISTICS else dtype for name, role in self._op.outputs.items()}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> Mapping[str, Shape]:
        shape = shapes[self.inputs[0]]
        axis = self._axis(shape, attrs)
        self._epsilon(attrs)
        for name, own in shapes.items():
            if not _broadcasts(own, shape):
                raise ValueError(f"{name} has shape {list(own)}, which does not broadcast to {list(shape)}")
        if 0 in shape[axis:]:
            raise Unsupported("the rows to normalise are empty")
        per_row = shape[:axis] + (1,) * (len(shape) - axis)
        return {name: per_row if role in STATISTICS else shape for name, role in self._op.outputs.items()}

    def _call(self, case: Case) -> tuple[Shape, int]:
        shape = case.inputs[self.inputs[0]].shape
        return shape, self._axis(shape, case.attrs)

    def _size(self, case: Case) -> tuple[int, int]:
        """The count of rows, and their length."""
        shape, axis = self._call(case)
        return math.prod(shape[:axis]), math.prod(shape[axis:])

    def _has_named_length(self, case: Case) -> bool:
        row = case.range.shapes[self.inputs[0]][self._call(case)[1] :] if case.range else ()
        return not all(isinstance(size, int) for size in row)

    def _dtype(self, case: Case) -> str:
        return case.inputs[self.inputs[0]].dtype

    def _operands(self, case: Case, variant: str) -> dict[str, Operand]:
        """By role, those that the variant can read."""
        call = (*self._call(case), VARIANT_WIDTHS[variant])
        inputs = self._op.by_role(case.inputs)
        return {role: found for role, tensor in inputs.items() if (found := operand(tensor.shape, *call))}

    def _variants(self, case: Case) -> list[str]:
        """The widest that suits the case, and beside `vec8` also `vec4`."""
        widest_first = ("vec8", "vec4", "vec2", "scalar")[self._dtype(case) == "float32" :]
        widest = next(one for one in widest_first if len(self._operands(case, one)) == len(case.inputs))
        return [widest, "vec4"] if widest == "vec8" else [widest]

    def _share(self, case: Case, config: Any) -> Share:
        rows, length = self._size(case)
        loads = length // VARIANT_WIDTHS[config["VARIANT"]]
        return share(
            most(1, rows),
            loads,
            threads=config["WORKGROUP_SIZE"],
            items=config["ITEMS"],
            together=config["ROWS"],
            subgroups=config["REDUCER"] == "subgroup",
        )

    def default(self, case: Case) -> Config:
        variant, threads = self._variants(case)[0], PORTABLE_THREADS
        width = VARIANT_WIDTHS[variant]
        whole_row = power_of_two(ceil_div(self._size(case)[1], width * threads))
        items = max(USUAL_HELD // width, whole_row if whole_row * width <= AMPLE_HELD else 4)
        return {"WORKGROUP_SIZE": threads, "VARIANT": variant, "REDUCER": "tree", "ITEMS": items, "ROWS": 1}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        threads, together = config["WORKGROUP_SIZE"], config["ROWS"]
        # Rows of a named length may be read one element at a time, so that one template serves them all.
        any_length = self._has_named_length(case)
        reads = (any_length and config["VARIANT"] == "scalar") or config["VARIANT"] in self._variants(case)
        if threads.bit_count() != 1 or threads % together or not reads:
            return False
        part = self._share(case, config)
        if part.held * VARIANT_WIDTHS[config["VARIANT"]] > MAX_HELD:
            return False
        if config["REDUCER"] == "subgroup" and part.lanes == 1:
            return False
        return any_length or part.splits == 1 or part.loads > SHORT_ROW

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        part, threads, together = (
            self._share(case, config),
            int(config["WORKGROUP_SIZE"]),
            int(config["ROWS"]),
        )
        room: int = config["ITEMS"] * VARIANT_WIDTHS[config["VARIANT"]]
        if config["VARIANT"] != self._variants(case)[0] and not (part.splits == 1 and room == 2 * USUAL_HELD):
            return False
        if part.splits > 1:
            return threads == PORTABLE_THREADS and USUAL_HELD <= room <= AMPLE_HELD and together <= part.rows
        if together > 1 or 2 * part.held <= config["ITEMS"]:
            return False
        # A workgroup that serves one row may need any size, and any number of registers.
        if part.lanes == threads:
            return True
        # A range pays for each config at several sizes, and larger workgroups seldom gain a percent.
        most_threads = PORTABLE_THREADS if not case.range else 128 if room <= USUAL_HELD else 64
        return threads <= most_threads and FEW_HELD <= room <= AMPLE_HELD

    def promising(self, case: Case, config: Any) -> bool:
        """A guess takes no more passes than the default, and its threads hold no more than twice as much."""
        part, plain = self._share(case, config), self._share(case, self.default(case))
        return (part.splits == 1 or plain.splits > 1) and part.held <= 2 * plain.held

    def geometry(self, case: Case) -> tuple[int, ...]:
        rows, length = self._size(case)
        return rows, length, length

    def _pass(self, case: Case, config: Any, writes: list[str]) -> Pass:
        part, operands = self._share(case, config), self._operands(case, config["VARIANT"])
        grid = grid_for(part.groups)
        wgsl = TEMPLATES.render(
            "norm.wgsl.jinja",
            dtype=self._dtype(case),
            width=VARIANT_WIDTHS[config["VARIANT"]],
            operands={role: one for role, one in operands.items() if role in TERMS or "y" in writes},
            writes=writes,
            part=part,
            grid=grid,
            centres=self._op.centres,
            epsilon=self._epsilon(case.attrs),
            subgroups=config["REDUCER"] == "subgroup",
        )
        names = self._op.by_role({name: name for name in case.tensors})
        return make_pass(wgsl, grid, buffers=names, needs_zeros=False)

    def plan(self, case: Case, config: Any) -> Plan:
        part, step = self._share(case, config), partial(self._pass, case, config)
        writes, split = sorted(self._op.by_role(case.outputs)), part.is_split
        passes = [step(["partials"])] if split else []
        if len(case.tensors) + split > MAX_BUFFERS:
            passes.append(step([role for role in writes if role in STATISTICS]))
            writes = [role for role in writes if role not in STATISTICS]
        scratch = {"partials": part.rows * part.splits * PARTIAL_BYTES} if split else {}
        return Plan.of(case, [*passes, step(writes)], scratch)

    def _answers(self, case: Case, inputs: Arrays) -> Answers:
        axis, epsilon = self._call(case)[1], self._epsilon(case.attrs)
        return Answers(self._op.by_role(inputs), axis, epsilon, self._op.centres)

    def reference(self, case: Case, inputs: Arrays) -> dict[str, Array]:
        outputs = self._answers(case, inputs).outputs()
        return {name: outputs[self._op.outputs[name]] for name in case.outputs}

    def tolerance(self, case: Case, inputs: Arrays, expected: Any) -> dict[str, Tolerance]:
        tolerances = self._answers(case, inputs).tolerances()
        return {name: tolerances[self._op.outputs[name]] for name in case.outputs}

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        given, names = self._op.by_role(inputs), self._op.by_role({name: name for name in inputs})
        for number, changed in enumerate(planted(given, self._size(case)[1]), 1):
            yield f"planted rows {number}", {names[role]: x for role, x in changed.items()}
        yield "extremes", {names[role]: x for role, x in extremes(given).items()}


KERNELS = list(map(Norm, OPS))
