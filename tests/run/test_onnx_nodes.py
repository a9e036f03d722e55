"""ONNX's own conformance cases, through `Tuner.run`."""

import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.loader import load_model_tests

from tuner import Tuner

INTEGER_NAMES = ("int8", "int16", "int32", "int64", "bool")


@pytest.fixture(scope="module")
def tuner(tmp_path_factory):
    with Tuner(tmp_path_factory.mktemp("onnx") / "t.db") as opened:
        yield opened


@pytest.fixture(scope="module")
def nodes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [test for test in load_model_tests(kind="node") if len(test.model.graph.node) == 1]


@pytest.mark.parametrize("op", sorted(Tuner().catalog.ops))
def test_node_cases(tuner, nodes, op):
    kernel = tuner.catalog.ops[op].kernel
    tests = [
        t
        for t in nodes
        if t.model.graph.node[0].op_type == op and not any(n in t.name for n in INTEGER_NAMES)
    ]
    assert tests
    for test in tests:
        (node,) = test.model.graph.node
        ((arrays, (expected,)),) = test.data_sets
        values = dict(
            zip((value.name for value in test.model.graph.input), map(np.asarray, arrays), strict=True)
        )
        inputs = {
            ours: values[theirs].astype(np.float32) if values[theirs].dtype == np.float64 else values[theirs]
            for ours, theirs in zip(kernel.inputs + kernel.host_inputs, node.input, strict=False)
            if theirs
        }
        attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        attrs = {name: value.decode() if isinstance(value, bytes) else value for name, value in attrs.items()}
        got = tuner.run(op, inputs, attrs).array
        assert got.shape == np.shape(expected), test.name
        np.testing.assert_allclose(got, expected, rtol=test.rtol, atol=test.atol, err_msg=test.name)
