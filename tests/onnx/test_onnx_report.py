"""What an import says of a model: true reasons, honest costs, and its name in the specs."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.onnx.test_onnx_ranges import listed, save, zeros
from tuner import Tuner
from tuner.errors import UsageError
from tuner.onnx import cost


@pytest.fixture
def report(tmp_path):
    def run(graph, dims=None, inputs=None, **weights):
        path = save(tmp_path / "m.onnx", graph, **weights)
        return Tuner().import_model(path, tmp_path / "out", dims=dims, inputs=inputs)

    return run


def missing(report):
    return {row.op: row for row in report.uncovered if not row.is_free}


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "t = LayerNormalization<axis = -1>(x, gain, gain)"),
        (17, "t = com.microsoft.BiasSplitGelu(wide, bias)"),
        (17, "t, n = com.microsoft.EmbedLayerNormalization(ids, , table, table, , gain, gain)"),
        # Only ONNX Runtime itself has a rule for this one.
        (17, "t = com.microsoft.Inverse(squares)"),
    ],
)
def test_shapes_pass_through_onnx_runtimes_ops(tmp_path, opset, nodes):
    inputs = "float[2, 32, 32] x, float[2, 32, 64] wide, int32[2, 32] ids, float[2, 32, 32] squares"
    path = save(
        tmp_path / "m.onnx", f"({inputs}) => (float[] y) {{ {nodes} y = Exp(t) }}", opset, bias=zeros(64)
    )
    report = Tuner().import_model(path, tmp_path / "out")
    (case,) = json.loads((tmp_path / "out/Exp.json").read_text())["cases"]
    assert case["outputs"]["y"]["shape"] == [2, 32, 32]
    assert opset != 11 or report.covered_nodes == 2


def test_the_data_is_not_blamed_for_a_shape_that_an_unknown_op_lost(report):
    graph = """(float[4, 6] x) => (float[] y) <int64[1] one = {1}> {
        t = my.Op(x) sizes = Shape(t) more = Concat<axis = 0>(sizes, one) r = Reshape(x, more) y = Exp(r) }"""
    assert "it comes from Op 't'" in missing(report(graph))["Exp"].reason


def test_missing_ops_are_ranked_by_cost_and_not_by_count(report):
    found = report(
        """(float[10, 1, 32] x) => (float[] y) {
            a = Floor(x) b = Floor(a) c = Floor(b)
            all, last = LSTM<hidden_size = 32>(c, w, w)
            y = MatMul(last, square) }""",
        w=zeros(1, 128, 32),
    )
    recurrence, product = 2 * 10 * 2 * 128 * 32, 2 * 32 * 32
    assert [(row.op, row.operations) for row in found.uncovered] == [("LSTM", recurrence), ("Floor", 960)]
    assert found.arithmetic.share == product / (recurrence + product + 960)
    assert (found.bytes.covered, found.uncovered[1].size_bytes) == (4 * (32 + 32 * 32 + 32), 3 * 2 * 4 * 320)
    assert str(found).startswith(f"{found.name}: 1.2% of the arithmetic and ")


@pytest.mark.parametrize(
    ("node", "operations"),
    [
        ("y = Conv(cube, w)", 2 * (2 * 3 * 3 * 3) * (3 * 2 * 2 * 2)),
        ("y = MaxPool<kernel_shape = [2, 2, 2]>(cube)", 3 * 27 * 8),
        ('y = Einsum<equation = "ij,kj->ik">(x, square)', 2 * 5 * 32 * 32),
        ('y = Einsum<equation = "...j,kj->...k">(x, square)', None),
        ("y = Det(x32)", None),
        ("y = Concat<axis = 0>(x, x)", 0),
        ("d = Cast<to = 11>(x) e = Cast<to = 11>(square) y = MatMul(d, e)", 2 * 5 * 32 * 32),
        ("y = STFT(signal, step, , frame)", 2 * (7 * 9 * 2) * 17),
    ],
)
def test_the_arithmetic_of_a_missing_op(report, node, operations):
    inputs = "float[1, 3, 4, 4, 4] cube, float[5, 32] x, float[32, 32] x32, float[1, 64, 1] signal"
    graph = f"({inputs}) => (float[] y) <int64 step = {{8}}, int64 frame = {{16}}> {{ {node} }}"
    found = report(graph, w=zeros(2, 3, 2, 2, 2))
    assert next(row.operations for row in found.uncovered if row.example == "y") == operations
    assert (found.arithmetic.share is None) == (operations is None)


def test_an_op_with_a_kernel_is_counted_by_that_alone(catalog):
    counted = {*cost._COUNTS, *cost._BY_ELEMENT, *cost._MOVING, *cost._PICKING}
    splits = {op for loaded in catalog.ops.values() for op in loaded.kernel.import_hints.splits}
    # ONNX's Attention is not ONNX Runtime's.
    assert counted & {op.removeprefix("com.microsoft.") for op in (*catalog.ops, *splits)} == {"Attention"}


def test_a_fused_op_that_its_kernel_refuses_has_an_unknown_cost(report):
    node = "y = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w, b)"
    found = report(f"(float[1, 4, 32] x) => (float[] y) {{ {node} }}", w=zeros(32, 96), b=zeros(96))
    assert found.arithmetic.unknown_nodes == 1 and "do_rotary" in found.uncovered[0].reason


BY_DATA = """(float[n, 32] x, bool[n] keep) => (float[] y) {
    kept = Compress<axis = 0>(x, keep) y = MatMul(kept, square) z = Exp(x) }"""
SAMPLE = {"x": zeros(5, 32), "keep": np.array([1, 0, 1, 1, 0], bool)}


def test_an_unknown_cost_leaves_the_share_unknown(report, tmp_path):
    found = report(BY_DATA, {"n": 5})
    assert (found.arithmetic.share, found.arithmetic.unknown_nodes, found.bytes.share) == (None, 2, None)
    assert "the data that reaches Compress 'kept'; give --inputs" in missing(found)["MatMul"].reason
    assert "an unknown share of the arithmetic" in str(found)
    assert json.loads(found.files[0].read_text())["models"][found.name].get("covered") is None


def test_a_run_tells_sizes_that_depend_on_data(report, tmp_path):
    np.savez(tmp_path / "sample.npz", **SAMPLE)
    found = report(BY_DATA, inputs=tmp_path / "sample.npz")
    assert found.arithmetic.share == 1 and found.arithmetic.total == 2 * 3 * 32 * 32 + 5 * 32
    assert report(BY_DATA, inputs=SAMPLE).name == found.name
    assert report(BY_DATA, inputs=SAMPLE | {"keep": np.ones(5, bool)}).name != found.name


def test_a_run_finds_external_weights(tmp_path):
    model = onnx.load(save(tmp_path / "m.onnx", BY_DATA))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    assert Tuner().import_model(tmp_path / "m.onnx", tmp_path / "out", inputs=SAMPLE).arithmetic.share == 1
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(UsageError, match="ONNX Runtime cannot run the model"):
        Tuner().import_model(tmp_path / "m.onnx", tmp_path / "out", inputs=SAMPLE)


@pytest.mark.parametrize(
    ("dims", "inputs", "message"),
    [
        ({}, {"x": SAMPLE["x"]}, "no array for 'keep'"),
        ({}, SAMPLE | {"other": 1}, "has no input 'other'"),
        ({}, SAMPLE | {"x": np.zeros((5, 32))}, r"x must be float32\[n, 32\], not float64\[5, 32\]"),
        ({}, SAMPLE | {"x": zeros(4, 32)}, "n is 5 in keep, and 4 in x"),
        ({"n": 6}, SAMPLE, "n is 5 in x, and 6 in --dim"),
        ({"n": (1, 6)}, SAMPLE, "takes only numbers with it"),
        ({}, "absent.npz", "No such file"),
        ({}, __file__, "is not a .npz file"),
    ],
)
def test_samples_that_do_not_fit(report, dims, inputs, message):
    with pytest.raises(UsageError, match=message):
        report(BY_DATA, dims, inputs)


BRANCHES = """(float[4] x, bool[1] cached) => (float[] y) {
    y = If(cached) <then_branch = t () => (float[] p) { p = Exp(x) },
                    else_branch = e () => (float[] q) { q = Sin(x) }> }"""


@pytest.mark.parametrize(
    ("dims", "inputs", "ops"),
    [
        ({}, None, {"Exp", "Sin"}),
        ({"cached": 1}, None, {"Exp"}),
        ({}, {"x": zeros(4), "cached": [False]}, {"Sin"}),
    ],
)
def test_a_flag_picks_a_branch(report, dims, inputs, ops):
    found = report(BRANCHES, dims, inputs)
    assert {row.op for row in found.covered} == ops and found.undecided == ("y",) * (len(ops) - 1)


TWICE = "(float[n] x) => (float[] y) { t = Exp(x) y = Exp(t) }"


def counts(folder):
    return [case["models"] for case in listed(folder)]


def test_models_are_told_apart_by_their_folders_and_sizes(tmp_path):
    cached = save(
        tmp_path / "models--someone--tiny" / "snapshots" / ("a" * 40) / "onnx" / "model.onnx", TWICE
    )
    for path, size in [
        (cached, 4),
        (save(tmp_path / "b/model.onnx", TWICE), 4),
        (cached, (1, 8)),
        (cached, 4),
    ]:
        Tuner().import_model(path, tmp_path / "out", dims={"n": size})
    assert counts(tmp_path / "out") == [{"tiny.model@4": 2, "b.model@4": 2}, {"tiny.model@1..8": 2}]
    assert [entry.models for entry in Tuner(spec=tmp_path / "out").cases()] == counts(tmp_path / "out")


def test_importing_a_name_again_replaces_its_counts_in_every_file(tmp_path):
    for graph in (TWICE, TWICE.replace("Exp", "Sin")):
        Tuner().import_model(save(tmp_path / "m.onnx", graph), tmp_path / "out", dims={"n": 4}, name="mine")
    assert counts(tmp_path / "out") == [{}, {"mine": 2}]
    facts = [json.loads((tmp_path / f"out/{op}.json").read_text())["models"] for op in ("Exp", "Sin")]
    assert facts == [{}, {"mine": {"cases": 1, "dims": {}, "covered": 1}}]


def test_a_product_by_weights_is_another_case_than_by_activations(report, tmp_path):
    report("(float[4, 32] x, float[32, 512] z) => (float[] y) { t = MatMul(x, z) y = MatMul(x, large) }")
    assert [entry.case.weights for entry in Tuner(spec=tmp_path / "out").cases()] == [[], ["b"]]


def test_the_command_leads_with_the_shares(tmp_path):
    path = save(tmp_path / "m.onnx", "(float[n, 32] x) => (float[] y) { t = Floor(x) y = MatMul(t, square) }")
    command = [
        sys.executable,
        "-m",
        "tuner",
        "import",
        path,
        "--out",
        tmp_path,
        "--dim",
        "n=1..8",
        "--name",
        "m",
    ]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0] == "m: 98.4% of the arithmetic and 75% of the bytes are covered"
    assert lines[4].split()[:4] == ["Floor", "1", "1.5%", "25.0%"] and lines[-1].endswith("--model m")
    content = json.loads(subprocess.check_output([*command, "--json"]))
    assert next(iter(content)) == "arithmetic" and content["arithmetic"]["share"] == 64 / 65
    assert content["dims"] == {"n": [1, 8]}
