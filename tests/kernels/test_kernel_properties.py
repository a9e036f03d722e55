"""Shapes, attributes and configs drawn at random, against the NumPy reference."""

import math

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.kernels.checking import assert_right, space_of
from tuner.kernel.catalog import Catalog
from tuner.model.case import Tensor

OPS = Catalog().ops
SIZES = st.sampled_from([5, 64, 1, 2, 3, 4, 8, 12, 33, 100, 257, 1024, 4099])


def ops_of(family):
    return [op for op, loaded in OPS.items() if loaded.folder.name == family]


def shapes(least=0, most=4, count=100_000):
    return st.lists(SIZES, min_size=least, max_size=most).filter(lambda s: math.prod(s) <= count).map(tuple)


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


def check(data, device, catalog, op, input_shapes, attrs):
    dtype = data.draw(st.sampled_from(OPS[op].kernel.dtypes))
    case = catalog.call(
        op, {name: Tensor(tuple(shape), dtype) for name, shape in input_shapes.items()}, attrs
    )
    space = space_of(device, catalog, case)
    assert space.plan(space.default) is not None
    drawn = data.draw(st.randoms(note_method_calls=False)).sample(space.configs, min(12, len(space.configs)))
    assert_right(
        device, catalog, case, [config for config in drawn if space.plan(config)][:2] or [space.default]
    )


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, d) for op in ops_of("elementwise") for d in OPS[op].kernel.dtypes or ()]
)
def test_every_elementwise_op_passes_its_hard_inputs(device, catalog, op, dtype):
    kernel = OPS[op].kernel
    inputs = {name: Tensor(() if name in kernel.optional else (3, 1001), dtype) for name in kernel.inputs}
    inputs |= {kernel.inputs[1]: Tensor((1001,), dtype)} if op in ("BiasGelu", "FastGelu") else {}
    widest = "vec8" if dtype == "float16" else "vec4"
    others = {"Gelu": [{"approximate": "tanh"}], "LeakyRelu": [{"alpha": 0}, {"alpha": -1e30}]}
    for attrs in [{}, *others.get(op, ())]:
        configs = [{"WORKGROUP_SIZE": 64, "VARIANT": variant, "ITEMS": 1} for variant in ("scalar", widest)]
        assert_right(device, catalog, catalog.call(op, inputs, attrs), configs)


@examples(15)
@given(data=st.data(), op=st.sampled_from(["Exp", "Sin", "Clip"]), shape=shapes())
def test_unary(device, catalog, data, op, shape):
    kernel = OPS[op].kernel
    bounds = {name: () for name in kernel.optional if data.draw(st.booleans())}
    check(data, device, catalog, op, {kernel.inputs[0]: shape, **bounds}, {})


@examples(20)
@given(data=st.data(), op=st.sampled_from(["Add", "Sub", "Mul", "Div"]), shape=shapes(1))
def test_broadcasting(device, catalog, data, op, shape):
    def operand():
        return [data.draw(st.sampled_from([size, 1])) for size in shape][data.draw(st.integers(0, 1)) :]

    check(data, device, catalog, op, {"a": operand(), "b": operand()}, {})


@examples(50)
@given(data=st.data(), op=st.sampled_from(ops_of("reduce")), shape=shapes(1))
def test_reductions(device, catalog, data, op, shape):
    rank, flag = len(shape), st.integers(0, 1)
    if op == "Softmax":
        return check(
            data, device, catalog, op, {"input": shape}, {"axis": data.draw(st.integers(-rank, rank - 1))}
        )
    axes = [axis - rank * data.draw(flag) for axis in range(rank) if data.draw(flag)]
    attrs = {"axes": axes, "keepdims": data.draw(flag), "noop_with_empty_axes": data.draw(flag)}
    check(data, device, catalog, op, {"x": shape}, attrs)


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "variant", "columns"),
    [
        ("ReduceLogSumExp", (3, 9001), {"axes": [1]}, "vec8", 1),
        ("ReduceLogSumExp", (41, 3, 89), {"axes": [0, 2]}, "vec8", 1),
        ("ReduceSum", (41, 3, 89), {"axes": [0, 2]}, "vec4", 1),
        ("ReduceLogSumExp", (41, 8, 27), {"axes": [0, 2]}, "vec8", 16),
        ("ReduceMax", (2001, 3, 5, 3), {"axes": [0, 2, 3]}, "scalar", 32),
        ("ReduceLogSumExp", (5001, 6), {"axes": [0]}, "vec2", 4),
        ("Softmax", (5001, 6), {"axis": 0}, "vec2", 4),
        ("ReduceMin", (5001, 16), {"axes": [0]}, "vec8", 2),
        ("ReduceMean", (5001, 3), {"axes": [0]}, "scalar", 4),
        ("Softmax", (2, 9000), {}, "vec8", 1),
        ("Softmax", (5001, 8), {"axis": 0}, "vec4", 2),
    ],
)
def test_two_pass_reductions(device, catalog, op, shape, attrs, variant, columns):
    check_two_passes(device, catalog, op, Tensor(shape, "float16"), attrs, variant, columns)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(
    ("shape", "axes", "variant", "columns"),
    [
        ((3, 9001), [1], "vec4", 1),
        ((41, 3, 89), [0, 2], "vec4", 1),
        ((5001, 6), [0], "vec2", 4),
        ((2001, 3, 5, 3), [0, 2, 3], "scalar", 32),
    ],
)
def test_two_pass_reductions_of_integers(device, catalog, op, shape, axes, variant, columns):
    check_two_passes(device, catalog, op, Tensor(shape, "int32"), {"axes": axes}, variant, columns)


def check_two_passes(device, catalog, op, x, attrs, variant, columns):
    case = catalog.call(op, {OPS[op].kernel.inputs[0]: x}, attrs)
    space = space_of(device, catalog, case)
    base = {
        "WORKGROUP_SIZE": 64 if columns == 1 else 256,
        "VARIANT": variant,
        "ITEMS": 4 if columns < 32 else 32,
        "COLUMNS": columns,
    }
    configs = [
        config for reducer in ("tree", "subgroup") if space.plan(config := base | {"REDUCER": reducer})
    ]
    assert [len(space.plan(config).passes) for config in configs] == [2] * (2 if columns == 1 else 1)
    assert_right(device, catalog, case, configs)


@examples(25)
@given(
    data=st.data(),
    op=st.sampled_from(["DepthToSpace", "SpaceToDepth"]),
    shape=shapes(4, count=20_000),
    block=st.integers(1, 5),
    mode=st.sampled_from(["DCR", "CRD"]),
)
def test_blocks(device, catalog, data, op, shape, block, mode):
    n, c, h, w = shape
    shape = (n, c * block**2, h, w) if op == "DepthToSpace" else (n, c, h * block, w * block)
    check(data, device, catalog, op, {"input": shape}, {"blocksize": block, "mode": mode})


@examples(25)
@given(data=st.data(), shape=shapes(0, 5))
def test_transpose(device, catalog, data, shape):
    check(
        data,
        device,
        catalog,
        "Transpose",
        {"data": shape},
        {"perm": data.draw(st.permutations(range(len(shape))))},
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_transpose_with_the_largest_tiles(device, catalog, dtype):
    case = catalog.call("Transpose", {"data": Tensor((260, 324), dtype)}, {})
    configs = [
        {"WORKGROUP_SIZE": 256, "VARIANT": v, "ITEMS": items} for v, items in (("tiled4", 4), ("tiled", 16))
    ]
    assert_right(device, catalog, case, configs)


@pytest.mark.parametrize("op", [op for op in OPS if "int32" in (OPS[op].kernel.dtypes or ())])
def test_int32_has_the_configs_of_float32(device, catalog, op):
    kernel = OPS[op].kernel
    attrs = {"blocksize": 2} if "blocksize" in kernel.attributes else {}

    def configs(dtype):
        inputs = {
            name: Tensor((2, 8, 64, 64), dtype) for name in kernel.inputs if name not in kernel.optional
        }
        return space_of(device, catalog, catalog.call(op, inputs, attrs)).configs

    assert configs("int32") == configs("float32")


@examples(14)
@given(
    data=st.data(), sizes=st.lists(st.sampled_from([64, 17, 1, 2, 3, 8, 100, 129]), min_size=3, max_size=3)
)
def test_matmul(device, catalog, data, sizes):
    m, k, n = sizes
    a = data.draw(st.sampled_from([(m, k), (2, m, k), (3, 1, m, k), (k,)]))
    b = data.draw(st.sampled_from([(k, n), (2, k, n), (k,)]))
    check(data, device, catalog, "MatMul", {"a": a, "b": b}, {})


def test_every_shipped_case_has_a_portable_default(catalog):
    from tuner import Tuner
    from tuner.kernel import Capabilities
    from tuner.kernel.space import Space

    entries = Tuner().cases()
    assert {entry.op for entry in entries} == set(OPS)
    for entry in entries:
        space = Space(OPS[entry.op], entry.case, Capabilities())
        assert entry.unsupported is None and space.plan(space.default), entry.label
