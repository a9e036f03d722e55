"""The few configs that a study tries of all the legal ones: good tiles, and splits that fill a GPU."""

from collections.abc import Mapping
from typing import Any

Tiles = Mapping[tuple[int, int, int], tuple[int, ...]]

# Threads, rows, columns, and the depths of a step. The large ones reuse the most; the small ones give small
# products enough workgroups, and suit GPUs with few registers.
PORTABLE: Tiles = {
    (128, 128, 128): (8,),
    (256, 128, 128): (8,),
    (64, 128, 64): (8,),
    (128, 128, 64): (8, 16),
    (256, 128, 64): (16,),
    (128, 64, 128): (8, 16),
    (64, 64, 64): (8, 16),
    (128, 64, 64): (16, 32),
    (256, 64, 64): (16,),
    (128, 32, 128): (16,),
    (128, 32, 64): (16, 32),
    (64, 32, 32): (16, 32),
    (64, 16, 64): (32,),
    (64, 8, 64): (32,),
    (64, 8, 32): (32,),
}
# Over a range, `gemv` takes the short lengths, and the split that falls with the size favours wider tiles.
RANGED: Tiles = {
    (256, 128, 256): (8,),
    (128, 128, 128): (8,),
    (256, 128, 128): (8, 16),
    (64, 128, 64): (8,),
    (128, 128, 64): (16,),
    (128, 64, 128): (16,),
    (64, 64, 64): (16,),
    (128, 64, 64): (16, 32),
    (256, 64, 64): (16,),
    (128, 32, 128): (16,),
    (128, 32, 64): (16,),
    (128, 32, 32): (32, 64),
    (64, 32, 32): (16,),
    (64, 16, 64): (32,),
}
# For `gemv` over a range, by threads, rows and columns: the values of TILE_K.
STREAMS: Tiles = {
    (256, 1, 4): (4, 16),
    (256, 4, 4): (4, 16),
    (256, 1, 32): (4, 16),
    (256, 1, 64): (8,),
    (256, 2, 32): (8,),
    (256, 4, 32): (8, 16),
    (128, 8, 32): (8,),
    (128, 8, 64): (16,),
}
MATRIX: Tiles = {
    (256, 128, 256): (32,),
    (256, 256, 128): (32,),
    (128, 128, 128): (32,),
    (256, 128, 128): (32, 64),
    (128, 128, 64): (32, 64),
    (128, 64, 128): (32, 64),
    (128, 64, 64): (32, 64),
    (128, 32, 128): (64,),
    (128, 32, 64): (64,),
    (128, 32, 32): (64,),
    (128, 16, 64): (64, 128),
    (64, 16, 32): (64, 128),
}
# Splitting K pays until about so many threads run, on the largest GPUs.
ENOUGH_THREADS = 100_000
# A shorter part of K does not pay for writing and reading its sums.
MIN_SPLIT_DEPTH = 96
# Likewise for `gemv` over a range, which has shared K out within each workgroup already.
MIN_STREAM_DEPTH = 512
# Each block of rows reads all of b again. With more of them, tiles are faster than `gemv`.
MOST_STREAMS = 12
# With fewer workgroups a tile is too large for the product, and with more it is too small.
MIN_GROUPS, MAX_GROUPS = 48, 4096
# Up to this many sums a tile is small, and from this many large.
SMALL_TILE, LARGE_TILE = 32 * 64, 64 * 128


def good_split(splits: int, threads: int, k: int) -> bool:
    """None, or one of the two largest that pay. `threads` is their number with that split."""
    if splits == 1:
        return True
    return 1 <= min(ENOUGH_THREADS / threads, k / splits / MIN_SPLIT_DEPTH) < 4


def good_tile(
    config: Any, m: int, rows: int, columns: int, groups: int, *, matrix: bool, table: Tiles | None = None
) -> bool:
    depths = (table or (MATRIX if matrix else PORTABLE)).get((config["WORKGROUP_SIZE"], rows, columns), ())
    # Of the ways to share a tile out among threads, those with the squarest shares.
    square = matrix or (
        config["THREAD_N"] <= max(4, 2 * config["THREAD_M"]) and config["THREAD_M"] <= 2 * config["THREAD_N"]
    )
    return (
        config["TILE_K"] in depths
        and square
        and (rows * columns <= SMALL_TILE or groups >= MIN_GROUPS)
        and (rows * columns >= LARGE_TILE or groups <= MAX_GROUPS or rows >= m)
        and (rows >= 32 or m <= 128)
    )
