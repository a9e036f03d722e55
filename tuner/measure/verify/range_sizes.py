"""The sizes at which a range's templates are verified. docs/verification.md gives the rules and limits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.kernel.pieces import Part
from tuner.kernel.points import Mask, points_of
from tuner.model.expr import Expr, as_json, evaluate, is_whole, names
from tuner.model.ranges import Range
from tuner.wgsl.module import Module

Numbers = NDArray[np.int64]
Tile = tuple[Expr, int]
"""A quantity, and a number that it is divided by."""

# A tile with more remainders gets the first so many, and those at its borders.
MAX_REMAINDERS = 256
# A larger divisor is no tile, but a limit such as the grid's. Only its borders are checked.
MAX_TILE = 1 << 13
# A shader may tile by a number that neither its template nor its knobs show.
USUAL_TILE = 64
# Dividing by no more than this makes vectors, and leaves open how they are tiled.
_VECTOR = 8
# In elements of the tensors that vary, for one part: its ends with hard inputs, its other ends, and all its
# remainders. References take about 30 ns an element.
HARD_ELEMENTS, END_ELEMENTS, REMAINDER_ELEMENTS = 2_000_000, 16_000_000, 160_000_000
MAX_HARD_ENDS = 3
# So many of a part's first sizes are checked too, since an unsigned `n - 4` wraps only there.
SMALLEST = 8
# A quotient with more values within a part is no choice, as a number of splits is, but follows the size.
MAX_QUOTIENTS = 64
# Where a range is too large to list, its ends are sought along each size, in so many of these steps.
_STEPS, _REACH = (1 << 20, 1 << 10, 1), 1 << 10


class Tour(NamedTuple):
    """The sizes for one part, from the most thorough checks to the least."""

    hard: list[dict[str, int]]
    ends: list[dict[str, int]]
    remainders: list[dict[str, int]]


class _Table:
    """Sizes of a range, the cheapest first."""

    def __init__(self, span: Range, rows: Numbers) -> None:
        self._names = sorted(span.dims)
        columns = dict(zip(self._names, rows.T, strict=True))
        varying = [span.shapes[name] for name in span.varying]
        costs = sum(math.prod(evaluate(size, columns) for size in shape) for shape in varying)
        order = np.argsort(costs, kind="stable")
        self.rows, self.costs = rows[order], np.asarray(costs)[order]
        self._columns = dict(zip(self._names, np.ascontiguousarray(self.rows.T), strict=True))

    def values(self, expr: Expr) -> Numbers:
        return np.broadcast_to(evaluate(expr, self._columns), len(self.rows))

    def sizes(self, indices: Iterable[int]) -> list[dict[str, int]]:
        return [dict(zip(self._names, self.rows[index].tolist(), strict=True)) for index in indices]

    def regions(self, parts: Sequence[Part]) -> Iterator[Mask]:
        left = np.ones(len(self.rows), bool)
        for part in parts:
            yield (region := left & (self.values(part.when) != 0))
            left = left & ~region

    def ends(self, region: Mask) -> list[int]:
        """The largest and the smallest, and then those where one size is at its least or its most."""
        if not (inside := np.flatnonzero(region)).size:
            return []
        edges = [inside[own == pick(own)] for own in self.rows[inside].T for pick in (np.min, np.max)]
        others = sorted(int(edge[end]) for edge in edges for end in (0, -1))
        return list(dict.fromkeys([int(inside[-1]), int(inside[0]), *others]))

    def affordable(self, indices: Iterable[int], elements: int, each: int = 0) -> Iterator[int]:
        """As many as fit, if `each` costs so many elements more."""
        for index in indices:
            if self.costs[index] + each <= elements:
                elements -= self.costs[index] + each
                yield index


def tours(span: Range, parts: Sequence[Part]) -> list[Tour]:
    """One for each part. They share their remainders' sizes where they can."""
    table = _table(span, parts)
    shared, found = np.zeros(len(table.rows), bool), []
    # Hard inputs change the weights too, but those take less work than an output and its bounds.
    fixed = sum(math.prod(span.shape(name, span.largest)) for name in span.shapes.keys() - span.varying)
    for part, region in zip(parts, table.regions(parts), strict=True):
        holds, tiles = table.values(part.template.guard) != 0, tiles_of(span, part)
        ends = table.ends(region)
        ends = [*ends[:2], *table.affordable(ends[2:], END_ELEMENTS)]
        hard = {*islice(table.affordable(ends, HARD_ELEMENTS, fixed // 2), MAX_HARD_ENDS)}
        hard.update(
            _ragged(table, holds, tiles), (one for one in ends if table.sizes([one]) == [span.largest])
        )
        own = np.zeros(len(table.rows), bool)
        own[[*hard, *ends]] = True
        borders, rest = _taken(own, _turns(table, part, region)), list[int]()
        for tile in tiles:
            at_border, within = _remainders(table, tile, region, holds, own, shared)
            borders += _taken(own, at_border)
            rest += _taken(own, within)
        rest += _taken(own, np.flatnonzero(region)[:SMALLEST])
        borders += _taken(own, _quotients(table, part, region, own, shared))
        remainders = sorted(table.affordable(sorted(borders) + sorted(rest), REMAINDER_ELEMENTS))
        shared[remainders] = True
        found.append(Tour(table.sizes(hard), table.sizes({*ends} - hard), table.sizes(remainders)))
    return found


def _taken(own: Mask, indices: Iterable[int]) -> list[int]:
    """Adds them to a part's own, and gives those that are new."""
    new = [int(index) for index in dict.fromkeys(indices) if not own[index]]
    own[new] = True
    return new


def _table(span: Range, parts: Sequence[Part]) -> _Table:
    points = points_of(span.dims)
    table = _Table(span, np.stack(list(points.columns.values()), axis=1))
    lows, highs = np.array(list(points.dims.values())).T
    for step in () if points.exhaustive else _STEPS:
        ends = table.rows[[index for region in table.regions(parts) for index in table.ends(region)]]
        moves = np.arange(-_REACH, _REACH + 1)[:, None, None] * step * np.eye(len(lows), dtype=np.int64)
        near = (ends[:, None, None] + moves).reshape(-1, len(lows))
        rows = np.concatenate([table.rows, near[((lows <= near) & (near <= highs)).all(axis=1)]])
        rows = rows[np.lexsort(rows.T)]
        table = _Table(span, rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))])
    return table


def tiles_of(span: Range, part: Part) -> list[Tile]:
    """Those that its template shows, and those that its shaders may make by themselves. Largest first."""
    tiles = [_tile(expr, divisor) for expr, divisor in part.template.moduli]
    shown = [names(expr) for expr, divisor in part.template.moduli if _VECTOR < divisor <= MAX_TILE]
    knobs = {value for value in part.config.values() if type(value) is int and value > 1}
    counts: list[Expr] = [["*", 1, *shape] for shape in span.shapes.values()]
    for step in part.template.body.passes:
        told = [expr for binding in step.bindings for _, _, expr in binding.fields if _is_extent(expr)]
        told += counts if "arrayLength" in step.wgsl or "num_workgroups" in step.wgsl else []
        threads = Module(step.wgsl, step.constants, step.entry_point).workgroup_size() if told else ()
        for expr in filter(names, told):
            divisors = {USUAL_TILE, *(knob for knob in knobs if knob < USUAL_TILE)}
            # Rows that the grid spreads out are not looped over, but a lone size may be both.
            spread = len(names(expr)) > 1 and names(expr) <= names(["*", *step.grid])
            divisors |= set() if spread else knobs - {*threads}
            if not spread and names(expr) not in shown:
                divisors |= {lanes * each for lanes in threads for each in (1, *knobs - {lanes})}
            tiles += [_tile(expr, divisor) for divisor in divisors if divisor <= MAX_TILE]
    distinct = {repr(tile): tile for tile in tiles if tile[1] > 1}
    return sorted(distinct.values(), key=lambda tile: (-tile[1], repr(tile)))


def _tile(expr: Expr, divisor: int) -> Tile:
    """Without the numbers that are added or multiplied in, so that the same tile looks the same."""
    match expr:
        case ["+" | "-", inner, int()]:
            return _tile(inner, divisor)
        case ["*", *operands]:
            factors = list(_factors(operands))
            common = math.gcd(divisor, math.prod(one for one in factors if isinstance(one, int)))
            first, *rest = sorted((one for one in factors if not isinstance(one, int)), key=repr)
            return ["*", first, *rest] if rest else first, divisor // common
    return expr, divisor


def _factors(operands: Iterable[Expr]) -> Iterator[Expr]:
    for one in map(as_json, operands):
        yield from _factors(one[1:]) if isinstance(one, list) and one[0] == "*" else [one]


def _is_extent(expr: Expr) -> bool:
    """Whether it may be a loop's length, and is no flag, share or reciprocal."""
    if not isinstance(expr, list | tuple):
        return is_whole(expr)
    name, *operands = expr
    arithmetic = name in ("+", "-", "*") or (name == "//" and not names(operands[1]))
    return arithmetic and all(map(_is_extent, operands))


def _expressions(part: Part) -> list[Expr]:
    body = part.template.body
    fields = [expr for step in body.passes for binding in step.bindings for _, _, expr in binding.fields]
    return [*fields, *(size for step in body.passes for size in step.grid), *body.scratch.values()]


def _quotients(table: _Table, part: Part, region: Mask, own: Mask, shared: Mask) -> Iterator[int]:
    """A size for each value of each division by a size, such as a split that falls as the output grows."""
    order = _preferred(region, own, shared)
    divisions = {repr(one): one for expr in _expressions(part) for one in _divisions(expr)}
    for division in divisions.values():
        _, firsts = np.unique(table.values(division)[order], return_index=True)
        yield from order[firsts] if firsts.size <= MAX_QUOTIENTS else ()


def _divisions(expr: Expr) -> Iterator[Expr]:
    """The outermost whole ones whose divisor varies."""
    if isinstance(expr, list | tuple):
        name, *operands = expr
        if name == "//" and names(operands[1]):
            yield expr
        else:
            yield from (one for operand in operands for one in _divisions(operand))


def _preferred(useful: Mask, own: Mask, shared: Mask) -> Numbers:
    """Sizes that the part has already come first, then those of other parts, and then the cheapest."""
    return np.concatenate([np.flatnonzero(useful & mask) for mask in (own, shared, True)])


def _turns(table: _Table, part: Part, region: Mask) -> Iterator[int]:
    """On both sides of each size at which a `min`, a `max` or a comparison in the template turns."""
    inside = np.flatnonzero(region)
    choices = {repr(pair): pair for expr in _expressions(part) for pair in _choices(expr)}
    for first, second in choices.values():
        gaps = (table.values(first) - table.values(second))[inside]
        sides = [side for side in (gaps < 0, gaps == 0, gaps > 0) if side.any()]
        yield from (inside[side][np.abs(gaps[side]).argmin()] for side in sides if sides[1:])


def _choices(expr: Expr) -> Iterator[tuple[Expr, Expr]]:
    if isinstance(expr, list | tuple):
        name, *operands = expr
        yield from pairwise(operands) if name in ("min", "max", "<", "==") else ()
        yield from (pair for operand in operands for pair in _choices(operand))


def _ragged(table: _Table, holds: Mask, tiles: Sequence[Tile]) -> list[int]:
    """A cheap sample whose sizes differ, and where as many tiles as can be are ragged after a full one."""
    if not (inside := np.flatnonzero(holds)).size:
        return []
    inside = inside[table.costs[inside] <= max(HARD_ELEMENTS // 2, 2 * table.costs[inside[0]])]
    rows = np.sort(table.rows[inside], axis=1)
    scores = (len(tiles) + 1) * ((rows > 1).sum(axis=1) + (rows[:, 1:] != rows[:, :-1]).sum(axis=1))
    for expr, divisor in tiles:
        values = table.values(expr)[inside]
        scores += (values > divisor) & (values % divisor != 0)
    return [int(inside[scores.argmax()])]


def _remainders(
    table: _Table, tile: Tile, region: Mask, holds: Mask, own: Mask, shared: Mask
) -> tuple[Numbers, Numbers]:
    """A size for each remainder that the region has: for those at the tile's borders, and for the others."""
    expr, divisor = tile
    tiles, left = np.divmod(table.values(expr), divisor)
    after_full = tiles > 0
    with_full = np.isin(left, left[region & after_full])
    useful = holds & np.isin(left, left[region]) & (after_full == with_full)
    order = _preferred(useful, own, shared)
    remainders, firsts = np.unique(left[order], return_index=True)
    places = np.arange(remainders.size)
    at_border = (places < 2) | (places >= remainders.size - 2)
    if divisor > MAX_TILE:
        # A region that stays below such a limit has its ends checked anyway.
        return order[firsts[at_border & after_full[order[firsts]]]], firsts[:0]
    at_border |= (remainders + 1) % MAX_REMAINDERS <= 2
    return order[firsts[at_border]], order[firsts[~at_border & (places < MAX_REMAINDERS)]]
