"""Copies of a case's tensors, which timed passes take turns on."""

import numpy as np

from tuner.device.runs import Batch, Contents
from tuner.kernel import Case, Plan, Tensor, make_pass

CASE = Case("Op", {"x": Tensor((4,), "float32")}, {"y": Tensor((4,), "float32")})
ADD = """@group(0) @binding(0) var<storage> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn main() { y[0] += x[0]; }"""


def test_each_placement_has_the_inputs_and_an_output_of_its_own(device):
    plan = Plan.of(CASE, [make_pass(ADD, [1])])
    device.load("data", Contents({"x": np.full(4, 5, np.uint32).tobytes()}, {"y": 16}))
    device.time([Batch(plan, 1 + placement, 10.0, placement) for placement in (2, 0, 1)])
    executor = device._ready()
    outputs = [(buffers["y"].id, 0, 4) for buffers in executor._slots["data"].placements]
    assert executor.gpu.flush(outputs)[1].cast("I").tolist() == [5, 10, 15]
