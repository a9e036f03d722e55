"""Which other leading sizes a case answers to."""

import pytest

from tests.export.support import CATALOG, case_of, ranged_case
from tuner.guess.spellings import attr_spellings, leading_sizes, sample_for


def leading(case):
    return leading_sizes(CATALOG, case, attr_spellings(CATALOG, case))


def test_a_square_weight_keeps_its_shape_while_the_rows_regroup():
    found = leading(case_of("MatMul", [12, 12], [12, 12]))
    assert (found.tensors, found.count, found.others) == (("a", "y"), 1, {1: {}, 2: {}, 3: {}})


def test_an_axis_moves_with_the_leading_sizes():
    assert leading(case_of("Softmax", [6, 8], axis=1)).others[2] == {"axis": [None, -1, 2]}
    across = leading(case_of("Softmax", [6, 8], axis=0))
    assert (across.count, across.others[1]) == (0, {"axis": [-2, 1]})


def test_a_size_that_is_broadcast_over_is_not_folded():
    assert leading(case_of("Add", [2, 6, 8], [6, 8])).count == 1


@pytest.mark.parametrize(
    ("shape", "axis", "sizes"),
    [
        ([5, 8], 1, {"T": 5}),
        ([1, 5, 8], 2, {"T": 5}),
        ([4, 5, 8], -1, {"T": 20}),
        ([1, 5, 8], 1, None),
        ([5, 5, 8], -1, None),
        ([5, 4, 2], -1, None),
    ],
)
def test_a_call_finds_its_sample_of_a_range(shape, axis, sizes):
    rows = ranged_case("Softmax", {"T": (1, 20)}, {"input": ["T", 8]}, {"output": ["T", 8]}, axis=1)
    assert sample_for(CATALOG, rows, case_of("Softmax", shape, axis=axis)) == (sizes and rows.at(sizes))
