"""Shaders of ggml and webgpu-samples, which the benchmark copies here. The authors' settings come first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.kernel import Array, Arrays, Case, OnePass, Tolerance, ceil_div

THREADS = [1024, 512, 256, 128, 64, 32]
ROPE_BASE = 10_000.0
Q4_WEIGHTS, Q4_BYTES = 32, 18
FLOCKING = [0.04, 0.1, 0.025, 0.025, 0.02, 0.05, 0.005]


def params(**values: float) -> Mapping[str, Any]:
    return {"params": {**values, "*": 0}}


def shape(case: Case, name: str) -> tuple[int, ...]:
    return case.inputs[name].shape


def last_argmax(src: Array) -> Array:
    return np.asarray(src.shape[1] - 1 - src[:, ::-1].argmax(axis=1))


def softmax(src: Array) -> Array:
    powers = np.exp(src - src.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def softmax_params(case: Case, config: Any) -> Mapping[str, Any]:
    heads, rows, length = shape(case, "src")
    strides = {f"stride_{one}1": length for one in ("src0", "dst")}
    strides |= {f"stride_{one}2": rows * length for one in ("src0", "dst")}
    return params(ne0=length, ne1=rows, ne2=heads, ne12=1, ne13=1, scale=1, m0=1, m1=1, **strides)


def rope(src0: Array, src1: Array) -> Array:
    size = src0.shape[-1]
    angles = src1[:, None, None] * ROPE_BASE ** (-np.arange(0, size, 2) / size)
    turned = (src0[..., 0::2] + 1j * src0[..., 1::2]) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], axis=-1).reshape(src0.shape)


def rope_params(case: Case, config: Any) -> Mapping[str, Any]:
    tokens, heads, size = shape(case, "src0")
    return params(
        stride_src01=size,
        stride_dst1=size,
        stride_src02=heads * size,
        stride_dst2=heads * size,
        n_threads=case.output.count // 2,
        ne0=size,
        ne1=heads,
        ne2=tokens,
        n_dims=size,
        theta_scale=ROPE_BASE ** (-2 / size),
        attn_factor=1,
        freq_scale=1,
    )


def set_rows(src: Array, idx: Array, dst: Array) -> Array:
    dst[idx] = src
    return dst


def set_rows_params(case: Case, config: Any) -> Mapping[str, Any]:
    rows, length = shape(case, "src")
    sizes = {"ne0": length, "n_rows": rows, "ne2": 1, "ne3": 1, "idx1": 1, "idx2": 1}
    return params(stride_src1=length, stride_idx0=1, stride_dst1=length, **sizes)


def distinct_rows(case: Case, inputs: Arrays) -> Arrays:
    rows = np.random.default_rng(0).permutation(shape(case, "dst")[0])[: case.inputs["idx"].count]
    return {"idx": rows.astype(np.uint32)}


def q4_product(src0: Array, src1: Array) -> Array:
    """A block of q4_0 is an f16 scale and 16 bytes, whose low halves come before their high ones."""
    blocks = src0[: len(src0) - 1].reshape(len(src0) - 1, -1, Q4_BYTES)
    scales, packed = blocks[..., :2].copy().view(np.float16).astype(src1.dtype), blocks[..., 2:]
    weights = (np.concatenate([packed & 15, packed >> 4], axis=-1).astype(src1.dtype) - 8) * scales
    return np.asarray(src1 @ weights.reshape(len(blocks), -1).T)


def small_scales(case: Case, inputs: Arrays) -> Arrays:
    """Random bytes would make some scales huge, or not numbers."""
    blocks = inputs["src0"].reshape(-1, Q4_BYTES).copy()
    blocks[:, 1] = 0x20 | blocks[:, 1] & 0x87
    return {"src0": blocks.reshape(inputs["src0"].shape)}


def product_params(case: Case, row_stride: int) -> Mapping[str, Any]:
    (n, m), k = case.output.shape, shape(case, "src1")[1]
    return params(
        m=m, n=n, k=k, stride_01=row_stride, stride_11=k, bs02=1, bs03=1, broadcast2=1, broadcast3=1
    )


def tiles(case: Case, c: Any) -> int:
    n, m = case.output.shape
    return ceil_div(m, c["WORKGROUP_SIZE_M"] * c["TILE_M"]) * ceil_div(n, c["WORKGROUP_SIZE_N"] * c["TILE_N"])


def life(current: Array) -> Array:
    around = sum(np.roll(current, (y, x), (0, 1)) for y in (-1, 0, 1) for x in (-1, 0, 1)) - current
    return np.asarray((around == 3) | (around == 2) & (current == 1), np.uint32)


KERNELS = [
    OnePass(
        op="GgmlArgmax",
        shader="ggml/argmax.wgsl",
        tunables={"WG_SIZE": THREADS, "VEC4": [True, False]},
        uniforms=lambda case, c: params(ne0=shape(case, "src")[1]),
        dispatch=lambda case, c: case.output.count,
        reference=last_argmax,
        domain={"src": (-1e8, 1e8)},
    ),
    OnePass(
        op="GgmlCumsum",
        shader="ggml/cumsum.wgsl",
        tunables={"WG_SIZE": THREADS},
        uniforms=lambda case, c: params(ne0=shape(case, "src")[1]),
        dispatch=lambda case, c: shape(case, "src")[0],
        reference=lambda src: src.cumsum(axis=1),
    ),
    OnePass(
        op="GgmlSoftMax",
        shader="ggml/soft_max.wgsl",
        tunables={"WG_SIZE": THREADS},
        defines=lambda case, c: {"INPLACE": "src" in case.outputs},
        uniforms=softmax_params,
        dispatch=lambda case, c: case.output.count // case.output.shape[-1],
        reference=softmax,
        domain={"src": (-1e29, 1e29)},
    ),
    OnePass(
        op="GgmlRope",
        shader="ggml/rope.wgsl",
        # A thread rotates two elements, yet ggml dispatches one for each.
        tunables={"WG_SIZE": THREADS, "ELEMENTS": [1, 2]},
        defines={"TYPE_F32": True},
        uniforms=rope_params,
        dispatch=lambda case, c: ceil_div(case.output.count, c["WG_SIZE"] * c["ELEMENTS"]),
        reference=rope,
        tolerance=Tolerance(absolute=0.005),
        domain={"src0": (-16, 16), "src1": (0, 511)},
    ),
    OnePass(
        op="GgmlSetRows",
        shader="ggml/set_rows.wgsl",
        tunables={"WG_SIZE": THREADS, "VEC4": [True, False]},
        uniforms=set_rows_params,
        dispatch=lambda case, c: ceil_div(case.inputs["src"].count, c["WG_SIZE"] * (4 if c["VEC4"] else 1)),
        arrange=distinct_rows,
        reference=set_rows,
        domain={"src": (-6e4, 6e4)},
    ),
    OnePass(
        op="GgmlMulMatVec",
        shader="ggml/mul_mat_vec.wgsl",
        tunables={"WG_SIZE": [256, 128, 64, 32], "OUTPUTS_PER_WG": [4, 1, 2, 8]},
        defines={
            **dict.fromkeys(("BYTE_HELPERS", "MUL_ACC_Q4_0", "U32_DEQUANT_HELPERS", "SCALAR"), True),
            "USE_WORKGROUP_REDUCTION": True,
            "SRC0_INNER_TYPE": "u32",
            "SRC1_INNER_TYPE": "f32",
            "NUM_COLS": 1,
        },
        uniforms=lambda case, c: product_params(case, shape(case, "src1")[1] // Q4_WEIGHTS),
        dispatch=lambda case, c: ceil_div(case.output.count, c["OUTPUTS_PER_WG"]),
        arrange=small_scales,
        reference=q4_product,
    ),
    OnePass(
        op="GgmlMulMat",
        shader="ggml/mul_mat_reg_tile.wgsl",
        tunables={
            "WORKGROUP_SIZE_M": [8, 16],
            "WORKGROUP_SIZE_N": [8, 16, 32],
            "TILE_M": [4, 8],
            "TILE_N": [4],
            "TILE_K": [8, 32],
        },
        defines={
            **dict.fromkeys(("VEC", "INIT_SRC0_SHMEM_FLOAT", "INIT_SRC1_SHMEM_FLOAT"), True),
            "SRC0_INNER_TYPE": "f16",
            "SRC1_INNER_TYPE": "f32",
        },
        uniforms=lambda case, c: product_params(case, shape(case, "src1")[1]),
        dispatch=tiles,
        reference=lambda src0, src1: src1 @ src0.T,
        # The shader rounds its activations to f16.
        tolerance=Tolerance(absolute=0.25),
        domain={"src0": (-16, 16), "src1": (-16, 16)},
    ),
    # A boid's rules jump at certain distances, where a reference in float64 would jump elsewhere.
    OnePass(
        op="Boids",
        shader="computeBoids/updateSprites.wgsl",
        tunables={"THREADS": [64, 32, 60, 100, 128, 256]},
        workgroup_size="THREADS",
        uniforms={"params": FLOCKING},
        dispatch=lambda case, c: ceil_div(case.output.shape[0], c["THREADS"]),
    ),
    OnePass(
        op="GameOfLife",
        shader="gameOfLife/compute.wgsl",
        tunables={"blockSize": [8, 4, 16]},
        uniforms=lambda case, c: {"size": case.output.shape[::-1]},
        dispatch=lambda case, c: [size // c["blockSize"] for size in case.output.shape[::-1]],
        reference=life,
        domain={"current": (0, 1)},
    ),
]
