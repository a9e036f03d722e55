"""Trials as CSV, as T4 and as an Optuna study."""

import csv
import json
import re
from dataclasses import replace

import jsonschema
import pytest
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from benchmarks.replay_space import Space
from tests.export.support import H100, RADEON, ROOT, case_of, store
from tuner.api import Tuner
from tuner.errors import UsageError

EXP = case_of("Exp", [100_000])
TRIALS = [
    ({"WORKGROUP_SIZE": 128}, 10),
    ({"VARIANT": "scalar"}, 40),
    ({"WORKGROUP_SIZE": 64}, 12),
    ({"ITEMS": 2}, "wrong"),
    ({"ITEMS": 4}, "compile_error"),
    ({"ITEMS": 8}, "too_slow"),
]


def test_csv_has_every_trial(any_db, out):
    with Tuner(any_db) as tuner:
        store(tuner, H100, "exp", EXP, TRIALS)
        store(tuner, H100, "no winner", case_of("Softmax", [4, 4]), [({}, "crashed")])
        store(tuner, RADEON, "exp", EXP, TRIALS)
        (file,) = tuner.export(out, format="csv", adapter="nvidia")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert [row["status"] for row in rows] == ["ok"] * 3 + ["wrong", "compile_error", "too_slow", "crashed"]
    assert [row["winner"] for row in rows] == ["True"] + ["False"] * 6
    picked = [rows[0][key] for key in ("adapter", "time_us", "config.WORKGROUP_SIZE", "config.REDUCER")]
    assert picked == ["NVIDIA H100", "10.0", "128", ""]


def test_csv_holds_no_formula(tuner, out):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\r\n=1", 'a;"=1', 'plain, "µ"']
    for name in names:
        store(tuner, H100, name, EXP, [({}, "wrong")])
    (file,) = tuner.export(out, format="csv")
    for delimiter in ",;\t":
        with file.open(newline="", encoding="utf-8") as text:
            rows = list(csv.reader(text, delimiter=delimiter))
        assert not [cell for row in rows for cell in row if re.match(r"\s*[=+\-@]", cell)]
        if delimiter == ",":
            assert {row[1].replace("'", "") for row in rows[1:]} == set(names)


def test_t4_holds_one_search_space_a_file(any_db, out):
    with Tuner(any_db) as tuner:
        store(tuner, H100, "../exp", EXP, TRIALS)
        store(tuner, replace(H100, driver="2.0"), "../exp", EXP, [({"VARIANT": "scalar", "ITEMS": 2}, 1)])
        files = tuner.export(out, format="t4")
    assert [file.parent for file in files] == [out, out]
    # The reader sorts by config.
    assert Space.read(files[0]).times == [0.012, 0.01, 0.04, None, None, None]
    assert Space.read(files[1]).times == [0.001]
    results = json.loads(files[0].read_bytes())["results"]
    assert [result["invalidity"] for result in results[2:]] == [
        "correct",
        "correctness",
        "compile",
        "timeout",
    ]
    assert results[0]["times"]["runtimes"] == pytest.approx([0.01, 0.0099, 0.0101])


def test_t4_is_valid(tuner, out):
    schema = ROOT.parent / "shared" / "t4" / "results-schema.json"
    if not schema.exists():
        pytest.skip("T4's schema is not in ../shared")
    store(tuner, H100, "exp", EXP, [*TRIALS, ({"ITEMS": 16}, "crashed"), ({"ITEMS": 32}, "timeout")])
    (file,) = tuner.export(out, format="t4")
    jsonschema.validate(json.loads(file.read_bytes()), json.loads(schema.read_bytes()))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_an_optuna_study_has_the_knobs_as_parameters(tuner):
    _, winner = store(tuner, H100, "exp", EXP, TRIALS)
    store(tuner, RADEON, "exp", EXP, TRIALS)
    with pytest.raises(UsageError, match=r"Radeon.*H100"):
        tuner.optuna_study("exp")
    study = tuner.optuna_study("exp", adapter="h100")
    assert (study.best_params, study.best_value) == (winner.config, 10)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3 + ["FAIL"] * 2 + ["PRUNED"]
    importances = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(target_quantile=0.5))
    assert importances.keys() == winner.config.keys()
