"""Attention, the norms and RotaryEmbedding with named sizes: one template, bound at drawn sizes."""

import random
from dataclasses import replace

import pytest

from tests.kernels.checking import assert_right, ranged, space_of
from tuner.errors import Unsupported
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.model.plan import Capabilities

MHA, GQA = "MultiHeadAttention", "GroupQueryAttention"
WHOLE = dict.fromkeys(("key_padding_mask", "seqlens_k", "total_sequence_length"), "int32")
WHOLE["position_ids"] = "int64"
DIMS = {"B": (1, 3), "T": (1, 40), "L": (1, 70), "P": (0, 70), "C": (40, 110), "N": (1, 700)}
STREAM = {"VARIANT": "stream", "WORKGROUP_SIZE": 32, "ROWS": 2}
TILED = {"VARIANT": "tiled", "WORKGROUP_SIZE": 32, "ROWS": 1}
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 4, "kv_num_heads": 2}
LENGTHS = {"seqlens_k": "B", "total_sequence_length": "1"}
ANGLES = {"cos_cache": "110 8", "sin_cache": "110 8"}


def cache(prefix, positions, size=16):
    return dict.fromkeys((f"{prefix}_key", f"{prefix}_value"), f"B 2 {positions} {size}")


def qkv(query, others):
    return {"query": query, "key": others, "value": others}


CALLS = {
    "packed": (MHA, {"query": "B T 2 3 8", "key_padding_mask": "B"}, {"output": "B T 16"}, HEADS, TILED),
    "cross": (
        MHA,
        qkv("B T 10", "B L 10") | {"key_padding_mask": "B T L", "attention_bias": "B 1 T L"},
        {"output": "B T 10"},
        HEADS,
        TILED | {"SPLITS": 3},
    ),
    "a past": (
        MHA,
        qkv("B T 16", "B T 16") | cache("past", "P", 8) | {"bias": "48", "key_padding_mask": "B P+T"},
        {"output": "B T 16", **cache("present", "P+T", 8)},
        HEADS | {"unidirectional": 1},
        TILED | {"LANES": 2, "SPLITS": 2},
    ),
    "in place": (
        GQA,
        qkv("B T 64", "B T 32") | cache("past", "C") | LENGTHS,
        {"output": "B T 64", **cache("present", "C")},
        GROUPS | {"local_window_size": 50},
        STREAM | {"SPLITS": 2},
    ),
    "growing": (
        GQA,
        qkv("B T 64", "B T 32") | cache("past", "P") | LENGTHS | ANGLES,
        {"output": "B T 64", **cache("present", "P+T")},
        GROUPS | {"do_rotary": 1},
        STREAM,
    ),
    "no past": (
        GQA,
        {"query": "B T 128"} | LENGTHS,
        {"output": "B T 64", **cache("present", "T")},
        GROUPS,
        STREAM,
    ),
    "a skip of one batch": (
        "SkipLayerNormalization",
        {"input": "B T 24", "skip": "T 24", "gamma": "24"},
        {"output": "B T 24", "mean": "B T 1"},
        {},
        {},
    ),
    "a row a workgroup": (
        "RMSNormalization",
        {"x": "T 384", "scale": "384"},
        {"y": "T 384"},
        {},
        {"WORKGROUP_SIZE": 64, "ITEMS": 2},
    ),
    "rows of any length": (
        "LayerNormalization",
        {"x": "B N", "scale": "N", "b": "B 1"},
        {"y": "B N"},
        {},
        {"WORKGROUP_SIZE": 64, "VARIANT": "scalar", "ITEMS": 4},
    ),
    "rotary by head": (
        "RotaryEmbedding",
        {"x": "B 3 T 16", "position_ids": "B T"} | ANGLES,
        {"y": "B 3 T 16"},
        {},
        {"ITEMS": 2},
    ),
    "rotary from an offset": (
        "com.microsoft.RotaryEmbedding",
        {"input": "B T 32", "position_ids": "1", "cos_cache": "C 8", "sin_cache": "C 8"},
        {"output": "B T 32"},
        {"interleaved": 1},
        {},
    ),
}


def case_of(catalog, op, inputs, outputs, attrs, dtype="float32"):
    def tensors(side):
        return {name: (shape.split(), WHOLE.get(name, dtype)) for name, shape in side.items()}

    return ranged(catalog, op, DIMS, tensors(inputs), tensors(outputs), attrs)


def assert_right_throughout(device, catalog, case, changes, limits="portable"):
    space, draw = space_of(device, catalog, case, limits), random.Random(case.id)
    config = {**space.default, **changes}
    (template,) = space.templates(config)
    assert template.guard == 1
    drawn = [{name: draw.randint(*ends) for name, ends in case.range.dims.items()} for _ in range(3)]
    for sizes in (case.range.smallest, case.range.largest, *drawn):
        assert_right(device, catalog, case.at(sizes), [config], limits)


@pytest.mark.parametrize("name", CALLS)
def test_one_template_serves_the_whole_range(device, catalog, name):
    *call, changes = CALLS[name]
    assert_right_throughout(device, catalog, case_of(catalog, *call), changes)


def test_matrix_units_serve_a_range(dawn, catalog):
    capabilities = dawn.adapter.capabilities("adapter")
    if (8, 8, 8) not in capabilities.matrices:
        pytest.skip("the adapter has no 8x8x8 matrices")
    lanes = capabilities.subgroup_sizes[1]
    changes = {
        "VARIANT": "matrix8x8x8",
        "WORKGROUP_SIZE": 2 * lanes,
        "SUBGROUP_SIZE": lanes,
        "KEYS": 2 * lanes,
    }
    case = case_of(catalog, *CALLS["in place"][:-1], "float16")
    assert_right_throughout(dawn, catalog, case, changes, "adapter")


@pytest.mark.parametrize("name", CALLS)
def test_the_defaults_cover_a_range(catalog, name):
    case = case_of(catalog, *CALLS[name][:-1])
    parts = cover(Space(catalog.ops[case.op], case, Capabilities(frozenset())))
    assert 1 <= len(parts) <= (3 if "N" in case.range.dims else 1)


@pytest.mark.parametrize(
    "call",
    [
        (MHA, {"query": "1 4 2 3 T"}, {"output": "1 4 2*T"}, HEADS),
        ("RotaryEmbedding", {"x": "1 B 4 16", "position_ids": "1 4"} | ANGLES, {"y": "1 B 4 16"}, {}),
    ],
)
def test_a_head_cannot_be_named(catalog, call):
    with pytest.raises(Unsupported, match="cannot be a range"):
        case = case_of(catalog, *call)
        cover(Space(catalog.ops[case.op], case, Capabilities()))


def test_a_cache_that_grows_over_a_range_needs_its_own_name(catalog):
    case = case_of(catalog, *CALLS["growing"][:-1])
    outputs = {name.replace("present", "past"): tensor for name, tensor in case.outputs.items()}
    with pytest.raises(ValueError, match="call it present_key"):
        catalog.checked(replace(case, outputs=outputs))
