import json

import pytest

from tuner import Tuner
from tuner.errors import UsageError
from tuner.model.case import Case


@pytest.fixture
def entry(tmp_path):
    def read(x=("B", "T", 8), y=None, dims=None, data=None):
        dims = {"B": [1, 4], "T": [1, 50]} if dims is None else dims
        inputs = {"X": {"dtype": "float32", "shape": x, **(data or {})}}
        case = {
            "name": "n",
            "dims": dims,
            "inputs": inputs,
            "outputs": {"y": {"dtype": "float32", "shape": y or x}},
        }
        (tmp_path / "Exp.json").write_text(json.dumps({"cases": [case]}))
        return Tuner(spec=tmp_path / "Exp.json").cases()[0]

    return read


def test_a_ranged_case_lies_at_its_largest_sizes_and_its_samples_share_its_signature(entry):
    case = entry(x=["B", " T ", "2*T + 1", "8"]).case
    sample = case.at({"B": 2, "T": 7})

    assert (case.output.shape, sample.inputs["x"].shape) == ((4, 50, 101, 8), (2, 7, 15, 8))
    assert len({case.id, sample.id, case.plain.id}) == 3
    assert case.signature == sample.signature != case.plain.signature
    assert Case.from_json(json.loads(json.dumps(sample.to_json()))).id == sample.id
    assert (
        entry(x=["B", "T", "2*T + 1", 8], dims={"B": [2, 4], "T": [1, 50]}).case.signature != case.signature
    )


def test_a_name_is_kept_as_it_is_written(entry):
    assert entry(x=["\u00b5", "2*\u00b5"], dims={"\u00b5": [1, 3]}).case.output.shape == (3, 6)


def test_a_calls_shapes_tell_its_sizes(entry):
    span = entry(x=["B", "T", "2*T"]).case.range

    assert span.solve({"x": (3, 5, 10)}) == {"B": 3, "T": 5}
    for shape in [(3, 5, 11), (5, 5, 10), (3, 5), (3, 5, 10, 1)]:
        assert span.solve({"x": shape}) is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"x": ["B", "t"]}, "the size t has no bounds"),
        ({"dims": {}}, 'add "dims"'),
        ({"x": ["B*T"]}, "should stand alone"),
        ({"dims": {"B": [4, 1], "T": [1, 2]}}, "the least size and then the most"),
        ({"dims": {"B": [1, 2**40], "T": [1, 2]}}, "up to 2,147,483,647"),
        ({"dims": {"B": [1], "T": [1, 2]}}, "at least 2 items"),
        ({"dims": {name: [1, 2] for name in "ABCDEFG"}}, "at most 6"),
        ({"x": ["B", "T", "T / 2"]}, "whole arithmetic"),
        ({"x": ["B", "T", "__import__('os')"]}, "may hold only"),
        ({"x": ["B", "T", "T - 2"]}, "T - 2 is -1 at B=1, T=1"),
        ({"x": ["B", "T", "T % 7 + 1"]}, r"T % 7 \+ 1 is 3 at B=1, T=2"),
        ({"x": ["B", "T", "T + 9 // (B - 1)"]}, "divides by 0 at B=1"),
        ({"x": ["in"], "dims": {"in": [1, 2]}}, "keyword of Python"),
        ({"x": ["B", "T", "T"], "y": ["B", "T", "T + (T == 3)"]}, "at B=2, T=3"),
        ({"data": {"data": {"kind": "values", "values": [1]}}}, "cannot list its values"),
        ({"y": ["B", 50, 8]}, r"at B=1, T=1: outputs.y.shape: Exp gives \[1, 1, 8\]"),
        ({"dims": {"B": [0, 4], "T": [1, 2]}}, "at B=0, T=1: the output is empty"),
    ],
)
def test_a_mistake_in_a_range_is_named(entry, given, cause):
    with pytest.raises(UsageError, match=cause):
        raise UsageError(entry(**given).unsupported)
