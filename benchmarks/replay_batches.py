"""What our sampler loses when it is asked for many configs at once, as a far device asks it."""

import argparse
from pathlib import Path

from benchmarks.record import Results
from benchmarks.replay_space import BUDGETS, read_spaces, search, summary

SIZES = (8, 24)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="T4_FILE", help=".json or .json.gz")
    parser.add_argument("--seeds", type=int, default=100)
    results = Results(parser, "benchmarks.replay_batches", on_gpu=False)
    seeds, rows = range(results.options.seeds), []
    for space in read_spaces(results.options.paths, parser):
        runs = ([search(space, max(BUDGETS), seed, size=size) for seed in seeds] for size in SIZES)
        rows.append((space.name, *(summary(list(map(space.ratio, own))) for own in runs)))
    results.add("replay-batches", ("space", *(f"batches of {size}" for size in SIZES)), rows)


if __name__ == "__main__":
    main()
