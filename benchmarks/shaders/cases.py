"""The cases of the shaders in kernel/kernel.py."""

from collections.abc import Iterator, Mapping
from typing import Any

Tensors = Mapping[str, Mapping[str, Any]]


def _tensor(*shape: int, dtype: str = "float32", **data: object) -> Mapping[str, Any]:
    return {"dtype": dtype, "shape": shape, **data}


def _sizes(*shape: int) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def cases(small: bool) -> Iterator[tuple[str, str, Tensors, Tensors]]:
    """Each one's op, title, inputs and outputs. `small` ones are for trying the kernels without a GPU."""
    for shape in [(2, 1024)] if small else [(1, 128_256), (512, 1024)]:
        src = {"src": _tensor(*shape)}
        yield "GgmlArgmax", f"`argmax`, {_sizes(*shape)}", src, {"dst": _tensor(shape[0], dtype="int32")}
        yield "GgmlCumsum", f"`cumsum`, {_sizes(*shape)}", src, {"dst": _tensor(*shape)}
    for scores in [(2, 3, 100)] if small else [(32, 1, 4096), (32, 128, 512)]:
        src, title = {"src": _tensor(*scores)}, f"`soft_max`, {_sizes(*scores)}"
        yield "GgmlSoftMax", title, src, {"dst": _tensor(*scores)}
    yield "GgmlSoftMax", f"{title}, in place", src, src
    for tokens in [2] if small else [1, 512]:
        heads, positions = (
            _tensor(tokens, 32, 128),
            _tensor(tokens, dtype="int32", dist="randint", max=512),
        )
        yield (
            "GgmlRope",
            f"`rope`, {_sizes(tokens, 32, 128)}",
            {"src0": heads, "src1": positions},
            {"dst": heads},
        )
        cache = {"dst": _tensor(2 * tokens, 1024, dtype="float16")}
        rows = {"src": _tensor(tokens, 1024), "idx": _tensor(tokens, dtype="uint32")}
        yield "GgmlSetRows", f"`set_rows`, {_sizes(tokens, 1024)}", rows | cache, cache
    for m, k in [(16, 256)] if small else [(4096, 4096), (14_336, 4096)]:
        # With a spare row, since the shader loads a word beyond the last block's.
        operands = {"src0": _tensor(m + 1, k // 32 * 18, dtype="uint8"), "src1": _tensor(1, k)}
        yield "GgmlMulMatVec", f"`mul_mat_vec`, q4_0, {_sizes(m, k)}", operands, {"dst": _tensor(1, m)}
    m, tokens = (128, 128) if small else (4096, 512)
    operands = {"src0": _tensor(m, m, dtype="float16"), "src1": _tensor(tokens, m)}
    title = f"`mul_mat_reg_tile`, {_sizes(m, m)}, {tokens} tokens"
    yield "GgmlMulMat", title, operands, {"dst": _tensor(tokens, m)}
    for count in [256, 300] if small else [1536, 1500]:
        yield (
            "Boids",
            f"boids, {count:,}",
            {"particlesA": _tensor(count, 4)},
            {"particlesB": _tensor(count, 4)},
        )
    for side in [32, 48] if small else [128, 1024, 1008]:
        cells = _tensor(side, side, dtype="uint32")
        board = {"current": {**cells, "dist": "randint", "max": 2}}
        yield "GameOfLife", f"Game of Life, {_sizes(side, side)}", board, {"next": cells}
