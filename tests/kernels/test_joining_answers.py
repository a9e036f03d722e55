"""The joining ops through `Tuner.run`, against ONNX Runtime, ONNX's evaluator and answers that are known."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from benchmarks.one_node import on_the_cpu, one_node_model
from tuner import Tuner, TunerError
from tuner.run.call import prepare

MICROSOFTS = "com.microsoft.RotaryEmbedding"
RANDOM = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


@pytest.fixture(scope="module")
def tuner(tmp_path_factory):
    with Tuner(tmp_path_factory.mktemp("joining") / "t.db") as opened:
        yield opened


def normal(*shape, dtype="float32", scale=1):
    return (scale * RANDOM.standard_normal(shape)).astype(dtype)


def rotary(shape, angles, ids, dtype="float32"):
    cache = (9, angles) if ids is not None else (shape[0], shape[-2], angles)
    caches = {name: normal(*cache, dtype=dtype) for name in ("cos", "sin")}
    return {"x": normal(*shape, dtype=dtype), **caches, "position_ids": ids}


IDS = RANDOM.integers(0, 9, (2, 3))
PARTIAL = {"rotary_embedding_dim": 8, "num_heads": 2}
# Each element lies within a few ULP of a tie, for a scale that is no power of two.
NEAR_TIES = np.float32([-3, 7.3, *(np.arange(-70, 170).repeat(9) + 0.5) * 10.3 / 255])
NEAR_TIES[2:] = (NEAR_TIES[2:].view(np.int32) + np.tile(np.arange(-4, 5, dtype=np.int32), 240)).view(
    np.float32
)
CALLS = [
    (
        "Gather",
        {"data": normal(3, 5, 7, dtype="float16"), "indices": np.array([[-1, 0], [4, -5]])},
        {"axis": -2},
    ),
    ("Gather", {"data": np.array([2**40, -3, 7]), "indices": np.int32(-3)}, {}),
    ("Gather", {"data": normal(4, 3) > 0, "indices": np.int32([2, 2, 0])}, {"axis": 1}),
    ("Cast", {"x": normal(99, scale=3e4)}, {"to": 10}),
    ("Cast", {"x": normal(99, scale=1e15)}, {"to": 7}),
    ("Cast", {"x": normal(99, scale=40, dtype="float16")}, {"to": 6}),
    ("Cast", {"x": RANDOM.integers(-(2**62), 2**62, 99)}, {"to": 3}),
    ("Cast", {"x": RANDOM.integers(-(2**62), 2**62, 99)}, {"to": 1}),
    ("Cast", {"x": np.int8([-128, -1, 5])}, {"to": 12}),
    ("Cast", {"x": np.float32([0, -0.0, NAN, 1e-30, -INF])}, {"to": 9}),
    ("Where", {"condition": normal(3, 1) > 0, "x": normal(2, 1, 5), "y": -1e9}, {}),
    ("Where", {"condition": normal(5) > 0, "x": np.arange(5) << 40, "y": -1}, {}),
    ("Pow", {"x": normal(4, 7), "y": np.float32([-2, -1, 0, 1, 2, 3, 0.5])}, {}),
    ("Pow", {"x": normal(9, dtype="float16"), "y": 3}, {}),
    ("Pow", {"x": np.int32([-3, 0, 7]), "y": 5}, {}),
    ("BiasGelu", {"a": normal(3, 11, scale=3), "b": normal(11)}, {}),
    ("FastGelu", {"x": normal(3, 11, scale=3), "bias": normal(11)}, {}),
    ("FastGelu", {"x": normal(3, 11, scale=3)}, {}),
    ("LeakyRelu", {"x": normal(3, 11)}, {}),
    ("LeakyRelu", {"x": normal(3, 11)}, {"alpha": -2.5}),
    ("RotaryEmbedding", rotary((2, 4, 3, 16), 8, IDS), {}),
    ("RotaryEmbedding", rotary((2, 3, 24), 4, None), {"interleaved": 1, **PARTIAL}),
    (MICROSOFTS, rotary((2, 3, 24), 3, IDS), {"interleaved": 1}),
    (MICROSOFTS, rotary((2, 2, 3, 12), 4, np.array([6])), PARTIAL),
    (MICROSOFTS, rotary((2, 3, 32), 8, np.array(2), "float16"), {}),
    ("DynamicQuantizeLinear", {"x": normal(40, 300)}, {}),
    ("DynamicQuantizeLinear", {"x": NEAR_TIES}, {}),
    ("DynamicQuantizeLinear", {"x": np.float32([-127.5, -0.5, 0.5, 1.5, 2.5, 127.5])}, {}),
    ("DynamicQuantizeLinear", {"x": np.zeros(5, np.float32)}, {}),
]


@pytest.mark.parametrize(("op", "inputs", "attrs"), CALLS, ids=[call[0] for call in CALLS])
def test_others_agree(tuner, op, inputs, attrs):
    case, arrays = prepare(tuner.catalog, op, inputs, attrs)
    kernel, ours = tuner.catalog.ops[op].kernel, tuner.run(op, inputs, attrs).arrays
    answers = [on_the_cpu(kernel, case, arrays)]
    if op not in (MICROSOFTS, "BiasGelu", "FastGelu"):
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(one_node_model(kernel, case)).run(None, arrays)
        answers.append(dict(zip(case.outputs, results, strict=True)))
    is_exact = op in ("Gather", "Cast", "Where", "DynamicQuantizeLinear") or not case.output.is_float
    for answer in answers:
        for name, theirs in answer.items():
            if is_exact:
                np.testing.assert_array_equal(ours[name], theirs, strict=True)
            else:
                slack = 16 * np.finfo(theirs.dtype).eps
                np.testing.assert_allclose(ours[name], theirs, slack, slack, strict=True)


@pytest.mark.parametrize(
    ("x", "y", "z"),
    [
        ([-2, -2, -2, -0.0, -0.0, 0], [3, -2, 0.5, -1, 3, -2], [-8, 0.25, NAN, -INF, -0.0, INF]),
        ([NAN, 1, -1, -1, 0.5, 2], [0, NAN, INF, NAN, -INF, -INF], [1, 1, 1, NAN, INF, 0]),
        ([-INF, -INF, -INF, 1e30], [0.5, 3, -3, 2], [INF, -INF, -0.0, INF]),
        ([-1, -1], np.array([2**40 + 1, -(2**40)]), [-1, 1]),
    ],
)
def test_pow_follows_c(tuner, x, y, z):
    got = tuner.run("Pow", {"x": np.float32(x), "y": y if isinstance(y, np.ndarray) else np.float32(y)}).array
    np.testing.assert_allclose(got, z, rtol=1e-6)
    assert (np.signbit(got) == np.signbit(z))[~np.isnan(z)].all()


def test_a_single_whole_exponent_is_exact(tuner):
    assert tuner.run("Pow", {"x": np.float32([3, -5, 7]), "y": 7.0}).array.tolist() == [3**7, -(5**7), 7**7]


def test_integer_powers_wrap_and_truncate(tuner):
    x, y = np.int32([2, 3, 2, -1, 0, 0]), np.int32([31, 21, -1, -3, -1, 0])
    assert tuner.run("Pow", {"x": x, "y": y}).array.tolist() == [-(2**31), 3**21 % 2**32, 0, -1, 0, 1]


@pytest.mark.parametrize(
    ("to", "expected"),
    [(6, [0, 2**31 - 1, -(2**31), -1, 300]), (12, [0, 2**32 - 1, 0, 0, 300]), (2, [0, 255, 0, 0, 255])],
)
def test_floats_out_of_range_have_one_answer(tuner, to, expected):
    x = np.float32([NAN, 1e20, -INF, -1.9, 300.7])
    assert tuner.run("Cast", {"x": x}, {"to": to}).array.tolist() == expected


def test_a_bad_index_stays_within_the_data(tuner):
    data = np.float32([[1, 2], [3, 4]])
    assert tuner.run("Gather", {"data": data, "indices": [2, -9]}).array.tolist() == [[3, 4], [3, 4]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_quantizing_refuses_what_has_no_range(tuner, dtype):
    with pytest.raises(TunerError, match="the input x holds inf"):
        tuner.run("DynamicQuantizeLinear", {"x": np.array([1, INF], dtype)})


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Pow", {"x": np.float16([-1]), "y": 2049.0}, np.float16([-1])),
        ("Where", {"condition": [True, False], "x": np.int32([5, 6]), "y": 0}, np.int32([5, 0])),
        ("Where", {"condition": [True, False], "x": 0.5, "y": np.float16([5, 6])}, np.float16([0.5, 6])),
        ("Where", {"condition": [True, False], "x": 0.1, "y": 1e6}, np.float32([0.1, 1e6])),
    ],
)
def test_plain_numbers_are_rounded_no_more_than_the_op_needs(tuner, op, inputs, expected):
    np.testing.assert_array_equal(tuner.run(op, inputs).array, expected, strict=True)
