"""The default tolerance and the default hard inputs."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import Tuner, TunerError
from tuner.measure.verify.tolerance import count_terms, derive

SMALL = {"dist": "normal", "scale": 1e-4}
TIES = {"data": {"kind": "cycle", "values": [0.5, 1.5, 2.5, 0.3, 1.7]}}
ABOVE_1 = {"dist": "uniform", "min": 1, "max": 2}
PREFIX = """if (i > 0u) { return; }
  var sum = 0.0;
  for (var k = 0u; k < N; k++) { %s y[k] = sum; }"""
SOFTMAX = """var peak = x[0]; var sum = 0.0;
  for (var k = 0u; k < N; k++) { peak = max(peak, x[k]); }
  peak *= %d.0;
  for (var k = 0u; k < N; k++) { sum += exp(x[k] - peak); }
  if (i < N) { y[i] = exp(x[i] - peak) / sum; }"""


def each(expression):
    return f"if (i < N) {{ let v = x[i]; y[i] = {expression}; }}"


@pytest.mark.parametrize(
    ("right", "wrong", "reference", "data"),
    [
        ("v * v", "0.0", "lambda x: x * x", SMALL),
        ("1e-7 * v", "-1e-7 * v", "lambda x: 1e-7 * x", None),
        ("exp(v) - 1.0", "0.0", "lambda x: np.exp(x) - 1", SMALL),
        ("v", "quantizeToF16(v)", "lambda x: x", {"dist": "randint", "min": 0, "max": 9}),
        ("sign(v)", "v / (abs(v) + 1e-12)", "lambda x: np.sign(x)", ABOVE_1),
        ("abs(v)", "sqrt(v * v)", "lambda x: np.abs(x)", None),
        ("tanh(v)", "0.0", "lambda x: np.tanh(x)", SMALL),
        ("round(v * 100.0)", "floor(v * 100.0)", "lambda x: np.round(x * 100)", None),
        ("round(v)", "floor(v + 0.5)", "lambda x: np.round(x)", TIES),
        ("f32(v > 0.5)", "f32(v >= 0.5)", "lambda x: x > 0.5", TIES),
        ("v / sqrt(v * v + 1e-8)", "v / sqrt(v * v + 1e-9)", "lambda x: x / np.sqrt(x * x + 1e-8)", ABOVE_1),
        ("max(v, -3e38)", "max(v, -1e4)", "lambda x: x", None),
    ],
)
def test_the_checks_follow_the_scale_of_the_computation(mine, right, wrong, reference, data):
    assert mine(each(right), reference, data=data) is None
    assert "1 wrong" in mine(each(wrong), reference, data=data)


@pytest.mark.parametrize("data", [None, {"dist": "constant", "value": 0.1}])
def test_a_long_sum_is_accepted_but_not_in_f16_or_short_of_a_term(mine, data):
    def study(step, **options):
        return mine(PREFIX % step, "lambda x: x.cumsum()", shape=[50_000], groups=1, data=data, **options)

    assert study("sum += x[k];") is None
    assert "1 wrong" in study("if (k != 31337u) { sum += x[k]; }")
    assert "1 wrong" in study("sum = quantizeToF16(sum + x[k]);", more='domain={"x": (-9, 9)}')


def test_a_reference_that_tells_nothing_is_an_error(mine):
    error = mine("y[0] = 1.0;", "lambda x: np.log(x).sum(keepdims=True)", out=[1], threads=1)
    assert "only NaN or infinity" in error


@pytest.mark.parametrize(
    "reference", ["lambda x: np.exp(x) / np.exp(x).sum()", "lambda x: (e := np.exp(x - x.max())) / e.sum()"]
)
def test_a_softmax_must_subtract_its_peak_or_declare_a_domain(mine, reference):
    assert mine(SOFTMAX % 1, reference) is None
    assert 'state domain={"x": (LOWEST, HIGHEST)}' in mine(SOFTMAX % 0, reference)
    assert mine(SOFTMAX % 0, reference, more='domain={"x": (-20, 20)}') is None


def test_data_outside_the_domain_is_named(mine):
    assert "only meant for values from 0 to inf" in mine(
        each("v"), "lambda x: x", more='domain={"x": (0, np.inf)}'
    )


@pytest.mark.parametrize(
    "domain", ['{"z": (0, 1)}', '{"x": (1, 0)}', "(0, 1)", '{"x": 3}', '{"x": (0, np.nan)}']
)
def test_a_bad_domain_is_named(mine, domain):
    with pytest.raises(TunerError, match="domain"):
        mine(each("v"), "lambda x: x", more=f"domain={domain}")


def test_a_narrow_miss_shows_a_tolerance_that_then_holds_at_every_size(mine):
    stated = re.search(r"tolerance=Tolerance\(.*?\)", mine(each("v * 1.001"), "lambda x: x"))[0]
    assert mine(each("v * 1.001"), "lambda x: x", more=stated) is None
    assert "Tolerance" not in mine(each("v * 2.0"), "lambda x: x")


def test_an_input_of_indices_stays_valid(mine):
    inputs = {"at": {"dtype": "float32", "shape": [1000], "dist": "randint", "min": 0, "max": 1000}}
    reference = "lambda x, at: x[at.astype(int)]"
    for more in ("", 'domain={"at": (0, 999)}'):
        assert mine(each("x[u32(at[i])]"), reference, inputs=inputs, more=more) is None
        assert "1 wrong" in mine(each("x[u32(at[i]) | 1u]"), reference, inputs=inputs, more=more)


def test_a_mask_of_ones_stays_a_mask(mine):
    inputs = {"m": {"dtype": "float32", "shape": [1000], "dist": "constant", "value": 1}}
    for more in ("", 'domain={"m": (0, 1)}'):
        assert (
            mine(each("select(0.0, v, m[i] > 0.5)"), "lambda x, m: x * m", inputs=inputs, more=more) is None
        )


def test_a_reference_may_insist_on_f64(mine):
    assert mine(each("v"), "lambda x: {8: x}[x.itemsize]") is None


def test_a_reference_that_computes_in_f64_sets_no_task_beyond_f32(mine):
    assert mine(each("v / sqrt(v * v + 1.0)"), "lambda x: x / np.sqrt(np.float64(x) ** 2 + 1)") is None


def test_a_reserved_name_for_a_knob_is_refused(mine):
    with pytest.raises(TunerError, match="count is reserved"):
        mine(each("v"), "lambda x: x", tunables={"count": [1]})


def test_a_star_import_gives_the_public_names():
    names = {}
    exec("from tuner import *; from tuner.kernel import *", names)
    assert names["Tuner"] is Tuner and {"OnePass", "Tolerance", "grid_for", "TunerError"} <= names.keys()


@settings(max_examples=40)
@given(
    length=st.integers(2, 30_000),
    scale=st.sampled_from([1e-12, 1.0, 1e9]),
    kind=st.sampled_from(["normal", "positive", "constant", "ramp"]),
    lanes=st.sampled_from([1, 3, 64]),
    seed=st.integers(0, 2**32),
)
def test_any_order_of_summation_is_within_the_tolerance(length, scale, kind, lanes, seed):
    random, shape = np.random.default_rng(seed), (16, length)
    x = {
        "normal": random.standard_normal(shape),
        "positive": random.random(shape),
        "constant": np.full(shape, random.random()),
        "ramp": np.linspace(-1, 1, length) * random.random((16, 1)),
    }[kind]
    x = (x * scale).astype(np.float32)
    inputs, expected = {"x": x.astype(np.float64)}, x.sum(1, np.float64)

    def reference(inputs):
        return inputs["x"].sum(1)

    rounding = "random" if kind in ("normal", "positive") else "any"
    terms = count_terms(reference, inputs, expected)
    allowed = derive(reference, inputs, expected, terms=terms, rounding=rounding).absolute
    parts = [x[:, lane::lanes].cumsum(1)[:, -1] for lane in range(min(lanes, length))]
    assert (np.abs(np.cumsum(parts, 0)[-1] - expected) <= allowed).all()
    if rounding == "random":
        halves = (x / np.float32(scale)).astype(np.float16).cumsum(1, np.float16)[:, -1]
        assert (np.abs(halves.astype(np.float64) * scale - expected) > allowed).any()
