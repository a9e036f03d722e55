"""The default config wins if the report finds it faster than the race's winner."""

import pytest

from tests.search.twice import write_twice
from tuner.measure.bench import Bench

DEFAULT, OTHER = 64, 32


@pytest.fixture
def times(monkeypatch):
    """Scripts the samples of each SIZE. Screening always makes the default config look slow."""
    later = {}

    def rounds(bench, candidates, count, repeats=None):
        by_size = later if repeats else {DEFAULT: [200.0], OTHER: [100.0]}
        return {
            one.plan.id: ((by_size[one.configs[0]["SIZE"]] if one.configs else [50.0]) * count)[:count]
            for one in candidates
        }

    monkeypatch.setattr(Bench, "rounds", rounds)
    return later


@pytest.mark.parametrize(
    ("default_us", "winner", "ties"),
    [([80.0], DEFAULT, []), ([80.0, 110.0], DEFAULT, [OTHER]), ([99.5], OTHER, []), ([120.0], OTHER, [])],
)
def test_a_new_winner_is_not_slower_than_the_default(anew, tmp_path, times, default_us, winner, ties):
    times |= {DEFAULT: default_us, OTHER: [100.0]}
    tuner = anew(write_twice(tmp_path / "k", sizes=(DEFAULT, OTHER)))
    (result,) = tuner.study()
    assert (result.config["SIZE"], [tie["SIZE"] for tie in result.ties]) == (winner, ties)
    assert result.default_us / result.time_us > 0.99
    assert {one.config["SIZE"]: one.checked for one in tuner.trials("twice")}[winner] == "confirmed"


@pytest.mark.parametrize(("default_us", "winner"), [([80.0], DEFAULT), ([80.0, 110.0], OTHER)])
def test_an_earlier_winner_yields_only_if_clearly_slower(anew, tmp_path, times, default_us, winner):
    times |= {DEFAULT: [120.0], OTHER: [100.0]}
    tuner = anew(write_twice(tmp_path / "k", sizes=(DEFAULT, OTHER)))
    tuner.study()
    times[DEFAULT] = default_us
    (result,) = tuner.study(fresh=True)
    assert result.config["SIZE"] == winner
