"""A model imported over ranges: its cases hold the calls that ONNX Runtime makes, at every size."""

import json
import random

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.onnx.test_onnx_model_ops import DECODER, WEIGHTS
from tuner import Tuner
from tuner.errors import UsageError
from tuner.model.expr import evaluate, parse
from tuner.spec.data import generate_inputs


def save(path, graph, opset=21, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "my": 1]> g {graph}'
    )
    used = {name for node in model.graph.node for name in node.input}
    arrays = {name: np.asarray(x) for name, x in (WEIGHTS | weights).items() if name in used}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def zeros(*shape):
    return np.zeros(shape, "float32")


def listed(folder):
    return [case for path in sorted(folder.glob("*.json")) for case in json.loads(path.read_text())["cases"]]


@pytest.fixture
def imported(tmp_path):
    """The report, and the entries by the output of their first node."""

    def run(graph, dims, **weights):
        report = Tuner().import_model(
            save(tmp_path / "m.onnx", graph, **weights), tmp_path / "out", dims=dims
        )
        first = {case["name"]: case["provenance"]["first"] for case in listed(tmp_path / "out")}
        entries = Tuner(spec=tmp_path / "out").cases() if first else []
        assert not any(entry.unsupported for entry in entries)
        return report, {first[entry.name]: entry for entry in entries}

    return run


def shapes(entry):
    return [entry.case.range.shape_text(name) for name in entry.case.tensors]


FOLDED = """(float[B, T, 32] x) => (float[] y) <int64[2] rows = {-1, 32}, int64[3] heads = {-1, 0, 8},
    int64[4] split = {0, 0, 4, 8}, int64[1] start = {0}, int64[1] end = {20}, int64[1] axis = {1}> {
    flat = Reshape(x, rows)
    product = MatMul(flat, square)
    head = Slice(x, start, end, axis)
    clamped = Exp(head)
    both = Concat<axis = 1>(x, head)
    joined = Sin(both)
    parts = Reshape(x, split)
    turned = Transpose<perm = [0, 2, 1, 3]>(parts)
    y = Tanh(turned) }"""
PADDED = """(float[B, T, 32] x) => (float[] y)
    <int64[1] one = {1}, int64[1] eight = {8}, int64[4] before = {0, 0, 0, 0}, int64[1] after = {0}> {
    sizes = Shape(x)
    length = Gather(sizes, one)
    negative = Neg(length)
    more = Mod(negative, eight)
    pads = Concat<axis = 0>(before, more, after)
    padded = Pad(x, pads)
    y = Softmax<axis = 1>(padded) }"""
STRIDED = """(float[B, 6, T] x) => (float[] y) {
    first = Conv<strides = [2], pads = [1, 1]>(x, filters)
    second = com.microsoft.FusedConv<strides = [3], pads = [2, 0], activation = "Relu">(first, narrow)
    pooled = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 0]>(second)
    y = ConvTranspose<strides = [4]>(pooled, narrow) }"""


@pytest.mark.parametrize("graph", [FOLDED, PADDED, STRIDED], ids=["folded", "padded", "strided"])
def test_the_cases_hold_the_calls_of_a_run_at_every_size(imported, tmp_path, graph):
    report, entries = imported(graph, {"B": (1, 3), "T": (1, 70)}, narrow=zeros(4, 4, 3))
    assert {row.reason for row in report.uncovered if not row.is_free} <= {"no kernel for this op"}
    derived = {case["name"]: case.get("derived", {}) for case in listed(tmp_path / "out")}
    model = onnx.load(tmp_path / "m.onnx")
    nodes = {node.output[0]: node for node in model.graph.node}
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in nodes)
    session, draws = onnxruntime.InferenceSession(model.SerializeToString()), random.Random(1)

    for length in range(1, 71):
        sizes = {"B": draws.randint(1, 3), "T": length}
        x = zeros(*(sizes.get(size, size) for size in session.get_inputs()[0].shape))
        ran = {
            **WEIGHTS,
            "narrow": zeros(4, 4, 3),
            "x": x,
            **dict(zip(nodes, session.run(None, {"x": x}), strict=True)),
        }
        for first, entry in entries.items():
            case = entry.case
            own = case.range.solve(
                {a: ran[b].shape for a, b in zip(case.inputs, nodes[first].input, strict=True)}
            )
            assert case.at(own).output.shape == ran[first].shape
            for name, text in derived[entry.name].items():
                assert evaluate(parse(text), sizes) == own[name]
            if graph != PADDED:
                assert own.keys() <= sizes.keys() | derived[entry.name].keys()


def test_a_size_that_never_stands_alone_gets_a_dim_of_its_own(imported):
    _, entries = imported(FOLDED, {"B": (2, 3), "T": (1, 70)})
    assert entries["product"].case.range.dims == {"B_x_T": (2, 210)}
    assert shapes(entries["product"]) == ["[B_x_T, 32]", "[32, 32]", "[B_x_T, 32]"]
    assert entries["clamped"].case.range.dims == {"B": (2, 3), "size": (1, 20)}
    assert shapes(entries["y"]) == ["[B, 4, T, 8]"] * 2


def test_only_what_depends_on_a_range_has_one(imported):
    graph = """(float[N, 32] x, float[M, 32] z) => (float[] y) {
        a = Exp(x) b = ReduceMax(a) c = Sin(b) y = Cos(z) }"""
    report, entries = imported(graph, {"N": (1, 9), "M": (4, 4)})
    assert {first for first, entry in entries.items() if entry.case.range} == {"a", "b"}
    assert report.dims == {"N": (1, 9)}


def test_a_name_that_is_no_identifier_becomes_one(imported):
    _, entries = imported(
        '(float[?, "lambda"] x) => (float[] y) { y = Exp(x) }', {"x:0": (1, 4), "lambda": (2, 3)}
    )
    assert shapes(entries["y"])[0] == "[x_0, size_lambda]"


def test_indices_fit_the_smallest_size(imported):
    graph = """(float[T, 4] x, int64[50] at) => (float[] y) <int64 one = {1}, int64 zero = {0}> {
        picked = Gather(x, at)
        sizes = Shape(x) length = Gather(sizes, zero) last = Sub(length, one)
        y = Gather(x, last) }"""
    _, entries = imported(graph, {"T": (5, 300)})
    picked, last = (generate_inputs(entries[name].case.at({"T": 5}))["indices"] for name in ("picked", "y"))
    assert (picked.min(), picked.max()) == (0, 4) and 0 <= last <= 4


@pytest.mark.parametrize(
    ("past", "total", "cache", "length"),
    [((0, 9), "past + n", "present_key", "n + past"), (16, (4, 16), "past_key", "16")],
)
def test_a_decoder_over_its_cache(imported, past, total, cache, length):
    _, entries = imported(DECODER, {"n": (1, 4), "past": past, "total": total})
    case = entries["mixed"].case
    assert cache in case.outputs and case.range.shape_text(cache) == f"[1, 1, {length}, 16]"
    assert not entries["mixed"].case.inputs["total_sequence_length"].data
    assert shapes(entries["y"])[0] == "[1, n, 32]"


def test_a_fused_op_becomes_its_calls(tmp_path):
    graph = """(float[B, T, 32] x, int32[B] mask) => (float[] y) {
        y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask) }"""
    path = save(tmp_path / "m.onnx", graph, w=zeros(32, 96), b=zeros(96))
    report = Tuner().import_model(path, tmp_path / "out", dims={"B": (1, 2), "T": (1, 8)})
    assert {entry.op: shapes(entry)[-1] for entry in Tuner(spec=tmp_path / "out").cases()} == {
        "MatMul": "[B, T, 96]",
        "MultiHeadAttention": "[B, T, 32]",
    }
    assert report.arithmetic.covered == report.arithmetic.total == 2 * 16 * 32 * 96 + 4 * 16 * 8 * 32


def test_an_empty_call_is_left_out_of_the_range(imported):
    _, entries = imported("(float[P, 4] x) => (float[] y) { y = Exp(x) }", {"P": (0, 9)})
    assert entries["y"].case.range.dims == {"P": (1, 9)}


REMAINDER = """(float[T, 4] x) => (float[] y) <int64[1] start = {0}, int64[1] block = {64}> {
    sizes = Shape(x) length = Gather(sizes, start) left = Mod(length, block)
    tail = Slice(x, start, left, start)
    y = Exp(tail) }"""


@pytest.mark.parametrize("most", [500, 512], ids=["with output at the largest", "without"])
def test_a_size_with_no_expression_spans_all_its_values(imported, most):
    report, entries = imported(REMAINDER, {"T": (1, most)})
    assert list(entries["y"].case.range.dims.values()) == [(1, 63)] and not report.estimated
    assert report.arithmetic.covered == most % 64 * 4


def test_a_range_that_is_too_wide_to_trace_is_called_an_estimate(imported, monkeypatch):
    monkeypatch.setattr("tuner.onnx.importer._MOST_PROBES", 20)
    report, entries = imported(REMAINDER, {"T": (1, 500)})
    assert report.estimated == (entries["y"].name,)


def test_a_size_may_be_a_multiple(imported):
    graph = "(float[T, 4] x) => (float[] y) <int64[2] rows = {-1, 32}> { t = Reshape(x, rows) y = Exp(t) }"
    _, entries = imported(graph, {"T": "8*tiles", "tiles": (1, 9)})
    assert shapes(entries["y"])[0] == "[tiles, 32]"


def test_a_branch_that_the_sizes_decide_is_told(imported):
    graph = """(float[T] x) => (float[] y) <int64[1] few = {8}> { length = Shape(x) short = Less(length, few)
        y = If(short) <then_branch = t () => (float[] p) { p = Exp(x) },
                       else_branch = e () => (float[] q) { q = Sin(x) }> }"""
    assert [imported(graph, {"T": (low, 20)})[0].undecided for low in (8, 1)] == [(), ("y",)]


def test_a_fused_attention_may_have_a_past(imported):
    graph = """(float[1, T, 32] x, float[2, 1, 2, P, 16] past) => (float[] y) {
        y, present = com.microsoft.Attention<num_heads = 2>(x, w, b, , past) }"""
    report, _ = imported(graph, {"T": (1, 4), "P": (0, 9)}, w=zeros(32, 96), b=zeros(96))
    assert report.arithmetic.covered == report.arithmetic.total == 2 * 4 * 32 * 96 + 4 * 4 * 13 * 32


def test_a_rank_that_changes_is_a_reason(imported):
    report, _ = imported("(float[N, 4] x) => (float[] y) { t = Squeeze(x) y = Exp(t) }", {"N": (1, 9)})
    assert "the rank after Squeeze 't' changes within the range" in report.uncovered[0].reason


def test_a_kernel_that_needs_constant_sizes_does_not_cover_a_range(tmp_path):
    (tmp_path / "k").mkdir()
    (tmp_path / "k/kernel.py").write_text(
        "from tuner.kernel import OnePass\n"
        "KERNELS = [OnePass(op='Exp', shader=lambda case, config: '%d' % case.output.count,\n"
        "    tunables={'A': [1]}, dispatch=lambda *_: 1, reference=lambda x: x)]"
    )
    path = save(tmp_path / "m.onnx", "(float[N] x) => (float[] y) { y = Exp(x) }")
    report = Tuner(kernel=tmp_path / "k").import_model(path, tmp_path / "out", dims={"N": (1, 9)})
    assert "through `uniforms`" in report.uncovered[0].reason and report.arithmetic.share == 0


@pytest.mark.parametrize(
    ("graph", "dims", "message"),
    [
        ("(float[N] x) => (float[] y) { y = Add(x, gain) }", {"N": (1, 32)}, "cannot run so at N="),
        (FOLDED, {"B": 1, "T": (9, 2)}, "the least size comes first"),
        (FOLDED, {"B": 1, "T": (1, 2**31)}, "a size is from 0"),
        (FOLDED, {"B": 2**20, "T": (1, 2**20)}, "the input x would have more than"),
        (FOLDED, {"B": 1, "T": (1, 2, 3)}, "not a whole number, a pair"),
        (FOLDED, {"B": 1, "T": "C + 1"}, "no other --dim gives C"),
        (FOLDED, {"B": 3, "T": "B / 2"}, "must be a whole number"),
        (FOLDED, {"B": (1, 3), "T": "B - 2"}, "T is -1 at B=1"),
        (FOLDED, {"B": 1, "T": "1.."}, "takes N, LOW..HIGH or an expression"),
        (FOLDED, {"B": 1, "b": 1, "T": 1}, "gives B twice"),
        (FOLDED, {"B": 1, "T": 2, "tiles": 3}, "no size called 'tiles'"),
        (
            "(float[1, n] x, float[1, all] mask, float[1, 2, old] a) => (float[1, 2, all] y) { y = Exp(a) }",
            {"n": 1, "old": (0, 9)},
            r"For a cache that grows, give --dim 'all=old \+ n'",
        ),
        ("(float[4] x) => (float[out] y) { y = Exp(x) }", {"out": 4}, "--dim out binds nothing"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors(imported, tmp_path, graph, dims, message):
    with pytest.raises(UsageError, match=message):
        imported(graph, dims)
    assert not (tmp_path / "out").exists()


RELU = "(float[B, T, 8] x) => (float[] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("batch", "dims"),
    [("64 // T", {"T": (1, 8), "B": (8, 64)}), ("T - 1", {"T": (2, 8)}), ("T // 3", {"T": (3, 8)})],
)
def test_a_size_may_fall_or_start_at_zero(imported, batch, dims):
    _, entries = imported(RELU, {"B": batch, "T": (1, 8)})
    assert entries["y"].case.range.dims == dims


def test_a_factor_may_be_the_models_name_in_other_letters(imported):
    _, entries = imported(RELU, {"B": 1, "T": "2*t", "t": (1, 8)})
    assert entries["y"].case.range.dims == {"T": (2, 16)}


@pytest.mark.parametrize(("length", "scale"), [(10, 0.7), (200, 1.3), (3, 5 / 3), (9, 0.5)])
def test_resize_rounds_as_onnx_runtime_does(imported, tmp_path, length, scale):
    graph = "(float[1, 2, T] x) => (float[] y) { t = Resize(x, , scales)  y = Relu(t) }"
    _, entries = imported(graph, {"T": length}, scales=np.float32([1, 1, scale]))
    (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": zeros(1, 2, length)})
    assert entries["y"].case.output.shape == y.shape


def test_a_conv_whose_input_is_too_short_names_the_size(imported):
    graph = "(float[1, 4, T] x) => (float[] y) { y = Conv<strides=[2]>(x, window) }"
    with pytest.raises(UsageError, match=r"Conv 'y' fails .* at T=1, check --dim"):
        imported(graph, {"T": (1, 64)}, window=zeros(4, 4, 5))


def test_a_dim_says_that_a_cache_grows_where_its_total_length_is_an_input(imported):
    graph = """(float[1, T, 32] q, float[1, T, 16] k, float[1, 1, P, 16] past, int32[1] last, int32 total)
        => (float[1, T, 32] y, float[1, 1, S, 16] keys, float[1, 1, S, 16] values) { y, keys, values =
        com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, k, past, past, last, total) }"""
    _, entries = imported(graph, {"T": (1, 8), "P": (0, 15), "S": "P + T"})
    assert entries["y"].case.range.shape("present_key", {"T": 3, "P": 4}) == (1, 1, 7, 16)
