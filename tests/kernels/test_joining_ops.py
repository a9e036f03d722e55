"""Gather, Cast, Where, Pow, BiasGelu, RotaryEmbedding and DynamicQuantizeLinear, against their references."""

import math

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kernels.elementwise.cast import TARGETS
from tests.kernels.checking import assert_right, assert_shows, space_of
from tuner.errors import Unsupported, UsageError
from tuner.kernel import DTYPES, Tensor

MICROSOFTS = "com.microsoft.RotaryEmbedding"
FLOATS = st.sampled_from(["float32", "float16"])
POSITIONS = st.sampled_from(["int64", "uint32", "int32"])
INDICES = st.sampled_from(["int64", "int32"])
SIZES = st.sampled_from([5, 8, 1, 2, 3, 4, 12, 33, 64, 257])


def shapes(least, most, count=20_000):
    return st.lists(SIZES, min_size=least, max_size=most).filter(lambda s: math.prod(s) <= count).map(tuple)


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


def call(catalog, op, attrs=None, **inputs):
    return catalog.call(op, {name: Tensor(*tensor) for name, tensor in inputs.items()}, attrs or {})


def check(data, device, catalog, case):
    space = space_of(device, catalog, case)
    assert space.plan(space.default)
    portable = [config for config in space.configs if config["WORKGROUP_SIZE"] <= 256]
    assert_right(device, catalog, case, data.draw(st.randoms(note_method_calls=False)).sample(portable, 2))


def check_each_variant(device, catalog, case):
    configs = {config["VARIANT"]: config for config in reversed(space_of(device, catalog, case).configs)}
    assert_right(device, catalog, case, list(configs.values()))


def broadcast_from(data, shape):
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    return tuple(data.draw(st.sampled_from([size, size, 1])) for size in kept)


@examples(25)
@given(st.data(), shapes(1, 3), shapes(0, 2, count=70), st.sampled_from(list(DTYPES)), INDICES)
def test_gather(device, catalog, data, shape, picks, dtype, indices):
    attrs = {"axis": data.draw(st.integers(-len(shape), len(shape) - 1))}
    check(
        data, device, catalog, call(catalog, "Gather", attrs, data=(shape, dtype), indices=(picks, indices))
    )


@pytest.mark.parametrize("source", DTYPES)
def test_cast_to_every_dtype(device, catalog, source):
    for number in TARGETS:
        case = call(catalog, "Cast", {"to": number}, input=((2803,), source))
        configs = space_of(device, catalog, case).configs
        assert_right(device, catalog, case, [configs[-4 * (number % 2)] | {"WORKGROUP_SIZE": 64}])


@examples(20)
@given(st.data(), shapes(0, 3), st.sampled_from(list(DTYPES)))
def test_where(device, catalog, data, shape, dtype):
    condition, x, y = (broadcast_from(data, shape) for _ in range(3))
    case = call(catalog, "Where", condition=(condition, "bool"), x=(x, dtype), y=(y, dtype))
    check(data, device, catalog, case)


@pytest.mark.parametrize("shape", [(), (3803,)])
@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        ("float32", "float32"),
        ("float16", "float16"),
        ("float16", "float32"),
        ("float32", "int64"),
        ("float32", "uint32"),
        ("float16", "int8"),
        ("int32", "int32"),
        ("int32", "int64"),
        ("int64", "int64"),
        ("int64", "int8"),
    ],
)
def test_pow_passes_its_hard_inputs(device, catalog, base, exponent, shape):
    check_each_variant(device, catalog, call(catalog, "Pow", x=((3803,), base), y=(shape, exponent)))


@examples(8)
@given(st.data(), shapes(1, 3), FLOATS, st.sampled_from(["float32", "float16", "int32", "int64", "uint8"]))
def test_pow(device, catalog, data, shape, base, exponent):
    x, y = (broadcast_from(data, shape) for _ in range(2))
    check(data, device, catalog, call(catalog, "Pow", x=(x, base), y=(y, exponent)))


@examples(6)
@given(st.data(), shapes(1, 3), FLOATS)
def test_bias_gelu(device, catalog, data, shape, dtype):
    check(data, device, catalog, call(catalog, "BiasGelu", a=(shape, dtype), b=(shape[-1:], dtype)))


@examples(25)
@given(
    st.data(), FLOATS, POSITIONS, st.sampled_from(["listed", "none", "offset"]), st.booleans(), st.booleans()
)
def test_rotary_embedding(device, catalog, data, dtype, indices, positions, interleaved, heads_first):
    batch, sequence, heads = (data.draw(st.sampled_from(sizes)) for sizes in ([2, 1], [7, 1, 33], [5, 1, 8]))
    rotated, rest = data.draw(st.sampled_from([32, 16, 8, 6, 2])), data.draw(st.sampled_from([0, 8, 3]))
    x = (
        (batch, heads, sequence, rotated + rest)
        if heads_first
        else (batch, sequence, heads * (rotated + rest))
    )
    cache = ((batch, sequence, rotated // 2) if positions == "none" else (40, rotated // 2), dtype)
    ids = {"listed": (batch, sequence), "offset": (1,)}.get(positions)
    attrs = {"interleaved": int(interleaved), "num_heads": heads, "rotary_embedding_dim": rotated}
    inputs = {"x": (x, dtype), "cos": cache, "sin": cache} | ({"position_ids": (ids, indices)} if ids else {})
    op = MICROSOFTS if positions == "offset" else "RotaryEmbedding"
    check(data, device, catalog, call(catalog, op, attrs, **inputs))


@examples(10)
@given(st.data(), st.sampled_from([(70_001,), (3, 4099), (), (7,), (64, 128)]), FLOATS)
def test_dynamic_quantize_linear(device, catalog, data, shape, dtype):
    check(data, device, catalog, call(catalog, "DynamicQuantizeLinear", x=(shape, dtype)))


F32 = ((5000,), "float32")
TABLE = {"data": ((50, 8), "float32"), "indices": ((9,), "int64")}
CACHE = ((20, 4), "float32")
ROTARY = {"x": ((2, 3, 5, 8), "float32"), "cos": CACHE, "sin": CACHE, "position_ids": ((2, 5), "int64")}


@pytest.mark.parametrize(
    ("op", "attrs", "inputs", "edit"),
    [
        ("Gather", {}, TABLE, ("index < 0", "false")),
        ("Gather", {}, TABLE, (", 49u)", ", 48u)")),
        ("Cast", {"to": 10}, {"x": F32}, ("((bits >> U(13u)) & U(1u))", "U(1u)")),
        ("Cast", {"to": 6}, {"x": F32}, ("x >= V(2147483648.0)", "B(false)")),
        ("Cast", {"to": 9}, {"x": ((5000,), "int64")}, (" | high_word(x)", "")),
        ("Pow", {}, {"x": F32, "y": F32}, ("magnitude(y) == U(0u)", "B(false)")),
        ("Pow", {}, {"x": F32, "y": ((), "float32")}, ("size, x), is_odd", "size, x), B(false)")),
        ("RotaryEmbedding", {}, ROTARY, (", 19u)", ", 18u)")),
        ("DynamicQuantizeLinear", {}, {"x": F32}, ("divided(abs(value), scale)", "abs(rough)")),
        ("DynamicQuantizeLinear", {}, {"x": F32}, ("round(divided(", "floor(0.5 + divided(")),
        ("DynamicQuantizeLinear", {}, {"x": F32}, ("255.0), 1.0, span", "255.0), 0.5, span")),
        ("DynamicQuantizeLinear", {}, {"x": F32}, ("vec4f(255.0)", "vec4f(256.0)")),
        ("DynamicQuantizeLinear", {}, {"x": F32}, ("low = vec4f(0.0)", "low = vec4f(1e38)")),
    ],
)
def test_a_mistake_shows(device, catalog, op, attrs, inputs, edit):
    assert_shows(device, catalog, call(catalog, op, attrs, **inputs), edit)


@pytest.mark.parametrize(
    ("op", "attrs", "inputs", "error", "message"),
    [
        ("Gather", {"axis": 2}, TABLE, UsageError, "axis is 2, and data has rank 2"),
        ("Gather", {}, TABLE | {"indices": F32}, Unsupported, "must be int32 or int64"),
        ("Gather", {}, TABLE | {"data": ((0, 3), "int8")}, UsageError, "axis 0 of data is empty"),
        ("Cast", {}, {"x": F32}, UsageError, "the attribute to must be one of 1"),
        ("Cast", {"to": 11}, {"x": F32}, Unsupported, "to is 11"),
        ("Where", {}, {"condition": F32, "x": F32, "y": F32}, Unsupported, "it must be bool"),
        ("Pow", {}, {"x": ((3,), "int32"), "y": F32}, Unsupported, "x is int32 and y is float32"),
        ("FastGelu", {}, {"x": F32, "bias": ((1,), "float32")}, UsageError, "as long as a row"),
        ("LeakyRelu", {"alpha": 1e39}, {"x": F32}, UsageError, "alpha must be a finite number"),
        ("BiasGelu", {}, {"a": F32, "b": ((1,), "float32")}, UsageError, "as long as a row"),
        ("RotaryEmbedding", {"rotary_embedding_dim": 4}, ROTARY, UsageError, "4 columns, and 2 pairs"),
        ("RotaryEmbedding", {}, ROTARY | {"position_ids": ((1,), "int64")}, UsageError, r"must be \[2, 5\]"),
        ("RotaryEmbedding", {}, ROTARY | {"x": ((2, 5, 24), "float32")}, UsageError, "num_heads must divide"),
        (MICROSOFTS, {"rotary_embedding_dim": 4}, ROTARY, Unsupported, "caches are wider"),
        (MICROSOFTS, {"scale": 0.5}, ROTARY, Unsupported, "scale is 0.5"),
        (MICROSOFTS, {"is_packed_batching": 1}, ROTARY, Unsupported, "is_packed_batching is 1"),
        ("DynamicQuantizeLinear", {}, {"x": ((3,), "int32")}, Unsupported, "x is int32"),
    ],
)
def test_a_bad_call_names_its_cause(catalog, op, attrs, inputs, error, message):
    with pytest.raises(error, match=message):
        call(catalog, op, attrs, **inputs)


def test_only_the_picked_rows_count_as_traffic(catalog):
    gather, rotary = call(catalog, "Gather", **TABLE), call(catalog, "RotaryEmbedding", **ROTARY)
    assert catalog.ops["Gather"].kernel.touched_bytes(gather) == {"data": 9 * 8 * 4}
    assert catalog.ops["RotaryEmbedding"].kernel.touched_bytes(rotary) == {"cos_cache": 80, "sin_cache": 80}
