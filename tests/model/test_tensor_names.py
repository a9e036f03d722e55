"""Built-in ops answer to ONNX's names and the publisher's."""

import json

import pytest

from benchmarks.one_node import schema_of
from tuner import Tuner, TunerError
from tuner.model.case import Tensor
from tuner.model.tensor_names import TensorNames
from tuner.paths import SPECS

FILES = {path.stem: path for path in sorted(SPECS.glob("*/*.json"))}


def respelled(tmp_path, op, names):
    """The op's built-in cases, with other names for their tensors but not in their metrics."""
    spec = json.loads(FILES[op].read_text())
    for case in spec["cases"]:
        for side in ("inputs", "outputs"):
            case[side] = {names[side][name]: tensor for name, tensor in case[side].items()}
    (tmp_path / f"{op}.json").write_text(json.dumps(spec))
    return essence(Tuner(spec=tmp_path))


def essence(tuner):
    return [(entry.label, entry.case.id, entry.metrics, entry.unsupported) for entry in tuner.cases()]


@pytest.mark.parametrize("op", FILES)
def test_other_names_give_the_same_cases(tmp_path, catalog, op):
    kernel, schema, expected = catalog.ops[op].kernel, schema_of(op), essence(Tuner(spec=FILES[op]))
    ours = {"inputs": kernel.inputs, "outputs": kernel.outputs}
    onnx = {side: [value.name for value in getattr(schema, side)] for side in ours}
    if op == "GroupQueryAttention":
        # ONNX has one name for a cache that is updated in place and for one that grows.
        onnx["outputs"][3:] = onnx["outputs"][1:3]
    spellings = [
        onnx,
        {side: [name.upper() for name in names] for side, names in ours.items()},
        {side: [name.title().replace("_", "") + "T" for name in names] for side, names in ours.items()},
    ]
    if len(kernel.inputs) == len(kernel.outputs) == 1:
        spellings.append({"inputs": ["x"], "outputs": ["y"]})
    for theirs in spellings:
        names = {side: dict(zip(ours[side], theirs[side], strict=False)) for side in ours}
        assert respelled(tmp_path, op, names) == expected


def test_the_default_seed_and_axes_do_not_depend_on_the_spelling(tmp_path):
    x = {"dtype": "float32", "shape": [2, 3], "dist": "uniform"}
    axes, y = {"dtype": "int64", "shape": [1], "data": [1]}, {"dtype": "float32", "shape": [2, 1]}
    cases = [
        {"name": "ours", "inputs": {"x": x}, "attrs": {"axes": [1]}, "outputs": {"y": y}},
        {"name": "theirs", "inputs": {"Data": x, "Axes": axes}, "outputs": {"reduced": y}},
    ]
    (tmp_path / "ReduceSum.json").write_text(json.dumps({"cases": cases}))
    ours, theirs = Tuner(spec=tmp_path).cases()
    assert theirs.unsupported is None and ours.case.id == theirs.case.id


def test_two_names_of_one_tensor_are_refused(tmp_path, catalog):
    with pytest.raises(TunerError, match="inputs: a and A are two names of one tensor"):
        respelled(tmp_path, "Add", {"inputs": {"a": "a", "b": "A"}, "outputs": {"c": "c"}})
    with pytest.raises(TunerError, match="x and input are two names of one tensor"):
        catalog.call("Softmax", dict.fromkeys(("x", "input"), Tensor((4,), "float32")), {})


def test_a_kernels_own_names_come_first():
    names = TensorNames(("k", "K"), ("y",), {"K": "k", "key": "k", "out": "y"})
    assert [names.own(text, "inputs") for text in ("k", "K", "KEY", "out")] == ["k", "K", "k", "out"]


def test_the_publishers_camel_case_names_a_tensor():
    names = TensorNames(("a", "zero_points", "t"), ("inv_std_var",), {"inv_std": "inv_std_var"})
    written = ("aT", "zeroPointsT", "zeroPoints", "invStdT", "T", "at", "bT")
    meant = ["a", "zero_points", "zero_points", "inv_std_var", "t", "at", "bT"]
    assert list(map(names.own, written)) == meant


def test_an_op_goes_with_or_without_its_domain(catalog):
    assert catalog.find("ai.onnx.exp") is catalog.find("com.microsoft.Exp") is catalog.ops["Exp"]
    tuner = Tuner(spec=SPECS / "core")
    assert tuner.cases(op="ai.onnx.Exp") == tuner.cases(op="Exp")
    assert tuner.cases("ai.onnx.Exp/exp-f32-1m") == tuner.cases("exp-f32-1m")
    with pytest.raises(TunerError, match="no kernel"):
        catalog.find("com.example.Exp")
