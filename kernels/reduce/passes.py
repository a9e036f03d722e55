"""Renders one pass of a reduction."""

from functools import lru_cache

from tuner.kernel import Pass, Templates, grid_for, make_pass

from .layout import Share, Walk, always_masks
from .ops import Op

TEMPLATES = Templates(__file__)


@lru_cache(maxsize=1024)
def over(count: int, item: str, form: str, first: int = 0) -> str:
    """`form` on `count` numbered items, in pairs: that rounds less than a chain, with no long dependency."""
    if not (middle := count // 2):
        return item % first
    return form % (over(middle, item, form, first), over(count - middle, item, form, first + middle))


@lru_cache(maxsize=1024)
def reducing(
    op: Op,
    route: Walk,
    part: Share,
    source: str,
    sink: str,
    *,
    names: tuple[str, str],
    dtype: str,
    subgroups: bool,
    **values: object,
) -> Pass:
    grid = grid_for(part.tiles * part.splits)
    wgsl = TEMPLATES.render(
        "reduce.wgsl.jinja",
        op=op.name,
        dtype=dtype,
        neutral=op.integers.neutral if op.integers and dtype == "int32" else op.neutral,
        walk=route,
        part=part,
        source=source,
        sink=sink,
        subgroups=subgroups and part.suits_subgroups,
        grid=grid,
        over=over,
        always_masks=always_masks,
        **values,
    )
    return make_pass(wgsl, grid, buffers=dict(zip("xy", names, strict=True)), needs_zeros=False)
