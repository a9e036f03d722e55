"""Rows that hold infinities, on the newer Mesa that Dawn runs on."""

import pytest

from tests.kernels.checking import assert_right, space_of
from tuner.model.case import Tensor


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceLogSumExp", "Softmax"])
def test_a_running_state_survives_an_infinity(dawn, catalog, op):
    case = catalog.call(op, {"x": Tensor((12, 1031), "float32")}, {} if op == "Softmax" else {"axes": [1]})
    default = space_of(dawn, catalog, case).default
    small = {**default, "WORKGROUP_SIZE": 64, "VARIANT": "scalar", "ITEMS": 16}
    assert_right(dawn, catalog, case, [default, small, {**small, "ITEMS": 8, "REDUCER": "subgroup"}])


@pytest.mark.parametrize(("op", "length"), [("Softmax", 9), ("Softmax", 33), ("ReduceMax", 100)])
def test_a_loop_that_ends_past_its_row_makes_no_nan(dawn, catalog, op, length):
    case = catalog.call(op, {"x": Tensor((20, length), "float32")}, {} if op == "Softmax" else {"axes": [1]})
    assert_right(dawn, catalog, case, [space_of(dawn, catalog, case).default])
