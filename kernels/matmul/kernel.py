"""The ops that are matrix products. They share the tiles of tiles.py, and differ in how they load them."""

from .conv import Conv, ConvTranspose, FusedConv
from .dense import FusedGemm, FusedMatMul, Gemm, MatMul
from .integer import MatMulInteger
from .integer_scaled import MatMulIntegerToFloat
from .nbits import MatMulNBits

KERNELS = [
    MatMul(),
    FusedMatMul(),
    Gemm(),
    FusedGemm(),
    MatMulNBits(),
    MatMulInteger(),
    MatMulIntegerToFloat(),
    Conv(),
    FusedConv(),
    ConvTranspose(),
]
