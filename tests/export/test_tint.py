"""The built-in kernels' portable variants become pipelines in Dawn, on a device with the default limits."""

import random
from dataclasses import replace

import pytest

from tests.export.support import CATALOG, case_of, on_dawn
from tuner import Tuner
from tuner.export.browser import for_browsers
from tuner.guess.lookup import call_name
from tuner.kernel import MATRIX_SHAPES
from tuner.kernel.space import Space
from tuner.kernel.wgsl import make_pass
from tuner.model.plan import COMPUTE_LIMITS, Capabilities, Plan

PORTABLE = Capabilities(frozenset({"shader-f16", "subgroups"}))
SMALL_GROUPS = {"WORKGROUP_SIZE": 64, "ITEMS": 1}
ONE_ROW_A_GROUP = {"WORKGROUP_SIZE": 64, "ITEMS": 4, "COLUMNS": 1}


def call(*shapes, pin=None, only=None, **attrs):
    """`pin` fixes knobs to reach a branch. `only` names the ops that take such a call."""
    return shapes, attrs, pin or {}, only


UNARY = [
    call([3, 1001]),
    call([3, 1001], only=["Gelu"], approximate="tanh"),
    call([]),
    call([8, 8192]),
    call([65537 * 512 + 1], pin=SMALL_GROUPS),
    *(call([99], *bounds, only=["Clip"]) for bounds in ([[], []], [[]], [None, []])),
]
BINARY = [
    call([3, 1001], [3, 1001]),
    call([6, 5, 64], [64]),
    call([6, 5, 64], [5, 1]),
    call([6, 1, 7], [5, 1]),
    call([], [1000]),
]
REDUCTIONS = [
    call([5, 256], axes=[1], pin=ONE_ROW_A_GROUP),
    call([3, 70001], axes=[1], pin={"ITEMS": 16}),
    call([40000, 24], axes=[0], pin={"ITEMS": 64, "COLUMNS": 2}),
    call([3, 100, 72], axes=[1]),
    call([9, 3, 1000], axes=[0, 2]),
    call([9, 3, 1001], axes=[0, 2]),
    call([40, 8, 27], axes=[0, 2], pin={"COLUMNS": 16}),
    call([1000, 3], axes=[1]),
    call([3, 101, 70], axes=[1]),
    call([10000, 3], axes=[0], pin={"WORKGROUP_SIZE": 256, "ITEMS": 64, "COLUMNS": 4}),
    call([7, 64], noop_with_empty_axes=1),
    call([4, 0], axes=[1]),
    call([2**24 + 8], pin=ONE_ROW_A_GROUP),
    call([65537, 2048], axes=[1], pin=ONE_ROW_A_GROUP),
]
SOFTMAX = [
    call([5, 256], pin=ONE_ROW_A_GROUP),
    call([3, 70008], pin={"ITEMS": 16}),
    call([1000, 8]),
    call([3, 101, 70], axis=1),
    call([3, 100, 72], axis=1),
    call([40000, 24], axis=0, pin={"ITEMS": 64, "COLUMNS": 2}),
    call([65537, 2048], pin=ONE_ROW_A_GROUP),
]
MATMUL = [
    call([128, 256], [256, 128], pin={"SPLIT_K": 1}),
    call([65, 131], [131, 67], pin={"SPLIT_K": 1}),
    call([8, 1000], [1000, 100], pin={"SPLIT_K": 2}),
    call([3, 1, 5, 999], [2, 999, 3], pin={"SPLIT_K": 2}),
    call([512], [512], pin={"SPLIT_K": 1}),
    call([4, 0], [0, 4], pin={"SPLIT_K": 1}),
    call([65537, 4, 8], [65537, 8, 4], pin={"SPLIT_K": 1}),
]
BLOCKS = [call([2, 8, 32, 64], blocksize=2), call([1, 9, 15, 21], blocksize=3, mode="CRD")]
TRANSPOSE = [
    call([256, 512]),
    call([129, 67]),
    call([5, 7, 64], perm=[1, 0, 2]),
    call([3, 1000, 3], perm=[0, 2, 1]),
    call([3]),
    call([5, 3, 1, 3, 2]),
    call([8200, 4099], pin=SMALL_GROUPS),
]


def own_calls(op):
    """Those above that suit the op. Any other op is tried on the cases of its specs."""
    loaded = CATALOG.ops[op]
    elementwise = BINARY if loaded.kernel.inputs == ("a", "b") else UNARY
    calls = {
        "elementwise": [] if op in ("BiasGelu", "FastGelu", "Cast", "Pow", "Where") else elementwise,
        "reduce": SOFTMAX if op == "Softmax" else REDUCTIONS,
        "permute": TRANSPOSE if op == "Transpose" else BLOCKS,
        "matmul": MATMUL if op == "MatMul" else [],
    }.get(loaded.folder.name, [])
    return [(shapes, attrs, pin) for shapes, attrs, pin, only in calls if not only or op in only]


def variant_knobs(op):
    """Without the variants for matrix units, which no portable Plan has."""
    return {
        knob: [value for value in values if value not in MATRIX_SHAPES]
        for knob, values in CATALOG.ops[op].kernel.tunables.items()
        if isinstance(values[0], str | bool)
    }


def sampled_plans(case, pin):
    """A legal config of each combination of variants. A seed chooses the numeric knobs."""
    loaded, variants = CATALOG.ops[case.op], variant_knobs(case.op)
    knobs = {**loaded.kernel.tunables, **{knob: [value] for knob, value in pin.items()}}
    space = Space(loaded, case, PORTABLE, knobs)
    legal = list(space.configs)
    random.Random(case.signature).shuffle(legal)
    found = {}
    for config in legal:
        if (values := tuple(config[knob] for knob in variants)) not in found and (plan := space.plan(config)):
            found[values] = f"{case.op} {call_name(case)} {dict(case.attrs)} {config}", config, plan
    return found.values()


def sampled_plans_of(op):
    cases = [
        (case_of(op, *shapes, dtype=dtype, **attrs), pin)
        for shapes, attrs, pin in own_calls(op)
        for dtype in ("float32", "float16")
    ]
    cases = cases or [(entry.case, {}) for entry in Tuner().cases(op=op)]
    return [one for case, pin in cases for one in sampled_plans(case, pin)]


def rejections(plans):
    """By label, why Dawn makes no pipelines of a Plan. The bundle's module does the compiling."""
    manifest, files = {"version": 3, "adapters": {}, "ops": {}, "plans": {}}, {}
    for label, plan in plans.items():
        # No buffers are made, and it is for Dawn to enforce the compute limits.
        exported, shaders = for_browsers(replace(plan, limits={}, scratch={}))
        manifest["plans"][label] = exported.model_dump(mode="json")
        fallback = {"plan": label, "pieces": []}
        manifest["ops"][label] = {"cases": [{"inputs": {}, "choices": [], "fallback": fallback}]}
        files |= {f"/{path}": wgsl for path, wgsl in shaders.items()}
    script = """
        const fromData = (url) => data.files[url.pathname] ?? JSON.stringify(data.manifest);
        const bundle = await tuner.loadBundle("file:///", {gpu, read: fromData});
        const device = await newDevice({requiredFeatures: ["shader-f16", "subgroups"]});
        const refused = await Promise.all(Object.keys(data.manifest.ops).map(
            async (op) => [op, await refusal(() => bundle.prepare(device, {op, inputs: {}}))]));
        const limits = Object.fromEntries(data.limits.map((name) => [name, device.limits[name]]));
        return [Object.fromEntries(refused.filter(([, reason]) => reason)), limits];
    """
    refused, limits = on_dawn(script, {"manifest": manifest, "files": files, "limits": list(COMPUTE_LIMITS)})
    assert limits == COMPUTE_LIMITS
    return refused


@pytest.mark.parametrize("family", sorted({loaded.folder.name for loaded in CATALOG.ops.values()}))
def test_tint_takes_every_variant(family):
    plans = {}
    for op in (op for op, loaded in CATALOG.ops.items() if loaded.folder.name == family):
        found = sampled_plans_of(op)
        reached = {(knob, value) for _, config, _ in found for knob, value in config.items()}
        missed = {(knob, v) for knob, values in variant_knobs(op).items() for v in values} - reached
        assert found and not (missed and own_calls(op)), (op, missed)
        plans |= {label: plan for label, _, plan in found}
    grids = [step.grid for plan in plans.values() for step in plan.passes]
    assert max(map(max, grids)) <= COMPUTE_LIMITS["maxComputeWorkgroupsPerDimension"]
    if family in ("elementwise", "reduce", "permute", "matmul"):
        assert any(grid[1] > 1 for grid in grids)
    if family in ("reduce", "matmul"):
        assert {len(plan.passes) for plan in plans.values()} >= {1, 2}
    refused = rejections(plans)
    assert not refused, "\n".join([f"{len(refused)} of {len(plans)}", *list(refused.values())[:5]])


def test_tint_rejects_what_browsers_do():
    def plan(body, size=64, declarations="", builtin="local_invocation_index"):
        wgsl = f"""{declarations}
            @group(0) @binding(0) var<storage, read_write> y: array<f32>;
            @compute @workgroup_size({size}) fn main(@builtin({builtin}) i: u32) {{ {body} }}"""
        return Plan.of(case_of("Exp", [64]), [make_pass(wgsl, [1])])

    subgroups = plan("y[i] = subgroupAdd(1.0);", builtin="subgroup_id")
    refused = rejections(
        {
            "good": plan("y[i] = 1.0;"),
            "subgroups": subgroups,
            "no directive": replace(subgroups, features=()),
            "barrier": plan("if (i > 3u) { return; } workgroupBarrier();"),
            "infinity": plan("y[i] = bitcast<f32>(0x7f800000u);"),
            "threads": plan("y[i] = 1.0;", size=512),
            "shared": plan("y[i] = tile[i];", declarations="var<workgroup> tile: array<f32, 4100>;"),
        }
    )
    causes = {
        "no directive": "subgroups",
        "barrier": "uniform control flow",
        "infinity": "cannot be represented",
        "threads": "512",
        "shared": "workgroup storage",
    }
    assert refused.keys() == causes.keys()
    for label, cause in causes.items():
        assert cause in refused[label]
