"""The measure of a knob's effect, on spaces whose truth is known."""

import random
from itertools import product
from math import prod
from types import SimpleNamespace

import pytest

from tuner.model.effects import effects


def trial(time_us, status="ok", plan=None, **config):
    return SimpleNamespace(config=config, status=status, time_us=time_us, plan_id=plan or repr(config))


def factors(trials):
    return {effect.knob: pytest.approx(effect.factor) for effect in effects(trials)}


def of(knob, trials):
    return next(effect for effect in effects(trials) if effect.knob == knob)


@pytest.mark.parametrize("seed", range(20))
def test_independent_knobs_get_their_own_factors_however_the_others_were_sampled(seed):
    rng = random.Random(seed)
    costs = {knob: [1, *(rng.uniform(1, 4) for _ in range(3))] for knob in "ABCD"}
    # As a converged search has them: the best config's neighbours, and any of the rest.
    picks = [one for one in product(range(4), repeat=4) if one.count(0) >= 3 or rng.random() < 0.3]
    rng.shuffle(picks)
    configs = [dict(zip(costs, one, strict=True)) for one in picks]
    trials = [trial(prod(costs[k][v] for k, v in config.items()), **config) for config in configs]
    truth = sorted(((knob, max(own)) for knob, own in costs.items()), key=lambda pair: -pair[1])
    assert list(factors(trials).items()) == truth


def test_a_value_is_not_blamed_for_the_slow_variant_that_alone_has_it():
    tiled = [trial(10 + tile / 8, VARIANT="tiled", TILE=tile) for tile in (8, 16)]
    trials = [*tiled, trial(55, VARIANT="plain", TILE=1)]
    assert factors(trials) == {"VARIANT": 5, "TILE": 12 / 11}
    assert of("TILE", trials).within == {"VARIANT": "tiled"} and not of("VARIANT", trials).within


def test_a_faster_variant_that_ignores_a_knob_does_not_hide_it():
    trials = [trial(5, plan="one", VARIANT="plain", TILE=tile) for tile in (8, 16)]
    trials += [trial(tile, VARIANT="tiled", TILE=tile) for tile in (8, 16)]
    assert factors(trials) == {"TILE": 2, "VARIANT": 1.6}


def test_a_knob_of_all_variants_is_judged_on_all_trials():
    times_us = {("a", 1): 10, ("a", 2): 40, ("b", 1): 50, ("b", 2): 11}
    effect = of("N", [trial(time_us, VARIANT=v, N=n) for (v, n), time_us in times_us.items()])
    assert (effect.factor, effect.within) == (pytest.approx(1.1), {})


def test_a_seldom_tried_value_says_so_unless_it_is_the_best():
    trials = [trial(10 + n, A=2, B=n) for n in range(9)] + [trial(30, A=1, B=0), trial(9, A=3, B=0)]
    assert [level.evidence for level in of("A", trials).levels] == ["seldom tried", "timed", "timed"]


def test_a_single_trial_is_firm_only_beside_the_best_config():
    trials = [trial(10, A=1, B=1), trial(20, A=2, B=1), trial(90, A=3, B=2)]
    assert [level.evidence for level in of("A", trials).levels] == ["timed", "timed", "seldom tried"]


def test_dropped_configs_count_and_failed_ones_do_not():
    trials = [trial(10, A=1), trial(300, "too_slow", A=2), trial(1, "wrong", A=4)]
    assert [(one.evidence, one.slowdown) for one in of("A", trials).levels] == [
        ("timed", 1),
        ("too slow", 30),
        ("failed", None),
    ]


def test_a_value_that_was_too_slow_to_time_is_worse_than_any_time():
    trials = [trial(10, A=1, B=1), trial(70, A=1, B=2), trial(None, "too_slow", A=2, B=1)]
    worst = of("A", trials).slowest
    assert (worst.value, worst.time_us, worst.slowdown) == (2, None, 7)


def test_nothing_to_compare_gives_no_effect():
    assert effects([]) == effects([trial(None, "crashed", A=n) for n in (1, 2)]) == []
    assert factors([trial(n, A=n, B=7) for n in (1, 2)]) == {"A": 2}
