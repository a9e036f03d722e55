"""The calls whose shaders get the bugs. No size fills its tiles, so that every guard has work to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.model.case import Config, Shape


@dataclass(frozen=True)
class Call:
    op: str
    shapes: Mapping[str, Shape]
    dtype: str = "float32"
    attrs: Mapping[str, Any] = field(default_factory=dict)
    configs: Sequence[Config] = ()
    """Changes to a built-in kernel's default. A plain kernel gets all its configs."""

    def __str__(self) -> str:
        return (
            f"{self.op} {self.dtype} {' '.join('x'.join(map(str, shape)) for shape in self.shapes.values())}"
        )


_PLAIN: Mapping[str, Mapping[str, Shape]] = {
    "ScaleAdd": {"x": (5000,), "b": (5000,)},
    "TanhGelu": {"x": (50_000,)},
    "Quantize": {"x": (500_000,)},
    "Wave": {"x": (5000,)},
    "RowSum": {"x": (72, 3001)},
    "MeanSquare": {"x": (8, 50_257)},
    "RowMax": {"x": (72, 1001)},
    "PrefixSum": {"x": (8, 10_001)},
    "RowSoftmax": {"x": (72, 1001)},
    "LayerNorm": {"x": (72, 776), "scale": (776,)},
    "Product": {"a": (44, 203), "b": (203, 52)},
    "Filter": {"x": (5000,), "w": (7,)},
    "Flip": {"x": (44, 52)},
}
PLAIN = [Call(op, shapes, dtype) for dtype in ("float32", "float16") for op, shapes in _PLAIN.items()]

_SMALL = {"WORKGROUP_SIZE": 64}
BUILT_IN = [
    Call("Exp", {"x": (5000,)}, configs=[_SMALL | {"ITEMS": 2}]),
    Call("Add", {"a": (37, 101), "b": (101,)}, "float16", configs=[_SMALL | {"VARIANT": "scalar"}]),
    Call(
        "ReduceSum",
        {"x": (37, 1001)},
        attrs={"axes": [1]},
        configs=[_SMALL | {"ITEMS": 4, "VARIANT": "scalar"}, _SMALL | {"ITEMS": 4, "REDUCER": "subgroup"}],
    ),
    Call(
        "ReduceMax",
        {"x": (61, 52)},
        "float16",
        {"axes": [0]},
        [_SMALL | {"ITEMS": 8, "VARIANT": "scalar", "COLUMNS": 8}],
    ),
    Call("Softmax", {"input": (37, 203)}, configs=[_SMALL | {"ITEMS": 8, "VARIANT": "scalar"}]),
    Call("Transpose", {"data": (45, 51)}, configs=[_SMALL, _SMALL | {"VARIANT": "tiled", "ITEMS": 2}]),
    Call("MatMul", {"a": (44, 203), "b": (203, 52)}, configs=[_SMALL | {"THREAD_M": 1, "TILE_K": 4}]),
    Call("MatMul", {"a": (3, 203), "b": (203, 52)}, "float16", configs=[_SMALL | {"SPLIT_K": 2}]),
]
