"""From a real study to the right numbers in headless Chromium, through the page in examples/browser."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.export.page import AS_LAVAPIPE, check_against_the_reference, copy_page, pages_of, press_run
from tests.export.support import CATALOG, case_of, manifest_of
from tuner.api import Tuner
from tuner.model.case import Tensor
from tuner.spec.write import case_json

# One config each, none of them the default, so that the winner and the fallback are different Plans.
WINNERS = {
    "Exp": {"VARIANT": "scalar", "ITEMS": 2, "WORKGROUP_SIZE": 64},
    "ReduceLogSumExp": {"VARIANT": "vec4", "REDUCER": "subgroup", "ITEMS": 16, "WORKGROUP_SIZE": 64},
    "DepthToSpace": {"VARIANT": "tiled4", "ITEMS": 2, "WORKGROUP_SIZE": 64},
    "MatMul": {"VARIANT": "vec4", "PREFETCH": True, "SPLIT_K": 2, "THREAD_M": 2, "THREAD_N": 4},
    "Twice": {"NEGATE_TWICE": True, "WORKGROUP_SIZE": 32},
}
UNTUNED = {
    "softmax": case_of("Softmax", [3, 50, 7], axis=1),
    "clip": case_of("Clip", [5, 3], [], []),
    "gather": CATALOG.call("Gather", {"data": Tensor((9, 5), "int8"), "indices": Tensor((7,), "int64")}, {}),
    "rotary": case_of("RotaryEmbedding", [1, 2, 3, 8], [1, 3, 4], [1, 3, 4]),
    "quantize": case_of("DynamicQuantizeLinear", [5001]),
    "norm": case_of("RMSNormalization", [3, 50], [50]),
    "attention": case_of("MultiHeadAttention", [1, 5, 16], [1, 7, 16], [1, 7, 16], num_heads=2),
    "half": case_of("Sin", [3], dtype="float16"),
}
RANGE = {
    "name": "any-length",
    "dims": {"N": [1, 70000]},
    "attrs": {"axes": [1]},
    "inputs": {"x": {"dtype": "float32", "shape": [2, "N"]}},
    "outputs": {"y": {"dtype": "float32", "shape": [2, 1]}},
}
TWICE_KERNEL = """
from tuner.kernel import OnePass
KERNELS = [OnePass(
    op="Twice", shader="twice.wgsl.jinja", reference=lambda x: 2 * x,
    tunables={"WORKGROUP_SIZE": [64, 32], "NEGATE_TWICE": [True]},
    dispatch=lambda case, config: -(-case.output.count // config["WORKGROUP_SIZE"]),
)]
"""
# It is only right if both of its overrides arrive.
TWICE_SHADER = """
override WORKGROUP_SIZE: u32 = 1;
override NEGATE_TWICE: bool = false;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < {{ count }}u) { y[id.x] = x[id.x] * select(-2.0, 2.0, NEGATE_TWICE); }
}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A copy of the example with a bundle in it, and the Tuner that made that."""
    folder = copy_page(tmp_path_factory.mktemp("site"))
    (folder / "twice").mkdir()
    (folder / "twice" / "kernel.py").write_text(TWICE_KERNEL)
    (folder / "twice" / "twice.wgsl.jinja").write_text(TWICE_SHADER)
    specs = {case.op: {"name": name, **case_json(case)} for name, case in UNTUNED.items()}
    specs["Twice"] = {"name": "twice", **case_json(case_of("Exp", [101]))}
    specs["ReduceSum"] = RANGE
    for op, case in specs.items():
        (folder / "specs" / f"{op}.json").write_text(json.dumps({"cases": [case]}))
    with Tuner(folder / "tuner.db", spec=folder / "specs", kernel=folder / "twice") as tuner:
        for op, config in WINNERS.items():
            overrides = {knob: [value] for knob, value in config.items()}
            tuner.study(op=op, adapter="llvmpipe", overrides=overrides, trials=1)
        tuner.export(folder / "bundle")
        yield folder, tuner


@pytest.fixture(scope="module")
def open_page(site):
    with pages_of(site[0]) as opener:
        yield opener


def test_the_fallbacks_give_the_references_results(site, open_page):
    page, (_, tuner) = open_page(), site
    results = {
        entry.op: check_against_the_reference(page, tuner, entry)
        for entry in tuner.cases()
        if entry.name != "half"
    }
    assert {tuner.catalog.ops[op].folder for op in results} == {k.folder for k in tuner.catalog.ops.values()}
    assert all("plan: the fallback (default)" in result for result in results.values())
    assert "passes: 2" in results["ReduceLogSumExp"]


def test_the_winners_give_the_references_results(site, open_page):
    page, (folder, tuner) = open_page(AS_LAVAPIPE), site
    results = {op: check_against_the_reference(page, tuner, *tuner.cases(op=op)) for op in WINNERS}
    for op, result in results.items():
        (case,) = manifest_of(folder / "bundle")["ops"][op]["cases"]
        assert case["choices"][0]["plan"] != case["fallback"]["plan"]
        assert "(measured)" in result and "passed over" not in result
    assert "passes: 2" in results["MatMul"] and "passes: 2" in results["ReduceLogSumExp"]
    assert "subgroup" in results["ReduceLogSumExp"]


def test_a_range_runs_at_any_size_and_many_sizes_share_a_submit(site, open_page):
    page, (_, tuner) = open_page(), site
    (entry,) = tuner.cases("any-length")
    check_against_the_reference(page, tuner, replace(entry, case=entry.case.at({"N": 37})))
    # More than `at` keeps, and than a block of values holds.
    sizes = [*range(1, 70000, 701), 70000]
    sums, passes = page.evaluate(
        """async (sizes) => {
        const bundle = await (await import("./bundle/tuner.js")).loadBundle("bundle/");
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const call = {op: "ReduceSum", inputs: {x: {dtype: "float32", shape: [2, 1]}}, attrs: {axes: [1]}};
        const range = await bundle.prepare(device, call, {scratch: bundle.scratch(device)});
        const {STORAGE, COPY_SRC, COPY_DST, MAP_READ} = GPUBufferUsage;
        const buffer = (size, usage = STORAGE | COPY_SRC | COPY_DST) => device.createBuffer({size, usage});
        const size = 256 * sizes.length;
        const [x, y, back] = [buffer(560000), buffer(size), buffer(size, MAP_READ | COPY_DST)];
        device.queue.writeBuffer(x, 0, new Float32Array(140000).map((_, index) => index % 7));
        const encoder = device.createCommandEncoder(), pass = encoder.beginComputePass();
        sizes.forEach((N, n) => range.at({N}).bind({x, y: {buffer: y, offset: 256 * n}}).encode(pass));
        pass.end();
        encoder.copyBufferToBuffer(y, 0, back, 0, size);
        device.queue.submit([encoder.finish()]);
        await back.mapAsync(GPUMapMode.READ);
        const sums = new Float32Array(back.getMappedRange());
        const pairs = sizes.map((_, place) => [sums[64 * place], sums[64 * place + 1]]);
        return [pairs, range.at({N: 70000}).plan.passes.length];
    }""",
        sizes,
    )
    assert passes == 2 and sums == [(np.arange(2 * n) % 7).reshape(2, n).sum(axis=1).tolist() for n in sizes]


def test_an_older_browser_falls_back(site, open_page):
    older = 'Object.defineProperty(GPU.prototype, "wgslLanguageFeatures", {value: new Set()});'
    page, (_, tuner) = open_page(AS_LAVAPIPE + older), site
    result = check_against_the_reference(page, tuner, *tuner.cases(op="ReduceLogSumExp"))
    assert "the fallback" in result and "language feature subgroup_id" in result


def test_refusals_reach_the_user(open_page):
    without_f16 = """
        const request = GPUAdapter.prototype.requestDevice;
        GPUAdapter.prototype.requestDevice = function () { return request.call(this); };
    """
    page = open_page(without_f16)
    assert press_run(page, "Sin/half", {}) == (
        "",
        "cannot run Sin(x: float16[3]): the device lacks the feature shader-f16",
    )
    assert "takes 12012" in press_run(page, "Exp/exp-3x1001", {"x": np.zeros(3)})[1]
    shape, small = page.evaluate("""async () => {
        const bundle = await (await import("./bundle/tuner.js")).loadBundle("bundle/");
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const exp = (shape) => bundle.prepare(device, {op: "Exp", inputs: {x: {dtype: "float32", shape}}});
        const buffer = () => device.createBuffer({size: 12012, usage: GPUBufferUsage.STORAGE});
        const tries = [exp([3, 1000]), (await exp([3, 1001])).run({x: buffer(), y: buffer()})];
        return (await Promise.allSettled(tries)).map((outcome) => outcome.reason.message);
    }""")
    assert "Exp(x: float32[3,1000]). Nearest: Exp(x: float32[3,1001])" in shape
    assert "holds 12012 bytes and needs 12016" in small
