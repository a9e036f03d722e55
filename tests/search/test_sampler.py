import itertools
import math
import random
import subprocess
import sys
from statistics import median

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.errors import TunerError
from tuner.search import sampler, surrogate
from tuner.search.parameters import LegalConfigs
from tuner.search.proposals import BATCH, Proposals


def grid(**knobs):
    return [dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values())]


def keys(configs):
    return [frozenset(config.items()) for config in configs]


def search(proposals, measure, budget):
    asked = []
    while batch := proposals.ask(min(BATCH, budget - len(asked))):
        for config in batch:
            proposals.tell(config, measure(config))
        asked += batch
    return asked


SIZES = [1, 2, 4, 8, 16, 32, 64]
SMALL = grid(X=SIZES, VARIANT=["scalar", "vec4"], PAD=[False, True])
TILED = [
    config
    for config in grid(X=SIZES, Y=SIZES, TILE=range(1, 9), VARIANT=["a", "b", "c"], PAD=[False, True])
    if config["X"] * config["Y"] <= 256
]
BEST = {"X": 16, "Y": 4, "TILE": 6, "VARIANT": "b", "PAD": True}


def tiled_time_us(config):
    """Least at BEST, which lies at the edge of a region that fails."""
    if config["X"] * config["TILE"] > 96:
        return None
    steps = abs(math.log2(config["X"] / 16)) + abs(math.log2(config["Y"] / 4)) + abs(config["TILE"] - 6) / 2
    return 10 * 1.3 ** (steps + 2 * (config["VARIANT"] != "b") + (not config["PAD"]))


values = st.one_of(st.integers(-2, 70), st.floats(-1e30, 1e30), st.booleans(), st.sampled_from("abc"))
columns = st.lists(values, min_size=1, max_size=5, unique=True)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(columns, columns, st.integers(0, 1000))
def test_any_mix_of_asks_and_tells_covers_the_space_once(first, second, seed):
    rng = random.Random(seed)
    configs = [config for config in grid(A=first, B=second, C=[1, 2, 3], D=[7]) if rng.random() < 0.8]
    configs.append({"E": "lacks the other knobs"})
    proposals = Proposals(configs, starts=rng.choices(configs, k=3), seed=seed)
    left, waiting = set(keys(configs)), []
    while left:
        count = rng.randint(0, 7)
        batch = proposals.ask(count)
        assert len(batch) == len(left & set(keys(batch))) == min(count, len(left))
        waiting += [*batch, rng.choice(configs)]
        rng.shuffle(waiting)
        told = [waiting.pop() for _ in range(rng.randint(0, len(waiting)))]
        for config in told:
            proposals.tell(config, rng.choice([None, 0.0, 1.0, rng.lognormvariate(0, 5)]))
        left -= set(keys(batch + told))
    assert proposals.ask(BATCH) == []
    assert len(proposals.study.trials) == len(configs)


@pytest.mark.parametrize("count", [1, 4, len(SMALL)])
def test_legal_untold_starts_come_first_in_order(count):
    reordered = dict(reversed(SMALL[3].items()))
    strangers = [{**SMALL[0], "X": 3}, {**SMALL[1], "OLD": 1}, {"X": 1}]
    proposals = Proposals(SMALL, starts=[SMALL[9], *strangers, SMALL[9], SMALL[5], reordered, SMALL[20]])
    proposals.tell(SMALL[5], 1.0)
    asked = [config for _ in range(3) for config in proposals.ask(count)]
    assert asked[:3] == [SMALL[9], SMALL[3], SMALL[20]]


def test_asking_for_all_that_is_left_needs_no_model_and_no_study(monkeypatch):
    monkeypatch.delattr(sampler, "Surrogate")
    monkeypatch.delattr(optuna, "create_study")
    proposals = Proposals(SMALL + SMALL)
    for position, config in enumerate(SMALL[:12]):
        proposals.tell(config, 1.0 + position)
    assert proposals.ask(len(SMALL) - 12) == SMALL[12:]


def test_the_study_holds_the_first_result_of_each_legal_config():
    proposals = Proposals(SMALL)
    for config, time_us in [(SMALL[4], 5.0), (SMALL[2], None), (SMALL[4], 1.0), ({"X": 3}, 1.0)]:
        proposals.tell(config, time_us)
    results = [(trial.params, trial.value) for trial in proposals.study.trials]
    assert results == [(SMALL[4], 5.0), (SMALL[2], math.inf)]


@pytest.mark.parametrize("bounded", [False, True])
def test_finds_the_best_of_thousands_despite_noise_and_failures(bounded, monkeypatch):
    if bounded:
        monkeypatch.setattr(surrogate, "MAX_TRIALS", 40)
        monkeypatch.setattr(surrogate, "MAX_CANDIDATES", 200)
    rng = random.Random(0)

    def measure(config):
        time_us = tiled_time_us(config)
        return time_us and time_us * rng.gauss(1, 0.01) * (5 if rng.random() < 0.02 else 1)

    # Random search finds it in one run out of 23.
    found = [BEST in search(Proposals(TILED, seed=seed), measure, 80) for seed in range(8)]
    assert sum(found) >= 6


def test_a_rebuilt_study_learns_from_stored_trials():
    stored = random.Random(0).sample(TILED, 100)
    proposals = Proposals(TILED)
    for config in stored:
        proposals.tell(config, tiled_time_us(config))
    batch = proposals.ask(BATCH)
    all_times = sorted(tiled_time_us(config) or math.inf for config in TILED)
    assert median(tiled_time_us(config) or math.inf for config in batch) <= all_times[len(TILED) // 20]


@pytest.mark.parametrize("time_us", [None, 3.0])
def test_goes_on_when_every_result_is_the_same(time_us):
    assert len(set(keys(search(Proposals(TILED), lambda config: time_us, 40)))) == 40


def test_one_ask_may_exceed_what_the_model_scores(monkeypatch):
    monkeypatch.setattr(surrogate, "MAX_CANDIDATES", 50)
    proposals = Proposals(TILED)
    asked = search(proposals, tiled_time_us, 16) + proposals.ask(200)
    assert len(set(keys(asked))) == 216


def test_the_seed_decides_the_order():
    first, again, other = (search(Proposals(TILED, seed=seed), tiled_time_us, 24) for seed in (1, 1, 2))
    assert first == again != other


def test_the_fit_learns_which_knob_matters():
    configs = grid(IDLE=list("abcdefgh"), MATTERS=list("abcdefgh"))
    rng = np.random.default_rng(0)
    tried, untried = np.split(rng.permutation(len(configs)), [32])
    model = surrogate.Surrogate(configs, rng)
    next(model.ranking(tried, 1.0 + tried % 8, untried))
    idle, matters, _ = np.exp(model._log_weights)
    assert matters > 3 * idle


def test_the_sampler_serves_a_plain_optuna_study():
    configs = [config for config in SMALL if config["X"] > 2 or config["PAD"]]
    legal = LegalConfigs(configs)
    study = optuna.create_study(sampler=sampler.LegalSampler(legal))
    for _ in configs:
        trial = study.ask(legal.parameters.distributions)
        study.tell(trial, trial.params["X"])
    assert set(keys(trial.params for trial in study.trials)) == set(keys(configs))
    with pytest.raises(TunerError, match="Every legal config"):
        study.ask(legal.parameters.distributions)


def test_a_search_is_silent_and_imports_nothing_heavy():
    script = """
import sys, optuna
from tuner.search.proposals import Proposals
proposals = Proposals([{"X": x} for x in range(50)])
for _ in range(3):
    for config in proposals.ask(8):
        proposals.tell(config, config["X"] % 3 or None)
assert not {"scipy", "sklearn", "torch"} & set(sys.modules)
assert optuna.logging.get_verbosity() == optuna.logging.INFO
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
