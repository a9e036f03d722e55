"""The elementwise ops, Gather, the reductions, the permutations and quantization over ranges of sizes."""

import random

import pytest

from tests.kernels.checking import assert_right, space_of
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space
from tuner.model.case import Case, Tensor
from tuner.model.expr import names, parse
from tuner.model.plan import Capabilities
from tuner.model.ranges import Range

DIMS = {"B": (1, 3), "T": (1, 70), "N": (1, 9000), "Z": (0, 9)}
QUANTIZED = "y=B,T,7:uint8 y_scale=:float32 y_zero_point=:uint8"
CALLS = [
    ("Add", "a=B,3,T,T b=B,1,1,T", "c=B,3,T,T", {}),
    ("Sub", "a=B,T,24 b=B,T,1", "c=B,T,24", {}),
    ("Mul", "a=T,1:float16 b=B,1,T:float16", "c=B,T,T:float16", {}),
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
    ("ReduceSum", "x=N,3:int32", "y=1,1:int32", {}),
    ("ReduceMax", "x=5,B,T", "y=1,B,1", {"axes": [0, 2]}),
    ("ReduceMin", "x=T,B,6", "y=1,B,1", {"axes": [0, 2]}),
    ("ReduceLogSumExp", "x=B,N:float16", "y=B,1:float16", {"axes": [1]}),
    ("Transpose", "data=B,T,3,8", "transposed=B,3,T,8", {"perm": [0, 2, 1, 3]}),
    ("Transpose", "data=B,T,3,8", "transposed=B,3,8,T", {"perm": [0, 2, 3, 1]}),
    ("Transpose", "data=B,6,T:float16", "transposed=B,T,6:float16", {"perm": [0, 2, 1]}),
    ("Transpose", "data=T,B,3,5", "transposed=B,T,5,3", {"perm": [1, 0, 3, 2]}),
    ("DepthToSpace", "input=1,8,B,T", "output=1,2,2*B,2*T", {"blocksize": 2}),
    ("SpaceToDepth", "input=B,T,4,6", "output=B,4*T,2,3", {"blocksize": 2}),
    ("DynamicQuantizeLinear", "x=B,T,7", QUANTIZED, {}),
    ("DynamicQuantizeLinear", "x=N,9:float16", QUANTIZED.replace("B,T,7", "N,9"), {}),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=[f"{op} {inputs}" for op, inputs, *_ in CALLS])


def ranged(catalog, op, inputs, outputs, attrs, dims=DIMS):
    """Each tensor is written as `name=sizes:dtype`."""
    shapes, sides = {}, []
    for side in (inputs, outputs):
        sides.append({})
        for name, written in (one.split("=") for one in side.split()):
            sizes, _, dtype = written.partition(":")
            shapes[name] = tuple(parse(size) for size in sizes.split(",") if size)
            sides[-1][name] = Tensor((), dtype or "float32")
    used = {name: dims[name] for shape in shapes.values() for size in shape for name in names(size)}
    span = Range(used, shapes, {})
    return catalog.checked(Case(op, *sides, attrs, span).at(span.largest))


def samples(span, draw, count):
    drawn = [{name: draw.randint(*ends) for name, ends in span.dims.items()} for _ in range(count)]
    return [span.smallest, *drawn]


@each_call
def test_drawn_configs_are_right_at_drawn_sizes(device, catalog, call):
    case, draw = ranged(catalog, *call), random.Random(str(call))
    knobs = catalog.ops[case.op].kernel.tunables
    drawn = [{name: draw.choice(values) for name, values in knobs.items()} for _ in range(200)]
    for sizes in samples(case.range, draw, 2):
        space = space_of(device, catalog, case.at(sizes))
        by_variant = {}
        for config in drawn:
            if len(by_variant) < 2 and config["VARIANT"] not in by_variant and space.plan(config):
                by_variant[config["VARIANT"]] = config
        assert_right(device, catalog, space.case, [space.default, *by_variant.values()])


@each_call
def test_the_defaults_cover_a_range_and_its_shortlists_are_short(catalog, call):
    case = ranged(catalog, *call)
    space = Space(catalog.ops[case.op], case, Capabilities())
    assert len(cover(space)) <= 4
    assert 1 < len(space.configs) <= 16
