import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

from tuner import Tuner
from tuner.errors import UsageError
from tuner.spec.data import generate
from tuner.spec.load import load_specs


def model(graph, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]> {graph}')


@pytest.fixture
def run(tmp_path):
    def run(proto, **dims):
        path = tmp_path / "model.onnx"
        path.write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
        report = Tuner().import_model(path, tmp_path / "out", dims=dims)
        entries = load_specs(report.files, notify=pytest.fail)
        assert all(entry.metrics and not entry.unsupported for entry in entries)
        return SimpleNamespace(
            report=report,
            entries=entries,
            cases={entry.op: entry.case for entry in entries},
            reasons={group.op: group.reason for group in report.uncovered},
        )

    return run


ATTENTION = """
attention (float[batch, seq, 8] x) => (float[] y)
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, int64[1] heads = {2}> {
    shape = Shape(x)
    b = Gather(shape, zero)
    s = Gather(shape, one)
    width = Gather(shape, two)
    size = Div(width, two)
    b1 = Unsqueeze(b, first)
    s1 = Unsqueeze(s, first)
    size1 = Unsqueeze(size, first)
    wanted = Concat<axis = 0>(b1, s1, heads, size1)
    is_zero = Equal(wanted, zero)
    target = Where(is_zero, one, wanted)
    split = Reshape(x, target)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    again = Softmax(scores)
    y = Softmax<axis = -1>(again)
}"""
RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


def test_shapes_computed_in_the_graph(run):
    result = run(model(ATTENTION), batch=3, SEQ=5)
    assert [t.shape for t in result.cases["MatMul"].tensors.values()] == [
        (3, 2, 5, 4),
        (3, 2, 4, 5),
        (3, 2, 5, 5),
    ]
    covered = {group.op: (group.nodes, group.cases) for group in result.report.covered}
    assert covered == {"Transpose": (2, 2), "MatMul": (1, 1), "Softmax": (2, 1)}
    assert (result.report.covered_nodes, result.report.total_nodes, result.report.cases) == (5, 17, 4)
    assert result.reasons["Div"] == "it is arithmetic on shapes, which needs no GPU"
    assert result.reasons["Reshape"] == "it computes nothing, so it needs no kernel"
    assert result.entries[0].metrics[0].amount == 2 * 3 * 2 * 5 * 5 * 4


def test_nodes_out_of_order(run):
    proto = model(ATTENTION)
    proto.graph.node.reverse()
    assert run(proto, batch=3, seq=5).report.covered_nodes == 5


def test_axes_become_an_attribute(run):
    result = run(
        model("""g (float16[2, 3] x, int64[1] later) => (float16[] y, float16[] z) {
            axes = Constant<value_ints = [-1]>()
            y = ReduceSum<keepdims = 0>(x, axes)
            z = ReduceMean(x, later) }""")
    )
    case = result.cases["ReduceSum"]
    assert (case.attrs, list(case.inputs), case.output.shape) == ({"axes": [-1], "keepdims": 0}, ["x"], (2,))
    assert "axes are not a constant" in result.reasons["ReduceMean"]


@pytest.mark.parametrize(
    ("opset", "call", "bounds"),
    [
        (18, "Clip(x, , six)", {"max": [6]}),
        (18, "Clip(x, low, six)", {"min": [-1], "max": [6]}),
        (10, "Clip<min = 0.0, max = 6.0>(x)", {"min": [0], "max": [6]}),
    ],
)
def test_clip_bounds_are_inputs(run, opset, call, bounds):
    graph = f"g (float[4] x, float low) => (float[] y) <float six = {{6}}> {{ y = {call} }}"
    case = run(model(graph, opset)).cases["Clip"]
    assert {name: t.data["values"] for name, t in case.inputs.items() if name != "input"} == bounds
    assert case.attrs == {}


@pytest.mark.parametrize(("opset", "attr", "shape"), [(11, "", (2, 12)), (11, "<axis = -1>", (2, 3, 4))])
def test_old_softmax_flattens(run, opset, attr, shape):
    case = run(model(f"g (float[2, 3, 4] x) => (float[] y) {{ y = Softmax{attr}(x) }}", opset)).cases[
        "Softmax"
    ]
    assert (case.inputs["input"].shape, case.output.shape, case.attrs) == (shape, shape, {"axis": -1})


def test_data_is_in_the_domain(run):
    cases = run(model("g (float[99] x) => (float[] y) { a = Log(x) b = Sqrt(x) y = Div(a, b) }")).cases
    for op, name in (("Log", "x"), ("Sqrt", "x"), ("Div", "b")):
        assert generate(cases[op].inputs[name], name).min() >= 0.5


def test_external_weights_are_not_needed(run):
    proto = model("g (float[2, 3] x) => (float[] y) { t = Transpose(w) y = MatMul(x, t) }")
    weight = numpy_helper.from_array(np.zeros((5, 3), np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, "absent.bin")
    weight.ClearField("raw_data")
    proto.graph.initializer.append(weight)
    result = run(proto)
    assert result.cases["MatMul"].output.shape == (2, 5)
    assert "constants alone" in result.reasons["Transpose"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("t = my.Fused(x)", "Fused 't', whose op no library here knows"),
        ("i = NonZero(x) t = Cast<to = 1>(i)", "depends on the data that reaches NonZero 'i'"),
        ("t = Mul(x, other)", "Mul 't' fails at these sizes"),
    ],
)
def test_an_unknown_shape_names_its_origin(run, source, reason):
    result = run(model(f"g (float[4] x, float[3] other) => (float[] y) {{ {source} y = Relu(t) }}"))
    assert reason in result.reasons["Relu"]
    assert result.report.files == ()


def test_stated_shapes_bridge_other_domains(run):
    proto = model("g (float[n] x) => (float[] y) { t = my.Relu(x) y = Relu(t) }")
    proto.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, ["2*n + 1"]))
    result = run(proto, n=4)
    assert result.cases["Relu"].output.shape == (9,)
    assert list(result.reasons) == ["my.Relu"]


def stating(proto, **shapes):
    for name, shape in shapes.items():
        proto.graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return proto


FUSED = "g (float[n, seq, 4] x) => (float[] y) { a = Neg(x) t = my.Fused(a) y = Relu(t) }"


@pytest.mark.parametrize(
    ("stated", "n", "shape"),
    [
        (["n", "seq", 8], 2, (2, 5, 8)),
        ([1, 5, 8], 1, (1, 5, 8)),
        ([1, "seq", 8], 1, (1, 5, 8)),
        (["n * seq", 8], 2, (10, 8)),
        ([1, 5, 8], 2, None),
        ([1, "seq", 4], 4, None),
        (["n", 7, 4], 2, None),
        ([5, 4], 2, None),
    ],
)
def test_a_stated_shape_must_follow_the_dims(run, stated, n, shape):
    result = run(stating(model(FUSED), t=stated, y=stated), n=n, seq=5)
    if shape:
        assert result.cases["Relu"].output.shape == shape
    else:
        assert "Relu" not in result.cases
        assert "states after Fused 't' does not follow --dim" in result.reasons["Relu"]


def test_a_stated_shape_does_not_hide_a_node_that_fails(run):
    graph = "g (float[4] x, float[3] other) => (float[4] y) { t = Mul(x, other) u = Neg(t) y = Relu(u) }"
    assert "Mul 't' fails at these sizes" in run(stating(model(graph), t=[4], u=[4])).reasons["Relu"]


@pytest.mark.parametrize("target", ["1, 6", "0, 3", "-1, 5"])
def test_a_reshape_that_does_not_fit_is_an_error(run, tmp_path, target):
    graph = f"""g (float[N, 2, 3] x) => (float[1, 6] y) <int64[2] to = {{{target}}}> {{
        flat = Reshape(x, to) y = Relu(flat) }}"""
    with pytest.raises(UsageError, match=r"Reshape 'flat' fails at these sizes: \[2, 2, 3\] does not fit"):
        run(model(graph), N=2)
    assert not (tmp_path / "out").exists()
    assert run(model(graph.replace(target, "1, 6")), N=1).cases["Relu"].output.shape == (1, 6)


def test_a_reshape_in_a_branch_that_may_not_run_is_a_reason(run):
    result = run(
        model("""g (float[n] x, bool flag) => (float[] y) <int64[1] six = {6}> {
            y = If(flag) <then_branch = t () => (float[] p) { r = Reshape(x, six) p = Relu(r) },
                          else_branch = e () => (float[] q) { q = Log(x) }> }"""),
        n=4,
    )
    assert set(result.cases) == {"Log"} and "Reshape 'r' fails" in result.reasons["Relu"]


@pytest.mark.parametrize("mark", ["?", "*", "-1", "None"])
def test_each_size_without_a_name_is_its_own(run, mark):
    proto = model("g (float[a, 3, a] x) => (float[a, 3, a] y) { y = Relu(x) }")
    for value in (*proto.graph.input, *proto.graph.output):
        for dim in value.type.tensor_type.shape.dim[::2]:
            dim.dim_param = mark
    with pytest.raises(UsageError, match="give --dim x:0=N --dim x:2=N"):
        run(proto)
    assert run(proto, **{"x:0": 1, "x:2": 7}).cases["Relu"].output.shape == (1, 3, 7)


def test_branches_loops_and_functions(run):
    result = run(
        model("""g (float[n] x, bool flag) => (float[] y) <int64 four = {4}> {
            size = Size(x)
            is_four = Equal(size, four)
            a = If(is_four) <then_branch = t () => (float[] p) { p = Relu(x) },
                             else_branch = e () => (float[] q) { q = Log(x) }>
            b = If(flag) <then_branch = t () => (float[] r) { r = Sqrt(a) },
                          else_branch = e () => (float[] s) { s = Softmax(a) }>
            c = Loop(four, flag, b) <body = l (int64 i, bool go, float[] v) => (bool more, float[] w) {
                more = Identity(go)
                w = Div(v, x) }>
            y = my.Twice(b) }
            <domain: "my", opset_import: ["": 18]> Twice (v) => (w) { w = Add(v, v) }"""),
        n=4,
    )
    assert set(result.cases) == {"Relu", "Sqrt", "Softmax", "Add"}
    assert "not taken" in result.reasons["Log"]
    assert "inside a Loop" in result.reasons["Div"]


@pytest.mark.parametrize(
    ("proto", "dims", "message"),
    [
        (model(ATTENTION), {"batch": 1}, r"give --dim seq=N \(seq is axis 1 of x\)"),
        (model(ATTENTION), {"bacth": 1}, r"did you mean 'batch'\?\); its inputs have: batch, seq"),
        (model(RELU), {"n": -1}, "a size is from 0"),
        (model(RELU.replace("[n]", "[?]")), {}, "--dim x:0=N"),
        (model(RELU, 6), {}, "opset 6 is too old"),
        (model("g (float[1] x) => (float[] y) { y = Relu(t) t = Relu(y) }"), {}, "cycle"),
        (model(RELU).SerializeToString().replace(b"Relu", b"Rel\xff"), {}, "damaged"),
        (b"", {}, "not an ONNX model"),
        (b'{"cases": []}', {}, "not an ONNX model"),
        (model(ATTENTION).SerializeToString()[:200], {}, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(run, tmp_path, proto, dims, message):
    with pytest.raises(UsageError, match=message):
        run(proto, **dims)
    assert not (tmp_path / "out").exists()


def test_the_extra_is_named_when_absent(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UsageError, match=r"\[onnx\]"):
        Tuner().import_model(tmp_path / "model.onnx", tmp_path)


def test_imports_add_up_and_keep_edits(run):
    [path] = run(model(RELU), n=4).report.files
    spec = json.loads(path.read_text())
    spec["cases"][0]["tunables"] = {"WORKGROUP_SIZE": 64}
    path.write_text(json.dumps(spec))
    run(model(RELU), n=8)
    entries = run(model(RELU), n=4).entries
    assert [(e.case.output.shape, e.knobs) for e in entries] == [
        ((4,), {"WORKGROUP_SIZE": (64,)}),
        ((8,), {}),
    ]


@pytest.mark.parametrize("text", ['{"cases": []}', "my notes"])
def test_a_file_in_the_way_stops_everything(run, tmp_path, text):
    theirs = tmp_path / "out" / "Transpose.json"
    theirs.parent.mkdir()
    theirs.write_text(text)
    with pytest.raises(UsageError, match="nothing was written"):
        run(model(ATTENTION), batch=1, seq=2)
    assert (list(theirs.parent.iterdir()), theirs.read_text()) == ([theirs], text)


def test_an_out_that_is_a_file(run, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(UsageError, match="cannot write to the folder"):
        run(model(RELU), n=4)
