"""How each variant divides a Problem among workgroups."""

from dataclasses import dataclass
from typing import Any

from tuner.kernel import MATRIX_SHAPES, SUBGROUP_SIZES, Value, ceil_div, matrix_shape, maybe

from .problem import CHUNK, Problem

TUNABLES: dict[str, tuple[Value, ...]] = {
    "VARIANT": ("stream", "tiled", *MATRIX_SHAPES),
    "WORKGROUP_SIZE": (32, 64, 128, 256),
    "ROWS": (1, 2, 3, 4),
    "KEYS": (4, 8, 16, 32),
    "LANES": (1, 2, 4),
    "SPLITS": (1, 2, 3, 4, 8, 16, 32, 64),
    "SUBGROUP_SIZE": SUBGROUP_SIZES,
}
# The elements of queries and sums that a thread keeps in registers. More are spilled.
MOST_HELD = 200
# The tiled variant's keys and values take this much, if they can, so that several workgroups share a core.
TILE_BYTES = 10 << 10


@dataclass(frozen=True)
class Block:
    """The rows that one workgroup takes, and the keys that it takes in one step."""

    rows: int
    keys: int
    key_chunks: int
    """Of one head, with the zeros that the variant pads it with; likewise `value_chunks`."""
    value_chunks: int
    row_blocks: int
    splits: int
    groups: int


def block_of(problem: Problem, config: Any) -> Block:
    threads, rows, keys = config["WORKGROUP_SIZE"], config["ROWS"], config["KEYS"]
    chunks = problem.key.chunks, problem.value.chunks
    if shape := matrix_shape(config):
        rows *= threads // config["SUBGROUP_SIZE"] * shape[0]
        chunks = _padded(chunks[0], shape[2]), _padded(chunks[1], shape[1])
    elif config["VARIANT"] == "tiled":
        rows *= threads // config["LANES"]
        chunks = _padded(chunks[0], 4 * config["LANES"]), _padded(chunks[1], 4 * config["LANES"])
        key_bytes = sum(chunks) * CHUNK * 4
        keys = max(keys, 32 if 32 * key_bytes <= TILE_BYTES else 16 if 16 * key_bytes <= 16 << 10 else 8)
    else:
        chunks = max(chunks), max(chunks)
        keys *= threads // chunks[0]
    row_blocks = ceil_div(problem.rows, max(rows, 1))
    splits = config["SPLITS"]
    each, over = divmod(ceil_div(problem.capacity, max(keys, 1)), splits)
    if isinstance(problem.capacity, int) and each and over <= splits // 8:
        # A few more splits, where otherwise a few would take one more step and keep all the rest waiting.
        splits += ceil_div(over, each)
    return Block(
        rows, keys, *chunks, row_blocks, splits, problem.batch * problem.kv_heads * row_blocks * splits
    )


def _padded(chunks: int, elements: int) -> int:
    step = ceil_div(elements, CHUNK)
    return ceil_div(chunks, step) * step


@dataclass(frozen=True)
class Tiles:
    """The shared memory of the matrix variants, in vectors of 16 bytes."""

    places: dict[str, tuple[int, int]]
    """Each tile's start, and the pitch of its rows."""
    length: int


def tiles_of(block: Block) -> Tiles:
    places, end = {}, 0
    # An odd pitch spreads the rows of a matrix over the banks.
    for name, rows, pitch in (
        ("key", block.keys, block.key_chunks | 1),
        ("value", block.keys, block.value_chunks | 1),
        ("score", block.rows, block.keys // 4 + 1),
        ("weight", block.rows, block.keys // CHUNK | 1),
    ):
        places[name], end = (end, pitch), end + rows * pitch
    return Tiles(places, max(end, block.rows * places["key"][1]))


def held(block: Block, config: Any) -> int:
    elements = block.rows * (block.key_chunks + block.value_chunks) * CHUNK
    if matrix_shape(config):
        # Two halves of a query share a register.
        elements -= block.rows * block.key_chunks * CHUNK // 2
    return int(elements // config["WORKGROUP_SIZE"])


def fits(problem: Problem, config: Any, shared_bytes: int) -> bool:
    """Spare rows and splits do no harm, so what suits any size of a range serves all of it."""
    threads, rows, keys, lanes = (config[knob] for knob in ("WORKGROUP_SIZE", "ROWS", "KEYS", "LANES"))
    if lanes > 1 and config["VARIANT"] != "tiled":
        return False
    block = block_of(problem, config)
    if not block.rows or not block.keys or not maybe((config["SPLITS"] - 1) * block.keys < problem.capacity):
        return False
    if config["VARIANT"] == "stream":
        slots = threads // block.key_chunks
        needed = (max(rows * keys // 4, 2) * threads + (rows * keys // 4 + 2) * slots) * 16
        suits = rows <= 4 and maybe(rows <= problem.rows) and rows * keys % 4 == 0
        return bool(suits and needed <= shared_bytes)
    if shape := matrix_shape(config):
        # Each thread turns whole chunks of one row's scores into weights.
        suits = threads % block.rows == 0 and keys % max(threads // block.rows * CHUNK, *shape[1:]) == 0
        suits &= threads % config["SUBGROUP_SIZE"] == 0
        needed = tiles_of(block).length * 16 + 16
    else:
        # A team must lie within the smallest subgroup.
        suits = lanes in (1, 2, 4) and threads % (2 * lanes) == keys % lanes == block.keys % keys == 0
        needed = block.keys * (block.key_chunks + block.value_chunks) * CHUNK * 4
    return bool(suits and needed <= shared_bytes and held(block, config) <= MOST_HELD)
