"""The configs of MatMulNBits that a study tries."""

from typing import Any

from .blocks import Block
from .nbits_layout import Layout
from .shortlist import MATRIX, MIN_GROUPS, MOST_STREAMS, PORTABLE, Tiles, good_split, good_tile
from .tiles import THIN, is_matrix

# A step fetches only a few bytes of each column of weights, so deeper steps pay more than in MatMul.
FLOATS: Tiles = {
    **PORTABLE,
    (256, 128, 128): (16,),
    (64, 128, 64): (),
    (128, 128, 64): (16,),
    (128, 64, 128): (16,),
    (64, 64, 64): (16,),
}
HALVES: Tiles = {**MATRIX, (128, 128, 128): (32, 64), (256, 128, 64): (64,), (256, 128, 256): ()}
# Two planes take twice the shared memory.
PLANES: Tiles = {
    (256, 128, 256): (16,),
    (256, 256, 128): (16,),
    (128, 128, 128): (32,),
    (256, 128, 128): (32,),
    (256, 128, 64): (32,),
    (128, 128, 64): (32,),
    (128, 64, 128): (32,),
    (128, 64, 64): (32,),
    (128, 32, 64): (64,),
    (128, 32, 32): (64,),
}
# With fewer rows, too little of a matrix is used.
MIN_MATRIX_ROWS = 4
# With fewer columns, streaming them leaves a large GPU idle unless K is split.
MIN_COLUMNS = 512


def good_stream(layout: Layout, block: Block, config: Any) -> bool:
    """For the variant that streams the weights."""
    lanes, splits = config["WORKGROUP_SIZE"] // config["LANES_N"], block.splits
    if splits > 1 and not (layout.n < MIN_COLUMNS and MIN_GROUPS <= block.groups < 2 * MIN_GROUPS):
        return False
    if layout.m == 1:
        weights = config["TILE_K"] * config["THREAD_N"]
        return bool(lanes >= 16 and config["LANES_N"] > 1 and config["TILE_K"] <= 64 and weights <= 256)
    return bool(
        layout.m <= max(THIN, MOST_STREAMS * block.rows)
        and config["TILE_K"] == layout.run
        and config["THREAD_M"] >= min(4, layout.m)
        and config["THREAD_M"] * config["THREAD_N"] <= 32
        and config["WORKGROUP_SIZE"] >= 128
        and lanes <= 64
    )


def good_tiles(layout: Layout, block: Block, config: Any, planes: int, *, matrices: bool) -> bool:
    """`matrices` tells whether the adapter has them."""
    matrix = is_matrix(config)
    if layout.m <= THIN:
        # Only matrices of f16 keep up with streaming.
        fits = matrix and planes == 1 and layout.m >= MIN_MATRIX_ROWS and block.rows <= THIN
    else:
        fits = matrix == matrices
    table = FLOATS if not matrix else HALVES if planes == 1 else PLANES
    return (
        fits
        and good_split(block.splits, block.groups * config["WORKGROUP_SIZE"], layout.k)
        and good_tile(config, layout.m, block.rows, block.columns, block.groups, matrix=matrix, table=table)
    )
