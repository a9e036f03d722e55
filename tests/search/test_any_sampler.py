"""Optuna's samplers and a user's own, in place of ours."""

import json
import math
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from statistics import median

import pytest
from optuna import samplers

from tests.search.test_sampler import SMALL, TILED, keys, search, tiled_time_us
from tuner.errors import TunerError, UsageError
from tuner.search import proposals as proposals_module
from tuner.search.proposals import BATCH, MAX_PROPOSALS, Proposals
from tuner.search.sampler_choice import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
NEEDS = {"qmc": ["scipy"], "cmaes": ["cmaes"], "gp": ["scipy", "torch"]}


@pytest.fixture(autouse=True)
def _at_any_speed(monkeypatch):
    monkeypatch.setattr(proposals_module, "MAX_PROPOSING_S", math.inf)


class Constant(samplers.BaseSampler):
    def __init__(self, config):
        self.config = config

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        return self.config[param_name]


class RaisesAtAResult(Constant):
    def after_trial(self, study, trial, state, values):
        if values:
            raise ZeroDivisionError("out of ideas")


@pytest.mark.parametrize("name", NAMES)
def test_each_named_sampler_proposes_new_legal_configs_as_its_parameters(name, monkeypatch):
    if missing := [package for package in NEEDS.get(name, ()) if not find_spec(package)]:
        pytest.skip(f"{name} needs {missing}")
    monkeypatch.setattr(proposals_module, "MAX_PROPOSALS", 2 if name == "gp" else 8)
    configs = [{**config, "ONLY": 7} for config in TILED]
    proposals = Proposals(configs, starts=configs[:1], sampler=name.upper())
    proposals.tell(configs[1], 1000.0)
    asked = search(proposals, tiled_time_us, 16 if name == "gp" else 64)
    assert len(set(keys(asked)) & set(keys(configs[:1] + configs[2:]))) == len(asked) >= 16
    trials = proposals.study.trials
    told = {(frozenset(trial.params.items()), trial.value) for trial in trials}
    assert told >= {(frozenset(c.items()), tiled_time_us(c) or math.inf) for c in asked}
    assert {trial.params["X"] for trial in trials} <= {config["X"] for config in configs}


def test_tpe_learns_from_results():
    late = search(Proposals(TILED, sampler="tpe"), tiled_time_us, 80)[40:]
    all_times = sorted(tiled_time_us(config) or math.inf for config in TILED)
    assert median(tiled_time_us(config) or math.inf for config in late) < all_times[len(TILED) // 10]


@pytest.mark.parametrize("name", ["grid", "bruteforce"])
def test_a_sampler_that_walks_the_space_and_then_stops_the_study(name):
    configs = SMALL[:20]
    proposals = Proposals(configs, starts=configs[:1], sampler=name)
    while batch := proposals.ask(1):
        proposals.tell(batch[0], 1.0)
    assert set(keys(trial.params for trial in proposals.study.trials)) == set(keys(configs))


def test_a_small_grid_is_measured_first_and_the_search_goes_on():
    sampler = samplers.GridSampler({"X": [4, 8, 1024], "VARIANT": ["vec4"], "PAD": [False, True]})
    proposals = Proposals(SMALL, sampler=sampler)
    asked = proposals.ask(4)
    assert {(config["X"], config["VARIANT"]) for config in asked} == {(4, "vec4"), (8, "vec4")}
    for config in asked:
        proposals.tell(config, 1.0)
    assert len(set(keys(asked + search(proposals, lambda config: 2.0, 12)))) == 16


def test_a_fixed_knob_stays_fixed_while_it_can(monkeypatch):
    monkeypatch.setattr(proposals_module, "MAX_PROPOSALS", 4)
    sampler = samplers.PartialFixedSampler({"VARIANT": "vec4"}, samplers.NSGAIISampler(seed=0))
    asked = search(Proposals(SMALL, sampler=sampler), lambda config: config["X"], 20)
    assert [config["VARIANT"] for config in asked] == ["vec4"] * 14 + ["scalar"] * 6


@pytest.mark.parametrize("variant", ["vec4", "never legal"])
def test_a_stuck_sampler_is_answered_from_memory_and_its_neighbours_stand_in(variant):
    wish = {"X": 8, "VARIANT": variant, "PAD": True}
    knobs = {
        "X": [1, 2, 4, 8, 16, 32, 64],
        "VARIANT": ["scalar", "vec4", "never legal"],
        "PAD": [False, True],
    }
    proposals = Proposals(SMALL, sampler=Constant(wish), knobs=knobs)
    asked = []
    for _ in range(5):
        asked += search(proposals, lambda config: 3.0, 1)
    assert len(set(keys(asked))) == 5
    assert all(sum(config[name] != wish[name] for name in wish) <= 2 for config in asked)
    answers = Counter(trial.value for trial in proposals.study.trials if trial.params == wish)
    assert answers == (
        {3.0: 2, None: 4 * MAX_PROPOSALS - 1} if wish in SMALL else {math.inf: 5 * MAX_PROPOSALS}
    )


def test_a_sampler_that_is_out_of_time_gets_one_proposal_for_each_config(monkeypatch):
    monkeypatch.setattr(proposals_module, "MAX_PROPOSING_S", -1)
    proposals = Proposals(SMALL, sampler=Constant({**SMALL[0], "X": 128}))
    assert len(proposals.ask(BATCH)) == BATCH
    assert sum(trial.params["X"] == 128 for trial in proposals.study.trials) == BATCH


def test_a_resumed_search_goes_on_where_a_seeded_sampler_was():
    whole = search(Proposals(TILED, sampler="random"), tiled_time_us, 88)
    resumed = Proposals(TILED, sampler="random")
    for config in whole[:80]:
        resumed.tell(config, tiled_time_us(config))
    assert resumed.ask(BATCH) == whole[80:]


@pytest.mark.parametrize("kind", [samplers.TPESampler, samplers.NSGAIISampler, samplers.NSGAIIISampler])
def test_one_object_serves_one_space_after_another(kind):
    sampler = kind(seed=0)
    first = search(Proposals(TILED, sampler=sampler), tiled_time_us, 24)
    search(Proposals(SMALL, sampler=sampler), lambda config: config["X"], 16)
    assert search(Proposals(TILED, sampler=sampler), tiled_time_us, 24) == first


def test_other_samplers_are_silent():
    script = """
import optuna
from tuner.search.proposals import Proposals
for name in ("tpe", "grid", "bruteforce", "nsga-iii"):
    proposals = Proposals([{"X": x, "Y": y} for x in range(6) for y in "abcd"[:x]], sampler=name)
    while batch := proposals.ask(1):
        proposals.tell(batch[0], batch[0]["X"] % 3 or None)
assert optuna.logging.get_verbosity() == optuna.logging.INFO
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_checking_a_name_does_not_import_optuna():
    script = (
        "import sys, tuner.api; tuner.api.tuner.Options(sampler='tpe'); sys.exit('optuna' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "tep", "no sampler is named 'tep'; there are default, tpe"),
        (lambda: samplers.TPESampler, "not the class TPESampler"),
        (lambda: 0, "not int"),
        (lambda: Constant(line for line in ()), "Constant cannot be copied"),
        (lambda: "CMA-ES", "pip install cmaes"),
        (lambda: samplers.PartialFixedSampler({}, samplers.GPSampler()), "GPSampler needs.*torch"),
    ],
)
def test_a_bad_sampler_is_refused_before_the_device_starts(make, message, anew, monkeypatch):
    monkeypatch.delattr("tuner.api.tuner.Device")
    for package in ("cmaes", "torch"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=message):
        anew().study("exp-f32-1m", sampler=make())


@pytest.fixture
def spec(tmp_path):
    tensors = {name: {"dtype": "float32", "shape": [1001]} for name in "xy"}
    case = {"name": "small", "inputs": {"x": tensors["x"]}, "outputs": {"y": tensors["y"]}}
    path = tmp_path / "Exp.json"
    path.write_text(json.dumps({"cases": [case]}))
    return path


WISH = {"WORKGROUP_SIZE": 128, "VARIANT": "scalar", "ITEMS": 2}


def test_a_study_measures_what_the_sampler_proposes_and_reaches_its_target(anew, spec):
    tuner = anew(spec=spec)
    (result,) = tuner.study(sampler=Constant(WISH), trials=4)
    configs = [trial.config for trial in tuner.trials("small")]
    assert result.new_trials == len(configs) == 4
    assert WISH in configs


def test_a_sampler_that_raises_loses_no_trial(anew, spec):
    tuner = anew(spec=spec)
    with pytest.raises(
        TunerError, match=r"small: failed: .*RaisesAtAResult raised ZeroDivisionError: out of ideas"
    ):
        tuner.study(sampler=RaisesAtAResult(WISH), trials=BATCH + 2)
    assert len(tuner.trials("small")) == BATCH
    assert tuner.study(trials=BATCH + 2)[0].new_trials == 2


def test_the_command_takes_a_name(cli, spec):
    def tried(*options):
        db = ("--db", spec.with_name(f"{len(options)}.db"))
        cli("study", "small", "--spec", spec, "--trials", 4, *db, *options)
        return set(
            keys(trial["config"] for trial in json.loads(cli("trials", "small", "--json", *db).stdout))
        )

    assert tried("--sampler", "TPE") != tried()
    assert "no sampler is named 'best'" in cli("study", "--all", "--sampler", "best", status=2).stderr


@pytest.mark.parametrize(("name", "told"), [("tpe", True), ("default", False)])
def test_a_sampler_without_a_say_is_pointed_out(cli, spec, name, told):
    narrow = ("--set", "WORKGROUP_SIZE=64", "--set", "ITEMS=1")
    assert ("has no say" in cli("study", "small", "--spec", spec, *narrow, "--sampler", name).stderr) == told


def test_a_study_that_a_caller_holds_stays_up_to_date():
    proposals = Proposals([{"N": n} for n in range(4)])
    study = proposals.study
    for config in proposals.ask(4):
        proposals.tell(config, config["N"] + 1.0)
    assert [trial.value for trial in study.trials] == [1, 2, 3, 4]
    with pytest.raises(TunerError, match="cannot be NaN"):
        proposals.tell({"N": 0}, float("nan"))


@pytest.mark.parametrize(
    "options", [{"trials": 4.5}, *({"overrides": {"ITEMS": values}} for values in ("12", 2, []))]
)
def test_options_of_the_wrong_kind_are_refused(anew, spec, options):
    with pytest.raises(TunerError, match=r"must be a (whole number|list)"):
        anew(spec=spec).study(**options)
