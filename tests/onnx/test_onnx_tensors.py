"""Nodes with integers, several outputs or optional tensors, and kernels that name none."""

import copy
import json

import numpy as np
import onnx
import pytest

from tests.onnx.test_onnx_import import model
from tests.onnx.test_onnx_own_kernels import KERNEL, values
from tuner import Tuner
from tuner.onnx.importer import import_model
from tuner.spec.data import generate_inputs

GRAPH = """g (float[30, 400] x, float[400] w, int32[30, 400] i, int32 n, int64[5000] at, double[4] d,
    bool[30, 400] mask) => (float[] y)
    <int32 zero = {{0}}, int32 one = {{1}}, int32 far = {{500}}, int64 three = {{3}}, int64[1] k = {{3}},
     int64[1] first = {{0}}> {{ {nodes} }}"""
TOP_K = "reference=lambda x, k: {'top': np.sort(x)[:, : k[0]], 'places': np.argsort(x)[:, : k[0]]}"
NORM = "reference=lambda x, scale, bias=0: x * scale + bias"
TAKE = "reference=lambda table, at, *, axis=0: np.take(table, at, axis)"


@pytest.fixture
def imported(tmp_path):
    """The case of the last node, or the reason why it has none. `arguments` make it a kernel of its own."""

    def run(nodes, arguments=None, spec=None):
        proto, kernel = model(GRAPH.format(nodes=nodes)), ()
        node = proto.graph.node[-1]
        op = f"{node.domain}.{node.op_type}".lstrip(".")
        if arguments is not None:
            (kernel := tmp_path / "k").mkdir()
            (kernel / "kernel.py").write_text(KERNEL.format(op=op, arguments=arguments))
        if spec:
            (kernel / f"{op}.json").write_text(json.dumps({"cases": [{"name": "own", **spec}]}))
        proto.graph.value_info.append(
            onnx.helper.make_tensor_value_info("stated", onnx.TensorProto.FLOAT, [4])
        )
        onnx.save(proto, tmp_path / "m.onnx")
        tuner = Tuner(kernel=kernel)
        only = copy.copy(tuner.catalog)
        only.ops = {op: only.ops[op]}
        report = import_model(
            tmp_path / "m.onnx",
            tmp_path / "out",
            dims={},
            catalog=only,
            examples=[entry.case for entry in tuner.cases()] if spec else (),
        )
        if not report.covered:
            return next(group.reason for group in report.uncovered if group.op == op)
        [entry] = Tuner(kernel=kernel, spec=tmp_path / "out").cases()
        assert not entry.unsupported
        return entry.case

    return run


def ends(case, name):
    x = generate_inputs(case)[name]
    return x.min(), x.max()


@pytest.mark.parametrize(
    ("nodes", "arguments", "data"),
    [
        ("y = Mul(i, zero)", None, [{}, {}]),
        ("y = ReduceSum(i, first)", None, [{}]),
        ("y = Clip(i, one, far)", None, [{}, values(1), values(500)]),
        ("y = Clip(i, n)", None, [{}, values(-1)]),
        ("y = Pow(w, three)", "reference=lambda x, e: x**e, domain={'e': (0, math.inf)}", [{}, values(3)]),
        ("y = Gather(x, three)", TAKE, [{}, values(3)]),
        ("y = Where(mask, x, x)", "reference=lambda c, a, b: np.where(c, a, b)", [{}, {}, {}]),
        ("y = ReduceProd(x, first)", "reference=lambda x, axes: x.prod(tuple(axes))", [{}, values(0)]),
        (
            "s = Size(w) last = Cast<to = 6>(s) y = Range(zero, last, one)",
            "reference=lambda a, b, c: np.arange(a, b, c)",
            [values(0), values(400), values(1)],
        ),
    ],
)
def test_only_settings_indices_and_sizes_keep_their_values(imported, nodes, arguments, data):
    assert [tensor.data for tensor in imported(nodes, arguments).inputs.values()] == data


@pytest.mark.parametrize(
    ("nodes", "arguments"),
    [("y = Div(i, i)", None), ("y = Div(i, zero)", None), ("y = Mod(i, i)", "reference=lambda a, b: a % b")],
)
def test_a_divisor_is_never_zero(imported, nodes, arguments):
    case = imported(nodes, arguments)
    assert ends(case, "a")[0] == 0 < ends(case, "b")[0]


@pytest.mark.parametrize(
    ("nodes", "arguments", "expected"),
    [
        ("y = Gather(x, at)", TAKE, (0, 29)),
        ("y = Gather<axis = 1>(x, at)", TAKE, (0, 399)),
        ("y = Gather(x, at)", TAKE + ", domain={'at': (2, 9)}", (2, 9)),
        ("y = Gather(x, at)", TAKE + ", import_hints=ImportHints(ranges={'at': (-30, 29)})", (-30, 29)),
        ("y = Neg(at)", "reference=lambda at: -at, domain={'at': (1000, math.inf)}", (1000, 1099)),
    ],
)
def test_integers_fill_their_range(imported, nodes, arguments, expected):
    assert ends(imported(nodes, arguments), "at") == expected


@pytest.mark.parametrize(
    ("nodes", "arguments", "inputs", "outputs"),
    [
        ("y, z = TopK(x, k)", TOP_K, "x k", {"top": "float32[30, 3]", "places": "int64[30, 3]"}),
        (
            "y, z = TopK(x, k)",
            TOP_K + ", output=['a', 'b']",
            "x k",
            {"a": "float32[30, 3]", "b": "int64[30, 3]"},
        ),
        ("y, z = TopK(x, k)", "", "x k", {"values": "float32[30, 3]", "indices": "int64[30, 3]"}),
        ("y = LayerNormalization(x, w)", NORM, "x scale", {"y": "float32[30, 400]"}),
        ("y = LayerNormalization(x, w, w)", NORM, "x scale bias", {"y": "float32[30, 400]"}),
        (
            "y, , z = LayerNormalization(x, w)",
            "",
            "x scale",
            {"y": "float32[30, 400]", "invstddev": "float32[30, 1]"},
        ),
        ("y = Sum(w, w, w)", "", "data_0 data_1 data_2", {"sum": "float32[400]"}),
        ("y = Neg(w)", "reference=lambda x: -x, output='x'", "x", {"x": "float32[400]"}),
        ("stated = my.Op(w)", "reference=lambda x: x[:4]", "x", {"y": "float32[4]"}),
    ],
)
def test_tensors_get_their_names(imported, nodes, arguments, inputs, outputs):
    case = imported(nodes, arguments)
    assert list(case.inputs) == inputs.split()
    assert {name: str(tensor) for name, tensor in case.outputs.items()} == outputs


def test_the_kernels_own_spec_names_what_the_kernel_does_not(imported):
    tensor = {"shape": [4], "dtype": "float32"}
    case = imported(
        "y = Sub(x, w)", "", {"inputs": {"rhs": tensor, "lhs": tensor}, "outputs": {"dst": tensor}}
    )
    assert {name: x.shape for name, x in case.tensors.items()} == {
        "rhs": (30, 400),
        "lhs": (400,),
        "dst": (30, 400),
    }


def test_a_reference_of_several_outputs_tells_which_input_must_be_positive(imported):
    case = imported(
        "y, z = Split<num_outputs = 2>(w)", "reference=lambda x, *, num_outputs: {'a': x, 'b': np.log(x)}"
    )
    np.testing.assert_allclose(ends(case, "x"), (0.5, 2), atol=0.05)


@pytest.mark.parametrize(
    ("nodes", "arguments", "reason"),
    [
        (
            "y = Add(at, k)",
            None,
            "uses int64; tensors must be all float32 or all float16 or all int32",
        ),
        ("s = Shape(x) t = Cast<to = 6>(s) y = Add(t, one)", None, "it is arithmetic on shapes"),
        ("y = Div(d, d)", None, "uses float64"),
        ("y = ReduceMean(i)", None, "uses int32"),
        ("y = Neg(d)", "reference=lambda x: -x, domain={'x': (0, 1)}", "x is float64"),
        ("y = Gather(x, three)", TAKE + ", domain={'at': (0, 2)}", "its at is 3, which is outside"),
        (
            "y = Add(i, n)",
            "reference=lambda a, b: a + b, import_hints=ImportHints(settings={'b': 0.5})",
            "its b is int32, which cannot hold the kernel's setting of 0.5",
        ),
        ("y, z = LayerNormalization(x, w)", NORM, "it has 2 outputs, and the kernel gives 1"),
        (
            "y = LayerNormalization(x, w)",
            NORM + ", output=['y', 'mean']",
            "the kernel gives y, mean, and it has only y",
        ),
        ("y = LayerNormalization(x, w)", "reference=lambda x, scale, bias: x", "inputs.bias: missing"),
        ("y = Sum(w, w, w)", "reference=lambda a, b: a + b", "it has 3 inputs, and the kernel takes 2"),
        ("stated = my.Op(w)", "", "nothing names its tensors"),
    ],
)
def test_a_node_that_makes_no_case_has_a_reason(imported, nodes, arguments, reason):
    assert reason in imported(nodes, arguments)
