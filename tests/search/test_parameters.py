import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.search.parameters import Parameters
from tuner.search.proposals import Proposals


@pytest.mark.parametrize(
    ("values", "distribution"),
    [
        ([256, 64, 128], IntDistribution(64, 256, log=True)),
        ([16, 32, 48, 64], IntDistribution(16, 64, step=16)),
        ([0, 1], IntDistribution(0, 1)),
        ([-4, 0, 64], IntDistribution(-4, 64, step=4)),
        ([0.25, 0.5, 1], FloatDistribution(0.25, 1, log=True)),
        ([True, False], CategoricalDistribution([False, True])),
        (["vec4", 2, "scalar"], CategoricalDistribution([2, "scalar", "vec4"])),
        ([7, 7], CategoricalDistribution([7])),
    ],
)
def test_numbers_keep_their_order_and_the_rest_are_choices(values, distribution):
    assert Parameters({"K": values}).distributions == {"K": distribution}


def test_without_rounding_a_range_holds_only_the_knobs_values():
    parameters = Parameters({"EVEN": [2, 4, 6], "DOUBLING": [2, 4, 8]}, rounding=False)
    assert parameters.distributions == {
        "EVEN": IntDistribution(2, 6, step=2),
        "DOUBLING": CategoricalDistribution([2, 4, 8]),
    }


def test_a_number_is_rounded_on_its_knobs_scale_but_only_within_the_range():
    parameters = Parameters({"LOG": [1, 4, 16, 64], "LINEAR": [0, 4, 16, 20]})
    assert [parameters.rounded("LOG", number) for number in (1, 9, 64, 65)] == [1, 16, 64, 65]
    assert parameters.rounded("LINEAR", 9) == 4


@pytest.mark.parametrize("sampler", [None, "tpe", "bruteforce"])
def test_true_is_not_one(sampler):
    configs = [
        {"BOTH": both, "FLAG": flag, "NUMBER": number}
        for both in (True, 1, 0, False)
        for flag in (False, True)
        for number in (0, 1)
    ]
    proposals = Proposals(configs, sampler=sampler)
    asked = []
    while batch := proposals.ask(1):
        proposals.tell(batch[0], 1.0 + len(asked))
        asked += batch
    assert sorted(map(repr, asked)) == sorted(map(repr, configs))
    params = [trial.params for trial in proposals.study.trials]
    assert {(type(each["FLAG"]), type(each["NUMBER"])) for each in params} == {(bool, int)}
    assert {repr(each["BOTH"]) for each in params} == {"0", "1", "'False'", "'True'"}
