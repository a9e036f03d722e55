"""The products and convolutions with named sizes: few templates, bound at drawn sizes."""

import random

import pytest

from tests.kernels.checking import assert_right, ranged, space_of
from tuner.device.runs import Check
from tuner.errors import Unsupported
from tuner.kernel.pieces import cover
from tuner.kernel.space import Space, config_key
from tuner.measure.verify.oracle import Oracle
from tuner.measure.verify.verifier import Subject, Verifier
from tuner.model.plan import Capabilities

DIMS = {"B": (1, 3), "T": (1, 70), "L": (1, 45), "P": (0, 40), "H": (3, 9), "R": (1, 3_000_000)}
TILES = {"VARIANT": "vec4", "WORKGROUP_SIZE": 64, "LANES_N": 8, "THREAD_M": 2, "THREAD_N": 4, "TILE_K": 8}
TILES |= {"PREFETCH": True, "SPLIT_K": 1}
SPLIT = TILES | {"SPLIT_K": 16}
GEMV = {"VARIANT": "gemv", "WORKGROUP_SIZE": 64, "LANES_N": 8, "THREAD_M": 2, "TILE_K": 4}
DIRECT = {"VARIANT": "direct", "WORKGROUP_SIZE": 64, "THREAD_M": 1, "THREAD_N": 4}
BYTES = {"a": "uint8", "b": "int8", "a_zero_point": "uint8", "b_zero_point": "int8"}
NBITS = {"a": "B T 200", "b": "36 7 16", "scales": "36 7", "bias": "36", "y": "B T 36"}
NBITS_ATTRS = {"K": 200, "N": 36, "block_size": 32}
DTYPES = {
    "MatMulInteger": BYTES | {"y": "int32"},
    "MatMulIntegerToFloat": BYTES,
    "MatMulNBits": {"b": "uint8"},
}
IMAGES = {"x": "B 32 H H", "w": "12 32 3 3", "b": "12", "y": "B 12 H H"}
# The op, its tensors and attributes, what the config changes of the default, and how many templates it has.
CALLS = {
    "rows": ("MatMul", {"a": "B T 88", "b": "88 36", "y": "B T 36"}, {}, SPLIT, 1),
    "few rows": ("MatMul", {"a": "T 100", "b": "100 35", "y": "T 35"}, {}, GEMV | {"SPLIT_K": 8}, 1),
    "scores": ("MatMul", {"a": "B 2 T 8", "b": "B 2 8 L", "y": "B 2 T L"}, {}, TILES, 2),
    "values": ("MatMul", {"a": "B 2 T P", "b": "B 2 P 20", "y": "B 2 T 20"}, {}, SPLIT, 2),
    "broadcast": ("MatMul", {"a": "B 1 T 6", "b": "H 6 20", "y": "B H T 20"}, {}, TILES, 1),
    "transposed": (
        "FusedMatMul",
        {"a": "L B T", "b": "B 20 L", "y": "B T 20"},
        {"transA": 1, "transB": 1, "transBatchA": 1, "alpha": 0.5},
        TILES,
        2,
    ),
    "a bias for each row": (
        "FusedGemm",
        {"a": "B T 24", "b": "L 24", "c": "T L", "y": "B T L"},
        {"transB": 1, "activation": "Relu"},
        SPLIT,
        2,
    ),
    "4 bits": ("MatMulNBits", NBITS, NBITS_ATTRS, SPLIT | {"TILE_K": 16}, 1),
    "streamed weights": ("MatMulNBits", NBITS, NBITS_ATTRS, GEMV | {"TILE_K": 32}, 1),
    "bytes": (
        "MatMulInteger",
        {"a": "B T L", "b": "L 22", "a_zero_point": "B T 1", "b_zero_point": "22", "y": "B T 22"},
        {},
        TILES,
        3,
    ),
    "scaled bytes": (
        "MatMulIntegerToFloat",
        {"a": "T 80", "b": "80 L", "a_scale": "", "b_scale": "L", "bias": "L", "y": "T L"},
        {},
        SPLIT,
        2,
    ),
    "images": ("Conv", IMAGES, {"pads": [1] * 4}, SPLIT | {"REPACK": "both"}, 2),
    "pointwise": ("Conv", {"x": "B 8 T", "w": "12 8 1", "y": "B 12 T"}, {}, TILES, 2),
    "winograd": ("Conv", IMAGES, {"pads": [1] * 4}, TILES | {"VARIANT": "winograd2"}, 1),
    "depthwise": (
        "Conv",
        {"x": "B 4 H L", "w": "4 1 3 3", "y": "B 4 H L"},
        {"pads": [1] * 4, "group": 4},
        DIRECT,
        2,
    ),
    "padding that varies": (
        "Conv",
        {"x": "1 3 T", "w": "4 3 3", "y": "1 4 (T+1)//2"},
        {"auto_pad": "SAME_UPPER", "strides": [2]},
        DIRECT | {"VARIANT": "staged", "THREAD_M": 4},
        None,
    ),
    "upsampling": (
        "ConvTranspose",
        {"x": "1 8 T", "w": "8 12 6", "b": "12", "y": "1 12 3*T+1"},
        {"strides": [3], "pads": [1, 1]},
        TILES,
        1,
    ),
}


def case_of(catalog, op, shapes, attrs, dtype="float32"):
    tensors = {name: (shape.split(), DTYPES.get(op, {}).get(name, dtype)) for name, shape in shapes.items()}
    outputs = {"y": tensors.pop("y")}
    return ranged(catalog, op, DIMS, tensors, outputs, attrs)


def assert_right_where_it_holds(device, space, template):
    """At the smallest sizes and at drawn ones, on hard inputs, whose sums are exact."""
    (places,) = space.points.where(template.guard).nonzero()
    for at in (places[0], *random.Random(space.case.id).choices(places, k=2)):
        sizes = space.points[int(at)]
        for answer in Oracle(space.loaded, space.case.at(sizes), device).hard():
            device.load("hard", answer.contents)
            (found,) = device.verify([Check(template.bind(sizes))], "hard")
            assert found.bad_count == 0, (sizes, answer.name, found)


@pytest.mark.parametrize("name", CALLS)
def test_a_template_is_right_throughout(device, catalog, name):
    op, shapes, attrs, changes, count = CALLS[name]
    space = space_of(device, catalog, case_of(catalog, op, shapes, attrs))
    config = {**space.default, **changes}
    templates = space.templates(config)
    assert len(templates) == (count or len(templates)) > 0
    for template in templates:
        assert_right_where_it_holds(device, space, template)


@pytest.mark.parametrize(("name", "dtype"), [("values", "float16"), ("4 bits", "float32")])
def test_matrix_units_take_named_sizes(dawn, catalog, name, dtype):
    op, shapes, attrs, changes, _ = CALLS[name]
    space = space_of(dawn, catalog, case_of(catalog, op, shapes, attrs, dtype), "adapter")
    variant = next(one for one in space.offered["VARIANT"] if one.startswith("matrix"))
    lanes = space.capabilities.subgroup_sizes[1]
    config = {
        **space.default,
        **changes,
        "VARIANT": variant,
        "SUBGROUP_SIZE": lanes,
        "TILE_K": 16,
    }
    assert_right_where_it_holds(dawn, space, space.templates(config)[-1])


def test_what_is_loaded_past_a_named_size_is_dropped(device, catalog):
    """The whole verification also runs the shader with other values out of bounds."""
    op, shapes, attrs, changes, _ = CALLS["values"]
    case = case_of(catalog, op, shapes, attrs).at({"B": 1, "T": 19, "P": 21})
    space, oracle = space_of(device, catalog, case), Oracle(catalog.ops[op], case, device)
    device.load("data", oracle.data().contents)
    subject = Subject(space.plan({**space.default, **changes}), 1e4)
    Verifier(device, oracle).examine([subject])
    assert subject.failure is None


def test_more_rows_than_an_axis_of_the_grid_takes(device, catalog):
    case = case_of(catalog, "MatMul", {"a": "R 4", "b": "4 20", "y": "R 20"}, {})
    config = {**space_of(device, catalog, case).default, **TILES}
    assert max(Space(catalog.ops[case.op], case, Capabilities()).plan(config).passes[0].grid) < 2**16
    assert_right(device, catalog, case.at({"R": 37}), [config])


def test_a_larger_output_is_split_less(catalog):
    case = case_of(catalog, "MatMul", {"a": "T 1024", "b": "1024 32", "y": "T 32"}, {})
    space = Space(catalog.ops[case.op], case, Capabilities())
    (template,) = space.templates({**space.default, **SPLIT})
    grids = [template.bind({"T": rows}).passes[0].grid for rows in (16, 17, 48, 70)]
    assert grids == [(1, 1, 16), (1, 2, 8), (1, 3, 5), (1, 5, 3)]


def test_a_range_gets_a_shortlist_and_one_default(catalog):
    case = case_of(catalog, "MatMul", {"a": "B T 1024", "b": "1024 1024", "y": "B T 1024"}, {})
    space = Space(catalog.ops[case.op], case, Capabilities())
    configs = {config_key(one) for sizes in case.range.corners for one in space.at(sizes).configs}
    assert 10 < len(configs) < 120
    assert [part.when for part in cover(space)] == [1]


def test_a_fixed_output_shape_takes_no_named_image(catalog):
    shapes, attrs = {"x": "1 2 H", "w": "2 2 3", "y": "1 2 20"}, {"strides": [2], "output_shape": [20]}
    with pytest.raises(Unsupported, match="output_shape is fixed"):
        cover(
            Space(
                catalog.ops["ConvTranspose"], case_of(catalog, "ConvTranspose", shapes, attrs), Capabilities()
            )
        )
