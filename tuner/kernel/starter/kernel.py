"""y = alpha * x + b. The op's name is also that of its spec file."""

from tuner.kernel import Array, OnePass, ceil_div, grid_for


def reference(x: Array, b: Array, *, alpha: float = 1.0) -> Array:
    """In float64. The parameters name the inputs and, after the *, the attributes."""
    return alpha * x + b


KERNELS = [
    OnePass(
        op="ScaleAdd",
        shader="scale_add.wgsl.jinja",
        # The first value of each is the default.
        tunables={"WORKGROUP_SIZE": [256, 128, 64], "ITEMS": [1, 2, 4]},
        dispatch=lambda case, c: grid_for(ceil_div(case.output.count, c["WORKGROUP_SIZE"] * c["ITEMS"])),
        reference=reference,
    )
]
