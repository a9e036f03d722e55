"""One description of a call, which both ops share."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tuner.kernel import Array, Shape, ceil_div, maybe

CHUNK = 8
"""The elements of a head that a thread loads at once."""


@dataclass(frozen=True)
class View:
    """Where the vector of each batch, head and position lies in a tensor. Strides are in elements."""

    tensor: str
    shape: tuple[int, int, int, int]
    """Batches, heads, positions and the size of a head."""
    strides: tuple[int, int, int]
    start: int = 0

    @classmethod
    def by_position(cls, tensor: str, shape: Shape, heads: int, size: int, start: int = 0) -> "View":
        """Of [batch, positions, hidden], from element `start` of the last axis on."""
        batch, positions, hidden = shape
        return cls(tensor, (batch, heads, positions, size), (positions * hidden, size, hidden), start)

    @classmethod
    def by_head(cls, tensor: str, shape: Shape) -> "View":
        batch, heads, positions, size = shape
        return cls(
            tensor, (batch, heads, positions, size), (heads * positions * size, positions * size, size)
        )

    @classmethod
    def packed(cls, tensor: str, shape: Shape) -> tuple["View", ...]:
        """One for each part of [batch, positions, heads, parts, size]."""
        batch, positions, heads, parts, size = shape
        strides = (positions * heads * parts * size, parts * size, heads * parts * size)
        return tuple(cls(tensor, (batch, heads, positions, size), strides, i * size) for i in range(parts))

    @property
    def positions(self) -> int:
        return self.shape[2]

    @property
    def size(self) -> int:
        return self.shape[3]

    @property
    def chunks(self) -> int:
        return ceil_div(self.size, CHUNK)

    def of(self, array: Array) -> Array:
        """It shares the memory of a contiguous array."""
        strides = [stride * array.itemsize for stride in (*self.strides, 1)]
        return np.lib.stride_tricks.as_strided(array.ravel()[self.start :], self.shape, strides)


Pair = tuple[View, View]
"""Keys and values."""


@dataclass(frozen=True)
class Problem:
    query: View
    key: View
    value: View
    scale: float
    past: Pair | None = None
    """The cache before the call."""
    present: Pair | None = None
    """The cache after it, which may be `past` itself."""
    limited: bool = False
    """Whether `seqlens_k` says how many of the keys are in use."""
    causal: bool = False
    window: int = 0
    """How many keys a query sees, its own among them. Zero is all."""
    softcap: float = 0.0
    rotary: int = 0
    """How many elements of each query and key are rotated."""
    interleaved: bool = False
    biased: tuple[str, ...] = ()
    """Which of query, key and value get their part of `bias`."""
    mask: Literal["lengths", "keys", "pairs"] | None = None
    mask_value: float = 0.0
    bias_shape: Shape | None = None
    """That of `attention_bias`."""

    @property
    def batch(self) -> int:
        return self.query.shape[0]

    @property
    def heads(self) -> int:
        return self.query.shape[1]

    @property
    def kv_heads(self) -> int:
        return self.key.shape[1]

    @property
    def group(self) -> int:
        """The query heads that share one head of keys and values."""
        return self.heads // self.kv_heads

    @property
    def queries(self) -> int:
        return self.query.positions

    @property
    def rows(self) -> int:
        """The queries that meet the same keys: by position, and then by head of the group."""
        return self.queries * self.group

    @property
    def capacity(self) -> int:
        """The most keys that a query can see."""
        return (self.present[0] if self.present else self.key).positions

    @property
    def least_length(self) -> int:
        return self.capacity if not self.limited else self.queries if self.causal else 1

    @property
    def most_past(self) -> int:
        return self.capacity - (self.queries if self.causal else self.key.positions)

    @property
    def in_place(self) -> bool:
        return self.past is not None and self.past == self.present

    @property
    def moves_past(self) -> bool:
        return self.past is not None and not self.in_place

    @property
    def length_varies(self) -> bool:
        return maybe(self.least_length < self.capacity)

    @property
    def past_varies(self) -> bool:
        return self.causal and self.length_varies

    @property
    def additive(self) -> bool:
        """Whether something is added to the scores. It may be as low as the lowest float."""
        return bool(self.mask or self.bias_shape)

    def bias_start(self, part: str) -> int:
        return ("query", "key", "value").index(part) * self.heads * self.query.size

    def lengths(self, seqlens_k: Array | None) -> Array:
        """For each batch, the keys in use."""
        if seqlens_k is None:
            return np.full(self.batch, self.capacity)
        return np.asarray(np.clip(seqlens_k.ravel().astype(np.int64) + 1, self.least_length, self.capacity))

    def total_length(self, lengths: Array) -> int:
        """`total_sequence_length`, from which ONNX Runtime takes the length of a cache that grows."""
        return self.capacity if self.moves_past else int(lengths.max())

    def pasts(self, lengths: Array) -> Array:
        """For each batch, the keys that come before the new ones, or before the first query's own."""
        return lengths - self.queries if self.causal else np.full(self.batch, self.most_past)

    def key_range(self, first: int, last: int, length: int) -> tuple[int, int]:
        """The keys that any query between these two positions sees."""
        start = max(0, first + 1 - self.window) if self.window else 0
        return start, last + 1 if self.causal else length
