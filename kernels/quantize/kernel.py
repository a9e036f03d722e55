"""DynamicQuantizeLinear: a tensor as uint8, with the scale and zero point that its own range calls for."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import (
    FLOAT_BYTES,
    VARIANT_WIDTHS,
    Array,
    Arrays,
    Capabilities,
    Case,
    Config,
    Kernel,
    Plan,
    Shape,
    Templates,
    Tolerance,
    Unsupported,
    ceil_div,
    largest,
    make_pass,
)

TEMPLATES = Templates(__file__)
LEVELS = np.float32(255)
# A narrower range counts as empty. Subnormals, which a device may flush, would decide its result.
LEAST_RANGE = 2.0**-100
# So that the range is a finite f32.
HIGHEST = 1e38
LOADS = 4
DEFAULT_GROUPS = 512
# Up to about the first, a lone workgroup costs less than a second pass. It is tried up to the other.
FEW_ROUNDS, MOST_ROUNDS_ALONE = 4, 16
# The workgroup sizes and counts that a range's study tries in two passes.
RANGED = {(128, 512), (256, 256), (256, 512), (256, 1024)}
# A prime, so that the hard data does not repeat with a workgroup's.
PERIOD = 4093


def _rounds(case: Case, config: Any) -> int:
    """In each, a workgroup's threads make their loads together."""
    return ceil_div(
        case.inputs["x"].count, VARIANT_WIDTHS[config["VARIANT"]] * config["WORKGROUP_SIZE"] * LOADS
    )


def _between(like: Array, cycle: Array, extremes: Mapping[int, float]) -> Array:
    """`cycle` over and over, but for the lowest and the highest value, each in only one place."""
    values = np.resize(cycle.astype(like.dtype), like.size)
    values[list(extremes)] = list(extremes.values())
    return values


class DynamicQuantizeLinear(Kernel):
    op = "DynamicQuantizeLinear"
    inputs = ("x",)
    outputs = ("y", "y_scale", "y_zero_point")
    domain = {"x": (-HIGHEST, HIGHEST)}  # noqa: RUF012
    default_hard_inputs = False
    tunables = {  # noqa: RUF012
        "WORKGROUP_SIZE": (128, 256, 512, 1024),
        "VARIANT": ("vec4", "vec8"),
        "GROUPS": (1, 64, 256, 512, 1024, 2048),
    }

    def output_dtypes(self, inputs: Mapping[str, str], attrs: Mapping[str, Any]) -> dict[str, str]:
        if inputs["x"] not in FLOAT_BYTES:
            raise Unsupported(f"x is {inputs['x']}; it must be float32 or float16")
        return {"y": "uint8", "y_scale": "float32", "y_zero_point": "uint8"}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> dict[str, Shape]:
        if 0 in shapes["x"]:
            raise Unsupported("x is empty, so it has no range")
        return {"y": shapes["x"], "y_scale": (), "y_zero_point": ()}

    def default(self, case: Case) -> Config:
        config: Config = {"WORKGROUP_SIZE": 256, "VARIANT": "vec4"}
        return {**config, "GROUPS": 1 if _rounds(case, config) <= FEW_ROUNDS else DEFAULT_GROUPS}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        if config["VARIANT"] == "vec8" and case.inputs["x"].dtype != "float16":
            return False
        groups, rounds = config["GROUPS"], _rounds(case, config)
        if groups == 1:
            return rounds <= MOST_ROUNDS_ALONE
        return bool(groups <= DEFAULT_GROUPS or groups < 2 * largest(rounds))

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        threads, groups = config["WORKGROUP_SIZE"], config["GROUPS"]
        return not case.range or (threads in (256, 1024) if groups == 1 else (threads, groups) in RANGED)

    def promising(self, case: Case, config: Any) -> bool:
        rounds = _rounds(case, config)
        return bool(config["GROUPS"] >= min(DEFAULT_GROUPS, ceil_div(rounds, FEW_ROUNDS)))

    def plan(self, case: Case, config: Any) -> Plan:
        x, width, rounds = case.inputs["x"], VARIANT_WIDTHS[config["VARIANT"]], _rounds(case, config)
        turns = ceil_div(rounds, config["GROUPS"])
        groups = 1 if config["GROUPS"] == 1 else ceil_div(rounds, turns)
        most_groups = groups if isinstance(groups, int) else min(config["GROUPS"], largest(rounds))
        passes = [
            TEMPLATES.render(
                "quantize.wgsl.jinja",
                stage=stage,
                dtype=x.dtype,
                count=x.count,
                width=width,
                vectors=ceil_div(x.count, width),
                groups=groups,
                most_groups=most_groups,
                turns=turns,
                loads=LOADS,
                least_range=LEAST_RANGE.hex(),
                **config,
            )
            for stage in (["both"] if most_groups == 1 else ["range", "quantize"])
        ]
        scratch = {"ranges": 8 * most_groups} if most_groups > 1 else {}
        return Plan.of(case, [make_pass(wgsl, (groups,)) for wgsl in passes], scratch)

    def reference(self, case: Case, inputs: Arrays) -> Arrays:
        """In f32, as ONNX has it: each rounding on the way can move an element to the next level."""
        x = inputs["x"].astype(np.float32)
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.float32(1) if high - low < LEAST_RANGE else (high - low) / LEVELS
        zero_point = np.clip(np.rint(-low / scale), 0, LEVELS)
        y = np.clip(np.rint(x / scale) + zero_point, 0, LEVELS)
        return {
            "y": y.astype(np.uint8),
            "y_scale": np.array(scale),
            "y_zero_point": zero_point.astype(np.uint8),
        }

    def tolerance(self, case: Case, inputs: Arrays, expected: Arrays) -> dict[str, Tolerance]:
        return dict.fromkeys(self.outputs, Tolerance())

    def hard_inputs(self, case: Case, inputs: Arrays) -> Iterable[tuple[str, Arrays]]:
        x, random = inputs["x"], np.random.default_rng(0)
        last, middle = x.size - 1, x.size // 2
        halves, shares = random.integers(0, 254, PERIOD) + 0.5, random.uniform(0.1, 0.9, PERIOD)
        yield "zeros", {"x": _between(x, np.array([0.0, -0.0]), {})}
        # The scale is 1/4, and the zero point is a tie too. The highest value rounds up to 256.
        yield "ties", {"x": _between(x, (halves - 127) / 4, {0: -127.5 / 4, last: 127.5 / 4})}
        # With a scale that is no power of two, only a correctly rounded division gets these right.
        near = (halves - 99) * (np.float32(11) / LEVELS) * (1 + random.integers(-2, 3, PERIOD) * 2.0**-24)
        yield "near ties", {"x": _between(x, np.clip(near, -4.2, 6.7), {middle: 6.75, last: -4.25})}
        huge, tiny = (HIGHEST / 2, 2.0**-90) if x.dtype == np.float32 else (65504, 2.0**-10)
        yield "huge positive values", {"x": _between(x, huge * shares, {0: huge})}
        yield "tiny negative values", {"x": _between(x, -tiny * shares, {last * 2 // 3: -tiny})}


KERNELS = [DynamicQuantizeLinear()]
