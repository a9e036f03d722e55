"""Reads each op's shapes and attributes into a Problem.

A malformed call raises ValueError, and one that no shader here computes raises Unsupported.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from tuner.kernel import Shape, Unsupported, always, maybe

from .problem import CHUNK, Pair, Problem, View

Shapes = Mapping[str, Shape]
Attrs = Mapping[str, Any]
# A row of the decoding shader must fit in one workgroup of the default config.
LARGEST_HEAD = 1024
# A capped score is off by a few ULP of the cap, however small the score is.
LEAST_CAP, LARGEST_CAP = 2.0**-12, 2.0**12
# With it and the least cap, what a product is multiplied by stays within f32.
LARGEST_SCALE = 2.0**100
LOWEST_FLOAT = -float.fromhex("0x1.fffffep+127")


def multi_head(shapes: Shapes, attrs: Attrs, *, keeps_present: bool = False) -> Problem:
    heads = _count(attrs, "num_heads")
    query, key, value = _headed_views(shapes, heads)
    batch, by_head = query.shape[0], len(shapes.get("key", ())) == 4
    past = _past(shapes, key, value)
    if past and by_head:
        raise Unsupported("past_key beside a key of rank 4 is not supported")
    total = key.positions + (past[0].positions if past else 0)
    causal = _flag(attrs, "unidirectional")
    if causal and key.positions != query.positions:
        raise Unsupported("unidirectional is only supported with as many new keys as queries")
    if "bias" in shapes:
        _require(shapes, "bias", heads * (2 * query.size + value.size))
    if "attention_bias" in shapes:
        lead = _require(shapes, "attention_bias", None, None, query.positions, total)[:2]
        if not (always(lead[0] == 1) or lead[0] in (batch, 1)) or lead[1] not in (1, heads):
            raise ValueError(
                f"attention_bias must start with 1 or {batch}, and 1 or {heads}, not {list(lead)}"
            )
    mask_value = _number(attrs, "mask_filter_value")
    if abs(mask_value) > -LOWEST_FLOAT * (1 + 2**-24):
        raise Unsupported("a mask_filter_value beyond the range of float32 is not supported")
    return replace(
        _problem(query, key, value, attrs),
        past=past if maybe(total > key.positions) else None,
        present=_cache("present", key, value, total) if past or keeps_present else None,
        causal=causal,
        # Keys and values that come by head have been projected already.
        biased=() if "bias" not in shapes else ("query",) if by_head else ("query", "key", "value"),
        mask=_mask(shapes.get("key_padding_mask"), batch, query.positions, total),
        mask_value=mask_value,
        bias_shape=shapes.get("attention_bias"),
    )


def _headed_views(shapes: Shapes, heads: int) -> tuple[View, ...]:
    if len(shapes["query"]) == 5:
        if "key" in shapes or "value" in shapes:
            raise ValueError("a query of rank 5 holds the key and the value too")
        return View.packed("query", _require(shapes, "query", None, None, heads, 3, None))
    query = _split(shapes, "query", heads)
    batch = query.shape[0]
    if len(shapes.get("key", ())) == 5:
        if "value" in shapes:
            raise ValueError("a key of rank 5 holds the value too")
        return query, *View.packed("key", _require(shapes, "key", batch, None, heads, 2, query.size))
    if not _both(shapes, "key", "value"):
        raise ValueError("key and value are missing")
    if len(shapes["key"]) == 4:
        key = View.by_head("key", _require(shapes, "key", batch, heads, None, query.size))
        return query, key, View.by_head("value", _require(shapes, "value", batch, heads, key.positions, None))
    positions = _require(shapes, "key", batch, None, heads * query.size)[1]
    _require(shapes, "value", batch, positions, None)
    return query, _split(shapes, "key", heads), _split(shapes, "value", heads)


def group_query(shapes: Shapes, attrs: Attrs, *, grows: bool) -> Problem:
    """A cache that `grows` is copied to a present with room for the new keys. Any other is in place."""
    query, key, value = _grouped_views(shapes, _count(attrs, "num_heads"), _count(attrs, "kv_num_heads"))
    for name, count in (("seqlens_k", query.shape[0]), ("total_sequence_length", 1)):
        if math.prod(shapes[name]) != count:
            raise ValueError(
                f"{name} must have {count} element{'s' * (count != 1)}, not {list(shapes[name])}"
            )
    if attrs["smooth_softmax"] not in (-1, 0):
        raise Unsupported(f"smooth_softmax={attrs['smooth_softmax']} is not supported")
    window = 0 if attrs["local_window_size"] == -1 else _count(attrs, "local_window_size")
    if not 0 <= (softcap := _number(attrs, "softcap")) < math.inf:
        raise ValueError(f"softcap must be finite and not negative, not {softcap}")
    if softcap and not LEAST_CAP <= softcap <= LARGEST_CAP:
        raise Unsupported(f"softcap is {softcap:g}; it may be 0, or from 2^-12 to 2^12")
    causal, rotates, past = _flag(attrs, "causal"), _flag(attrs, "do_rotary"), _past(shapes, key, value)
    if not causal and (past or window or rotates):
        raise Unsupported("causal=0 is not supported with past_key, local_window_size or do_rotary")
    capacity = key.positions if not past else past[0].positions + key.positions * grows
    present: Pair | None = _cache("present" if grows else "past", key, value, capacity)
    if past and capacity < query.positions:
        raise Unsupported(
            f"the cache has {capacity} positions, which is too few for {query.positions} queries"
        )
    if past and not key.positions and not rotates:
        # Another layer has filled the cache, and this one only reads it.
        (key, value), past, present = past, None, None
    elif causal and key.positions != query.positions:
        raise Unsupported(
            f"a key of {key.positions} positions is not supported with {query.positions} queries"
        )
    return replace(
        _problem(query, key, value, attrs),
        past=past if past and maybe(past[0].positions) else None,
        present=present,
        limited=True,
        causal=causal,
        window=window if maybe(window < capacity) else 0,
        softcap=softcap,
        rotary=_rotary(shapes, query.size, query.positions) if rotates else 0,
        interleaved=_flag(attrs, "rotary_interleaved"),
    )


def _grouped_views(shapes: Shapes, heads: int, kv_heads: int) -> tuple[View, View, View]:
    if heads % kv_heads:
        raise ValueError(f"num_heads ({heads}) must be a multiple of kv_num_heads ({kv_heads})")
    if _both(shapes, "key", "value"):
        query = _split(shapes, "query", heads)
        _require(shapes, "value", *_require(shapes, "key", query.shape[0], None, kv_heads * query.size))
        return query, _split(shapes, "key", kv_heads), _split(shapes, "value", kv_heads)
    size = _split(shapes, "query", heads + 2 * kv_heads).size
    query, key, value = (
        View.by_position("query", shapes["query"], count, size, before * size)
        for count, before in ((heads, 0), (kv_heads, heads), (kv_heads, heads + kv_heads))
    )
    return query, key, value


def _problem(query: View, key: View, value: View, attrs: Attrs) -> Problem:
    if not all(isinstance(size, int) for size in (query.size, value.size)):
        raise Unsupported("the size of a head cannot be a range")
    if not (query.size and key.positions) and query.positions:
        raise Unsupported("empty heads and empty keys are not supported")
    if max(query.size, value.size) > LARGEST_HEAD:
        raise Unsupported(f"a head size over {LARGEST_HEAD} is not supported")
    if not math.isfinite(scale := _number(attrs, "scale")):
        raise ValueError("scale must be finite")
    if abs(scale) > LARGEST_SCALE:
        raise Unsupported("a scale beyond 2^100 is not supported")
    return Problem(query, key, value, scale or max(query.size, 1) ** -0.5)


def _rotary(shapes: Shapes, size: int, positions: int) -> int:
    if not _both(shapes, "cos_cache", "sin_cache"):
        raise ValueError("do_rotary needs cos_cache and sin_cache")
    rows, half = _require(shapes, "cos_cache", None, None)
    _require(shapes, "sin_cache", rows, half)
    if not 0 < 2 * half <= size or rows < positions:
        raise ValueError(
            f"cos_cache needs at least {positions} rows, and columns for up to half the head size ({size}), "
            f"not {[rows, half]}"
        )
    if half % CHUNK or size % CHUNK:
        raise Unsupported(
            f"do_rotary needs multiples of {CHUNK} as the head size and the columns of cos_cache"
        )
    return 2 * half


def _mask(
    shape: Shape | None, batch: int, queries: int, keys: int
) -> Literal["lengths", "keys", "pairs"] | None:
    if shape is None:
        return None
    # The second form goes on with offsets, which only repeat the lengths.
    if shape in ((batch,), (3 * batch + 2,)):
        return "lengths"
    if shape in ((batch, keys), (batch, queries, keys)):
        return "keys" if len(shape) == 2 else "pairs"
    forms = f"[{batch}], [{3 * batch + 2}], [{batch}, {keys}] or [{batch}, {queries}, {keys}]"
    raise ValueError(f"key_padding_mask must be {forms}, not {list(shape)}")


def _past(shapes: Shapes, key: View, value: View) -> Pair | None:
    if not _both(shapes, "past_key", "past_value"):
        return None
    positions = _require(shapes, "past_key", *key.shape[:2], None, key.size)[2]
    _require(shapes, "past_value", *key.shape[:2], positions, value.size)
    return _cache("past", key, value, positions)


def _cache(prefix: str, key: View, value: View, positions: int) -> Pair:
    return (
        View.by_head(f"{prefix}_key", (*key.shape[:2], positions, key.size)),
        View.by_head(f"{prefix}_value", (*key.shape[:2], positions, value.size)),
    )


def _split(shapes: Shapes, name: str, heads: int) -> View:
    shape = _require(shapes, name, None, None, None)
    if shape[2] % heads:
        raise ValueError(f"the last size of {name}, {shape[2]}, does not divide into {heads} heads")
    return View.by_position(name, shape, heads, shape[2] // heads)


def _require(shapes: Shapes, name: str, *sizes: int | None) -> Shape:
    shape = shapes[name]
    if len(shape) != len(sizes) or any(
        size not in (None, own) for size, own in zip(sizes, shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"{name} must be [{wanted}], not {list(shape)}")
    return shape


def _both(shapes: Shapes, first: str, second: str) -> bool:
    if (first in shapes) != (second in shapes):
        raise ValueError(f"{first} and {second} must come together")
    return first in shapes


def _number(attrs: Attrs, name: str) -> float:
    if not isinstance(value := attrs.get(name), int | float) or math.isnan(value):
        raise ValueError(f"{name} is missing" if value is None else f"{name} must be a number, not {value!r}")
    return float(value)


def _count(attrs: Attrs, name: str) -> int:
    if (value := _number(attrs, name)) < 1 or not value.is_integer():
        raise ValueError(f"{name} must be a positive whole number, not {value:g}")
    return int(value)


def _flag(attrs: Attrs, name: str) -> bool:
    if attrs[name] not in (0, 1):
        raise ValueError(f"{name} must be 0 or 1, not {attrs[name]!r}")
    return bool(attrs[name])
