"""Plain copies of a case's bytes. The fastest of them is the case's floor."""

from tuner.kernel.render import Templates
from tuner.kernel.wgsl import make_pass
from tuner.model.case import Case
from tuner.model.plan import Plan, grid_for, padded
from tuner.model.strides import ceil_div

_TEMPLATES = Templates(__file__)
# Threads a workgroup, and vectors a thread.
_SHAPES = ((128, 1), (256, 1), (128, 2), (256, 2), (64, 4), (128, 4), (256, 4), (64, 8), (128, 8), (256, 8))


def floor_plans(case: Case) -> list[Plan]:
    # A scalar input is no traffic to speak of, and a branch for it would slow the copy.
    names = [name for name, tensor in case.inputs.items() if tensor.count > 1]
    inputs = [padded(case.inputs[name].size_bytes) // 16 for name in names]
    output = padded(case.output.size_bytes) // 16
    longest = max([output, *inputs])
    buffers = {f"in{number}": name for number, name in enumerate(names)} | {"out": case.output_name}
    plans = []
    for threads, items in _SHAPES:
        grid = grid_for(ceil_div(longest, threads * items))
        wgsl = _TEMPLATES.render(
            "floor.wgsl.jinja",
            inputs=inputs,
            output=output,
            longest=longest,
            threads=threads,
            items=items,
            grid=grid,
        )
        plans.append(Plan.of(case, [make_pass(wgsl, grid, buffers=buffers)]))
    return plans
