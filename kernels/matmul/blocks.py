"""How a product is cut into the blocks that workgroups take, and those into the parts of subgroups."""

from dataclasses import dataclass
from typing import Any

from tuner.kernel import MATRIX_SHAPES, Capabilities, always, ceil_div, largest, most

Grid = tuple[int, int, int]
MAX_GRID_SIDE = Capabilities().limits["maxComputeWorkgroupsPerDimension"]


@dataclass(frozen=True)
class Product:
    """`batch` products of an m × k and a k × n matrix."""

    batch: int
    m: int
    k: int
    n: int
    smallest: "Product | None" = None
    """For a case with a range: the product at its smallest sizes."""

    @property
    def rows_first(self) -> bool:
        """Neighbouring workgroups share the larger operand, which then comes from memory once."""
        return largest(self.m) < largest(self.n)

    def blocks(self, rows: int, columns: int) -> int:
        return self.batch * ceil_div(self.m, rows) * ceil_div(self.n, columns)

    def splits(self, split_k: int, rows: int, columns: int) -> int:
        """Over a range a larger output is split less, so that one template keeps as many workgroups busy."""
        if self.smallest is None:
            return split_k
        return split_k * self.smallest.blocks(rows, columns) // most(1, self.blocks(rows, columns))


@dataclass(frozen=True)
class Block:
    """The part of the product that one workgroup takes, in `steps` steps of `depth` along k."""

    rows: int
    columns: int
    depth: int
    steps: int
    splits: int
    """So many workgroups share out k. Over a range, the last of them may have fewer steps."""
    groups: int


@dataclass(frozen=True)
class Parts:
    """A block as `down` × `across` parts, one for each subgroup, of matrices of m × n × k."""

    down: int
    across: int
    m: int
    n: int
    k: int


def block_of(size: Product, config: Any) -> Block:
    downs = config["WORKGROUP_SIZE"] // config["LANES_N"]
    gemv = config["VARIANT"] == "gemv"
    rows = config["THREAD_M"] * (1 if gemv else downs)
    columns = config["THREAD_N"] * config["LANES_N"]
    depth = config["TILE_K"] * (downs if gemv else 1)
    splits, all_steps = config["SPLIT_K"], ceil_div(size.k, depth)
    if size.smallest and splits > 1:
        steps = most(1, ceil_div(all_steps, most(1, size.splits(splits, rows, columns))))
        splits = most(1, ceil_div(all_steps, steps))
    else:
        steps = ceil_div(all_steps, splits)
    return Block(rows, columns, depth, steps, splits, size.blocks(rows, columns) * splits)


def spread_grid(size: Product, block: Block) -> Grid | None:
    """Over a range, rows, columns and matrices have an axis each, so that no uniform is a divisor."""
    rows, columns = ceil_div(size.m, block.rows), ceil_div(size.n, block.columns)
    near, far = (rows, columns) if size.rows_first else (columns, rows)
    grid = near, far, size.batch * block.splits
    return grid if size.smallest and all(always(side <= MAX_GRID_SIDE) for side in grid) else None


def parts_of(block: Block, config: Any) -> Parts | None:
    """The squarest parts, which load the fewest matrices for each product."""
    m, n, k = MATRIX_SHAPES[config["VARIANT"]]
    count = config["WORKGROUP_SIZE"] // config["SUBGROUP_SIZE"]
    options = [
        Parts(down, count // down, m, n, k)
        for down in range(1, count + 1)
        if count % down
        == block.rows % (down * m)
        == block.columns % (count // down * n)
        == block.depth % k
        == 0
    ]
    return min(options, key=lambda one: block.rows // one.down + block.columns // one.across, default=None)
