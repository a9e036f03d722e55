"""The built-in ops that models spend their time in, from a model to a case that runs."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from tests.kernels.checking import assert_right, space_of
from tuner import Tuner

WEIGHTS = {
    "table": np.zeros((50, 32), "float32"),
    "gain": np.ones(32, "float32"),
    "packed": np.zeros((32, 1, 16), "uint8"),
    "scales": np.ones(32, "float32"),
    "square": np.zeros((32, 32), "float32"),
    "bytes": np.zeros((32, 32), "int8"),
    "filters": np.zeros((4, 6, 3), "float32"),
    "angles": np.zeros((16, 8), "float32"),
    "large": np.zeros((32, 512), "float32"),
    "zero": np.array(3, "int8"),
    "two": np.array(2, "float32"),
}
DECODER = """(int64[1, n] ids, int64[1, n] places, float[1, 1, past, 16] keys, float[1, 1, past, 16] values,
              int32[1] lengths, float[1, total] mask) => (float[] y) <int64 one = {1}> {
    x = Gather(table, ids)
    normed = SimplifiedLayerNormalization<epsilon = 1e-6>(x, gain)
    q = com.microsoft.MatMulNBits<K = 32, N = 32, bits = 4, block_size = 32>(normed, packed, scales)
    turned = com.microsoft.RotaryEmbedding(q, places, angles, angles)
    k, v = Split<axis = 2, num_outputs = 2>(q)
    sizes = Shape(mask)
    size = Gather(sizes, one)
    length = Cast<to = 6>(size)
    mixed, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        turned, k, v, keys, values, lengths, length)
    out, , , sum = com.microsoft.SkipSimplifiedLayerNormalization(mixed, x, gain)
    y = Pow(sum, two) }"""
ENCODER = """(float[1, n, 32] x, int32[1, n] mask) => (float[] y) {
    normed = LayerNormalization(x, gain, gain)
    mixed = com.microsoft.MultiHeadAttention<num_heads = 2>(normed, normed, normed, , mask)
    out = com.microsoft.SkipLayerNormalization(mixed, x, gain, gain)
    wide = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(out, square)
    bent = com.microsoft.BiasGelu(wide, gain)
    small, scale, point = DynamicQuantizeLinear(bent)
    whole = MatMulInteger(small, bytes, point, zero)
    back = Cast<to = 1>(whole)
    near = Conv<pads = [1, 1]>(back, filters)
    flat = Flatten<axis = 2>(near)
    y = Gemm<transB = 1>(flat, square, gain) }"""


@pytest.fixture
def imported(tmp_path):
    def run(graph, **dims):
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g {graph}'
        )
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
        onnx.save(model, tmp_path / "model.onnx")
        report = Tuner().import_model(tmp_path / "model.onnx", tmp_path / "out", dims=dims)
        cases = {
            entry.op: entry.case for entry in Tuner(spec=tmp_path / "out").cases() if not entry.unsupported
        }
        assert len(cases) == report.cases
        return cases, {group.op: group.reason for group in report.uncovered}

    return run


def assert_they_run(device, catalog, cases):
    for case in cases.values():
        assert_right(device, catalog, case, [space_of(device, catalog, case).default])


def test_a_decoder_needs_no_stated_shapes(imported, device, catalog):
    cases, reasons = imported(DECODER, n=3, past=8, total=8)
    assert reasons.keys() == {"Split", "Shape", "Gather", "Cast"} and len(cases) == 7
    assert list(cases["SkipSimplifiedLayerNormalization"].outputs) == ["output", "input_skip_bias_sum"]
    assert cases["GroupQueryAttention"].in_place == ["past_key", "past_value"]
    assert cases["com.microsoft.RotaryEmbedding"].output.shape == (1, 3, 32)
    assert_they_run(device, catalog, cases)


def test_an_encoder_needs_no_stated_shapes(imported, device, catalog):
    cases, reasons = imported(ENCODER, n=6)
    assert list(reasons) == ["Flatten"] and len(cases) == 10
    assert list(cases["LayerNormalization"].outputs) == ["y"]
    assert cases["MatMulInteger"].inputs["b_zero_point"].data["values"] == [3]
    assert_they_run(device, catalog, cases)


def test_large_constants_are_weights(imported):
    cases, _ = imported("(float[600, 32] x) => (float[] y) { t = Mul(x, gain) y = MatMul(t, large) }")
    assert (cases["Mul"].weights, cases["MatMul"].weights) == ([], ["b"])


def test_a_gathers_bandwidth_counts_only_the_rows_that_it_picks(imported, tmp_path):
    imported("(int64[3] ids) => (float[] y) { y = Gather(table, ids) }")
    (entry,) = Tuner(spec=tmp_path / "out").cases()
    assert [metric.amount for metric in entry.metrics] == [3 * 8 + 2 * 3 * 32 * 4]


def test_a_cache_may_grow(imported, device, catalog):
    cases, _ = imported(DECODER, n=3, past=5, total=8)
    attention = cases["GroupQueryAttention"]
    assert not attention.in_place and attention.outputs["present_key"].shape == (1, 1, 8, 16)
    assert_they_run(device, catalog, {"attention": attention})


def test_shapes_pass_a_node_that_its_kernel_refuses(imported):
    cases, reasons = imported(DECODER.replace("bits = 4", "bits = 3"), n=3, past=8, total=8)
    assert "bits" in reasons["MatMulNBits"] and "shape" not in reasons["MatMulNBits"]
    assert cases["Pow"].output.shape == (1, 3, 32)


def test_an_op_of_another_domain_is_not_onnxs_op_of_that_name(imported):
    _, reasons = imported("(float[4] x) => (float[4] y) { t = Exp(x) y = com.microsoft.Relu(t) }")
    assert reasons == {"com.microsoft.Relu": "no kernel for this op"}


def test_onnx_runtimes_gelus_are_covered(imported, device, catalog):
    nodes = "a = com.microsoft.Gelu(x) b = com.microsoft.FastGelu(a) y = LeakyRelu<alpha = 0.2>(b)"
    cases, reasons = imported(f"(float[n, 32] x) => (float[] y) {{ {nodes} }}", n=(1, 3))
    assert cases.keys() == {"Gelu", "FastGelu", "LeakyRelu"} and not reasons
    assert_they_run(device, catalog, cases)
