"""Which other leading sizes a case answers to."""

import math
import random

import pytest

from tests.export.support import CATALOG, ROOT, case_of, ranged_case
from tuner.api import Tuner
from tuner.guess.spellings import attr_spellings, leading_sizes, sample_for
from tuner.model.case import Case, Tensor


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


def test_a_listed_form_holds_at_sizes_and_splits_that_were_not_tried():
    draw, tried = random.Random(15), 0
    for case in (entry.case for entry in draw.sample(Tuner(spec=ROOT / "specs" / "ranges").cases(), 8)):
        spellings = attr_spellings(CATALOG, case)
        found = leading_sizes(CATALOG, case, spellings)
        for count in found.others.keys() - {0} if found else ():
            sample = case.at({name: draw.randint(*ends) for name, ends in case.range.dims.items()}).plain
            lead = [math.prod(sample.tensors[found.tensors[0]].shape[: found.count])]
            while len(lead) < count:
                size = draw.choice([one for one in range(1, lead[-1] + 1) if lead[-1] % one == 0])
                lead[-1:] = size, lead[-1] // size
            tensors = sample.tensors
            for name in found.tensors:
                tensors[name] = Tensor((*lead, *tensors[name].shape[found.count :]), tensors[name].dtype)
            inputs, outputs = ({k: tensors[k] for k in side} for side in (sample.inputs, sample.outputs))
            drawn = {name: draw.choice(values) for name, values in (spellings | found.others[count]).items()}
            attrs = {name: value for name, value in (case.attrs | drawn).items() if value is not None}
            assert sample_for(CATALOG, sample, Case(case.op, inputs, outputs, attrs)) == sample
            tried += 1
    assert tried > 5


def test_padding_that_is_none_at_the_largest_size_cannot_be_left_out():
    def spellings(auto_pad, length):
        tensors = {"x": [1, 4, "T"], "w": [4, 4, 2]}, {"y": [1, 4, length]}
        case = ranged_case("Conv", {"T": (4, 16)}, *tensors, strides=[4], auto_pad=auto_pad)
        return attr_spellings(CATALOG, case)

    assert "auto_pad" not in spellings("SAME_UPPER", "(T + 3) // 4")
    assert spellings("VALID", "(T + 2) // 4")["auto_pad"] == ["VALID", None]


def test_a_range_that_starts_at_one_element_keeps_its_axes_apart():
    tensors = {"x": ["B", "T", "T"]}, {"y": ["B", 1, "T"]}
    found = leading(ranged_case("ReduceSum", {"B": (1, 4), "T": (1, 9)}, *tensors, axes=[1]))
    assert found.others[0] == {"axes": [[-2], [0]]}


def test_outputs_without_the_leading_sizes_keep_their_shapes():
    case = case_of("DynamicQuantizeLinear", [1, 6, 8])
    assert leading(case).tensors == ("x", "y")
    assert sample_for(CATALOG, case, case_of("DynamicQuantizeLinear", [6, 8])) == case


@pytest.mark.parametrize("op", ["Gemm", "MultiHeadAttention"])
def test_a_range_has_the_spellings_of_its_plain_call(op):
    case = Tuner(spec=ROOT / "specs" / "ranges" / f"{op}.json").cases()[0].case
    assert attr_spellings(CATALOG, case) == attr_spellings(CATALOG, case.plain) != {}
