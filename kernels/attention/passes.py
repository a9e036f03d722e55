"""The Plan of a config: the cache's update, the attention itself, and the merge of its splits."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.kernel import FLOAT_BYTES, Case, Pass, Plan, Templates, ceil_div, grid_for, make_pass, matrix_shape

from .layouts import block_of, tiles_of
from .problem import CHUNK, Problem, View

TEMPLATES = Templates(__file__)
LOG2E = math.log2(math.e)
HELPER_THREADS = 128
SIDES = ("key", "value")
# The splits that one thread of the merge reads, at most.
SPLITS_EACH = 9
# A thread appends several chunks once there are this many, since workgroups are costly to start.
MANY_CHUNKS, APPENDS_EACH = 1 << 15, 4


def plan_of(case: Case, problem: Problem, config: Any) -> Plan:
    block, shape = block_of(problem, config), matrix_shape(config)
    rows, quads = problem.batch * problem.heads * problem.queries, ceil_div(problem.value.size, 4)
    parts = {"partials": block.splits * rows * quads * 16, "statistics": block.splits * rows * 8}
    scratch = dict(parts) if block.splits > 1 else {}
    cache = [view.tensor for view in problem.present or ()]
    for view in problem.present or ():
        if view.tensor not in case.outputs:
            scratch[view.tensor] = math.prod(view.shape) * FLOAT_BYTES[case.dtype]
    appended = _appended_chunks(problem)
    appends_each = 1 + (APPENDS_EACH - 1) * (appended >= MANY_CHUNKS)
    # Keys that are changed or moved are worth a pass, so that this is done once. It also saves bindings.
    # Any others are appended by further workgroups of the last pass.
    appends_first = bool(cache) and (bool(problem.rotary) or problem.moves_past or not problem.limited)
    # One pass would then bind nine buffers.
    apart = problem.moves_past and bool(problem.rotary) and problem.key.tensor != problem.value.tensor

    def step(
        name: str,
        groups: int,
        threads: int,
        written: list[str],
        /,
        sides: Sequence[str] = SIDES,
        **values: object,
    ) -> Pass:
        appends = bool(cache) and (name == "append" if appends_first else "output" in written)
        grid = grid_for(groups + appends * ceil_div(appended, threads * appends_each))
        wgsl = TEMPLATES.render(
            f"{name}.wgsl.jinja",
            p=problem,
            dtype=case.dtype,
            buffers=[*sorted(case.tensors), *scratch],
            written=written + cache * appends,
            views=_views(problem),
            vectors=problem.key.size % CHUNK == problem.value.size % CHUNK == 0,
            value_quads=quads,
            angle_rows=case.inputs["cos_cache"].shape[0] if problem.rotary else 0,
            appends=appends,
            sides=sides,
            appended=appended,
            appends_each=appends_each,
            log2e=LOG2E,
            # A mask and a bias may each be the lowest float.
            units=1 / 8 if problem.additive else LOG2E,
            groups=groups,
            threads=threads,
            grid=grid,
            **values,
        )
        return make_pass(wgsl, grid, needs_zeros=False)

    first = [] if not appends_first else [SIDES[:1], SIDES[1:]] if apart else [SIDES]
    passes = [step("append", 0, HELPER_THREADS, [], sides) for sides in first]
    passes.append(
        step(
            "matrix" if shape else config["VARIANT"],
            block.groups,
            config["WORKGROUP_SIZE"],
            list(parts) if block.splits > 1 else ["output"],
            block=block,
            shape=shape,
            tiles=tiles_of(block),
            appends_first=appends_first,
            **config,
        )
    )
    if block.splits > 1:
        ways = min(16, 1 << (ceil_div(block.splits, SPLITS_EACH) - 1).bit_length())
        groups = ceil_div(rows * quads, HELPER_THREADS // ways)
        passes.append(step("merge", groups, HELPER_THREADS, ["output"], splits=block.splits, ways=ways))
    return Plan.of(case, passes, scratch)


def _appended_chunks(problem: Problem) -> int:
    positions = problem.key.positions if problem.in_place else problem.capacity
    return problem.batch * problem.kv_heads * positions * max(problem.key.chunks, problem.value.chunks)


def _views(problem: Problem) -> dict[str, View]:
    """By the name that the shaders read each under."""
    views = {"query": problem.query, "key": problem.key, "value": problem.value}
    for part in problem.biased:
        size = views[part].size
        shape = (1, 1, problem.heads * size)
        views[f"{part}_bias"] = View.by_position("bias", shape, problem.heads, size, problem.bias_start(part))
    for prefix, pair in (("past", problem.past), ("present", problem.present)):
        if pair:
            views[f"{prefix}_key"], views[f"{prefix}_value"] = pair
    return views
