"""What the manifest says."""

import json
import shutil
from dataclasses import replace

import jsonschema
import pytest

from tests.export.support import (
    CATALOG,
    CPU,
    H100,
    PACKAGE,
    RADEON,
    ROOT,
    case_of,
    contents,
    manifest_of,
    store,
)
from tuner.api import Tuner
from tuner.errors import TunerError, UsageError
from tuner.export.manifest import json_schema
from tuner.guess.spellings import attr_spellings
from tuner.kernel.catalog import Catalog
from tuner.model.case import Tensor
from tuner.spec.write import case_json

SUM = case_of("ReduceSum", [4, 32768], axes=[1])
EXP = case_of("Exp", [1000])
SUBGROUP, SMALL, MEDIUM, LARGE = {"REDUCER": "subgroup"}, {"ITEMS": 4}, {"ITEMS": 8}, {"ITEMS": 64}


def only_case(folder, op):
    """The op's one case, from a manifest that is valid and whose references all resolve."""
    manifest = manifest_of(folder)
    jsonschema.validate(manifest, json.loads((folder / "manifest.schema.json").read_bytes()))
    cases = [case for entry in manifest["ops"].values() for case in entry["cases"]]
    choices = [choice for case in cases for choice in (*case["choices"], case["fallback"]) if choice]
    assert {choice["plan"] for choice in choices} == manifest["plans"].keys()
    assert {choice["adapter"] for choice in choices} - {None} == manifest["adapters"].keys()
    shaders = {folder / step["shader"] for plan in manifest["plans"].values() for step in plan["passes"]}
    assert shaders == set(folder.glob("shaders/*"))
    (case,) = manifest["ops"][op]["cases"]
    return case


def write_spec(folder, **cases):
    folder.mkdir(exist_ok=True)
    for name, case in cases.items():
        (folder / f"{case.op}.json").write_text(json.dumps({"cases": [{"name": name, **case_json(case)}]}))
    return folder


def test_the_published_schema_is_the_manifests(tuner, out):
    schema = json.loads((PACKAGE / "manifest.schema.json").read_bytes())
    assert schema == json_schema()
    store(tuner, H100, "exp", EXP, [({}, 10)])
    tuner.export(out)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest_of(out) | {"version": 1}, schema)


def test_a_winner_ships_as_verified_plus_the_directive(any_db, out):
    with Tuner(any_db) as tuner:
        _, winner = store(tuner, H100, "sum", SUM, [(SUBGROUP, 10), (SMALL, 12)])
        files = tuner.export(out)
        stored = tuner.query().plans([winner.plan_id])[winner.plan_id]
    assert all(file.is_file() for file in files)
    manifest, (choice,) = manifest_of(out), only_case(out, "ReduceSum")["choices"]
    assert (choice["source"], choice["verified"], choice["measurement"]["time_us"]) == ("measured", True, 10)
    assert manifest["adapters"][choice["adapter"]]["vendor"] == "nvidia"
    assert "wgpu-native" in manifest["timings"]
    plan = manifest["plans"][choice["plan"]]
    assert (plan["features"], plan["language_features"]) == (["subgroups"], ["subgroup_id"])
    shipped = [(out / step["shader"]).read_text() for step in plan["passes"]]
    assert shipped == [f"enable subgroups;\n{step.wgsl}" for step in stored.passes]
    table = manifest["ops"]["ReduceSum"]["configs"]
    assert [row[:5] for row in table["rows"]] == [
        ["float32", {"x": [4, 32768]}, {"axes": [1]}, choice["adapter"], "measured"],
        ["float32", {"x": [4, 32768]}, {"axes": [1]}, None, "all_hardware"],
    ]
    assert dict(zip(table["knobs"], table["rows"][0][5], strict=True)) == winner.config


def test_the_fallback_has_the_smallest_worst_slowdown_on_hardware(tuner, out):
    store(tuner, H100, "sum", SUM, [(SUBGROUP, 10), (SMALL, 11), (MEDIUM, 13), (LARGE, 30)])
    store(tuner, RADEON, "sum", SUM, [(LARGE, 100), (SUBGROUP, 101), (MEDIUM, 120), (SMALL, 200)])
    store(tuner, CPU, "sum", SUM, [(SMALL, 1), (MEDIUM, 900)])
    tuner.export(out)
    fallback = only_case(out, "ReduceSum")["fallback"]
    assert (fallback["config"]["ITEMS"], fallback["source"]) == (8, "all_hardware")
    assert "1.30x the best on 2 " in fallback["basis"]
    assert (fallback["verified"], fallback["measurement"], len(fallback["checked_on"])) == (False, None, 3)
    assert manifest_of(out)["plans"][fallback["plan"]]["features"] == []


def test_a_plan_that_failed_anywhere_is_no_fallback(tuner, out):
    store(tuner, H100, "sum", SUM, [(SMALL, 10), (MEDIUM, 13)])
    store(tuner, CPU, "sum", SUM, [(LARGE, 5), (SMALL, "wrong")])
    tuner.export(out)
    assert only_case(out, "ReduceSum")["fallback"]["config"]["ITEMS"] == 8


def test_a_plan_that_saw_no_hard_inputs_is_not_called_checked(tuner, out):
    store(tuner, H100, "sum", SUM, [(SUBGROUP, 10), (SMALL, 11)], depth="data")
    tuner.export(out)
    assert only_case(out, "ReduceSum")["fallback"]["checked_on"] == []


def test_software_results_choose_no_fallback(tuner, out):
    store(tuner, CPU, "sum", SUM, [(SMALL, 1), (MEDIUM, 2)])
    tuner.export(out)
    fallback = only_case(out, "ReduceSum")["fallback"]
    default = CATALOG.ops["ReduceSum"].kernel.default(SUM)
    assert (fallback["source"], fallback["config"]) == ("default", default)


def test_stale_winners_are_marked_and_revoked_ones_are_gone(tuner, out, notices):
    store(tuner, H100, "sum", SUM, [(SMALL, 10)])
    recorder, winner = store(tuner, replace(H100, driver="2.0"), "exp", EXP, [({}, 10)])
    recorder.event("revoked", "portable", winner, note="wrong")
    recorder.commit()
    tuner.export(out)
    (choice,) = only_case(out, "ReduceSum")["choices"]
    assert (choice["stale"], choice["changed"]) == (True, ["driver"])
    assert list(manifest_of(out)["ops"]) == ["ReduceSum"]
    assert "1 winner marked as stale" in notices.texts[0]


def test_winners_beyond_portable_limits_come_only_when_asked_for(tuner, out):
    store(tuner, H100, "exp", EXP, [({"WORKGROUP_SIZE": 128}, 10)])
    store(tuner, H100, "exp", EXP, [({"WORKGROUP_SIZE": 1024}, 5)], limits="adapter")
    for limits, sizes in (("portable", [128]), ("adapter", [1024, 128])):
        tuner.export(out, limits=limits)
        case = only_case(out, "Exp")
        assert [choice["config"]["WORKGROUP_SIZE"] for choice in case["choices"]] == sizes
        assert case["fallback"]["config"]["WORKGROUP_SIZE"] == 128


def test_specs_get_the_guesses_of_best(tuner, out, tmp_path, cli):
    store(tuner, H100, "sum", SUM, [(SUBGROUP, 10)])
    store(tuner, CPU, "exp", EXP, [({"WORKGROUP_SIZE": 64}, 10)])
    near, untuned = case_of("ReduceSum", [5, 32768], axes=[1]), case_of("Exp", [7], dtype="float16")
    specs = write_spec(tmp_path / "specs", near=near, half=untuned, loop=replace(EXP, op="Loop"))
    assert "Loop/loop is left out" in cli("export", "--out", out, "--spec", specs).stderr
    ops = manifest_of(out)["ops"]
    cases = {case["name"]: case for entry in ops.values() for case in entry["cases"]}
    assert cases.keys() == {"sum", "exp", "near", "half"}
    with Tuner(tmp_path / "tuner.db", spec=specs) as asked:
        for name in ("near", "half"):
            assert [(c["adapter"], c["source"], c["config"]) for c in cases[name]["choices"]] == [
                (result.class_id, result.source, result.config) for result in asked.best(name)
            ]
            assert not any(c["verified"] or c["measurement"] for c in cases[name]["choices"])
        assert [choice["source"] for choice in cases["half"]["choices"]] == ["default", "nearest_shape"]

        asked.export(out, adapter="RTX 5090")
        (choice,) = only_case(out, "ReduceSum")["choices"]
        assert (choice["source"], choice["config"]["REDUCER"]) == ("default", "tree")
        assert manifest_of(out)["adapters"][choice["adapter"]]["backend"] is None


def test_a_users_kernel_exports_from_the_database_alone(tuner, out, tmp_path, notices):
    folder = shutil.copytree(ROOT / "tuner" / "kernel" / "starter", tmp_path / "mine")
    # The name of a built-in op must not bring in the built-in kernel.
    (folder / "kernel.py").write_text((folder / "kernel.py").read_text().replace("ScaleAdd", "Exp"))
    catalog, tensor = Catalog([folder]), Tensor((1000,), "float32")
    case = catalog.call("Exp", {"x": tensor, "b": tensor}, {"alpha": 2.5})
    _, winner = store(tuner, CPU, "mine", case, [({"ITEMS": 2}, 10)], catalog=catalog)
    shutil.rmtree(folder)
    tuner.export(out)
    entry = only_case(out, "Exp")
    assert [choice["plan"] for choice in (*entry["choices"], entry["fallback"])] == [winner.plan_id] * 2
    assert (entry["fallback"]["source"], entry["attr_spellings"], notices.texts) == ("unranked", {}, [])


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (SUM, {"axes": [[1], [-1]], "keepdims": [None, 1], "noop_with_empty_axes": [None, 0, 1]}),
        # With the axes left out, noop_with_empty_axes=1 would be another call.
        (
            case_of("ReduceMax", [4, 6], axes=[1, 0], keepdims=0),
            {"axes": [[1, 0], None, [0, 1], [-2, -1], []], "noop_with_empty_axes": [None, 0]},
        ),
        (case_of("Softmax", [4, 4], axis=0), {"axis": [0, -2]}),
        (case_of("Softmax", [4, 4]), {"axis": [None, 1, -1]}),
        (case_of("Gelu", [4]), {"approximate": [None, "none"]}),
        (case_of("DepthToSpace", [1, 8, 3, 3], blocksize=2), {"mode": [None, "DCR"]}),
        (case_of("DepthToSpace", [1, 8, 3, 3], blocksize=2, mode="CRD"), {}),
        (case_of("Transpose", [4, 4], perm=[1, 0]), {"perm": [[1, 0], None]}),
    ],
)
def test_spellings(case, expected):
    assert attr_spellings(CATALOG, case) == expected


def test_an_attribute_that_the_shader_ignores_has_no_other_spelling(tmp_path):
    folder = shutil.copytree(ROOT / "tuner" / "kernel" / "starter", tmp_path / "mine")
    catalog, tensor = Catalog([folder]), Tensor((8,), "float32")
    case = catalog.call("ScaleAdd", {"x": tensor, "b": tensor}, {})
    assert attr_spellings(catalog, case) == {"alpha": [None, 1.0]}
    shader = folder / "scale_add.wgsl.jinja"
    shader.write_text(shader.read_text().replace("attrs.alpha", "1.0"))
    assert attr_spellings(Catalog([folder]), case) == {}


def test_the_same_database_gives_the_same_bytes(tuner, tmp_path, cli):
    for on in (RADEON, H100, CPU):
        store(tuner, on, "sum", SUM, [(SUBGROUP, 10), (SMALL, 11), (MEDIUM, 11), (LARGE, "wrong")])
        store(tuner, on, "same content", SUM, [])
    for seed in "12":
        env = {"PYTHONHASHSEED": seed, "TZ": f"UTC+{seed}"}
        listed = cli("export", "--out", tmp_path / seed, "--json", env=env).stdout
        assert json.loads(listed)[-1] == str(tmp_path / seed / "manifest.json")
        tuner.export(tmp_path / seed, format="t4")
        for format in ("table", "header"):
            cli("export", "--out", tmp_path / seed, "--format", format, env=env)
    cli("export", "--out", tmp_path / "1", "--format", "CSV")
    tuner.export(tmp_path / "2", format="csv")
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    cases = manifest_of(tmp_path / "1")["ops"]["ReduceSum"]["cases"]
    assert [case["name"] for case in cases] == ["same content", "sum"]


def test_nothing_to_export_makes_no_folder(tuner, out):
    store(tuner, H100, "exp", EXP, [({}, 10)])
    for format in ("bundle", "table", "header", "csv", "t4"):
        with pytest.raises(TunerError, match=r"matches 'intel'.*NVIDIA H100"):
            tuner.export(out, adapter="intel", format=format)
    with pytest.raises(UsageError, match="bundle, table, header, csv, t4"):
        tuner.export(out, format="xml")
    assert not out.exists()
