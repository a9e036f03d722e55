"""The default config, and the few that a study tries."""

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from tuner.kernel import MATRIX_SHAPES, SUBGROUP_SIZES, Config, ceil_div, matrix_shape

from .layouts import TUNABLES, block_of, fits, held
from .problem import Problem

# Up to so many rows, a key is used too seldom to be worth a trip through shared memory.
FEW_ROWS = 8
# Up to so many, they fill only the smallest tiles.
THIN_ROWS = 32
# Up to so many queries in all heads, tiles leave most of a large GPU idle.
FEW_QUERIES = 4096
# Splitting the keys pays until there are about as many threads as a large GPU runs at once.
ENOUGH_THREADS = {"stream": 100_000, "tiled": 100_000, "matrix": 75_000}
# With more elements in a thread's registers, too few threads run at once.
MOST_HELD = {"tiled": 160, "matrix": 128}
# lavapipe silently ends a shader's loops after 65,535 turns in all.
MOST_STEPS = 4096
PORTABLE_BYTES = 16 << 10
# Threads, ROWS and KEYS.
STREAMS = ((64, 1, 4), (128, 1, 4), (64, 2, 4), (128, 2, 4), (128, 3, 4), (128, 4, 4))
# Subgroups, the rows of each, and KEYS.
MATRICES = ((4, 16, 16), (8, 16, 16), (4, 32, 16), (4, 16, 32), (8, 16, 32))
THIN_MATRICES = ((1, 16, 16), (2, 16, 16), (2, 16, 32))

Layout = dict[str, Any]


def _config(variant: str, threads: int, rows: int, keys: int, lanes: int = 1) -> Layout:
    return dict(zip(TUNABLES, (variant, threads, rows, keys, lanes, 1, SUBGROUP_SIZES[0]), strict=True))


def default_config(problem: Problem) -> Config:
    config = _config("tiled", 128, 1, 4)
    if problem.rows <= FEW_ROWS or not fits(problem, config, PORTABLE_BYTES):
        threads = 128 if max(problem.key.chunks, problem.value.chunks) > 8 else 64
        config = _config("stream", threads, min(problem.rows, 2 if problem.rows <= FEW_ROWS else 4), 4)
    steps = ceil_div(problem.capacity, block_of(problem, config).keys)
    # A few rows cannot keep even a small GPU busy, unless their keys are split.
    splits = 8 if problem.rows <= FEW_ROWS and steps >= 16 else 1
    return config | {"SPLITS": max(splits, ceil_div(steps, MOST_STEPS))}


@lru_cache(maxsize=64)
def shortlist(problem: Problem, matrices: str | None, lanes: int, shared_bytes: int) -> list[Config]:
    """`matrices` is the variant that the matrix units offer, if any, for subgroups of `lanes`."""

    def fitting(layouts: Iterable[Layout]) -> list[Layout]:
        return [layout for layout in layouts if fits(problem, layout, shared_bytes)]

    layouts = fitting(_matrices(problem, matrices, lanes)) if matrices and problem.rows > 4 else []
    if problem.rows <= FEW_ROWS:
        layouts += fitting(_streams(problem))
    elif not layouts:
        layouts = fitting([*_tiles(problem), *(_streams(problem) if problem.rows <= THIN_ROWS else ())])
    chosen: list[Config] = [one | {"SPLITS": splits} for one in layouts for splits in _splits(problem, one)]
    if problem.rows <= FEW_ROWS and problem.capacity <= 2048:
        # A short cache may not be worth a second pass.
        chosen.append(_config("stream", 256, 1, 8))
    if not any(matrix_shape(one) for one in layouts):
        chosen += fitting(_for_short_sequences(problem))
    return chosen


def _for_short_sequences(problem: Problem) -> Iterator[Layout]:
    """There the number of rows alone does not tell the variant."""
    if problem.capacity <= 2 * THIN_ROWS:
        yield _config("tiled", 64, 1, 8, 4)
    if problem.rows > THIN_ROWS and problem.batch * problem.heads * problem.queries <= FEW_QUERIES:
        yield from (_config("stream", *layout) for layout in ((64, 1, 4), (64, 2, 4), (128, 4, 4)))
        if problem.capacity > 4 * THIN_ROWS:
            yield from (one | {"SPLITS": 4} for one in _tiles(problem) if one["LANES"] == 4)


def _streams(problem: Problem) -> Iterator[Layout]:
    for threads, rows, keys in STREAMS:
        if problem.rows % rows == 0 or (rows == 4 and problem.rows > 4):
            yield _config("stream", threads, rows, keys)


def _matrices(problem: Problem, variant: str, lanes: int) -> Iterator[Layout]:
    for parts, rows, keys in THIN_MATRICES if problem.rows <= THIN_ROWS else MATRICES:
        count = ceil_div(min(rows, lanes), MATRIX_SHAPES[variant][0])
        config = _config(variant, parts * lanes, count, keys) | {"SUBGROUP_SIZE": lanes}
        if rows == 16 or held(block_of(problem, config), config) <= MOST_HELD["matrix"]:
            yield config


def _tiles(problem: Problem) -> Iterator[Layout]:
    small = problem.batch * problem.heads * problem.queries <= 16384
    for lanes, rows in itertools.product((2, 4), (1, 2, 3, 4)):
        config = _config("tiled", 128, rows, 8, lanes)
        block = block_of(problem, config)
        share = held(block, config)
        padded = block.key_chunks > problem.key.chunks and problem.key.chunks < 8
        # One row a team uses each key once. That is for calls too small to fill a GPU, and the largest heads.
        if padded or share > MOST_HELD["tiled"] or (rows == 1 and not small and (lanes < 4 or share <= 80)):
            continue
        if problem.rows > THIN_ROWS or block.rows <= 2 * THIN_ROWS:
            yield config
        yield config | ({"KEYS": 4} if share >= 120 else {"WORKGROUP_SIZE": 64})


def _splits(problem: Problem, config: Layout) -> list[int]:
    """The two highest counts that are of use. With many rows, a smaller GPU needs no splits at all."""
    block, thin = block_of(problem, config), problem.rows <= THIN_ROWS
    enough = ENOUGH_THREADS["matrix" if matrix_shape(config) else config["VARIANT"]]
    most = min(
        enough // (block.groups * config["WORKGROUP_SIZE"]), problem.capacity // (block.keys if thin else 64)
    )
    useful = [int(splits) for splits in TUNABLES["SPLITS"] if 1 < int(splits) <= most][-2:]
    return useful if useful and problem.rows <= FEW_ROWS else [1, *useful]
