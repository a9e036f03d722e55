"""Inputs of kinds that broke other runtimes, against answers worked out apart from our references."""

import numpy as np
import pytest

from tests.kernels.checking import outputs, space_of
from tuner import Tuner, TunerError
from tuner.device.device import Device
from tuner.spec.case import Tensor

inf, nan, LOWEST = np.inf, np.nan, np.finfo(np.float32).min
f32, f16 = np.float32, np.float16
LSE = "ReduceLogSumExp"
ROWS = {"axes": [1], "keepdims": 0}
ALL = {"keepdims": 0}
EIGHT = f32(np.arange(8)).reshape(1, 8, 1, 1)

TABLE = [
    (LSE, {"x": f32([[120, 121], [-130, -131]])}, ROWS, [121.31326, -129.68674]),
    (LSE, {"x": f16([13, 14])}, ALL, 14.31),
    (LSE, {"x": f16(np.zeros(70_000))}, ALL, 11.16),
    ("ReduceMean", {"x": f16(np.full(4096, 30))}, ALL, 30),
    (LSE, {"x": f32([[-inf, -inf], [-inf, 2], [inf, 1], [nan, inf]])}, ROWS, [-inf, 2, inf, nan]),
    ("Softmax", {"input": f32([LOWEST] * 4)}, {}, [0.25] * 4),
    ("ReduceMax", {"x": f32([[LOWEST, -inf], [1, nan]])}, ROWS, [LOWEST, nan]),
    ("Clip", {"input": f32([nan, -2, 9]), "min": 0, "max": 6}, {}, [nan, 0, 6]),
    ("Clip", {"input": f16([-3, 9, -inf]), "max": 2}, {}, [-3, 2, -inf]),
    ("Clip", {"input": f32([0, 5]), "min": 4, "max": 1}, {}, [1, 1]),
    ("Clip", {"input": f32([0, 5]), "min": nan, "max": 1}, {}, [nan, nan]),
    ("Relu", {"x": f32([nan, -inf, 3])}, {}, [nan, 0, 3]),
    ("Sin", {"x": f32([1e4, 1e6, 1e10, inf])}, {}, [-0.30561, -0.34999, -0.48751, nan]),
    ("Sin", {"x": f16([500])}, {}, [-0.4678]),
    ("Exp", {"x": f32([-inf, 0, 100])}, {}, [0, 1, inf]),
    ("Exp", {"x": f16([0, 1, 2, 11.086, 11.094])}, {}, [1, 2.719, 7.39, 65248, inf]),
    ("Exp", {"x": f32(0)}, {}, 1),
    ("Tanh", {"x": f32([44, 60, -inf])}, {}, [1, 1, -1]),
    ("Div", {"a": f32([3e38, 1, 0]), "b": f32([3e38, 0, 0])}, {}, [1, inf, nan]),
    ("DepthToSpace", {"input": EIGHT}, {"blocksize": 2}, np.reshape([0, 2, 4, 6, 1, 3, 5, 7], (1, 2, 2, 2))),
    ("DepthToSpace", {"input": EIGHT}, {"blocksize": 2, "mode": "CRD"}, EIGHT.reshape(1, 2, 2, 2)),
    ("Transpose", {"data": f32([1, 2, 3])}, {}, [1, 2, 3]),
    (
        "Transpose",
        {"data": f32(np.arange(12)).reshape(1, 2, 1, 3, 2)},
        {},
        np.arange(12).reshape(1, 2, 1, 3, 2).T,
    ),
    (LSE, {"x": f32(np.zeros((2, 0)))}, ROWS, [-inf, -inf]),
    ("ReduceMean", {"x": f32(np.zeros((2, 0)))}, ROWS, [nan, nan]),
    ("MatMul", {"a": f32(np.zeros((2, 0))), "b": f32(np.zeros((0, 3)))}, {}, np.zeros((2, 3))),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "expected"), TABLE, ids=[row[0] for row in TABLE])
def test_hard_value(device, catalog, op, inputs, attrs, expected):
    for got in outputs(device, catalog, op, inputs, attrs):
        assert got.shape == np.shape(expected)
        np.testing.assert_allclose(got.astype(float), expected, rtol=1e-3 if got.dtype == f16 else 3e-5)


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_periodic_ops_hold_over_all_of_float32(device, catalog, op):
    x = np.random.default_rng(0).integers(0, 2**32, 1_000_000, dtype=np.uint32).view(f32)
    x = x[np.isfinite(x)]
    for got in outputs(device, catalog, op, {"x": x}):
        assert np.abs(got - getattr(np, op.lower())(x.astype(float))).max() < 2**-14


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_periodic_ops_hold_for_every_f16(device, catalog, op):
    x = np.arange(2**16, dtype=np.uint16).view(f16)
    x = x[np.isfinite(x)]
    for got in outputs(device, catalog, op, {"x": x}):
        assert (
            np.abs(got - getattr(np, op.lower())(x.astype(float))).max() < 2**-11 and np.abs(got).max() <= 1
        )


def test_more_than_65535_workgroups(device, catalog):
    config = [{"WORKGROUP_SIZE": 64, "VARIANT": "scalar", "ITEMS": 1}]
    (ones,) = outputs(device, catalog, "Exp", {"x": np.zeros(4_194_241, f32)}, configs=config)
    assert (ones == 1).all()
    x = np.arange(4 * 1024 * 1025, dtype=f32).reshape(1, 4, 1024, 1025)
    tiled = {"WORKGROUP_SIZE": 64, "VARIANT": "tiled", "ITEMS": 1}
    for moved in outputs(device, catalog, "DepthToSpace", {"input": x}, {"blocksize": 2}, [*config, tiled]):
        np.testing.assert_array_equal(moved[0, 0, 1::2, ::2], x[0, 2])
    rows = [{"WORKGROUP_SIZE": 4, "VARIANT": "scalar", "REDUCER": "tree", "ITEMS": 1, "COLUMNS": 1}]
    (sums,) = outputs(device, catalog, "ReduceSum", {"x": np.ones((70_001, 4), f32)}, ROWS, rows)
    assert (sums == 4).all()


def test_a_very_long_inner_product_is_split_within_lavapipes_loop_limit(device, catalog):
    inputs = {"a": Tensor((17, 1_100_000), "float32"), "b": Tensor((1_100_000, 17), "float32")}
    case = catalog.call("MatMul", inputs, {})
    space = space_of(device, catalog, case)
    assert space.default["SPLIT_K"] == 2 and space.plan(space.default)
    assert space.plan({**space.default, "SPLIT_K": 1}) is None


def test_empty_output_and_the_binding_limit(tmp_path, device):
    with Tuner(tmp_path / "t.db") as tuner:
        assert tuner.run("Transpose", {"data": np.zeros((0, 3), f32)}).array.shape == (3, 0)
        x = np.zeros(33_554_433, f32)
        if device.adapter.limits["maxStorageBufferBindingSize"] > x.nbytes:
            assert (tuner.run("Exp", {"x": x}).array == 1).all()
        else:
            with pytest.raises(TunerError, match="maxStorageBufferBindingSize of 134,217,744"):
                tuner.run("Exp", {"x": x})


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_any_subgroup_size(monkeypatch, catalog, bits):
    """lavapipe's subgroups have as many lanes as its vectors have floats."""
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", str(bits))
    base = {"VARIANT": "scalar", "REDUCER": "subgroup", "ITEMS": 1, "COLUMNS": 1}
    with Device("llvmpipe") as device:
        assert f"{bits} bits" in device.adapter.name
        configs = [base | {"WORKGROUP_SIZE": size} for size in (4, 64, 256)]
        for got in outputs(device, catalog, LSE, {"x": np.zeros(300, f32)}, ALL, configs):
            assert got == pytest.approx(5.7037826, abs=1e-5)
