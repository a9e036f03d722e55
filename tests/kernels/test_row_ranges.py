"""The elementwise ops, Gather, the reductions, the permutations and quantization over ranges of sizes."""

import itertools
import random

import pytest

from tests.kernels.checking import assert_right, ranged, space_of
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.measure.verify.oracle import Oracle
from tuner.measure.verify.verifier import Subject, Verifier
from tuner.model.plan import Capabilities

DIMS = {"B": (1, 3), "T": (1, 70), "N": (1, 3000), "Z": (0, 9)}
QUANTIZED = "y=B,T,7:uint8 y_scale=:float32 y_zero_point=:uint8"
CALLS = [
    ("Add", "a=B,3,T,T b=B,1,1,T", "c=B,3,T,T", {}),
    ("Sub", "a=B,T,24 b=B,T,1", "c=B,T,24", {}),
    ("Mul", "a=T,1:float16 b=B,1,T:float16", "c=B,T,T:float16", {}),
    ("FastGelu", "x=B,T bias=T", "y=B,T", {}),
    ("BiasGelu", "a=B,T b=T", "c=B,T", {}),
    ("Pow", "x=B,T,5 y=T,1", "z=B,T,5", {}),
    ("Cast", "input=B,1,1,T:int64", "output=B,1,1,T", {"to": 1}),
    ("Cast", "input=N", "output=N:int4", {"to": 22}),
    ("Where", "condition=T,T:bool x=B,2,T,T:float16 y=:float16", "output=B,2,T,T:float16", {}),
    ("Gather", "data=50,24 indices=B,T:int64", "output=B,T,24", {}),
    ("Gather", "data=B,T,5:float16 indices=:int32", "output=B,5:float16", {"axis": 1}),
    ("Gather", "data=2,9,T:uint8 indices=B:int32", "output=2,B,T:uint8", {"axis": 1}),
    ("Softmax", "input=B,3,T,T", "output=B,3,T,T", {}),
    ("Softmax", "input=B,N:float16", "output=B,N:float16", {}),
    ("Softmax", "input=B,T,45", "output=B,T,45", {}),
    ("Softmax", "input=B,21,T", "output=B,21,T", {"axis": 1}),
    ("ReduceMean", "x=B,T,48", "y=B,T,1", {"axes": [-1]}),
    ("ReduceMean", "x=B,N,8", "y=B,1,8", {"axes": [1]}),
    ("ReduceMean", "x=B,Z:float16", "y=B,1:float16", {"axes": [1]}),
    ("ReduceSum", "x=N,30:int32", "y=1,1:int32", {}),
    ("ReduceMax", "x=5,B,T", "y=1,B,1", {"axes": [0, 2]}),
    ("ReduceMin", "x=T,B,6", "y=1,B,1", {"axes": [0, 2]}),
    ("ReduceLogSumExp", "x=B,N:float16", "y=B,1:float16", {"axes": [1]}),
    ("Transpose", "data=B,T,3,8", "transposed=B,3,T,8", {"perm": [0, 2, 1, 3]}),
    ("Transpose", "data=B,T,3,8", "transposed=B,3,8,T", {"perm": [0, 2, 3, 1]}),
    ("Transpose", "data=B,6,T:float16", "transposed=B,T,6:float16", {"perm": [0, 2, 1]}),
    ("Transpose", "data=T,B,3,5", "transposed=B,T,5,3", {"perm": [1, 0, 3, 2]}),
    ("Transpose", "data=3,5,T", "transposed=T,5,3", {}),
    ("DepthToSpace", "input=1,8,B,T", "output=1,2,2*B,2*T", {"blocksize": 2}),
    ("SpaceToDepth", "input=B,T,4,6", "output=B,4*T,2,3", {"blocksize": 2}),
    ("DynamicQuantizeLinear", "x=B,T,7", QUANTIZED, {}),
    ("DynamicQuantizeLinear", "x=N,9:float16", QUANTIZED.replace("B,T,7", "N,9"), {}),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=[f"{op} {inputs}" for op, inputs, *_ in CALLS])


def case_of(catalog, op, inputs, outputs, attrs):
    """Each tensor is written as `name=sizes:dtype`."""

    def tensors(side):
        for name, written in (one.split("=") for one in side.split()):
            sizes, _, dtype = written.partition(":")
            yield name, (sizes.split(",") if sizes else [], dtype or "float32")

    return ranged(catalog, op, DIMS, dict(tensors(inputs)), dict(tensors(outputs)), attrs)


def knobs(threads, variant, items, **others):
    return {"WORKGROUP_SIZE": threads, "VARIANT": variant, "ITEMS": items, **others}


@each_call
def test_drawn_configs_are_right_at_drawn_sizes(device, catalog, call):
    whole, draw = space_of(device, catalog, case_of(catalog, *call)), random.Random(str(call))
    span = whole.case.range
    drawn = ({name: draw.choice(values) for name, values in whole.knobs.items()} for _ in range(500))
    legal = itertools.islice(filter(whole.plan, drawn), 4)
    other = max(legal, key=lambda config: config["VARIANT"] != whole.default["VARIANT"])
    for sizes in (span.smallest, {name: draw.randint(*ends) for name, ends in span.dims.items()}):
        space = whole.at(sizes)
        assert_right(device, catalog, space.case, list(filter(space.plan, [space.default, other])))


@each_call
def test_few_templates_cover_a_range_and_few_are_tried(catalog, call):
    case = case_of(catalog, *call)
    whole = Space(catalog.ops[case.op], case, Capabilities())
    assert len(cover(whole)) <= 4
    for space in (whole, whole.at(case.range.smallest)):
        assert space.default in space.configs and len(space.configs) <= 20
        assert space.plan(space.default) and space.guess(space.default) in (None, space.plan(space.default))


@pytest.mark.parametrize(("variant", "longest"), [("held", 32), ("held4", 29)])
def test_softmax_holds_rows_up_to_a_length_that_its_config_sets(catalog, variant, longest):
    case = case_of(catalog, "Softmax", "input=3,T", "output=3,T", {})
    config = knobs(64, variant, 4, REDUCER="tree", COLUMNS=8 if variant == "held" else 32)
    (template,) = Space(catalog.ops["Softmax"], case, Capabilities()).templates(config)
    assert [length for length in range(1, 71) if template.holds({"T": length})] == [*range(1, longest + 1)]


@pytest.mark.parametrize(
    ("call", "config"),
    [
        (("Softmax", "input=B,3,T", "output=B,3,T", {}), knobs(64, "held4", 4, REDUCER="tree", COLUMNS=8)),
        (("Softmax", "input=B,T", "output=B,T", {}), knobs(64, "held", 4, REDUCER="subgroup", COLUMNS=1)),
        (
            ("ReduceMean", "x=B,T,30", "y=B,1,1", {"axes": [1, 2]}),
            knobs(64, "vec4", 4, REDUCER="tree", COLUMNS=1),
        ),
        (("Transpose", "data=B,T,24", "transposed=B,24,T", {"perm": [0, 2, 1]}), knobs(64, "tiled4", 1)),
        (
            ("DynamicQuantizeLinear", "x=T,99", QUANTIZED.replace("B,T,7", "T,99"), {}),
            {"WORKGROUP_SIZE": 128, "VARIANT": "vec4", "GROUPS": 64},
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else value["VARIANT"],
)
def test_templates_with_barriers_pass_verification_in_dawn(dawn, catalog, call, config):
    whole = space_of(dawn, catalog, case_of(catalog, *call))
    space = whole.at({name: high - 1 for name, high in whole.case.range.largest.items()})
    oracle, subject = Oracle(space.loaded, space.case, dawn), Subject(space.plan(config), 20e3)
    dawn.load("data", oracle.data().contents)
    Verifier(dawn, oracle).examine([subject])
    assert subject.failure is None
