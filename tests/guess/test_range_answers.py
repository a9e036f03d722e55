"""`best`, `show`, `trials` and `run` on ranges, over made-up studies of the real kernels."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.guess import test_guesses
from tests.guess.made_up_model import LARGE, SMALL, store, write_specs
from tests.guess.test_guesses import RADEON, RTX_3060, RTX_3090
from tuner import Tuner
from tuner.errors import UsageError
from tuner.kernel.space import Space
from tuner.model.case import Tensor
from tuner.model.ranges import piece_at
from tuner.model.wording import wheres
from tuner.run import call
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Verdict


def opened(folder):
    tuner = Tuner(folder / "tuner.db", spec=write_specs(folder / "specs"))
    for name in ("rows", "fixed", "scores"):
        store(tuner, name, RTX_3090)
    return tuner


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("ranges")) as tuner:
        yield tuner


@pytest.fixture
def tuner(tmp_path):
    with opened(tmp_path) as one:
        yield one


def answer(tuner, shape, adapter="3090", op="Exp"):
    (result,) = tuner.best(op=op, shape=shape, adapter=adapter)
    return result.source, result.config["WORKGROUP_SIZE"]


@settings(max_examples=15)
@given(st.integers(1, 4), st.integers(1, 64))
def test_a_call_within_a_range_gets_its_piece_however_it_is_asked_for(shared, b, t):
    (by_shape,) = shared.best(op="Softmax", shape=(b, t, t))
    assert [by_shape] == shared.best("scores", dims={"B": b, "T": t})
    assert (by_shape.source, by_shape.sizes, by_shape.verified) == ("range", {"B": b, "T": t}, True)
    assert by_shape.config["WORKGROUP_SIZE"] == (SMALL if b < 3 else LARGE)
    assert by_shape.interpolated == ((b, t) not in [(1, 1), (4, 64)])
    assert (by_shape.interval_us is None) == ((b, t) != (4, 64))


def test_leading_sizes_that_do_not_matter_match(shared):
    assert answer(shared, (2, 24)) == answer(shared, (1, 2, 24)) == ("range", SMALL)
    assert shared.best(op="Exp", shape=(3, 5, 24))[0].sizes == {"N": 15}
    assert answer(shared, (5, 7)) == ("measured", LARGE)


def test_a_call_outside_borrows_the_nearest_piece(shared):
    assert answer(shared, (300, 24)) == ("nearest_shape", LARGE)
    assert answer(shared, (1, 3, 4), op="Softmax") == ("nearest_shape", SMALL)
    for adapter, source in (("nvidia lovelace", "same_vendor"), ("intel", "all_hardware")):
        assert answer(shared, (2, 24), adapter) == (source, SMALL)
        assert answer(shared, (200, 24), adapter) == (source, LARGE)


def test_a_measured_call_outranks_its_range(tuner):
    test_guesses.store(tuner, RTX_3090, {256: 1.0}, count=48)
    assert answer(tuner, (48,)) == ("measured", 256)
    assert answer(tuner, (3, 24)) == ("range", LARGE)


def test_a_failure_at_the_very_call_outranks_its_range(tuner):
    case = tuner.catalog.call("Exp", {"x": Tensor((9, 24), "float32")}, {})
    space = Space(tuner.catalog.ops["Exp"], case, RTX_3090.capabilities("portable"))
    config = {**space.default, "WORKGROUP_SIZE": LARGE}
    recorder = Recorder(tuner.query().database, Run(RTX_3090, "study"), case, "check")
    recorder.verdict(config, space.plan(config), Verdict("wrong", detail={"message": "off"}))
    recorder.commit()
    assert answer(tuner, (9, 24))[0] == "default"
    (guess,) = tuner.best("rows", adapter="intel")
    assert LARGE not in [piece["config"]["WORKGROUP_SIZE"] for piece in guess.pieces]


def test_an_untuned_adapter_gets_a_guess_for_every_size(tuner):
    store(tuner, "fixed", RTX_3060)
    store(tuner, "fixed", RADEON)
    for adapter, source in (("3060", "same_architecture"), ("radeon", "all_hardware")):
        (guess,) = tuner.best("scores", adapter=adapter)
        assert (guess.source, guess.verified, guess.dims) == (source, False, {"B": [1, 4], "T": [1, 64]})
        assert not guess.timed and not any(piece["checked"] for piece in guess.pieces)
        sizes = [piece_at(guess.pieces, {"B": b, "T": 9})["config"]["WORKGROUP_SIZE"] for b in range(1, 5)]
        assert sizes == [SMALL, SMALL, LARGE, LARGE]
    (one,) = tuner.best("scores", adapter="radeon", dims={"B": 1})
    assert (one.source, one.config["WORKGROUP_SIZE"], one.time_us) == ("all_hardware", SMALL, None)


def test_a_range_borrows_from_plain_cases_size_by_size(tmp_path):
    with Tuner(tmp_path / "t.db", spec=write_specs(tmp_path / "specs")) as tuner:
        test_guesses.store(tuner, RTX_3090, {SMALL: 1.0}, count=24, VARIANT="scalar")
        test_guesses.store(tuner, RTX_3090, {LARGE: 1.0}, count=6000, VARIANT="scalar")
        (guess,) = tuner.best("rows")
    assert guess.source == "nearest_shape" and wheres(guess.pieces) == ["N up to 16", "otherwise"]
    assert [piece["config"]["WORKGROUP_SIZE"] for piece in guess.pieces] == [SMALL, LARGE]


def test_a_template_that_the_kernel_no_longer_makes_is_only_a_guess(tuner, monkeypatch):
    kernel = type(tuner.catalog.ops["Exp"].kernel)
    plan = kernel.plan
    monkeypatch.setattr(kernel, "plan", lambda self, case, config: plan(self, case, config | {"ITEMS": 2}))
    assert answer(tuner, (2, 24)) == ("nearest_shape", SMALL)


@pytest.mark.parametrize(
    ("name", "dims", "cause"),
    [
        ("rows", {"N": 257}, "from 1 to 256, not 257"),
        ("rows", {"N": 1.5}, "whole number"),
        ("scores", {"t": 3}, "did you mean 'T'"),
        ("fixed", {"T": 3}, "all its sizes are fixed"),
    ],
)
def test_sizes_outside_the_range_are_refused(shared, name, dims, cause):
    for ask in (shared.best, shared.show):
        with pytest.raises(UsageError, match=cause):
            ask(name, dims=dims)


def test_show_trials_and_history_name_their_sizes(shared):
    assert [(one.piece, plan.inputs["x"]) for one, plan in shared.show("rows")] == [(0, 96), (1, 256 * 96)]
    ((_, plan),) = shared.show("rows", dims={"N": 15})
    assert plan.inputs["x"] == 15 * 96
    assert [trial.sizes for trial in shared.trials("rows")] == [{"N": 256}, {"N": 1}]
    assert [(point.sizes, point.pieces) for point in shared.history("rows")] == [({"N": 256}, 2)]


def test_exported_trials_keep_their_sizes_apart(shared, tmp_path):
    (table,) = shared.export(tmp_path / "csv", format="csv")
    rows = [row for row in csv.DictReader(table.read_text().splitlines()) if row["case"] == "rows"]
    assert [(row["size.N"], row["size.T"], row["winner"]) for row in rows] == [
        ("256", "", "True"),
        ("1", "", "True"),
    ]
    files = [json.loads(path.read_text()) for path in shared.export(tmp_path / "t4", format="t4")]
    assert {one["metadata"].get("sizes") for one in files} == {None, "N=1", "N=256", "B=1, T=1", "B=4, T=64"}
    assert all(result["times"]["runtimes"] for one in files for result in one["results"])
    values = [shared.optuna_study("rows", dims=dims).best_value for dims in (None, {"N": 1})]
    assert values == [6.144, 0.024]
    with pytest.raises(UsageError, match="no trials at N=5; it has N=1, 256"):
        shared.optuna_study("rows", dims={"N": 5})


def test_the_command_line_shows_pieces_without_loading_a_kernel(shared):
    script = (
        "import sys; from tuner.cli import _run\n"
        "for command in sys.argv[1:]: sys.argv[1:] = eval(command); assert _run() == 0\n"
        "assert not {'numpy', 'wgpu', 'optuna'} & set(sys.modules)"
    )
    db = ["--db", shared.query().database.name]
    commands = ["best"], ["best", "scores"], ["best", "rows", "--dim", "N=2", "--json"], ["trials", "rows"]
    arguments = [repr(command + db) for command in commands]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for text in ("N=1..256 in 2 pieces", "largest sizes, B=4, T=64", "piece 1: B up to 2", "2: otherwise"):
        assert text in done.stdout
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("{")]
    assert json.loads(line)["source"] == "range"


def test_run_binds_a_template_and_compiles_nothing_for_a_new_size(tmp_path, device):
    shaders = set()
    with Tuner(tmp_path / "tuner.db", spec=write_specs(tmp_path / "specs")) as tuner:
        store(tuner, "rows", device.adapter)
        for shape in ((2, 24), (256, 24), (1, 24), (15, 24), (1, 77, 24), (3, 5, 24)):
            x = np.random.default_rng(0).normal(size=shape).astype("float32")
            case, arrays = call.prepare(tuner.catalog, "Exp", {"x": x}, {})
            output = call.run(tuner.query(), device, tuner.catalog, case, arrays)
            assert output.source == "range"
            np.testing.assert_allclose(output.array, np.exp(x), rtol=1e-5)
            shaders.add(next(reversed(device._ready().gpu._pipelines.values())))
    assert len(shaders) == 2
