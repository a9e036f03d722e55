import copy
import json
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tuner.errors import UsageError
from tuner.kernel.catalog import Catalog
from tuner.paths import SPECS
from tuner.spec.document import MAX_FILE_BYTES
from tuner.spec.load import load_specs
from tuner.spec.models import MAX_CASES

OPS = Catalog().tensor_names
SHARED = SPECS.parent.parent / "shared"
needs_shared = pytest.mark.skipif(not (SHARED / "upstream").is_dir(), reason="../shared is absent")


def tensor(**more):
    return {"dtype": "float32", "shape": [2, 3], **more}


def case(x=None, **more):
    return {"name": "small", "inputs": {"x": tensor(**(x or {}))}, "outputs": {"y": tensor()}, **more}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def read(*paths, **options):
    notices = []
    return load_specs(paths, known_ops=OPS, notify=notices.append, **options), notices


@pytest.fixture
def load(tmp_path):
    return lambda *cases, **top: read(save(tmp_path / "Exp.json", {"cases": cases, **top}))


def test_built_in_specs_are_sound():
    entries, notices = read(SPECS)
    assert notices == []
    assert [entry.label for entry in entries if entry.unsupported] == []
    assert len(read(SPECS / "core")[0]) == 35
    more, _ = read(SPECS / "more")
    names = [entry.name for entry in entries]
    assert all(names.count(entry.name) == 1 and entry.metrics for entry in more)
    for op in {entry.op for entry in more}:
        cases = [entry.case for entry in more if entry.op == op]
        assert len(cases) >= 2
        if any(case.output.is_float for case in cases):
            assert {case.has_float16 for case in cases} == {False, True}, op
        assert max(t.size_bytes for case in cases for t in case.tensors.values()) <= 64 << 20


@needs_shared
def test_core_specs_are_the_published_ones():
    def without_paths(folder):
        return [(replace(entry, path=None), entry.case.id) for entry in read(folder)[0]]

    assert without_paths(SPECS / "core") == without_paths(SHARED / "core-specs")


@needs_shared
def test_published_specs_load_whole_and_quietly():
    files = list((SHARED / "upstream").glob("*.json"))
    entries, notices = read(SHARED / "upstream")
    assert notices == []
    assert len(entries) == sum(len(json.loads(file.read_bytes())["cases"]) for file in files)
    assert {entry.op for entry in entries if entry.unsupported} == set()


@pytest.mark.parametrize(("value", "is_supported"), [(2, True), (3, False)])
def test_an_arg_may_repeat_a_constant_input(tmp_path, value, is_supported):
    x = {"dtype": "float32", "shape": [4], "dist": "constant", "value": value}
    (tmp_path / "Exp.json").write_text(json.dumps({"cases": [case(inputs={"x": x}, args={"constantX": 2})]}))
    (entry,), _ = read(tmp_path)
    assert (entry.unsupported is None) == is_supported


@pytest.mark.parametrize(
    ("module", "heavy"), [("spec.load", "numpy"), ("model.select", "pydantic"), ("cli.importing", "onnx")]
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, tuner.{module}; print({heavy!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("Clip.json", "Clip"),
        ("clip.bench.json", "Clip"),
        ("CLIP.JSON", "Clip"),
        ("ai.onnx.Clip.json", "Clip"),
        ("ai.onnx.Clip/build/webgpu/bench.json", "Clip"),
        ("com.microsoft.MatMulNBits/build/webgpu/bench.json", "MatMulNBits"),
        ("models--kernels--ai.onnx.Gather/snapshots/0a1b/build/webgpu/bench.json", "Gather"),
        ("clip/bench.json", "Clip"),
        ("ai.onnx.Clip/build/webgpu/test.json", "Clip"),
        ("Clip/my-cases.json", "Clip"),
        ("Clip/Gather.json", "Gather"),
        ("exp/rms_norm.json", "rms_norm"),
    ],
)
def test_the_op_comes_from_the_path(tmp_path, name, op):
    path = save(tmp_path / name, {"cases": [case()]})
    assert read(path)[0][0].op == op
    assert read(path, op="exp")[0][0].op == "Exp"
    assert read(tmp_path, op="exp")[0][0].op == op


def test_the_keys_of_a_test_file(tmp_path):
    def x(values, dtype="float32", count=3):
        return {"dtype": dtype, "shape": [count], "data": {"kind": "cycle", "values": values}}

    def with_input(name, tensor, **keys):
        y = x({"$ref": "#/fixtureArrays/unread"}) | {"tolerance": 0, "relTolerance": 1e-3, "allowNaN": True}
        return {"name": name, "inputs": {"x": tensor}, "outputs": {"y": y}, **keys}

    cases = [
        with_input("spelled", x([1, "NaN"]), tolerance=1, requires={"features": ["shader-f16"]}),
        with_input("referred", x({"$ref": "#/fixtureArrays/a~1b"})),
        with_input("large", x(["9007199254740993"], "int64")),
        with_input("empty", x([], count=0)),
        with_input("skipped", x([1e-40]), skipGpu={"category": "permanent", "reason": "subnormal"}),
    ]
    path = save(tmp_path / "ai.onnx.Exp/test.json", {"fixtureArrays": {"a/b": [1, "NaN"]}, "cases": cases})
    (spelled, referred, large, empty, skipped), notices = read(path)
    assert not notices and spelled.case.id == referred.case.id and not empty.unsupported
    assert large.case.inputs["x"].data["values"] == [2**53 + 1]
    assert skipped.unsupported == "it sets `skipGpu`: 'subnormal'" and not skipped.faulty


@pytest.mark.parametrize(
    ("pointer", "count", "cause"),
    [
        ("#/fixtureArrays/absent", 1, "names no list"),
        ("other.json#/fixtureArrays/a", 1, "names no list"),
        ("#/fixtureArrays/a", 4, "more than 10 values"),
    ],
)
def test_a_bad_reference_is_an_error(load, monkeypatch, pointer, count, cause):
    monkeypatch.setattr("tuner.spec.load.MAX_REFERRED_VALUES", 10)
    data = {"dtype": "float32", "shape": [3], "data": {"kind": "values", "values": {"$ref": pointer}}}
    cases = [{"name": f"n{number}", "inputs": {"x": data}} for number in range(count)]
    with pytest.raises(UsageError, match=f"inputs.x: .*{cause}"):
        load(*cases, fixtureArrays={"a": [1, 2, 3]})


def test_a_folder_yields_only_its_specs(tmp_path):
    for name in ("bench.json", "test.json", "manifest.json", "._bench.json"):
        save(tmp_path / "ai.onnx.Exp/build/webgpu" / name, {"cases": [case(name=name)]})
    save(tmp_path / ".git/Clip.json", b"{")
    save(tmp_path / "other/package.json", {"name": "x"})
    entries, notices = read(tmp_path)
    assert [(one.label, one.preset) for one in entries] == [
        ("Exp/bench.json", None),
        ("Exp/test.json", "test"),
    ]
    assert len(notices) == 1 and "package.json: skipped" in notices[0]
    with pytest.raises(UsageError, match="no spec files"):
        read(tmp_path / "other")
    with pytest.raises(UsageError, match="No such file"):
        read(tmp_path / "absent.json")


@pytest.mark.parametrize("content", [b"{", {"cases": [case({"shape": [-1]})]}, None])
def test_a_bad_file_does_not_hide_the_others(tmp_path, content):
    good, bad = save(tmp_path / "Exp.json", {"cases": [case()]}), tmp_path / "Clip.json"
    if content is None:
        bad.symlink_to(bad)
    else:
        save(bad, content)
    for paths in ([tmp_path], [bad, good]):
        (fault, entry), _ = read(*paths)
        assert (fault.label, fault.faulty) == ("Clip/Clip.json", True) and str(bad) in fault.unsupported
        assert (entry.label, entry.unsupported) == ("Exp/small", None)


def test_a_name_in_two_files_is_merged_or_told_apart(tmp_path):
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        save(tmp_path / folder / "Exp.json", {"cases": [case({"seed": seed})]})
    entries, notices = read(tmp_path)
    assert [entry.name for entry in entries] == ["small", "small~2"]
    assert len(notices) == 1 and "Exp/small~2" in notices[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_and_type_it(tmp_path, load, encoding):
    metric = {"type": "bandwidth", "value": "args.n * 4"}
    clean = case({"dist": "uniform"}, preset="smoke", attrs={"axes": [1], "mode": "A"}, vars={"n": 6})
    typed = case(
        {"dist": "Uniform", "dtype": "Float32 ", "shape": [2.0, "3"], "seed": None},
        name=" small",
        preset="SMOKE",
        attrs={"axes": ["1"], "mode": " A", "absent": None},
        vars={"n": "6"},
    )
    expected = load({**clean, "bench": {"metrics": [metric]}}, tunableSpace={"N": [64]})
    spec = {"cases": [{**typed, "bench": {"metrics": [metric]}}], "tunableSpace": {"N": ["64", 64.0]}}
    text = json.dumps(spec, indent=1).replace("\n", "\r\n")
    assert read(save(tmp_path / "Exp.json", text.encode(encoding))) == expected


def test_knobs_override_one_by_one(load):
    spec = case(tunableSpace={"B": [3, 4], "C": [5]}, tunables={"C": "vec4"})
    [entry], _ = load(spec, tunableSpace={"A": [1], "B": [2], "C": [2]})
    assert entry.knobs == {"A": (1,), "B": (3, 4), "C": ("vec4",)}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"dist": "normal", "scale": 1.0, "offset": 0}),
        ({"seed": 3}, {"dist": "normal", "seed": 3.0, "scale": 1}),
        (
            {"dist": "uniform", "min": 1, "max": 3},
            {"dist": "uniform", "offset": 1, "scale": 2, "signed": False},
        ),
        ({"dist": "uniform", "signed": True}, {"min": -1, "max": 1}),
        ({"dist": "constant", "value": 2, "seed": 9}, {"data": {"kind": "constant", "value": 2.0}}),
        ({"dist": "constant", "value": math.nan}, {"dist": "constant", "value": "NaN"}),
        ({"dist": "constant", "value": 2, "shape": []}, {"data": [2], "shape": []}),
        ({"dist": "empty"}, {"value": 0}),
    ],
)
def test_equal_data_has_one_id(load, one, other):
    (a, b, c), notices = load(case(one), case(other, name="b"), case({"seed": 99}, name="c"))
    assert a.case.id == b.case.id != c.case.id
    assert notices == []


def test_listed_values_stay_exact(load):
    values = [2**63 - 1, -1, 1.0, 0.5, "-Infinity", -0.0]
    [entry], _ = load(case({"data": {"kind": "values", "values": values}}))
    assert json.dumps(entry.case.inputs["x"].data) == (
        '{"kind": "values", "values": [9223372036854775807, -1, 1, 0.5, "-Infinity", -0.0]}'
    )


def test_null_tensors_and_nested_attrs(load):
    attrs = {"body": {"nodes": [{"alpha": math.inf}]}}
    [entry], _ = load(case(inputs={"x": tensor(), "min": None}, attrs=attrs))
    assert (list(entry.case.inputs), entry.unsupported) == (["x"], None)
    assert entry.case.attrs == {"body": {"nodes": [{"alpha": "Infinity"}]}}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (case(outputs=None), "no outputs"),
        (case(args={"constantY": 2}), "constantY"),
        (case({"dtype": "flaot32"}), "did you mean 'float32'"),
        (case({"dist": "q4pair"}), "q4pair data is for integers"),
        (case({"dist": "linearMod"}), "without `mod`"),
        (case({"data": [1, 2]}), "2 values for 6 elements"),
        (case({"data": ["cat"]}), "'cat' is not a number"),
        (case({"data": {"kind": "values", "values": {"first": 1}}}), "not a list"),
        (case({"shape": [2**20, 2**20]}), "more than 4,294,967,295 elements"),
    ],
)
def test_an_unsupported_case_leaves_the_others(load, spec, reason):
    (bad, good), _ = load(spec, case(name="good"))
    assert reason in bad.unsupported
    assert good.unsupported is None


@pytest.mark.parametrize(
    ("spec", "notice"),
    [
        (case({"sead": 1}), "inputs.x: unknown key 'sead' is ignored (did you mean 'seed'?)"),
        (case({"dist": "normal", "min": 1}), "inputs.x: 'min' has no effect on normal data"),
        (case(bench={"metrics": [{"type": "gflop", "value": 1}]}), "did you mean 'gflops'"),
        (case(bench={"metrics": [{"type": "gflops", "value": "args.n"}]}), "no value for 'n'"),
    ],
)
def test_a_notice_comes_once_for_a_file(load, spec, notice):
    entries, [line] = load(spec, {**spec, "name": "again"})
    assert len(entries) == 2
    assert notice in line and "case 'small'" in line and "1 more" in line


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([case({"shape": [2, -1]})], "case 'small': inputs.x.shape[1]: should be greater than or equal to 0"),
        ([case({"shape": [True]})], "inputs.x.shape[0]: should be a number"),
        ([case({"shape": [1] * 17})], "at most 16 items"),
        ([case(inputs={str(n): {} for n in range(257)})], "inputs: should have at most 256 items"),
        ([case({"scale": "big"})], "inputs.x.scale: should be a valid number"),
        ([case({"min": 2, "max": 1})], "inputs.x: max (1) is below min (2)"),
        ([case(inputs={"x": {"shpae": [1], "dtype": "bool"}})], "x.shape: is missing (is 'shpae' a typo?)"),
        ([case(), case(name=None)], "case 2: name: is missing"),
        ([case(name="a\x1b[2J")], "no control characters"),
        ([case(), case()], "cases 1 and 2 have the same name"),
        ([case(tunableSpace={"N": []})], "tunableSpace.N"),
        ([case(bench={"metrics": [{"type": "gflops", "value": "1 +"}]})], "bench.metrics[0].value: '1 +'"),
        ([{"name": str(n)} for n in range(MAX_CASES + 1)], "at most 10000 items"),
    ],
)
def test_an_error_names_file_case_field_and_cause(load, cases, message):
    with pytest.raises(UsageError, match=r"Exp\.json: ") as error:
        load(*cases)
    assert message in str(error.value)


BAD_FILES = {
    "line 1, column 1": b"",
    "line 2, column 1": b'{"cases": [],\n}',
    "should be an object": b"[]",
    "not UTF-8": b'{"cases": [{"name": "caf\xe9"}]}',
    "case 'a': attrs: the key 'n' appears more": b'{"cases": [{"name": "a", "attrs": {"n": 1, "n": 2}}]}',
    "nested more than 32": b"[" * 40 + b"]" * 40,
    "nested more": b"[" * 100_000,
    "too many digits": b"1" * 5000,
    "at most 16 MiB": b" " * (MAX_FILE_BYTES + 1),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_file_that_is_no_spec(tmp_path, message):
    with pytest.raises(UsageError, match=message):
        read(save(tmp_path / "Exp.json", BAD_FILES[message]))


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


FULL_CASE = case(
    {"dist": "uniform", "seed": 1, "min": 0, "max": 2, "data": {"kind": "cycle", "values": [1]}},
    vars={"n": 6},
    attrs={"axes": [0]},
    tunables={"N": 1},
    bench={
        "primary": True,
        "metrics": [{"type": "gflops", "value": "args.n * dim(shapes.x, attrs.axes[0])"}],
    },
)
FULL = {"tunableSpace": {"N": [1]}, "cases": [FULL_CASE]}
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "1", "x", "\ud800", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "", "\ud800"]), inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(places(FULL))), JSON)
def test_any_edit_loads_or_is_refused_by_name(tmp_path: Path, place, value):
    spec = parent = copy.deepcopy(FULL)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    try:
        entries, _ = read(save(tmp_path / "Exp.json", spec))
    except UsageError as error:
        assert "Exp.json: " in str(error)
    else:
        assert all(type(entry.case).from_json(entry.case.to_json()).id == entry.case.id for entry in entries)
