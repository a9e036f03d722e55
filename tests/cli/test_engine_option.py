"""The commands that use a GPU, under Dawn and Chrome."""

import json

import numpy as np
import pytest

from tests.engines import engine_at_hand

KERNEL = """
from tuner.kernel import OnePass

KERNELS = [OnePass(op="Twice", shader="twice.wgsl.jinja", tunables={"WORKGROUP_SIZE": [64]},
    dispatch=lambda case, config: (1, 1, 1), reference=lambda x: 2 * x)]
"""
SHADER = """
@group(0) @binding(0) var<storage, read> x: array<{{ T }}>;
@group(0) @binding(1) var<storage, read_write> y: array<{{ T }}>;
override WORKGROUP_SIZE: u32;
@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(local_invocation_index) lane: u32) {
  for (var i = lane; i < {{ count }}u; i += WORKGROUP_SIZE) { y[i] = 2.0 * x[i]; }
}
"""


@pytest.fixture(params=["dawn", "chrome"])
def engine(request):
    with engine_at_hand(request.param):
        yield request.param


@pytest.fixture
def kernel(tmp_path):
    (folder := tmp_path / "twice").mkdir()
    (folder / "kernel.py").write_text(KERNEL)
    (folder / "twice.wgsl.jinja").write_text(SHADER)
    tensors = {name: {"dtype": name, "shape": [100]} for name in ("float32", "float16")}
    cases = [{"name": name, "inputs": {"x": one}, "outputs": {"y": one}} for name, one in tensors.items()]
    (folder / "Twice.json").write_text(json.dumps({"cases": cases}))
    return folder


@pytest.mark.usefixtures("shared_cores")
def test_each_command_works_on_the_engines_own_class(engine, kernel, cli, tmp_path):
    def ask(*arguments):
        return json.loads(cli(*arguments, "--engine", engine.upper(), "--json").stdout)

    adapters, own = ask("adapters"), ("--kernel", kernel)
    assert {adapter["engine"] for adapter in adapters} == {engine}
    (first,) = ask("study", "float32", *own)
    assert (first["engine"], first["verified"], first["class_id"]) == (engine, True, adapters[0]["id"])

    (kernel / "twice.wgsl.jinja").write_text(SHADER.replace("2.0 * x[i]", "x[i] + x[i]"))
    night = ask("nightly", *own, "--adapter", first["class_id"])[0]
    assert night["engine"] == engine and "float32" in night["tuned"]
    skipped = [problem["cause"] for problem in night["problems"] if problem["skipped"]]
    assert ["shader-f16" in cause for cause in skipped] == [True] * (
        "shader-f16" not in adapters[0]["features"]
    )
    assert ask("compare", "float32")[0]["engine"] == engine

    np.save(x := tmp_path / "x.npy", np.arange(100, dtype="float32"))
    done = cli("run", "Twice", *own, "--input", f"x={x}", "--output", f"y={x}", "--engine", engine)
    assert "(measured)" in done.stderr and np.load(x).tolist() == list(range(0, 200, 2))
    assert f"({engine})" in cli("best", "float32").stdout
    cli("best", "--engine", "wgpu", status=1)


def test_a_worker_takes_its_engines_jobs_and_no_others(engine, kernel, cli, postgres):
    db, own = ("--db", postgres.new_database()), ("--kernel", kernel)
    cli("db", "upgrade", *db)
    for name in ("wgpu", engine):
        cli("worker", "--drain", "--engine", name, *db)
    cli("nightly", "--enqueue", *own, *db)
    cli("worker", "--drain", "--engine", engine, *own, *db)
    jobs = json.loads(cli("fleet", "--json", *db).stdout)["jobs"]
    assert {(job["engine"], job["state"]) for job in jobs} == {("wgpu", "waiting"), (engine, "done")}
    assert {result["engine"] for result in json.loads(cli("best", "--json", *db).stdout)} == {engine}


def test_dawn_without_a_driver_says_what_it_needs(cli, tmp_path):
    with engine_at_hand("dawn"):
        done = cli("adapters", "--engine", "dawn", status=1, env={"VK_DRIVER_FILES": str(tmp_path / "none")})
    assert "Dawn needs a recent driver" in done.stderr


@pytest.mark.parametrize(("name", "message"), [("lynx", "no engine 'lynx'"), ("Safari", "tuner invite")])
def test_an_engine_that_cannot_run_here_is_refused(cli, name, message):
    assert message in cli("study", "exp-f32-1m", "--engine", name, status=2).stderr
