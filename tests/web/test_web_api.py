import io
import json
import sqlite3
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import jsonschema
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.postgres import PASSWORD
from tuner import Tuner
from tuner.cli import output
from tuner.store import query as query_module
from tuner.web.paging import Window

CASE = "Clip/1m_f32-0"


def as_json(records):
    return json.loads(json.dumps([record.to_json() for record in records]))


def items(server, name, **parameters):
    response = server.get(f"/api/{name}", params=parameters)
    assert response.status_code == 200, response.text
    return response.json()["items"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("best", {}),
        ("best", {"limits": "adapter"}),
        ("best", {"adapter": "nvidia", "op": "clip"}),
        ("best", {"case": CASE}),
        ("trials", {"case": CASE}),
        ("history", {"case": CASE, "adapter": "AMD"}),
    ],
)
def test_the_pages_add_up_to_the_python_apis_answer(server, name, options):
    with Tuner(server.db) as tuner:
        rest = dict(options)
        expected = as_json(getattr(tuner, name)(*filter(None, [rest.pop("case", None)]), **rest))
    pages = [
        server.get(f"/api/{name}", params=options | {"limit": 13, "offset": offset}).json()
        for offset in range(0, len(expected) + 13, 13)
    ]
    assert expected and [item for page in pages for item in page["items"]] == expected
    assert {page["total"] for page in pages} == {len(expected)}


@given(st.lists(st.integers(0, 5), max_size=8), st.integers(1, 12), st.integers(0, 45))
def test_a_page_reads_only_the_groups_that_it_shows(lengths, limit, offset):
    groups = [[(number, n) for n in range(length)] for number, length in enumerate(lengths)]
    window, read = Window(limit, offset), []

    def fetch(numbers):
        read.extend(numbers)
        return [item for number in numbers for item in groups[number]]

    page = window.across(list(enumerate(lengths)), fetch)
    assert page == window.of([item for group in groups for item in group])
    assert set(read) == {number for number, _ in page.items}


def test_records_are_whole_and_print_alike_either_way(fleet_file, monkeypatch, capsys):
    with Tuner(fleet_file) as tuner:
        query, results = tuner.query(), tuner.best()
        standing = query.standings(None, None, "portable")[0]
        for record in (results[0], tuner.trials(CASE)[0], standing.winner):
            assert list(vars(record).items()) == list(vars(replace(record)).items())
        monkeypatch.setattr(query_module, "BATCH_ROWS", 30)
        assert (
            query.winners(query.snapshot().of_op(None), list(query.snapshot().classes), "portable") == results
        )
    results += [replace(results[0], regression="12 µs \x9b"), replace(results[0], adapter="\udcff")]
    monkeypatch.setattr(output, "_ITEMS_A_WRITE", 30)
    output.show_records(results)
    printed = capsys.readouterr().out
    assert printed.isascii() and json.loads(printed) == as_json(results)


def test_the_cache_is_bounded_by_its_rows(fleet_file, monkeypatch):
    monkeypatch.setattr("tuner.store.cache.MAX_WEIGHT", 200)
    with Tuner(fleet_file) as tuner:
        first = tuner.query().best()[0]
        assert tuner.query().best()[0] is first
        for spaces in range(1, 4):
            tuner.query().best(adapter=" " * spaces)
        assert tuner.query().best()[0] is not first


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({"op": "Clip", "shape": "3,1000,1000", "adapter": "NVIDIA Model 00"}, "nearest_shape"),
        (
            {"op": "ReduceLogSumExp", "shape": "9,70", "attrs": '{"axes":[1]}', "adapter": "03"},
            "nearest_shape",
        ),
        ({"case": CASE, "adapter": "GeForce"}, "same_vendor"),
        ({"case": CASE, "adapter": "Adreno"}, "all_hardware"),
        ({"op": "MatMul", "shape": ["8,16", "16,4"], "dtype": "float16", "adapter": "Adreno"}, "default"),
    ],
)
def test_a_guess_is_named_and_has_no_time(server, options, source):
    [guess] = items(server, "best", **options)
    assert (guess["source"], guess["verified"], guess["time_us"]) == (source, False, None)


def test_answers_follow_the_published_schemas(on_postgresql):
    document = on_postgresql.get("/openapi.json").json()
    assert set(document["components"]["schemas"]["Result"]["properties"]) == set(
        items(on_postgresql, "best")[0]
    )
    for path, methods in document["paths"].items():
        assert list(methods) == ["get"]
        if path != "/api/bundle.zip":
            for parameters in ({"case": CASE}, {"case": "unknown"}, {"limit": 0}):
                response = on_postgresql.get(path, params=parameters)
                content = methods["get"]["responses"][str(response.status_code)]["content"]
                schema = content["application/json"]["schema"]
                assert "$ref" in schema
                jsonschema.validate(response.json(), schema | {"components": document["components"]})


def test_adapters_carry_their_newest_driver(server):
    [adapter] = items(server, "adapters", adapter="amd model 01")
    assert (adapter["vendor"], adapter["architecture"], adapter["driver"]) == ("amd", "rdna-3", "AMD 2.0")


@pytest.mark.parametrize(
    "wanted",
    [{"adapter": "NVIDIA Model 03"}, {"op": "exp", "case": "kernel OLD"}, {"regressed": True}],
    ids=str,
)
def test_the_bundle_is_what_export_writes(server, tmp_path, wanted):
    response = server.get("/api/bundle.zip", params=wanted)
    with Tuner(server.db) as tuner, zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        files = tuner.export(tmp_path / "bundle", **wanted)
        written = {str(path.relative_to(tmp_path)): path.read_bytes() for path in files}
        assert {name: archive.read(name) for name in archive.namelist()} == written
    assert "bundle/manifest.json" in written


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("best?limit=501", 422, "limit"),
        ("best?offset=-1", 422, "offset"),
        ("best?limits=none", 422, "limits"),
        ("best?adapter=" + "x" * 301, 422, "adapter"),
        ("best?shape=4", 422, "needs an op"),
        ("best?dtype=float16", 422, "go with"),
        ("best?op=Clip&shape=-4", 422, "shape"),
        ("best?op=Clip&shape=" + ",".join("1" * 13), 422, "shape"),
        ("best?op=Clip&shape=99999,99999", 422, "too large"),
        ("best?op=Add&shape=99999,1&shape=1,99999", 422, "elements"),
        ("best?op=Clip&shape=0", 422, "empty"),
        ("best?op=Clip&shape=4&dtype=int8", 422, "dtype"),
        ("best?op=Clip&shape=4&attrs=" + "[" * 999, 422, "JSON object"),
        ('best?op=Clip&shape=4&attrs={"a":NaN}', 422, "JSON object"),
        ("best?op=Clop&shape=4", 422, "Clip"),
        ("best?case=nothing", 404, "unknown case"),
        ("trials", 422, "case"),
        ("trials?case=nothing", 404, "nothing is stored"),
        (f"history?case={CASE}&adapter=Adreno", 404, "NVIDIA Model 00"),
        ("bundle.zip?adapter=Adreno", 404, "no winner"),
        ("fleet", 404, "no job queue"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_names_its_cause(on_sqlite, path, status, cause):
    response = on_sqlite.get(f"/api/{path}")
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 4) | st.floats(-3, 3) | st.sampled_from(["", "DCR", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)
_ATTRS = {
    "ReduceSum": "axes",
    "Softmax": "axis",
    "Transpose": "perm",
    "DepthToSpace": "blocksize",
    "Gelu": "approximate",
}


@settings(max_examples=80)
@given(
    st.sampled_from(list(_ATTRS)), _VALUES, st.lists(st.sampled_from("0148"), max_size=4), st.text(max_size=4)
)
def test_no_parameter_breaks_the_server(on_postgresql, op, value, sizes, text):
    call = {
        "op": op,
        "shape": ",".join(sizes),
        "attrs": json.dumps({_ATTRS[op]: value}),
        "adapter": text + "z",
    }
    for parameters in (call, {"op": text, "adapter": text}):
        assert on_postgresql.get("/api/best", params=parameters).status_code in (200, 404, 422)


def test_only_known_host_names_and_reads_are_answered(on_sqlite):
    for host, status in {"localhost:80": 200, "tuner.test": 200, "other.test": 400}.items():
        assert on_sqlite.get("/api/health", headers={"Host": host}).status_code == status
    assert on_sqlite.client.post("/api/best").status_code == 405


def test_it_follows_writes_and_outlives_the_databases_outage(serving, recorder, postgres):
    url = postgres.new_database()
    with Tuner(url) as tuner:
        tuner.upgrade()
        with serving(url) as server, ThreadPoolExecutor(4) as pool:
            assert "Nothing is tuned yet" in server.get("/").text
            assert items(server, "best") == []
            reads = [pool.submit(server.get, path) for path in ["/", "/api/best"] * 20]
            for number in range(5):
                recorder.record(
                    tuner, "case", (64,), recorder.adapter(f"GPU {number}"), ("chosen", "portable", 5)
                )
            assert {read.result().status_code for read in reads} == {200}
            assert len(items(server, "best")) == 5

            postgres.stop()
            try:
                down = server.get("/api/health")
            finally:
                postgres.start()
            assert (down.status_code, down.json()) == (503, {"detail": "the database is not available"})
            assert server.get("/api/health").json()["status"] == "ok"
    assert "refused" in server.log and PASSWORD not in server.log


def test_a_stored_kernel_location_is_never_run(serving, cli, tmp_path):
    folder, db, sign = tmp_path / "mine", tmp_path / "tuner.db", tmp_path / "ran"
    cli("new", folder)
    spec = folder / "ScaleAdd.json"
    spec.write_text(spec.read_text().replace("1000003", "1003"))
    cli("study", "--all", "--kernel", folder, "--trials", 2)
    with (folder / "kernel.py").open("a") as code:
        code.write(f"\nopen({str(sign)!r}, 'w').close()\n")
    call = {"op": "ScaleAdd", "shape": "500", "attrs": '{"alpha": 2}'}
    with serving(db) as server:
        [winner] = items(server, "best", case="scale-add-f32-1m")
        assert winner["verified"] and winner["changed"] == ["kernel"]
        page = server.get(f"/study/{winner['case_id']}/{winner['class_id']}").text
        assert "What each knob does" in page
        assert server.get("/api/bundle.zip").status_code == 200
        assert server.get("/api/best", params=call).status_code == 422
    assert not sign.exists()
    with serving(db, "--kernel", folder) as server:
        assert items(server, "best", **call)[0]["source"] == "nearest_shape"
        assert "too large" in server.get("/api/best", params=call | {"shape": ["9000,1", "1,9000"]}).text
    assert sign.exists()


def test_it_never_makes_or_migrates_a_database(cli, postgres, fleet_file, tmp_path):
    assert "no database" in cli("serve", "--port", 0, status=1).stderr
    assert not (tmp_path / "tuner.db").exists()

    url = postgres.new_database()
    assert "no tables" in cli("serve", "--port", 0, "--db", url, status=1).stderr
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall()

    (old := tmp_path / "old.db").write_bytes(fleet_file.read_bytes())
    with closing(sqlite3.connect(old, isolation_level=None)) as connection:
        connection.execute("UPDATE tuner_schema_version SET version_num = '0001'")
    before = old.read_bytes()
    assert "tuner db upgrade" in cli("report", "--out", tmp_path / "r.html", "--db", old, status=1).stderr
    assert old.read_bytes() == before


def test_a_taken_port_is_named(cli, on_sqlite):
    port = on_sqlite.url.rpartition(":")[2]
    assert "already in use" in cli("serve", "--port", port, "--db", on_sqlite.db, status=1).stderr


def test_only_serve_needs_the_extra(fleet_file, tmp_path):
    def without_extra(*arguments):
        hide = (
            "import sys; sys.modules.update(fastapi=None, starlette=None, uvicorn=None, procrastinate=None)"
        )
        command = [sys.executable, "-c", f"{hide}; from tuner.cli import main; main()", *arguments]
        return subprocess.run([*command, "--db", fleet_file], capture_output=True, text=True, timeout=60)

    refused = without_extra("serve", "--port", "0")
    assert refused.returncode == 2 and "pip install -e '.[serve]'" in refused.stderr
    assert without_extra("report", "--out", tmp_path / "r.html", "--adapter", "Odd").returncode == 0


def test_the_command_streams_what_best_lists(fleet_file, cli):
    with Tuner(fleet_file) as tuner:
        expected = as_json(tuner.best())
    assert json.loads(cli("best", "--db", fleet_file, "--json").stdout) == expected
    assert len(cli("best", "--db", fleet_file).stdout.splitlines()) == 1 + len(expected)
    assert cli("best", "--db", fleet_file, "--json", "--adapter", "none such", status=1).stdout == ""
