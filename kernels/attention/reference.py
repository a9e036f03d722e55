"""Attention in NumPy, a block of rows at a time, and how far a shader may be from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tuner.kernel import Array, Arrays, ceil_div, in_threads

from .problem import Problem

# The scores of one block. They stay in a core's cache.
BLOCK_SCORES = 1 << 19
LOWEST_SCORE = -60.0
F32_ULP, F16_ULP = 2.0**-23, 2.0**-10


@dataclass(frozen=True)
class Operands:
    """By batch, head and position, with biases and rotations applied and the new keys in the cache."""

    problem: Problem
    inputs: Arrays
    query: Array
    key: Array
    value: Array
    lengths: Array
    pasts: Array

    @classmethod
    def of(cls, problem: Problem, inputs: Arrays, dtype: str) -> "Operands":
        lengths = problem.lengths(inputs.get("seqlens_k"))
        pasts, parts = problem.pasts(lengths), []
        for part, view in (("query", problem.query), ("key", problem.key), ("value", problem.value)):
            x = view.of(inputs[view.tensor])
            if part in problem.biased:
                bias = inputs["bias"][problem.bias_start(part) :]
                x = x + bias[: problem.heads * view.size].reshape(problem.heads, 1, view.size)
            if problem.rotary and part != "value":
                x = _rotated(problem, inputs, x, pasts)
            parts.append(x)
        for side, view in enumerate(problem.present or ()):
            cache = np.zeros(view.shape)
            if problem.past:
                cache[:, :, : problem.past[side].positions] = inputs[problem.past[side].tensor]
            for batch, past in enumerate(pasts):
                if not problem.in_place:
                    cache[batch, :, past:] = 0
                cache[batch, :, past : past + problem.key.positions] = parts[side + 1][batch].astype(dtype)
            parts[side + 1] = cache
        return cls(problem, inputs, parts[0], parts[1], parts[2], lengths, pasts)


def _rotated(problem: Problem, inputs: Arrays, x: Array, pasts: Array) -> Array:
    positions = pasts[:, None, None] + np.arange(problem.queries)
    cos, sin = (inputs[name].take(positions, axis=0, mode="clip") for name in ("cos_cache", "sin_cache"))
    size = problem.rotary
    first, second = (
        (np.s_[..., :size:2], np.s_[..., 1:size:2])
        if problem.interleaved
        else (np.s_[..., : size // 2], np.s_[..., size // 2 : size])
    )
    turned = x.copy()
    turned[first], turned[second] = x[first] * cos - x[second] * sin, x[second] * cos + x[first] * sin
    return turned


@dataclass(frozen=True)
class Block:
    """Some queries of one batch, as [heads of the keys, heads of a group, positions, ...]."""

    query: Array
    key: Array
    """It has an axis of one for the heads of a group; likewise `value`."""
    value: Array
    weights: Array
    """Each row's largest is 1."""
    peaks: Array

    def average(self, values: Array) -> Array:
        return np.asarray(_products(self.weights, values) / self.weights.sum(axis=-1, keepdims=True))


def _products(rows: Array, shared: Array) -> Array:
    """One product for each group of heads, which is faster than one for each head."""
    flat = rows.reshape(len(rows), 1, -1, rows.shape[-1])
    return np.asarray(flat @ shared).reshape(*rows.shape[:3], -1)


def _block(operands: Operands, batch: int, heads: slice, queries: slice, precision: str) -> Block:
    problem, inputs = operands.problem, operands.inputs
    positions = operands.pasts[batch] + np.arange(problem.queries)[queries, None]
    start, end = problem.key_range(positions.min(), positions.max(), operands.lengths[batch])
    grouped = (problem.kv_heads, problem.group)
    query = operands.query[batch].reshape(*grouped, problem.queries, -1)[heads, :, queries]
    query = (query * problem.scale).astype(precision)
    key, value = (
        x[batch, heads, None, start:end].astype(precision, copy=False) for x in (operands.key, operands.value)
    )
    scores = _products(query, key.swapaxes(-1, -2))
    keys = np.arange(start, end)
    if problem.softcap:
        scores = problem.softcap * np.tanh(scores / problem.softcap)
    if problem.bias_shape:
        bias = inputs["attention_bias"][batch % problem.bias_shape[0]]
        scores += bias[heads if len(bias) > 1 else slice(None), None, queries, start:end]
    if problem.mask:
        mask = inputs["key_padding_mask"][batch]
        mask = mask[queries] if problem.mask == "pairs" else mask
        scores += problem.mask_value * (
            keys >= mask if problem.mask == "lengths" else mask[..., start:end] <= 0
        )
    if problem.causal:
        hidden = (keys > positions) | (keys <= positions - problem.window if problem.window else False)
        np.copyto(scores, -np.inf, where=hidden)
    peaks = scores.max(axis=-1, keepdims=True)
    scores -= peaks
    if precision == "float32":
        # Subnormal weights are very slow on some processors, and a bound may be a little higher.
        np.maximum(scores, LOWEST_SCORE, out=scores)
    return Block(query, key, value, np.exp(scores, out=scores), peaks)


def _by_blocks(operands: Operands, precision: str, result: Callable[[Block], Array]) -> Array:
    """An array of the output's shape."""
    problem = operands.problem
    shape = (problem.batch, problem.queries, problem.kv_heads, problem.group, problem.value.size)
    output = np.empty(shape, precision)
    step = max(1, BLOCK_SCORES // (problem.capacity * problem.group))
    # Short sequences take several heads at once, since each block costs as much as thousands of scores.
    together = max(1, step // problem.queries)

    def fill(place: tuple[int, ...]) -> None:
        batch, team, number = place
        heads = slice(team * together, (team + 1) * together)
        queries = slice(number * step, (number + 1) * step)
        block = _block(operands, batch, heads, queries, precision)
        output[batch, queries, heads] = np.moveaxis(result(block), 2, 0)

    counts = problem.batch, ceil_div(problem.kv_heads, together), ceil_div(problem.queries, step)
    in_threads(fill, np.ndindex(counts))
    return output.reshape(problem.batch, problem.queries, -1)


def attend(operands: Operands) -> Array:
    return _by_blocks(operands, "float64", lambda block: block.average(block.value))


def output_bound(operands: Operands, dtype: str) -> Array:
    """What the weights and their sum may be off by, times the weighted mean of the values' magnitudes."""
    problem, half = operands.problem, dtype == "float16"
    # Matrix units take f16, so a query that was rotated or biased is rounded again, and so are the weights.
    rounded = half and bool(problem.rotary or problem.biased)
    product_error = (problem.query.size**0.5 / 2 + 2) * F32_ULP + rounded * F16_ULP / 2

    def bound(block: Block) -> Array:
        queries, keys = (np.linalg.norm(x, axis=-1, keepdims=True) for x in (block.query, block.key))
        products = queries * keys.max(axis=-2, keepdims=True)
        scores = products * product_error + (2 * np.abs(block.peaks) + 4 * problem.softcap) * F32_ULP
        share = scores + (keys.shape[-2] / 8 + 16) * F32_ULP + half * F16_ULP
        magnitudes = np.abs(block.value)
        # Where a weight is too small for the format, its term is lost.
        lost = magnitudes.sum(axis=-2, keepdims=True) * (2.0**-30 if half else 2.0**-100)
        bounds = np.fmin(share * block.average(magnitudes) + lost, 2 * magnitudes.max(axis=-2, keepdims=True))
        return np.asarray(np.nan_to_num(bounds, copy=False))

    bounds = _by_blocks(operands, "float32", bound)
    if "value" in problem.biased:
        # The bias may be added after the values are averaged, and cancel them.
        bias = np.abs(operands.inputs["bias"][problem.bias_start("value") :])
        bounds += bias * ((problem.capacity / 8 + 16) * F32_ULP + half * F16_ULP)
    return np.asarray(bounds)


def cache_bound(operands: Operands, part: str, dtype: str) -> Array | float:
    """Zero for what is only copied. A rotation may cancel, so its error goes by the whole vector."""
    problem, cache = operands.problem, operands.key if part == "key" else operands.value
    if part not in problem.biased and not (problem.rotary and part == "key"):
        return 0.0
    bounds = np.zeros((*cache.shape[:3], 1))
    for batch, past in enumerate(operands.pasts):
        new = np.s_[batch, :, past : past + problem.key.positions]
        bounds[new] = np.abs(cache[new]).max(axis=-1, keepdims=True) * 4 * F32_ULP
    return np.nan_to_num(bounds)
