"""Kernels as a user would write them, with the default tolerance and hard inputs.

Each value of FORM is a sound way to compute the op, and must be accepted.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.kernel import Array, OnePass, ceil_div
from tuner.model.case import Case

THREADS = 64


def by_element(case: Case) -> int:
    return ceil_div(case.output.count, THREADS)


def by_vector(case: Case) -> int:
    return ceil_div(case.output.count, 4 * THREADS)


def group_a_row(case: Case) -> int:
    return case.inputs["x"].shape[0]


def thread_a_row(case: Case) -> int:
    return ceil_div(group_a_row(case), THREADS)


def by_tile(case: Case) -> tuple[int, ...]:
    return tuple(ceil_div(size, 8) for size in reversed(case.output.shape))


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def layer_norm(x: Array, scale: Array) -> Array:
    return np.asarray((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale)


def gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def plain(op: str, shader: str, reference: Callable[..., Array], forms: Mapping[str, Any]) -> OnePass:
    """`forms` gives each form's dispatch."""
    return OnePass(
        op=op,
        shader=f"{shader}.wgsl.jinja",
        tunables={"FORM": list(forms)},
        dispatch=lambda case, config: forms[config["FORM"]](case),
        reference=reference,
    )


KERNELS = [
    plain(
        "ScaleAdd",
        "scale_add",
        lambda x, b: 2.5 * x + b,
        dict.fromkeys(("guard", "load_first", "overlap"), by_element)
        | dict.fromkeys(("stride", "vec4"), by_vector),
    ),
    plain("TanhGelu", "map", gelu, dict.fromkeys(("tanh", "sigmoid"), by_element)),
    plain("Quantize", "map", lambda x: np.clip(np.rint(x / 0.03), -127, 127), {"round": by_element}),
    plain("Wave", "map", lambda x: x * np.sin(x), {"sin": by_element}),
    plain(
        "RowSum",
        "row_sum",
        lambda x: x.sum(1),
        dict.fromkeys(("forward", "backward", "kahan", "four_sums"), thread_a_row)
        | dict.fromkeys(("tree", "subgroup"), group_a_row),
    ),
    plain(
        "MeanSquare", "mean_square", lambda x: (x * x).mean(1), {"serial": thread_a_row, "tree": group_a_row}
    ),
    plain("RowMax", "row_max", lambda x: x.max(1), {"serial": thread_a_row, "tree": group_a_row}),
    plain(
        "PrefixSum",
        "prefix_sum",
        lambda x: x.cumsum(1),
        {"serial": thread_a_row, "scan": group_a_row, "chunks": group_a_row},
    ),
    plain(
        "RowSoftmax",
        "softmax",
        softmax,
        {"three_passes": thread_a_row, "online": thread_a_row, "tree": group_a_row},
    ),
    plain(
        "LayerNorm",
        "layer_norm",
        layer_norm,
        {"two_passes": group_a_row, "moments": group_a_row, "welford": thread_a_row},
    ),
    plain("Product", "product", lambda a, b: a @ b, dict.fromkeys(("direct", "tiled"), by_tile)),
    plain(
        "Filter",
        "filter",
        lambda x, w: np.correlate(x, w, "same"),
        dict.fromkeys(("branch", "select", "halo"), by_element),
    ),
    plain("Flip", "flip", lambda x: x.T, dict.fromkeys(("direct", "tiled"), by_tile)),
]
