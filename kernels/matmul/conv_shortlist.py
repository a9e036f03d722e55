"""Which ways to convolve are worth a study's time."""

from typing import Any

from .blocks import Product, block_of
from .conv_shapes import Convolution
from .shortlist import good_split, good_tile
from .tiles import is_matrix

# Threads, rows, columns and the depth of a step: those of MatMul's good tiles that suit convolutions.
PORTABLE = {
    (128, 128, 64, 16),
    (128, 64, 128, 16),
    (64, 64, 64, 16),
    (128, 64, 64, 16),
    (128, 64, 64, 32),
    (128, 32, 128, 16),
    (128, 32, 64, 32),
    (64, 32, 32, 32),
}
MATRIX = {
    (128, 128, 128, 32),
    (128, 128, 64, 32),
    (128, 64, 128, 32),
    (128, 64, 64, 32),
    (128, 64, 64, 64),
    (128, 32, 128, 64),
    (128, 32, 64, 64),
    (128, 32, 32, 64),
}
# With no more filters in a group, tiles stay mostly empty.
FEW_FILTERS = 8
# With more, the matrix units load each input so often that repacking the images always pays.
MANY_FILTERS = 128
# With more taps or phases, a patch may be too long to unroll.
LARGE_WINDOW = 128
# With fewer operations a pass costs more than it can save.
SMALL = 200e6
# How much more than the product a tile may cover, in its filters.
MOST_WASTE = 1.34


def good_block(size: Product, config: Any) -> bool:
    block, matrix, threads = block_of(size, config), is_matrix(config), config["WORKGROUP_SIZE"]
    return (
        (threads, block.rows, block.columns, block.depth) in (MATRIX if matrix else PORTABLE)
        and good_tile(config, size.m, block.rows, block.columns, block.groups, matrix=matrix)
        and (matrix or block.rows == 32 or config["THREAD_M"] >= config["THREAD_N"])
        and good_split(block.splits, block.groups * threads, size.k)
        and (block.rows == 32 or size.m + -size.m % block.rows <= MOST_WASTE * size.m)
    )


def good_method(size: Convolution, config: Any, *, matrices: bool, winograd: bool) -> bool:
    """Whether the config's VARIANT and REPACK can win, given the other ways that are open."""
    variant, repack = config["VARIANT"], config["REPACK"]
    if size.filters <= FEW_FILTERS and max(size.window, size.phases) <= LARGE_WINDOW:
        return variant in ("direct", "staged")
    small, shallow = size.operations < SMALL, size.channels <= FEW_FILTERS
    if variant in ("direct", "staged"):
        return (
            size.filters <= FEW_FILTERS
            or shallow
            or (not size.is_pointwise and (small or not (matrices or winograd)))
        )
    if is_matrix(config) != matrices:
        return False
    if variant.startswith("winograd"):
        return not small
    if winograd and not matrices and not small:
        return False
    run = 8 if matrices else 4
    if not size.transposed and size.columns.has_runs_of(run):
        return bool(repack == "none")
    if not size.transposed and size.window == 1:
        return bool(repack == ("none" if size.channels % run == 0 or small else "weights"))
    if repack == "none":
        return small
    if matrices and not (small or shallow):
        return bool(repack == "both" or size.filters <= MANY_FILTERS)
    return bool(repack == "weights")
