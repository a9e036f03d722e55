"""Kernel Tuner's own strategies on its simulation runner."""

import random
import warnings
from typing import Any

import numpy as np
from kernel_tuner import util
from kernel_tuner.interface import Options, strategy_map
from kernel_tuner.runners.simulation import SimulationRunner
from kernel_tuner.searchspace import Searchspace

from benchmarks.replay_space import Space

# Left out: brute_force, which takes no budget; nsga3, which is for several objectives; and skopt and
# pyatf_strategies, which need packages that Kernel Tuner does not install.
STRATEGIES = sorted(set(strategy_map) - {"brute_force", "nsga3", "skopt", "pyatf_strategies"})

# The defaults that would handicap a strategy in a replay.
SETTINGS: dict[str, dict[str, Any]] = {
    # Its default refits seldom when measuring is quick, and as this method does when measuring is slow.
    "bayes_opt": {"method": "multi-fast"},
    # It counts repeats against max_fevals. The runner's budget, of distinct configs, still ends it.
    "dual_annealing": {"max_fevals": 1_000_000},
}

# A strategy that calls the cost function this often without a new config has converged.
STALLED_CALLS = 1000


class _Runner(SimulationRunner):  # type: ignore[misc]
    """Notes the distinct configs in order, and stops a strategy that only repeats itself."""

    def __init__(self) -> None:
        super().__init__(None, Options(kernel_name="replay"), Options(quiet=True), 1, None)
        self.positions: dict[int, None] = {}
        self.idle_calls = 0

    def run(self, parameter_space: Any, tuning_options: Any) -> Any:
        before = len(self.positions)
        results = super().run(parameter_space, tuning_options)
        self.positions.update({result["position"]: None for result in results if result})
        self.idle_calls = self.idle_calls + 1 if len(self.positions) == before else 0
        if self.idle_calls > STALLED_CALLS:
            self.idle_calls = 0
            raise util.StopCriterionReached("stalled")
        return results


def search(space: Space, strategy: str, budget: int, seed: int) -> list[int]:
    """The positions of the `budget` distinct configs that the strategy measures.

    Repeated and illegal configs are free. A strategy that ends early starts again with the rest.
    """
    knobs = {name: sorted({config[name] for config in space.configs}) for name in space.configs[0]}
    cache = {}
    for position, (config, time) in enumerate(zip(space.configs, space.times, strict=True)):
        outcome = {"__error__": util.RuntimeFailedConfig()} if time is None else {"time": time}
        cache[",".join(map(str, config.values()))] = {**config, **outcome, "position": position}
    searchspace = Searchspace(None, None, None, from_cache={"tune_params": knobs, "cache": cache})
    settings = Options({"max_fevals": budget, **SETTINGS.get(strategy, {})})
    options = Options(
        tune_params=knobs,
        cache=cache,
        strategy=strategy,
        strategy_options=settings,
        max_fevals=budget,
        budget=util.TuningBudget(None, budget),
        objective=["time"],
        objective_higher_is_better=[False],
        restrictions=lambda config: searchspace.is_param_config_valid(tuple(config.values())),
        metrics=None,
        verbose=False,
    )
    random.seed(seed)
    np.random.seed(seed)
    runner = _Runner()
    with warnings.catch_warnings(action="ignore"):
        while len(runner.positions) < budget:
            options["seed"] = random.getrandbits(32)
            strategy_map[strategy].tune(searchspace, runner, options)
    return list(runner.positions)
