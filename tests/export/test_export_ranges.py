"""Ranges in the bundle, the table and the header. The module runs on Dawn's null device."""

import json
import random
import re

import jsonschema
import pytest

from tests.export.in_c import COMPILERS, looked_up
from tests.export.support import (
    CATALOG,
    H100,
    RADEON,
    case_of,
    manifest_of,
    on_dawn,
    ranged_case,
    store,
    store_range,
    told,
)
from tuner.api import Tuner
from tuner.guess.spellings import sample_for
from tuner.kernel.space import Space
from tuner.model.expr import evaluate
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Verdict

ROWS = ["B", "T", 512]
SOFTMAX = ranged_case("Softmax", {"B": (1, 4), "T": (1, 40)}, {"input": ROWS}, {"output": ROWS}, axis=2)
SUM = ranged_case("ReduceSum", {"N": (4, 2**26)}, {"x": [1, "N"]}, {"y": [1, 1]}, axes=[1])
EXP = ranged_case("Exp", {"T": (1, 100)}, {"x": ["T", 512]}, {"y": ["T", 512]})
PIECES = [
    ("B*T < 16", {"WORKGROUP_SIZE": 64}),
    ("T < 30", {"WORKGROUP_SIZE": 128, "REDUCER": "subgroup", "VARIANT": "held", "ITEMS": 4}),
    ("1", {"WORKGROUP_SIZE": 256}),
]
PRELUDE = """
    const bundle = await tuner.loadBundle(data.url, {gpu, read, adapterInfo: {vendor: "nvidia"}});
    const device = await newDevice({requiredFeatures: ["subgroups"]});
    const call = (op, name, shape, attrs) => ({op, inputs: {[name]: {dtype: "float32", shape}}, attrs});
    const softmax = (shape, axis = -1) => call("Softmax", "input", shape, {axis});
    const sum = (size) => call("ReduceSum", "x", [1, size], {axes: [1]});
    const buffersOf = (kernel) => Object.fromEntries(Object.entries(kernel.byteLengths).map(
        ([name, size]) => [name, device.createBuffer({size, usage: 128})]));
    const counts = {};
    for (const kind of ["ShaderModule", "ComputePipelineAsync", "Buffer", "BindGroup"]) {
        const name = `create${kind}`;
        const real = device[name].bind(device);
        device[name] = (descriptor) => ((counts[name] = (counts[name] ?? 0) + 1), real(descriptor));
    }
    const made = async (work) => {
        for (const name in counts) delete counts[name];
        await work();
        return {...counts};
    };
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    with Tuner(folder / "tuner.db") as tuner:
        store_range(tuner, H100, "rows", SOFTMAX, PIECES, [({"B": 1, "T": 3}, 2)])
        store(tuner, H100, "one size", case_of("Softmax", [2, 5, 512], axis=2), [({"WORKGROUP_SIZE": 32}, 1)])
        store_range(tuner, H100, "long", SUM, [("1", {})])
        for format in ("bundle", "table", "header"):
            tuner.export(folder / "out", format=format)
    return folder / "out"


def run(bundle, script, **data):
    return on_dawn(PRELUDE + script, {"url": f"{bundle.as_uri()}/", **data})


def test_a_new_size_compiles_nothing_and_encoding_makes_nothing(bundle):
    script = """
        const early = await refusal(() => bundle.prepared(device, softmax([1, 3, 512])));
        const first = await bundle.prepare(device, softmax([1, 3, 512]));
        const buffers = buffersOf(first.at({B: 4, T: 40})), bounds = [], groups = new Set();
        const sizing = await made(async () => {
            for (let B = 1; B <= 4; B++) for (let T = 1; T <= 40; T++) {
                const kernel = first.at({B, T, other: 7});
                groups.add(kernel.choice.config.WORKGROUP_SIZE);
                bounds.push(kernel.bind(buffers));
            }
            bounds.push(bundle.prepared(device, softmax([3, 35, 512])).bind(buffers));
            bounds.push((await bundle.prepare(device, softmax(["B", "T", 512]))).bind(buffers));
        });
        device.pushErrorScope("validation");
        const encoding = await made(() => {
            const encoder = device.createCommandEncoder(), pass = encoder.beginComputePass();
            for (const bound of bounds) bound.encode(pass);
            pass.end();
            device.queue.submit([encoder.finish()]);
        });
        const error = (await device.popErrorScope())?.message ?? null;
        const kept = first.at({B: 2, T: 2}) === first.at({B: 2n, T: 2});
        return [early, sizing, encoding, error, [...groups].sort((a, b) => a - b), kept];
    """
    early, sizing, encoding, error, groups, kept = run(bundle, script)
    assert early.startswith("unprepared: ") and (encoding, error, groups, kept) == (
        {},
        None,
        [64, 128, 256],
        True,
    )
    assert sizing.keys() == {"createBuffer", "createBindGroup"} and sizing["createBuffer"] < 12


def test_calls_share_scratch_that_stays_bounded(bundle):
    script = """
        const scratch = bundle.scratch(device);
        const first = await bundle.prepare(device, sum(2 ** 18), {scratch});
        const early = first.bind(buffersOf(first));
        const again = await made(() => bundle.prepare(device, sum(2 ** 17), {scratch}));
        let most = 0;
        for (let N = 4; N < 2 ** 25; N += 9973) {
            most = Math.max(most, Object.values(first.at({N}).plan.scratch).reduce((a, b) => a + b, 0));
        }
        first.destroy();
        const found = [again.createBuffer ?? 0, most, scratch.byteLength, await refusal(() => early.run())];
        scratch.destroy();
        const other = bundle.scratch(await newDevice());
        const misplaced = () => bundle.prepare(device, sum(5), {scratch: other});
        const tries = [() => early.run(), () => first.at({N: 5}), misplaced];
        return [...found, await Promise.all(tries.map(refusal))];
    """
    buffers, most, held, outgrown, refused = run(bundle, script)
    assert buffers <= 1 and 0 < most <= held < 4 * most + 2**15 and outgrown is None
    assert [one.partition(":")[0] for one in refused] == ["device", "buffer", "call"]


def test_features_and_limits_go_by_the_calls_sizes(bundle):
    script = """
        const plain = await newDevice();
        const range = await bundle.prepare(plain, softmax([1, 1, 512]));
        const long = await bundle.prepare(plain, {...sum("N"), sizes: {N: 9}});
        const limits = {maxStorageBufferBindingSize: 2 ** 27 + 64, maxBufferSize: 2 ** 31};
        return [
            [1, 20, 35].map((T) => range.at({B: 1, T})).map(({match, skipped}) => `${match}: ${skipped}`),
            long.at({N: 2 ** 25}).byteLengths.x,
            await refusal(() => long.at({N: 2 ** 25 + 1})),
            bundle.deviceDescriptor({features: new Set(["subgroups"]), limits}),
        ];
    """
    matches, fits, refused, descriptor = run(bundle, script)
    assert matches == ["vendor: ", "fallback: the device lacks the feature subgroups", "vendor: "]
    assert fits == 2**27 and re.match(r"limit: .*\[1,33554433\].*BindingSize of 134217744", refused)
    limits = {"maxStorageBufferBindingSize": 2**27 + 64}
    assert descriptor == {"requiredFeatures": ["subgroups"], "requiredLimits": limits}


def test_refusals_name_the_range(bundle):
    script = """
        const range = await bundle.prepare(device, softmax(["B", "T", 512]));
        const plain = await bundle.prepare(device, softmax([2, 5, 512]));
        return Promise.all([
            () => bundle.select(device, softmax([4, 41, 512])),
            () => bundle.select(device, softmax(["B", "S", 512])),
            () => range.at({B: 1, T: 41}),
            () => range.at({T: 4}),
            () => range.at({B: 1.5, T: 4}),
            () => bundle.select(device, softmax([1, 3, 512], 1)),
            () => plain.at({B: 1, T: 1}),
        ].map(refusal));
    """
    *shapes, attrs, plain = run(bundle, script)
    assert all(one.startswith("shape: ") and "B in 1..4, T in 1..40" in one for one in shapes)
    assert "Nearest: Softmax(input: float32[B,T,512], axis=2) for B" in shapes[0]
    assert attrs.startswith("attrs: ") and "one size is not a range" in plain


def test_python_the_module_and_the_header_match_the_same_calls(bundle, tmp_path):
    draw = random.Random(15)
    shapes = [
        [2, 5, 512],
        [10, 512],
        [1, 10, 1, 512],
        [41, 512],
        [160, 512],
        [4, 40, 512],
        [1, 41, 512],
        [512],
        [3, 2, 256],
    ]
    shapes += [[*(draw.randint(1, 12) for _ in range(draw.randint(1, 3))), 512] for _ in range(25)]
    pairs = [(shape, axis) for shape in shapes for axis in (-1, len(shape) - 1, 0)]
    script = """
        return data.pairs.map((pair) => {
            try {
                const {entry, choice, sizes, outputs} = bundle.select(device, softmax(...pair));
                return [entry.name, choice.config, sizes, outputs.output.shape];
            } catch (error) {
                return null;
            }
        });
    """
    found = run(bundle, script, pairs=pairs)
    assert [one and one[0] for one in found[:15:3]] == ["one size"] * 3 + [None, "rows"]
    for (shape, axis), one in zip(pairs, found, strict=True):
        sample = sample_for(CATALOG, SOFTMAX, case_of("Softmax", shape, axis=axis))
        # Python, with the kernel at hand, also sees that an axis of one element changes nothing.
        if one or (axis != 0 and len(shape) < 5):
            assert bool(sample) == bool(one), (shape, axis)
        if one:
            assert one[3] == shape and one[2] in ({}, sample.range.sizes)
    calls = [
        {"op": "Softmax", "inputs": {"input": {"dtype": "float32", "shape": shape}}, "attrs": {"axis": axis}}
        for shape, axis in pairs
    ]
    for compiler in COMPILERS:
        answers = looked_up(compiler, bundle, tmp_path, [(call, {"vendor": "nvidia"}) for call in calls])
        assert [config for _, _, config, _ in answers] == [one[1] if one else {} for one in found]


def test_the_manifest_and_the_table_show_a_range_as_one(bundle):
    manifest, table = manifest_of(bundle), json.loads((bundle / "configs.json").read_bytes())
    jsonschema.validate(manifest, json.loads((bundle / "manifest.schema.json").read_bytes()))
    rows = [row for row in manifest["ops"]["Softmax"]["configs"]["rows"] if row[6] == "rows" and row[3]]
    call = next(call for call in table["ops"]["Softmax"] if call["dims"])
    choices = [choice for choice in call["choices"] if choice["adapter"]]
    assert call["inputs"]["input"]["shape"] == ROWS == rows[0][1]["input"]
    assert [row[8] for row in rows] == [{"dims": call["dims"], "when": one["when"]} for one in choices]
    for sizes, group in (({"B": 1, "T": 15}, 64), ({"B": 4, "T": 4}, 128), ({"B": 1, "T": 30}, 256)):
        assert [one["config"]["WORKGROUP_SIZE"] for one in choices if evaluate(one["when"], sizes)] == [group]
    assert [(one["time_us"], [t["time_us"] for t in one["timed"]]) for one in choices] == [
        (None, times_us) for times_us in ([2], [], [10])
    ]


def test_a_fallback_keeps_the_verified_pieces_that_any_device_can_run(bundle):
    manifest = manifest_of(bundle)
    mixed = next(case["fallback"] for case in manifest["ops"]["Softmax"]["cases"] if case["dims"])
    assert [bool(piece["checked"]) for piece in mixed["pieces"]] == [True, True, False]
    assert not mixed["checked_on"] and not any(
        manifest["templates"][piece["template"]]["features"] for piece in mixed["pieces"]
    )
    (whole,) = manifest["ops"]["ReduceSum"]["cases"]
    assert whole["fallback"]["pieces"] == whole["choices"][0]["pieces"]
    assert (whole["fallback"]["source"], whole["fallback"]["checked_on"]) == ("all_hardware", [H100.kind.id])


def test_an_untuned_adapter_gets_a_guess_and_a_measured_range_beats_a_guessed_case(tuner, tmp_path, out):
    store_range(tuner, H100, "exp", EXP, [("T < 9", {"WORKGROUP_SIZE": 64}), ("1", {"WORKGROUP_SIZE": 128})])
    store(tuner, RADEON, "sin", case_of("Sin", [8]), [({}, 1)])
    rows = [{"name": "exp", "dims": {"T": [1, 100]}}, {"name": "seven"}]
    for row, size in zip(rows, ("T", 7), strict=True):
        tensor = {"dtype": "float32", "shape": [size, 512]}
        row |= {"inputs": {"x": tensor}, "outputs": {"y": tensor}}
    (tmp_path / "Exp.json").write_text(json.dumps({"cases": rows}))
    with Tuner(tmp_path / "tuner.db", spec=tmp_path / "Exp.json") as with_spec:
        with_spec.export(out)
    measured, guess = sorted(manifest_of(out)["ops"]["Exp"]["cases"][0]["choices"], key=lambda c: c["rank"])
    assert (guess["adapter"], guess["verified"], guess["measurement"]) == (RADEON.kind.id, False, None)
    assert guess["pieces"] == [piece | {"checked": 0} for piece in measured["pieces"]]
    assert run(out, 'return bundle.select(device, call("Exp", "x", [7, 512])).entry.name;') == "exp"


def test_look_alikes_share_the_winner_that_is_safest_at_the_timed_sizes(tuner, out):
    small, large = {"WORKGROUP_SIZE": 64}, {"WORKGROUP_SIZE": 128}
    phone, mac = (told("safari", "apple", "apple", name) for name in ("phone", "Mac"))
    one, most = {"T": 1}, {"T": 100}
    store_range(tuner, phone, "exp", EXP, [("1", small)], [(one, 5)], [(one, large, 6), (most, large, 10)])
    store_range(tuner, mac, "exp", EXP, [("1", large)], [(one, 1)], [(one, small, 3), (most, small, 10)])
    tuner.export(out)
    shared = min(manifest_of(out)["ops"]["Exp"]["cases"][0]["choices"], key=lambda choice: choice["rank"])
    assert shared["basis"] == "at most 1.20x the best on 2 of 2 look-alikes"
    assert [piece["config"]["WORKGROUP_SIZE"] for piece in shared["pieces"]] == [128]
    assert shared["checked_on"] == [mac.kind.id] and not shared["verified"]


def test_a_template_that_failed_on_a_look_alike_is_shipped_to_neither(tuner, out, notices):
    phone, mac = (told("safari", "apple", "apple", name) for name in ("phone", "Mac"))
    store_range(tuner, phone, "exp", EXP, [("T < 9", {"WORKGROUP_SIZE": 64}), ("1", {"WORKGROUP_SIZE": 128})])
    store_range(tuner, mac, "exp", EXP, [("1", {"WORKGROUP_SIZE": 256})])
    sample = Space(CATALOG.ops["Exp"], EXP, mac.capabilities("portable")).at({"T": 3})
    config = {**sample.default, "WORKGROUP_SIZE": 64}
    bad = sample.template(config).id
    recorder = Recorder(tuner.query().database, Run(mac, "study"), sample.case, "check")
    detail = {"message": "wrong", "templates": [bad], "kernel_source": CATALOG.ops["Exp"].fingerprint.whole}
    recorder.verdict(config, sample.plan(config), Verdict("wrong", detail=detail))
    recorder.commit()
    tuner.export(out)
    manifest = manifest_of(out)
    (case,) = manifest["ops"]["Exp"]["cases"]
    assert bad not in manifest["templates"] and [one["adapter"] for one in case["choices"]] == [mac.kind.id]
    assert case["fallback"] and any("looks alike" in text for text in notices.texts)
