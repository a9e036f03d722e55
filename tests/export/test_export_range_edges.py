"""Ranges beside other cases, with odd names, after failures and edits, and on a lost device."""

import json
from dataclasses import replace

from tests.export.in_c import looked_up
from tests.export.support import (
    CATALOG,
    H100,
    RADEON,
    case_of,
    manifest_of,
    ranged_case,
    store,
    store_range,
    told,
)
from tests.export.test_export_ranges import EXP, run
from tuner.api import Tuner
from tuner.kernel.space import Space
from tuner.model.case import Case, Tensor
from tuner.model.expr import evaluate
from tuner.spec.write import case_json
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Verdict

TWO_PIECES = [("T < 9", {"WORKGROUP_SIZE": 64}), ("1", {"WORKGROUP_SIZE": 128})]


def exp_over(**dims):
    return ranged_case("Exp", dims, {"x": [*dims, 512]}, {"y": [*dims, 512]})


def refute_the_last_piece(tuner, on):
    sample = Space(CATALOG.ops["Exp"], EXP, on.capabilities("portable")).at({"T": 30})
    config = {**sample.default, "WORKGROUP_SIZE": 128}
    bad = sample.template(config).id
    recorder = Recorder(tuner.query().database, Run(on, "study"), sample.case, "check")
    detail = {"message": "wrong", "templates": [bad], "kernel_source": CATALOG.ops["Exp"].fingerprint.whole}
    recorder.verdict(config, sample.plan(config), Verdict("wrong", detail=detail))
    recorder.commit()
    return bad


def test_any_name_of_a_size_or_a_case_is_only_a_name(tuner, out, tmp_path):
    name, case = '__proto__ "??/ */ é', exp_over(**{"__proto__": (1, 4), "長さ": (1, 9), "length": (1, 3)})
    store_range(tuner, H100, name, case, [("__proto__ < 長さ", {"WORKGROUP_SIZE": 64}), TWO_PIECES[1]])
    for format in ("bundle", "header"):
        tuner.export(out, format=format)
    script = """
        const kernel = await bundle.prepare(device, call("Exp", "x", [2, 7, 3, 512]));
        const other = kernel.at(JSON.parse('{"__proto__": 4, "長さ": 1, "length": 2}'));
        return [kernel, other].map((one) => [one.entry.name, one.sizes, one.choice.config.WORKGROUP_SIZE]);
    """
    assert run(out, script) == [
        [name, {"__proto__": 2, "長さ": 7, "length": 3}, 64],
        [name, {"__proto__": 4, "長さ": 1, "length": 2}, 128],
    ]
    call = {"op": "Exp", "inputs": {"x": {"dtype": "float32", "shape": [2, 7, 3, 512]}}, "attrs": {}}
    ((_, _, config, _),) = looked_up("C99", out, tmp_path, [(call, {"vendor": "nvidia"})])
    assert config["WORKGROUP_SIZE"] == 64


def test_preparing_reaches_all_sizes_beside_a_narrower_range_and_a_plain_case(tuner, out):
    store_range(tuner, H100, "a narrow one", exp_over(T=(1, 10)), TWO_PIECES)
    store_range(tuner, H100, "wide", EXP, TWO_PIECES)
    store(tuner, H100, "seven", case_of("Exp", [7, 512]), [({}, 1)])
    tuner.export(out)
    script = """
        const exp = (size) => call("Exp", "x", [size, 512]);
        const plain = await bundle.prepare(device, exp(7));
        const other = bundle.prepared(device, exp(50));
        const whole = await bundle.prepare(device, exp("T"));
        device.destroy();
        await device.lost;
        const tries = [() => other.run(buffersOf(other)), () => bundle.prepare(device, exp(5))];
        return [plain.entry.name, other.sizes, whole.sizes, await Promise.all(tries.map(refusal))];
    """
    *found, refused = run(out, script)
    assert found == ["seven", {"T": 50}, {"T": 100}]
    assert all(one.startswith("device: ") and "the device is lost" in one for one in refused)


def test_other_leading_sizes_make_no_call_ambiguous_that_has_a_case(tuner, out, tmp_path):
    op = "LayerNormalization"

    def inputs(shape):
        return {"x": Tensor(shape, "float32"), "scale": Tensor((8,), "float32")}

    for shape, more, group in (((5, 8), {}, 64), ((1, 5, 8), {"mean": Tensor((1, 5, 1), "float32")}, 128)):
        case = CATALOG.checked(Case(op, inputs(shape), {"y": Tensor(shape, "float32"), **more}, {}))
        store(tuner, H100, f"rank {len(shape)}", case, [({"WORKGROUP_SIZE": group}, 1)])
    for format in ("bundle", "header"):
        tuner.export(out, format=format)
    calls = [Case(op, inputs(shape), {}, {}).to_json() for shape in ((5, 8), (1, 5, 8), (5, 1, 8))]
    script = """
        const select = (number) => bundle.select(device, data.calls[number]).entry.name;
        return [select(0), select(1), await refusal(() => select(2))];
    """
    *names, refused = run(out, script, calls=calls)
    assert names == ["rank 2", "rank 3"] and "is ambiguous" in refused
    answers = looked_up("C99", out, tmp_path, [(call, {"vendor": "nvidia"}) for call in calls])
    assert [config.get("WORKGROUP_SIZE") for _, _, config, _ in answers] == [64, 128, None]


def test_a_refuted_piece_is_not_shipped_and_leaves_no_gap_in_a_guess(tuner, tmp_path, out):
    # A failure in Dawn does not keep the adviser from guessing that template for wgpu.
    in_dawn = told("dawn", "nvidia")
    store_range(tuner, in_dawn, "exp", EXP, TWO_PIECES)
    store_range(tuner, RADEON, "other", exp_over(T=(1, 99)), TWO_PIECES)
    bad = refute_the_last_piece(tuner, in_dawn)
    (tmp_path / "Exp.json").write_text(json.dumps({"cases": [{"name": "exp", **case_json(EXP)}]}))
    with Tuner(tmp_path / "tuner.db", spec=tmp_path / "Exp.json") as with_spec:
        with_spec.export(out)
    case = manifest_of(out)["ops"]["Exp"]["cases"][0]
    assert RADEON.kind.id in [choice["adapter"] for choice in case["choices"]]
    for choice in (*case["choices"], case["fallback"]):
        assert not choice["verified"] and bad not in [piece["template"] for piece in choice["pieces"]]
        for size in range(1, 101):
            assert sum(evaluate(piece["when"], {"T": size}) for piece in choice["pieces"]) == 1


def test_a_fallback_has_no_piece_that_todays_kernel_would_not_make(tuner, out, monkeypatch):
    loaded = CATALOG.ops["Exp"]
    plan = type(loaded.kernel).plan

    def earlier(self, case, config):
        made = plan(self, case, config)
        edit = "// before\n" * (config["WORKGROUP_SIZE"] == 64)
        return replace(made, passes=tuple(replace(one, wgsl=edit + one.wgsl) for one in made.passes))

    with monkeypatch.context() as patch:
        patch.setattr(type(loaded.kernel), "plan", earlier)
        store_range(tuner, H100, "exp", EXP, TWO_PIECES)
    monkeypatch.setattr(type(tuner.query().kernels), "changed", lambda *_: ["kernel"])
    tuner.export(out)
    (case,) = manifest_of(out)["ops"]["Exp"]["cases"]
    (old, kept), fallback = case["choices"][0]["pieces"], case["fallback"]
    assert case["choices"][0]["stale"] and fallback["pieces"][0] == kept
    assert old["template"] not in [piece["template"] for piece in fallback["pieces"]]
