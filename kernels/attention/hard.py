"""Inputs on which attention goes wrong. Averages of random values hide a lost key; these do not."""

import math
from collections.abc import Iterator

import numpy as np

from tuner.kernel import Array, Arrays, borders

from .problem import Problem

# Vectors repeat after so many, which makes them cheap to draw and to send. No tile is a multiple of it.
PERIOD = 251


def hard_sets(problem: Problem, inputs: Arrays) -> Iterator[tuple[str, Arrays]]:
    fills = {
        "even weights, with values at the borders": _even,
        "large scores, with masked rows": _large,
        "a maximum that keeps rising": _rising,
    }
    if problem.length_varies:
        fills["the shortest cache"] = lambda made: made.set_lengths(0)
    for seed, (name, fill) in enumerate(fills.items()):
        made = _Set(problem, inputs, seed)
        fill(made)
        yield name, made.finished()


class _Set:
    """Queries, and keys and values by their position in the whole sequence."""

    def __init__(self, problem: Problem, inputs: Arrays, seed: int) -> None:
        self.problem, self.random = problem, np.random.default_rng(seed)
        self.inputs = {name: x.copy() for name, x in inputs.items()}
        self.query = self.signs((*problem.query.shape[:3], problem.query.size))
        lead = (problem.batch, problem.kv_heads, problem.capacity)
        self.key, self.value = self.signs((*lead, problem.key.size)), self.signs((*lead, problem.value.size))

    def signs(self, shape: tuple[int, ...]) -> Array:
        period = self.random.choice(np.array([-1, 1], np.float32), (PERIOD, shape[-1]))
        return np.resize(period, math.prod(shape)).reshape(shape)

    def set_lengths(self, *shares: float) -> None:
        """How full each batch's cache is, from as short as it can be to no room left."""
        if self.problem.limited:
            least, most = self.problem.least_length, self.problem.capacity
            lengths = np.resize([least + int(share * (most - least)) for share in shares], self.problem.batch)
            self.inputs["seqlens_k"].flat[:] = lengths - 1
            self.inputs["total_sequence_length"].flat[:] = self.problem.total_length(lengths)

    def set_mask(self, *lengths: int, from_end: bool = False) -> None:
        """How many keys each row keeps, in turn."""
        if (mask := self.inputs.get("key_padding_mask")) is None:
            return
        if self.problem.mask == "lengths":
            mask[: self.problem.batch] = np.resize(lengths, self.problem.batch)
        else:
            keys = np.arange(self.problem.capacity)[:: -1 if from_end else 1]
            mask[...] = keys < np.resize(lengths, (*mask.shape[:-1], 1))

    def finished(self) -> Arrays:
        problem, inputs = self.problem, self.inputs
        problem.query.of(inputs["query"])[...] = self.query
        lengths = problem.lengths(inputs.get("seqlens_k"))
        for side, (view, whole) in enumerate(((problem.key, self.key), (problem.value, self.value))):
            for batch, past in enumerate(problem.pasts(lengths) if problem.past else [0] * problem.batch):
                whole[batch, :, lengths[batch] :] = np.nan
                view.of(inputs[view.tensor])[batch] = whole[batch, :, past : past + view.positions]
                if problem.past:
                    cache = inputs[problem.past[side].tensor][batch]
                    cache[:, :past], cache[:, past:] = whole[batch, :, :past], np.nan
        return inputs


def _even(made: _Set) -> None:
    """Every key counts the same, far below zero. Each column of the values is zero but for a few keys."""
    problem = made.problem
    made.key[...] = 1
    made.query[...] = -np.sign(problem.scale) * _size_for(problem, 128)
    made.value[...] = 0
    keys = np.arange(problem.capacity)
    made.value[:, :, keys, keys % problem.value.size] = made.signs((*made.value.shape[:3], 1))[..., 0]
    made.value[:, :, borders(problem.capacity), 0] = 1024
    # Only a sequence that is longer than the window shows where the window ends.
    made.set_lengths(1 if problem.window else 0.6, 0, 1)
    made.set_mask(problem.capacity - 1, 1, problem.capacity // 2 + 1)
    if problem.bias_shape:
        made.inputs["attention_bias"][...] = 0
        made.inputs["attention_bias"][..., 1::3] = -np.inf


def _large(made: _Set) -> None:
    """A few keys take all the weight, and exp overflows unless the peak follows them."""
    problem = made.problem
    made.query *= _size_for(problem, 32 * problem.query.size**0.5)
    made.set_lengths(0.9, 1, 0.3)
    made.set_mask(0, 1, problem.capacity, from_end=True)
    if problem.bias_shape:
        bias = made.inputs["attention_bias"]
        bias[..., ::3, :] = bias[..., 1::3, :-1] = np.finfo(bias.dtype).min


def _rising(made: _Set) -> None:
    """Scores climb by 64 from the first key to the last, in every other row, and fall in the rest."""
    problem = made.problem
    ramp = np.linspace(-1, 1, problem.capacity)
    made.key[..., -1] = ramp * 32
    made.query[..., -1] = _size_for(problem, problem.query.size)
    made.query[:, :, 1::2, -1] *= -1
    made.set_lengths(1, 0.5)
    made.set_mask(problem.capacity // 3 + 1, problem.capacity, from_end=True)


def _size_for(problem: Problem, score: float) -> float:
    """The elements of a query that has this score with a key of ones, as far as f16 holds them."""
    return min(score / (abs(problem.scale) * problem.query.size), 1024)
