"""What every product shares: its knobs, the block that a workgroup takes, and the passes of its Plan."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tuner.kernel import (
    MATRIX_SHAPES,
    SUBGROUP_SIZES,
    Capabilities,
    Case,
    Config,
    Kernel,
    Pass,
    Plan,
    Templates,
    Value,
    always,
    ceil_div,
    grid_for,
    least,
    make_pass,
    matrix_legal,
    matrix_offers,
    matrix_shortlisted,
    matrix_variant,
    maybe,
    most,
)

from .blocks import Block, Grid, Product, block_of, parts_of, spread_grid
from .remembered import by_case
from .shortlist import MIN_STREAM_DEPTH, MOST_STREAMS, RANGED, STREAMS, good_split, good_tile

TEMPLATES = Templates(__file__)
MAX_ACCUMULATORS = 128
# Unrolled multiply-adds in one step. More take long to compile, and overflow the instruction cache.
MAX_UNROLLED = 1024
# Vectors that one thread brings into a tile, or has in flight in the matrix-vector variant.
MAX_LOADS = 16
# The matrix-vector variant reuses little, so it suits products with a side no longer than this.
THIN, RANGED_THIN = 16, 128
# Splitting K only pays while the output alone makes too few workgroups for a large GPU.
ENOUGH_WORKGROUPS = 4096
SUM_THREADS = 128
# lavapipe silently ends a shader's loops after 65,535 turns.
MAX_STEPS = 60_000


@dataclass(frozen=True)
class Loads:
    """How an operand comes into its tile: a thread fetches `run` elements at a time.

    With `along` as "k" they are neighbours in k, and the next thread fetches the next ones. "gather" has
    the same runs, but the next thread takes the next row of a or column of b, which suits an operand whose
    memory runs that way. With "n", for b only, they are neighbours in n.
    """

    along: Literal["k", "gather", "n"]
    run: int
    """A multiple of 4, and of 8 for the matrix units."""


def is_matrix(config: Config) -> bool:
    return config["VARIANT"] in MATRIX_SHAPES


def is_thin(side: int, case: Case) -> bool:
    """Whether `gemv` suits. Over a range it goes on further, and is often the fastest up to 80 rows."""
    return side <= (THIN if case.range is None else RANGED_THIN)


def planes_of(case: Case, config: Config) -> int:
    return 2 if is_matrix(config) and case.dtype == "float32" else 1


class Tiled(Kernel):
    """An op that is a batch of matrix products. frame.wgsl.jinja says what its `operands` must define."""

    operands: str
    """The name of the template that loads a and b, and stores the sums."""
    gemv = "gemv.wgsl.jinja"
    splits_floats = False
    """Whether its operands give f32 to the matrix units as two planes of f16, with runs along k."""
    default_hard_inputs = False

    def __init__(self) -> None:
        self.tunables = {
            "WORKGROUP_SIZE": (64, 128, 256),
            "VARIANT": ("vec4", *MATRIX_SHAPES),
            "LANES_N": (8, 16),
            "THREAD_M": (1, 2, 4, 8, 16),
            "THREAD_N": (4, 8, 16),
            "TILE_K": (8, 16, 32, 64, 128),
            "SPLIT_K": (1, 2, 4, 8, 16, 32),
            "PREFETCH": (True,),
            "SUBGROUP_SIZE": SUBGROUP_SIZES,
        }
        self.product = by_case(self._with_smallest)

    @abstractmethod
    def sizes(self, case: Case) -> Product:
        """Other methods ask `product`, which remembers these."""

    def _with_smallest(self, case: Case) -> Product:
        smallest = self.sizes(case.at(case.range.smallest)) if case.range else None
        return replace(self.sizes(case), smallest=smallest)

    @abstractmethod
    def loads(self, case: Case, config: Config) -> tuple[Loads, Loads]:
        """Of a and of b."""

    def values(self, case: Case, config: Config) -> Mapping[str, object]:
        """What else `operands` needs."""
        return {}

    def offers(self, knob: str, value: Value, capabilities: Capabilities) -> bool:
        return matrix_offers(knob, value, capabilities)

    def default(self, case: Case) -> Config:
        config: dict[str, Value] = {
            "WORKGROUP_SIZE": 256,
            "VARIANT": "vec4",
            "LANES_N": 16,
            "THREAD_M": 4,
            "THREAD_N": 4,
            "TILE_K": 16,
            "SPLIT_K": 1,
            "PREFETCH": self.tunables["PREFETCH"][0],
            "SUBGROUP_SIZE": 32,
        }
        return self._with_enough_splits(case, config)

    def _with_enough_splits(self, case: Case, config: Config) -> Config:
        return {**config, "SPLIT_K": max(1, ceil_div(block_of(self.product(case), config).steps, MAX_STEPS))}

    def legal(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        size, threads = self.product(case), config["WORKGROUP_SIZE"]
        accumulators = config["THREAD_M"] * config["THREAD_N"]
        if threads % config["LANES_N"] or config["THREAD_N"] % 4 or config["TILE_K"] % 4:
            return False
        if accumulators > MAX_ACCUMULATORS or not matrix_legal(config, capabilities, threads):
            return False
        if not is_matrix(config) and accumulators * config["TILE_K"] > MAX_UNROLLED:
            return False
        block = block_of(size, config)
        if block.steps > MAX_STEPS or always(block.columns > most(2 * size.n, 64)):
            return False
        if config["SPLIT_K"] > 1 and (
            size.splits(config["SPLIT_K"], block.rows, block.columns) < 2
            or always(block.splits == 1)
            or always(block.groups > ENOUGH_WORKGROUPS)
            or always((block.splits - 1) * block.steps * block.depth >= size.k)
        ):
            return False
        a, b = self.loads(case, config)
        if config["VARIANT"] == "gemv":
            shared_bytes = threads * accumulators * 4
            return (
                is_thin(least(size.m, size.n), case)
                and maybe(config["THREAD_M"] < 2 * size.m)
                and config["PREFETCH"] == self.tunables["PREFETCH"][0]
                and config["TILE_K"] * config["THREAD_N"] // b.run <= MAX_LOADS
                and shared_bytes <= capabilities.limits["maxComputeWorkgroupStorageSize"]
            )
        if block.depth % a.run or (block.columns if b.along == "n" else block.depth) % b.run:
            return False
        if not config["PREFETCH"] and is_matrix(config):
            return False
        if is_matrix(config) and case.dtype != "float16" and not self.splits_floats:
            return False
        element_bytes = 2 * planes_of(case, config) if is_matrix(config) else 4
        tile_bytes = (block.rows + block.columns) * block.depth * element_bytes
        return (
            maybe(block.rows < most(2 * size.m, 65))
            and tile_bytes // 16 // threads <= MAX_LOADS
            and tile_bytes <= capabilities.limits["maxComputeWorkgroupStorageSize"]
            and (not is_matrix(config) or _suits_matrices(block, config))
        )

    def shortlisted(self, case: Case, config: Any, capabilities: Capabilities) -> bool:
        size, matrix = self.product(case), is_matrix(config)
        if not matrix and self.has_matrices(case, capabilities) and min(size.m, size.n) > THIN:
            return False
        if not matrix_shortlisted(config, capabilities):
            return False
        block = block_of(size, config)
        if not good_split(block.splits, block.groups * config["WORKGROUP_SIZE"], size.k):
            return False
        if config["VARIANT"] == "gemv" and case.range:
            return (
                config["TILE_K"] in STREAMS.get((config["WORKGROUP_SIZE"], block.rows, block.columns), ())
                and (size.m <= MOST_STREAMS * block.rows or (size.n <= THIN and block.rows >= 4))
                and (block.splits == 1 or size.k >= block.splits * MIN_STREAM_DEPTH)
            )
        if config["VARIANT"] == "gemv":
            return bool(
                config["WORKGROUP_SIZE"] == 256
                and config["THREAD_N"] == 4
                and config["TILE_K"] in (4, 16)
                and config["THREAD_M"] >= min(4, size.m)
            )
        table = RANGED if case.range and not matrix else None
        return good_tile(config, size.m, block.rows, block.columns, block.groups, matrix=matrix, table=table)

    def has_matrices(self, case: Case, capabilities: Capabilities) -> bool:
        takes_dtype = case.dtype == "float16" or self.splits_floats
        return takes_dtype and matrix_variant(capabilities) is not None

    def geometry(self, case: Case) -> tuple[int, ...]:
        size = self.product(case)
        return size.batch * size.m * size.n, size.m, size.k, size.n

    def operations(self, case: Case) -> int:
        size = self.product(case)
        return 2 * size.batch * size.m * size.k * size.n

    def plan(self, case: Case, config: Config) -> Plan:
        return Plan.of(case, *self.passes(case, config))

    def rendered(
        self, case: Case, config: Config, template: str, workgroups: int | Grid, **more: object
    ) -> Pass:
        """A pass whose template sees all that `operands` does."""
        size, grid = self.product(case), workgroups if isinstance(workgroups, tuple) else grid_for(workgroups)
        block, (a, b) = block_of(size, config), self.loads(case, config)
        parts = parts_of(block, config) if is_matrix(config) else None
        values = {"operands": self.operands, "size": size, "A": a, "B": b, "dtype": case.dtype, "grid": grid}
        values |= {"parts": parts, "planes": planes_of(case, config), "block": block}
        values["step_count"] = "own_steps" if size.smallest and config["SPLIT_K"] != 1 else f"{block.steps}u"
        values |= {**config, **self.values(case, config), **more}
        return make_pass(TEMPLATES.render(template, **values), grid, needs_zeros=False)

    def passes(self, case: Case, config: Any) -> tuple[list[Pass], dict[str, int]]:
        """Those of the product, and their scratch."""
        size = self.product(case)
        tiled = "matrix.wgsl.jinja" if is_matrix(config) else "tiled.wgsl.jinja"
        template = self.gemv if config["VARIANT"] == "gemv" else tiled
        block = block_of(size, config)
        spread = spread_grid(size, block)
        passes = [self.rendered(case, config, template, spread or block.groups, spread=bool(spread))]
        if config["SPLIT_K"] == 1:
            return passes, {}
        quads = size.batch * size.m * ceil_div(size.n, 4)
        groups = ceil_div(quads, SUM_THREADS)
        passes.append(self.rendered(case, config, "sum.wgsl.jinja", groups, threads=SUM_THREADS))
        return passes, {"partials": quads * block.splits * 16}


def _suits_matrices(block: Block, config: Any) -> bool:
    # Only the block's size counts here, and these give each size once.
    canonical = config["LANES_N"] == 16 or (config["LANES_N"], config["THREAD_N"]) == (8, 4)
    return canonical and parts_of(block, config) is not None
