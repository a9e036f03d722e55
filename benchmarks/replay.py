"""Replay measured search spaces: our sampler beside Optuna's TPE, Kernel Tuner and random search.

    python -m benchmarks.replay [T4_FILE...] [--seeds N] [--cache DIR]

Exits with 1 if our median is behind that of Kernel Tuner's best strategy on any space.
"""

import argparse
import json
import random
import sys
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median

from threadpoolctl import threadpool_limits

from benchmarks import replay_peer
from benchmarks.record import Results
from benchmarks.replay_space import BUDGETS, Space, read_spaces, search, summary
from tuner.model.ids import content_id


def searches(space: Space, seeds: int, sampler: str) -> tuple[list[list[int]], str]:
    """And the CPU time of one."""
    started_s = time.process_time()
    with threadpool_limits(1):
        runs = [search(space, max(BUDGETS), seed, sampler) for seed in range(seeds)]
    return runs, f"{(time.process_time() - started_s) / seeds:.2f} s"


def peer_ratios(space: Space, strategy: str, budget: int, seeds: int, cache: Path | None) -> list[float]:
    """Each budget gets runs of its own, since some strategies fit their schedule to it."""

    def replay() -> list[float]:
        return [space.ratio(replay_peer.search(space, strategy, budget, seed)) for seed in range(seeds)]

    if cache is None:
        return replay()
    source = Path(replay_peer.__file__).read_text(encoding="utf-8")
    path = cache / content_id([asdict(space), strategy, budget, seeds, source, version("kernel_tuner")])
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(replay()), encoding="utf-8")
    return list(json.loads(path.read_text(encoding="utf-8")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, metavar="T4_FILE", help=".json or .json.gz")
    parser.add_argument("--seeds", type=int, default=25)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep Kernel Tuner's results here")
    results = Results(parser, "benchmarks.replay", on_gpu=False)
    seeds, cache = results.options.seeds, results.options.cache
    if seeds < 1:
        parser.error("--seeds must be at least 1")
    rows, costs, level = [], [], True
    for space in read_spaces(results.options.paths, parser):
        print(f"searching {space.name}", file=sys.stderr)
        (runs, cost), (tpe_runs, tpe_cost) = (searches(space, seeds, name) for name in ("default", "tpe"))
        costs.append((space.name, cost, tpe_cost))
        draws = [random.Random(seed).sample(range(len(space.configs)), max(BUDGETS)) for seed in range(seeds)]
        for budget in BUDGETS:
            ours, tpe, chance = (
                [space.ratio(run[:budget]) for run in one] for one in (runs, tpe_runs, draws)
            )
            peers = {name: peer_ratios(space, name, budget, seeds, cache) for name in replay_peer.STRATEGIES}
            best = min(peers, key=lambda name: (median(peers[name]), mean(peers[name])))
            level &= median(ours) <= median(peers[best])
            rows.append(
                (space.name, budget, *map(summary, (ours, tpe, peers[best])), f"`{best}`", summary(chance))
            )
    others = "Optuna's TPE", "Kernel Tuner's best", "its strategy", "random"
    results.add("replay", ("space", "configs tried", "ours", *others), rows)
    results.add("replay-cpu", ("space", "ours", "Optuna's TPE"), costs)
    return 0 if level else 1


if __name__ == "__main__":
    sys.exit(main())
