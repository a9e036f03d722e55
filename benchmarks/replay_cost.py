"""What the sampler itself costs, on synthetic spaces of growing size: python -m benchmarks.replay_cost"""

import itertools
import math
import random
import time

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
    points = random.Random(0).sample(list(itertools.product(VALUES, repeat=len(KNOBS))), 100_000)
    configs: list[Config] = [dict(zip(KNOBS, point, strict=True)) for point in points]
    print(f"256 configs, asked for whole: {cost_s(configs[:256], 256, 256):.3f} s of CPU")
    for size in (5_000, 20_000, 100_000):
        print(f"{size} configs, 200 trials: {cost_s(configs[:size], 200, BATCH):.2f} s of CPU")


if __name__ == "__main__":
    main()
