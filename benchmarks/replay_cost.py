"""What the sampler itself costs, on synthetic spaces of growing size: python -m benchmarks.replay_cost"""

import argparse
import itertools
import math
import random
import time

from threadpoolctl import threadpool_limits

from benchmarks.record import Results
from tuner.model.case import Config
from tuner.search.proposals import BATCH, Proposals

KNOBS = [f"KNOB_{number}" for number in range(8)]
VALUES = (1, 2, 4, 6, 8)


def cost_s(configs: list[Config], trials: int, batch_size: int) -> float:
    started_s = time.process_time()
    proposals = Proposals(configs)
    for _ in range(trials // batch_size):
        for config in proposals.ask(batch_size):
            proposals.tell(config, math.prod(1 + abs(float(value) - 4) for value in config.values()))
    return time.process_time() - started_s


def main() -> None:
    results = Results(argparse.ArgumentParser(description=__doc__), "benchmarks.replay_cost", on_gpu=False)
    points = random.Random(0).sample(list(itertools.product(VALUES, repeat=len(KNOBS))), 100_000)
    configs: list[Config] = [dict(zip(KNOBS, point, strict=True)) for point in points]
    searches = [(256, 256, 256), *((size, 200, BATCH) for size in (5_000, 20_000, 100_000))]
    with threadpool_limits(1):
        rows = [
            (f"{size:,}", trials, f"{cost_s(configs[:size], trials, batch):.3f} s")
            for size, trials, batch in searches
        ]
    results.add("replay-cost", ("configs", "trials", "CPU time"), rows)


if __name__ == "__main__":
    main()
