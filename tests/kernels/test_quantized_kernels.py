"""MatMulNBits and MatMulInteger against their references, and those against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.one_node import on_the_cpu
from tests.kernels.checking import assert_right, assert_shows, outputs, space_of
from tuner import Tuner
from tuner.errors import Unsupported, UsageError
from tuner.guess.lookup import case_of
from tuner.kernel.space import Space
from tuner.measure.verify.answers import answer
from tuner.measure.verify.buffers import as_bytes
from tuner.measure.verify.host_check import check_on_host
from tuner.model.case import Tensor
from tuner.spec.data import generate_inputs

BYTES = {"kind": "q4pair", "seed": 1}
CUT = "vec4u(0xffffe000)"
FORMS = ["none", "packed", "float"]


def nbits_call(m, k, n, dtype="float32", bits=4, block_size=32, points="none", bias=False):
    blocks = -(-k // block_size)
    inputs = {
        "a": Tensor((*m, k), dtype),
        "b": Tensor((n, blocks, block_size * bits // 8), "uint8", BYTES),
        "scales": Tensor((n, blocks), dtype),
    }
    if points == "packed":
        inputs["zero_points"] = Tensor((n, -(-blocks * bits // 8)), "uint8", BYTES | {"seed": 2})
    if points == "float":
        uniform = {"kind": "uniform", "seed": 3, "offset": 0, "scale": 2**bits - 1}
        inputs["zero_points"] = Tensor((n, blocks), dtype, uniform)
    if bias:
        inputs["bias"] = Tensor((n,), dtype)
    return inputs, {"K": k, "N": n, "bits": bits, "block_size": block_size}


def nbits_case(catalog, *sizes, **options):
    return catalog.call("MatMulNBits", *nbits_call(*sizes, **options))


def integer_case(catalog, shapes, a="uint8", b="int8"):
    inputs = {
        name: Tensor(tuple(shape), a if name[0] == "a" else b, BYTES | {"seed": seed})
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return catalog.call("MatMulInteger", inputs, {})


def one_of_each_variant(space, chance, variants=("gemv", "vec4", "matrix")):
    """Of all legal configs, shortlisted or not. Large blocks would take a CPU adapter seconds to compile."""
    knobs = {"THREAD_M": (1, 2, 4), "THREAD_N": (4, 8), "TILE_K": (4, 8, 16, 32), "SPLIT_K": (1, 2)}
    configs = Space(space.loaded, space.case, space.capabilities, {**space.knobs, **knobs}).configs
    found = {}
    for config in chance.sample(configs, len(configs)):
        small = config["THREAD_M"] * config["THREAD_N"] * config["TILE_K"] <= 256
        wanted = config["VARIANT"].startswith(variants) and config["VARIANT"] not in found
        if small and wanted and space.plan(config):
            found[config["VARIANT"]] = config
    assert found
    return list(found.values())


@settings(max_examples=12, phases=[Phase.generate])
@given(
    m=st.sampled_from([(1,), (), (3,), (2, 4), (37,)]),
    k=st.sampled_from([96, 1, 15, 50, 129, 512, 1100]),
    n=st.sampled_from([12, 1, 7, 64, 70]),
    dtype=st.sampled_from(["float32", "float16"]),
    bits=st.sampled_from([4, 8]),
    block_size=st.sampled_from([32, 16, 64, 256]),
    points=st.sampled_from(FORMS),
    bias=st.booleans(),
    seed=st.integers(0, 999),
)
def test_nbits_of_any_size_and_form(device, catalog, m, k, n, seed, dtype, bits, block_size, points, bias):
    case = nbits_case(catalog, m, k, n, dtype, bits, block_size, points, bias)
    space = space_of(device, catalog, case)
    assert space.plan(space.default)
    assert_right(device, catalog, case, one_of_each_variant(space, random.Random(seed)))


@pytest.mark.parametrize(
    ("dtype", "bits", "points", "k"),
    [
        ("float16", 4, "none", 64),
        ("float16", 4, "packed", 75),
        ("float16", 8, "packed", 72),
        ("float16", 4, "float", 40),
        ("float32", 4, "none", 96),
        ("float32", 8, "float", 43),
    ],
)
def test_nbits_under_dawn_with_matrix_units(dawn, catalog, dtype, bits, points, k):
    case = nbits_case(catalog, (13,), k, 38, dtype, bits, 32, points, bias=points != "none")
    space = space_of(dawn, catalog, case, "adapter")
    configs = one_of_each_variant(space, random.Random(k), ("gemv", "matrix"))
    if not dawn.adapter.capabilities("adapter").matrices:
        pytest.skip("the adapter has no matrix units")
    assert any(config["VARIANT"].startswith("matrix") for config in configs)
    assert_right(dawn, catalog, case, configs, "adapter")


@pytest.mark.parametrize("m", [1, 8, 100])
def test_a_study_of_nbits_tries_few_configs(device, catalog, m):
    assert 8 <= len(space_of(device, catalog, nbits_case(catalog, (m,), 2048, 8192)).configs) <= 48


def assert_agrees_with_onnx_runtime(catalog, case):
    loaded, inputs = catalog.ops[case.op], generate_inputs(case)
    theirs = on_the_cpu(loaded.kernel, case, inputs)["y"]
    found = check_on_host({"y": as_bytes(theirs, case.dtype)}, answer(loaded, case, "data", inputs))
    assert found.bad_count == 0, found


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("block_size", [16, 32, 128])
@pytest.mark.parametrize(("bits", "points"), [(4, form) for form in FORMS] + [(8, "none"), (8, "packed")])
def test_onnx_runtime_is_within_the_tolerance_of_nbits(catalog, dtype, bits, block_size, points):
    case = nbits_case(catalog, (2, 3), 270, 9, dtype, bits, block_size, points, bias=True)
    assert_agrees_with_onnx_runtime(catalog, case)


def test_the_low_nibble_comes_first_and_padding_is_ignored(device, catalog):
    b = np.full((1, 1, 8), 0xFF, np.uint8)
    b[0, 0, :2] = 0x0F, 0xF9
    inputs = {"a": np.float32([[1, 10, 100]]), "b": b, "scales": np.float32([0.5])}
    attrs = {"K": 3, "N": 1, "block_size": 16, "accuracy_level": 4}
    for y in outputs(device, catalog, "MatMulNBits", inputs, attrs):
        assert y.tolist() == [[(7 - 80 + 100) * 0.5]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_hard_inputs_of_nbits_show_one_lost_term(catalog, dtype, bits):
    case = nbits_case(catalog, (1,), 4096, 32, dtype, bits, points="packed")
    loaded, data = catalog.ops[case.op], generate_inputs(case)
    name, hard = next(iter(loaded.kernel.hard_inputs(case, data)))
    short = {**hard, "a": hard["a"] * (np.arange(4096) < 4095).astype(dtype)}
    wrong = answer(loaded, case, name, short).outputs["y"].values
    right = answer(loaded, case, name, hard)
    assert right.tolerance["absolute"] < 1e-4
    assert check_on_host({"y": as_bytes(wrong, dtype)}, right).bad_count > 8


def test_the_hard_inputs_of_nbits_show_f32_that_lost_its_last_bits(catalog):
    case = nbits_case(catalog, (4,), 4096, 32)
    loaded, data = catalog.ops[case.op], generate_inputs(case)
    name, hard = list(loaded.kernel.hard_inputs(case, data))[-1]
    inputs = data | {key: x.astype(np.float32) for key, x in hard.items()}
    cut = (inputs["a"].view(np.uint32) & 0xFFFFFF00).view(np.float32)
    wrong = answer(loaded, case, name, inputs | {"a": cut}).outputs["y"].values
    assert check_on_host({"y": as_bytes(wrong, "float32")}, answer(loaded, case, name, inputs)).bad_count > 8


@pytest.mark.parametrize(
    ("dtype", "edit"),
    [
        ("float16", ("return Quad(raw);", "return min(Quad(raw), Quad(1000));")),
        ("float16", ("fma(part0_0,", "fma(clamp(part0_0, -65504, 65504),")),
        (
            "float32",
            ("+ bias_at(row, column)", f"+ bitcast<vec4f>(bitcast<vec4u>(bias_at(row, column)) & {CUT})"),
        ),
    ],
)
def test_the_hard_inputs_of_nbits_show_a_mistake_in_one_row(device, catalog, dtype, edit):
    assert_shows(device, catalog, nbits_case(catalog, (1,), 2048, 32, dtype, bias=True), edit)


def test_weights_may_be_rounded_to_subnormal_halves(catalog):
    case = nbits_case(catalog, (8,), 64, 16, "float16", points="float")
    loaded, inputs = catalog.ops[case.op], generate_inputs(case)
    inputs |= {"a": inputs["a"] * np.float16(4096), "scales": np.full_like(inputs["scales"], 2.0**-22)}
    digits = np.stack([inputs["b"] & 15, inputs["b"] >> 4], -1).reshape(16, 2, 32).astype(float)
    weights = ((digits - inputs["zero_points"][..., None]) * 2.0**-22).astype(np.float16)
    y = inputs["a"].astype(float) @ weights.reshape(16, 64).T.astype(float)
    assert check_on_host({"y": as_bytes(y, "float16")}, answer(loaded, case, "tiny", inputs)).bad_count == 0


@pytest.mark.parametrize(
    ("tensors", "attrs", "error", "message"),
    [
        ({"g_idx": Tensor((96,), "int32")}, {}, Unsupported, "g_idx"),
        ({}, {"bits": 2}, Unsupported, "bits is 2"),
        ({"scales": Tensor((4, 3), "float16")}, {}, Unsupported, "scales is float16"),
        ({}, {"block_size": 24}, UsageError, "power of two"),
        ({}, {"K": 95}, UsageError, "its last size must be K"),
        ({}, {"N": 5}, UsageError, r"need \[5, 3, 16\]"),
        ({}, {"accuracy_level": 5}, UsageError, "accuracy_level"),
        ({"bias": Tensor((1, 4), "float32")}, {}, UsageError, r"bias is \[1, 4\]"),
        ({"zero_points": Tensor((4, 3), "uint8")}, {}, UsageError, r"it must be \[4, 2\]"),
    ],
)
def test_nbits_names_what_it_refuses(catalog, tensors, attrs, error, message):
    inputs, own = nbits_call((1,), 96, 4)
    with pytest.raises(error, match=message):
        catalog.call("MatMulNBits", inputs | tensors, own | attrs)


@settings(max_examples=12, phases=[Phase.generate])
@given(data=st.data(), seed=st.integers(0, 999))
def test_integers_of_any_sign_batch_and_zero_points(device, catalog, data, seed):
    def pick(*values):
        return data.draw(st.sampled_from(values))

    m, k, n = pick(5, 1, 40), pick(48, 1, 6, 36, 259), pick(20, 1, 7, 66)
    a_lead, b_lead = pick(((), ()), ((2,), ()), ((2, 1), (3,)), ((), (2,)))
    shapes = {
        "a": (*a_lead, m, k),
        "b": (*b_lead, k, n),
        "a_zero_point": pick((*a_lead, m, 1), None, (), (m,)),
        "b_zero_point": pick((*b_lead, 1, n), None, (1,), (n,)),
    }
    given_shapes = {name: shape for name, shape in shapes.items() if shape is not None}
    case = integer_case(catalog, given_shapes, pick("uint8", "int8"), pick("int8", "uint8"))
    space = space_of(device, catalog, case)
    assert space.plan(space.default)
    assert_right(device, catalog, case, one_of_each_variant(space, random.Random(seed)))


@pytest.mark.parametrize("k", [32, 37])
def test_integers_under_dawn(dawn, catalog, k):
    shapes = {"a": (2, 9, k), "b": (k, 30), "a_zero_point": (), "b_zero_point": (30,)}
    case = integer_case(catalog, shapes, b="uint8" if k % 2 else "int8")
    assert_right(dawn, catalog, case, one_of_each_variant(space_of(dawn, catalog, case), random.Random(k)))


@pytest.mark.parametrize(("a", "b"), [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
def test_onnx_runtime_gives_the_same_integers(catalog, a, b):
    """With k = 1, since on some processors it adds pairs of products with saturation."""
    for k, points in itertools.product([1] if a != b or a == "int8" else [1, 70], [(), (6,), (2, 1, 6)]):
        shapes = {"a": (3, 1, 5, k), "b": (2, k, 6), "a_zero_point": (), "b_zero_point": points}
        if points == (6,):
            shapes["b"] = (k, 6)
        assert_agrees_with_onnx_runtime(catalog, integer_case(catalog, shapes, a, b))


def scaled_case(catalog, shapes, dtype="float32", a="uint8", b="int8"):
    floats = {name: Tensor(shapes[name], dtype) for name in ("a_scale", "b_scale", "bias") if name in shapes}
    whole = integer_case(catalog, {name: one for name, one in shapes.items() if name not in floats}, a, b)
    return catalog.call("MatMulIntegerToFloat", {**whole.inputs, **floats}, {})


SCALED = [
    {"a": (2, 19, 37), "b": (37, 22), "a_scale": (), "b_scale": (22,), "bias": (22,), "a_zero_point": ()}
    | {"b_zero_point": (22,)},
    {"a": (2, 17, 48), "b": (2, 48, 20), "a_scale": (1,), "b_scale": ()},
]


@pytest.mark.parametrize(("shapes", "dtype"), [(SCALED[0], "float32"), (SCALED[1], "float16")])
def test_scaled_integers(device, catalog, shapes, dtype):
    case = scaled_case(catalog, shapes, dtype, b="int8" if "bias" in shapes else "uint8")
    space = space_of(device, catalog, case)
    split = {**space.default, "VARIANT": "vec4", "LANES_N": 8, "THREAD_M": 1, "TILE_K": 4, "SPLIT_K": 2}
    assert_right(device, catalog, case, [space.default, split])


@pytest.mark.parametrize("shapes", SCALED)
def test_onnx_runtime_scales_integers_alike(catalog, shapes):
    assert_agrees_with_onnx_runtime(catalog, scaled_case(catalog, shapes, b="uint8"))


def test_a_rounded_scale_shows(device, catalog):
    edit = ("f32(scale))", "quantizeToF16(scale))")
    assert_shows(device, catalog, scaled_case(catalog, SCALED[0]), edit)


def test_scaled_integers_name_what_they_refuse(catalog):
    with pytest.raises(Unsupported, match=r"a_scale is \[19, 1\]; it must be \[\] or \[1\]"):
        scaled_case(catalog, SCALED[0] | {"a_scale": (19, 1)})
    with pytest.raises(Unsupported, match="the scales and the bias are int32"):
        scaled_case(catalog, SCALED[0], "int32")


def test_dynamic_quantize_matmul_is_the_two_calls_that_it_splits_into(catalog):
    hints = catalog.ops["MatMulIntegerToFloat"].kernel.import_hints
    given = [Tensor((3, 8), "float32"), Tensor((8, 5), "uint8"), Tensor((5,), "float32"), None]
    calls = hints.splits["com.microsoft.DynamicQuantizeMatMul"]([*given, Tensor((5,), "float32")], {})
    quantize, multiply = map(catalog.checked, calls)
    assert list(multiply.inputs) == ["a", "b", "a_scale", "b_scale", "a_zero_point", "bias"]
    taken = [str(multiply.inputs[name]) for name in ("a", "a_scale", "a_zero_point")]
    assert (taken, str(multiply.output)) == (list(map(str, quantize.outputs.values())), "float32[3, 5]")


def test_no_integers_sum_to_zero(device, catalog):
    inputs = {"a": np.zeros((2, 0), np.uint8), "b": np.zeros((0, 3), np.int8), "a_zero_point": np.uint8([17])}
    for y in outputs(device, catalog, "MatMulInteger", inputs):
        assert y.tolist() == [[0] * 3] * 2


def test_a_sum_of_integers_wraps_round(device, catalog):
    full = np.full(40_000, 255, np.uint8)
    for y in outputs(device, catalog, "MatMulInteger", {"a": full, "b": full}):
        assert y == 40_000 * 255 * 255 - 2**32


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_shape_of_zero_points_tells_best_their_dtype(dtype):
    catalog = Tuner().catalog
    for points in FORMS[1:]:
        inputs, attrs = nbits_call((1,), 128, 4, dtype, points=points)
        case = case_of(catalog, "MatMulNBits", [one.shape for one in inputs.values()], dtype, attrs)
        assert [one.dtype for one in case.inputs.values()] == [one.dtype for one in inputs.values()]


def test_the_arithmetic_of_integers_counts_bytes_and_not_words(catalog):
    case = integer_case(catalog, {"a": (2, 3, 37), "b": (37, 5)})
    assert catalog.ops[case.op].kernel.operations(case) == 2 * 2 * 3 * 37 * 5


def test_integers_name_what_they_refuse(catalog):
    with pytest.raises(UsageError, match=r"a_zero_point is \[4\]"):
        integer_case(catalog, {"a": (3, 4), "b": (4, 5), "a_zero_point": (4,)})
    with pytest.raises(Unsupported, match="b is int32"):
        integer_case(catalog, {"a": (3, 4), "b": (4, 5)}, b="int32")
