"""The module's choices and refusals, on Dawn's null device, which has f16 and subgroups."""

import re
from dataclasses import replace

import pytest

from tests.export.support import (
    APPLE,
    CPU,
    H100,
    NODE_MODULES,
    RADEON,
    RTX_4090,
    case_of,
    manifest_of,
    node,
    on_dawn,
    store,
)
from tuner.api import Tuner

SUM = {"op": "ReduceSum", "inputs": {"x": {"dtype": "float32", "shape": [4, 70000]}}, "attrs": {"axes": [1]}}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    with Tuner(folder / "tuner.db") as tuner:
        case = case_of("ReduceSum", [4, 70000], axes=[1])
        for on, items in ((H100, 4), (RTX_4090, 8), (RADEON, 16), (APPLE, 64), (CPU, 128)):
            store(tuner, on, "sum", case, [({"ITEMS": items, "REDUCER": "subgroup"}, 10), ({}, 11)])
        store(tuner, H100, "half", case_of("Exp", [8], dtype="float16"), [({}, 10)])
        store(tuner, H100, "huge", case_of("Exp", [2**25 + 1]), [({}, 10)])
        tuner.export(folder / "bundle")
    return folder / "bundle"


def run(bundle, script, **data):
    """The script has `load(options)`, a `device` with subgroups, and `sum`, a call that the bundle has."""
    prelude = """
        const load = (options) => tuner.loadBundle(data.url, {gpu, read, ...options});
        const device = await newDevice({requiredFeatures: ["subgroups"]});
        const sum = data.sum;
    """
    return on_dawn(prelude + script, {"url": f"{bundle.as_uri()}/", "sum": SUM, **data})


def test_it_picks_by_vendor_and_architecture(bundle):
    expected = [
        ({"vendor": "nvidia", "architecture": "lovelace"}, ["architecture", RTX_4090.name]),
        ({"vendor": "nvidia", "architecture": ""}, ["vendor", H100.name]),
        ({"vendor": "nvidia", "architecture": "lovelace", "description": H100.name}, ["name", H100.name]),
        ({"vendor": "amd", "architecture": "gcn-5"}, ["vendor", RADEON.name]),
        ({"vendor": "apple", "architecture": "apple"}, ["vendor", APPLE.name]),
        ({"vendor": "intel", "architecture": "xe-lpg"}, ["fallback", None]),
        ({"vendor": "", "architecture": ""}, ["fallback", None]),
        ({"vendor": "mesa", "architecture": "software"}, ["architecture", CPU.name]),
        ({"vendor": "mesa", "architecture": ""}, ["fallback", None]),
        ({"vendor": "nvidia", "isFallbackAdapter": True}, ["fallback", None]),
    ]
    script = """
        return Promise.all(data.infos.map(async (adapterInfo) => {
            const {match, adapter} = await (await load({adapterInfo})).prepare(device, sum);
            return [match, adapter?.name];
        }));
    """
    assert run(bundle, script, infos=[info for info, _ in expected]) == [picked for _, picked in expected]


def test_a_fresh_case_goes_before_a_stale_one_of_the_same_call(tuner, out):
    case = case_of("ReduceSum", [4, 70000], axes=[1])
    recorder, winner = store(tuner, H100, "a", case, [({"ITEMS": 4}, 10)])
    recorder.event("chosen", "portable", replace(winner, checker=0))
    recorder.commit()
    other_data = {"x": replace(case.inputs["x"], data={"kind": "normal", "seed": 5})}
    store(tuner, H100, "b", replace(case, inputs=other_data), [({"ITEMS": 8}, 10)])
    tuner.export(out)
    script = """
        return Promise.all(["nvidia", "intel"].map(async (vendor) => {
            const {entry, match} = (await load({adapterInfo: {vendor}})).select(device, sum);
            return [entry.name, match];
        }));
    """
    assert run(out, script) == [["b", "vendor"], ["b", "fallback"]]
    table = manifest_of(out)["ops"]["ReduceSum"]["configs"]
    assert [row[5][table["knobs"].index("ITEMS")] for row in table["rows"]] == [8, 8]


def test_it_falls_back_and_says_why(bundle):
    script = """
        const adapterInfo = {vendor: "amd"};
        const broken = (url) => read(url).replace("enable subgroups;", "");
        const kernels = [
            await (await load({adapterInfo})).prepare(await newDevice(), sum),
            await (await load({adapterInfo, gpu: {wgslLanguageFeatures: new Set()}})).prepare(device, sum),
            await (await load({adapterInfo, gpu: {}})).prepare(device, sum),
            await (await load({adapterInfo, read: broken})).prepare(device, sum),
        ];
        return kernels.map((kernel) => `${kernel.match}: ${kernel.skipped}`);
    """
    causes = ["feature subgroups", "feature subgroup_id", "feature subgroup_id", "does not compile"]
    for found, cause in zip(run(bundle, script), causes, strict=True):
        assert found.startswith("fallback") and cause in found


def test_it_forgives_spellings_of_the_same_call(bundle):
    script = """
        const loaded = await load();
        const x = {dtype: "float32", shape: new BigInt64Array([4n, 70000n])};
        const calls = [
            {...sum, attrs: {keepdims: 1, noop_with_empty_axes: 0, axes: [-1]}},
            {...sum, attrs: {axes: new Int32Array([1]), keepdims: true, other: undefined}},
            {...sum, inputs: {x, absent: undefined}},
        ];
        return calls.map((call) => loaded.select(device, call).entry.name);
    """
    assert run(bundle, script) == ["sum"] * 3


def test_it_refuses_calls_and_names_the_cause(bundle):
    def exp(shape, dtype="float32"):
        return {"op": "Exp", "inputs": {"x": {"dtype": dtype, "shape": shape}}}

    expected = [
        (exp([9], "float16"), r"shape: .*Exp\(x: float16\[9\]\)\. Nearest: Exp\(x: float16\[8\]\); Exp"),
        (exp([8]), r"shape: .*float32\[8\]"),
        (exp([8], "float16"), r"feature: .*shader-f16"),
        (exp([2**25 + 1]), r"limit: .*maxStorageBufferBindingSize of 134217744.* has 134217728"),
        (SUM | {"attrs": {"axes": [1], "keepdims": 0}}, r"attrs: .*keepdims=0\)\. Nearest: .*axes=\[1\]\)"),
        (SUM | {"attrs": {"axes": [1], "keep_dims": 0}}, "attrs: "),
        (SUM | {"attrs": {"axes": ["1"]}}, "attrs: "),
        (SUM | {"attrs": {}}, "attrs: "),
        (SUM | {"op": "constructor"}, "op: .*it has Exp, ReduceSum"),
        (SUM | {"inputs": {"x": [4, 70000]}}, "call: "),
        (None, "call: "),
    ]
    script = """
        const loaded = await load();
        const able = await newDevice(loaded.deviceDescriptor(await gpu.requestAdapter()));
        const tries = (on, calls) => Promise.all(calls.map((c) => refusal(() => loaded.prepare(on, c))));
        const limits = {maxStorageBufferBindingSize: 2 ** 31, maxBufferSize: 2 ** 31};
        const large = loaded.deviceDescriptor({features: new Set(["subgroups", "timestamp-query"]), limits});
        return [await tries(device, data.calls), await tries(able, [data.calls[2]]), large];
    """
    refused, with_f16, descriptor = run(bundle, script, calls=[call for call, _ in expected])
    for found, (_, pattern) in zip(refused, expected, strict=True):
        assert re.match(pattern, found), found
    assert with_f16 == [None]
    limits = {"maxStorageBufferBindingSize": 2**27 + 16}
    assert descriptor == {"requiredFeatures": ["subgroups"], "requiredLimits": limits}


def test_it_checks_the_callers_buffers(bundle):
    script = """
        const kernel = await (await load()).prepare(device, sum);
        const buffer = (size, usage = 0x80) => device.createBuffer({size, usage});
        const [x, y, gone] = [buffer(kernel.byteLengths.x + 256), buffer(16), buffer(16)];
        gone.destroy();
        const tries = [
            {x: {buffer: x, offset: 256}, y},
            {x},
            {x, y: buffer(12)},
            {x: {buffer: x, offset: 512}, y},
            {x: {buffer: x, offset: 4}, y},
            {x, y: buffer(16, 0x4)},
            {x, y: x},
            {x, y: gone},
        ];
        const found = [];
        for (const buffers of tries) found.push(await refusal(() => kernel.run(buffers)));
        return found;
    """
    accepted, *refused = run(bundle, script)
    causes = [
        "y is missing",
        "holds 12 bytes and needs 16",
        "x holds",
        "offset 4",
        "STORAGE",
        "also x",
        "destroyed",
    ]
    assert accepted is None
    for found, cause in zip(refused, causes, strict=True):
        assert cause in found


def test_it_refuses_a_broken_bundle_and_tries_a_download_again(bundle):
    script = """
        let online = false;
        const reachable = (url) => online || url.href.endsWith("json");
        const flaky = await load({read: (url) => read(reachable(url) ? url : `${url.pathname}.absent`)});
        const found = [
            await refusal(() => load({read: () => '{"version": 1}'})),
            await refusal(() => load({read: () => "<!doctype html>"})),
            await refusal(() => flaky.prepare(device, sum)),
        ];
        online = true;
        return [...found, await refusal(() => flaky.prepare(device, sum))];
    """
    older, page, offline, online = run(bundle, script)
    assert "has version 1" in older and "manifest.json" in page and ".wgsl" in offline and online is None


def test_the_declarations_fit_the_module_and_the_manifest(bundle):
    codes = set(re.findall(r'TunerError\(\s*"(\w+)"', (bundle / "tuner.js").read_text()))
    assert len(codes) > 5
    (bundle.parent / "use.ts").write_text(f"""
        import {{ loadBundle, TunerError, type Manifest }} from "./bundle/tuner.js";
        export const manifest: Manifest = {(bundle / "manifest.json").read_text()};
        export const codes: TunerError["code"][] = {sorted(codes)};
        export async function use(adapter: GPUAdapter, x: GPUBuffer, y: GPUBuffer): Promise<number> {{
            const bundle = await loadBundle(undefined, {{ gpu: navigator.gpu, adapterInfo: adapter.info }});
            const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));
            const kernel = await bundle.prepare(device, {SUM});
            await kernel.run({{ x, y: {{ buffer: y, offset: 256 }} }});
            kernel.encode(device.createCommandEncoder().beginComputePass(), {{ x, y }});
            const scratch = bundle.scratch(device);
            const rows = {{ op: "Exp", inputs: {{ x: {{ dtype: "float32", shape: ["B*T", 8] }} }} }};
            const range = await bundle.prepare(device, rows, {{ scratch }});
            range.at({{ B: 2, T: 3 }}).bind({{ x, y }}).encode(device.createCommandEncoder());
            // @ts-expect-error: a call needs its inputs
            bundle.select(device, {{ op: "Exp" }});
            return kernel.byteLengths.y;
        }}
    """)
    # Checking TypeScript's own library takes longer than all the rest.
    options = [
        "--skipDefaultLibCheck",
        "--noEmit",
        "--strict",
        "--target",
        "es2022",
        "--module",
        "es2022",
        "--moduleResolution",
        "bundler",
    ]
    types = ["--typeRoots", NODE_MODULES / "@webgpu", "--types", "types"]
    done = node(NODE_MODULES / "typescript" / "bin" / "tsc", *options, *types, bundle.parent / "use.ts")
    assert done.returncode == 0, done.stdout
