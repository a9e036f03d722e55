"""What an export says of kernels without a reference, without inputs, or whose shaders need features."""

import json

import pytest

from tests.export.support import H100, case_of, catalog_of, manifest_of, on_dawn, store
from tuner.api import Tuner
from tuner.export.browser import for_browsers
from tuner.guess.spellings import attr_spellings
from tuner.kernel.wgsl import make_pass
from tuner.model.case import Case, Tensor
from tuner.model.display import UNVERIFIED
from tuner.model.plan import Plan
from tuner.spec.write import case_json

FILL = """
from tuner.kernel import OnePass
def shader(case, config):
    return '''%s
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(WG) fn main(@builtin(local_invocation_index) i: u32) { y[i] = %s; }
    '''.replace("VALUE", str(case.attrs["value"]))
KERNELS = [OnePass(op="Fill", shader=shader, tunables={"WG": [64, 128]}, dispatch=1)]
"""


def fill(size, **attrs):
    return Case("Fill", {}, {"y": Tensor((size,), "float32")}, {"value": 2} | attrs)


@pytest.mark.parametrize("kernel_at_hand", [True, False])
def test_without_a_reference_nothing_is_called_verified_or_checked(tmp_path, out, notices, kernel_at_hand):
    catalog = catalog_of(tmp_path / "fill", FILL % ("", "VALUE"))
    spec = tmp_path / "Fill.json"
    spec.write_text(json.dumps({"cases": [{"name": "untuned", **case_json(fill(32))}]}))
    options = {"kernel": tmp_path / "fill", "spec": spec} if kernel_at_hand else {}
    with Tuner(tmp_path / "tuner.db", observer=notices, **options) as tuner:
        store(tuner, H100, "tuned", fill(64), [({"WG": 128}, 10), ({}, 11)], catalog=catalog)
        for format in ("bundle", "table", "header"):
            tuner.export(out, format=format)
    assert notices.texts == [f"Fill is {UNVERIFIED}"] * 3
    entry = manifest_of(out)["ops"]["Fill"]
    choices = [one for case in entry["cases"] for one in (*case["choices"], case["fallback"])]
    assert len(choices) == (4 if kernel_at_hand else 2) and choices[0]["source"] == "measured"
    assert not any(one["verified"] or one["has_reference"] or one["checked_on"] for one in choices)
    assert {row[7] for row in entry["configs"]["rows"]} == {False}
    calls = json.loads((out / "configs.json").read_bytes())["ops"]["Fill"]
    assert {(one["verified"], one["has_reference"]) for c in calls for one in c["choices"]} == {
        (False, False)
    }
    script = """
        const bundle = await tuner.loadBundle(data.url, {gpu, read, adapterInfo: {vendor: "nvidia"}});
        const {choice} = await bundle.prepare(await newDevice(), data.call);
        return [choice.source, choice.verified, choice.has_reference];
    """
    call = {"op": "Fill", **case_json(fill(64)), "inputs": {}}
    assert on_dawn(script, {"url": f"{out.as_uri()}/", "call": call}) == ["measured", False, False]


@pytest.mark.parametrize(
    ("directive", "value", "features"),
    [("enable f16;", "VALUE", ["shader-f16"]), ("enable subgroups;", "subgroupMax(1.0)", ["subgroups"])],
)
def test_a_fallback_may_need_what_every_plan_needs(tuner, tmp_path, out, directive, value, features):
    catalog = catalog_of(tmp_path / "fill", FILL % (directive, value))
    store(tuner, H100, "fill", fill(64), [({}, 10)], catalog=catalog)
    tuner.export(out)
    manifest = manifest_of(out)
    (case,) = manifest["ops"]["Fill"]["cases"]
    assert manifest["plans"][case["fallback"]["plan"]]["features"] == features


def test_a_fallback_does_without_a_feature_if_any_plan_that_passed_does(tuner, tmp_path, out):
    code = FILL.replace('str(case.attrs["value"])', '"subgroupMax(2.0)" if config["WG"] == 64 else "2"')
    code = code.replace("dispatch=1", "dispatch=1, reference=lambda *, value: [value] * 64")
    catalog = catalog_of(tmp_path / "fill", code % ("", "VALUE"))
    store(tuner, H100, "fill", fill(64), [({}, 10), ({"WG": 128}, 50)], depth="data", catalog=catalog)
    tuner.export(out)
    fallback = manifest_of(out)["ops"]["Fill"]["cases"][0]["fallback"]
    assert (fallback["config"], fallback["has_reference"], fallback["checked_on"]) == ({"WG": 128}, True, [])


def test_open_attributes_of_an_op_without_inputs_have_spellings(tmp_path):
    code = FILL.replace('case.attrs["value"]', 'case.attrs.get("value", 2)') % ("", "VALUE")
    assert attr_spellings(catalog_of(tmp_path / "fill", code), fill(64, unused=1)) == {"value": [2, None]}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "enable f16; requires pointer_composite_access, subgroup_id;",
            ["pointer_composite_access", "subgroup_id"],
        ),
        ("/*\nrequires care; */ // dot4I8Packed(a, b)", []),
        ("struct S { @builtin(/* own */ subgroup_id) a: u32 }", ["subgroup_id"]),
        ("struct S { @builtin(num_subgroups) a: u32 }", ["subgroup_id"]),
        ("requires pointer_composite_access;", ["pointer_composite_access"]),
        ("fn f() { _ = dot4U8Packed(1u, 2u); }", ["packed_4x8_integer_dot_product"]),
        ("fn f() { _ = unpack4xI8 (1u); }", ["packed_4x8_integer_dot_product"]),
        ("fn my_pack4xU8(a: u32) {} fn f() { _ = unpack4x8unorm(1u); }", []),
        ("fn f(a: u32, p: ptr<workgroup, u32>) {}", ["unrestricted_pointer_parameters"]),
        ("var<workgroup> w: u32; fn f(p: ptr<function, u32>) { let q: ptr<workgroup, u32> = &w; }", []),
    ],
)
def test_language_features(code, expected):
    step = make_pass(code + "\n@compute @workgroup_size(1) fn main() {}", [1])
    assert for_browsers(Plan.of(case_of("Exp", [4]), [step]))[0].language_features == tuple(expected)
