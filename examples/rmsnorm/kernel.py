"""RMSNorm over the last axis: y = x / sqrt(mean(x²) + epsilon) * scale."""

import numpy as np

from tuner.kernel import Array, OnePass, grid_for


def reference(x: Array, scale: Array, *, epsilon: float = 1e-5) -> Array:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon) * scale


KERNELS = [
    OnePass(
        op="RMSNorm",
        shader="rmsnorm.wgsl.jinja",
        tunables={"WORKGROUP_SIZE": [256, 128, 64, 32], "VARIANT": ["scalar", "vec4"]},
        legal=lambda case, config: config["VARIANT"] == "scalar" or case.output.shape[-1] % 4 == 0,
        dispatch=lambda case, config: grid_for(case.output.count // case.output.shape[-1]),
        reference=reference,
    )
]
