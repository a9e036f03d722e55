"""A call of MatMul or of one of its relatives, as a batch of products and the strides of their operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from tuner.kernel import Dim, Shape, always, collapse, dense, maybe

from .activation import Activation
from .blocks import Product


@dataclass(frozen=True)
class Operand:
    """In elements. A line is a row of a, or a column of b."""

    line_stride: int
    k_stride: int
    batches: list[Dim] = field(default_factory=list)


@dataclass(frozen=True)
class Bias:
    rows: list[Dim]
    """The walk from the output's rows, across all batches, to the rows of c."""
    columns: int


@dataclass(frozen=True)
class Call:
    """activation(alpha × a @ b + beta × c)"""

    size: Product
    a: Operand
    b: Operand
    output: Shape
    alpha: float = 1.0
    beta: float = 1.0
    bias: Bias | None = None
    activation: Activation = field(default_factory=Activation)


def axes_of(rank: int, transposed: object, batch_transposed: object = False) -> list[int]:
    """The order of a tensor's axes in which its matrices come last."""
    axes = list(range(rank))
    if batch_transposed:
        if rank < 3:
            raise ValueError("a tensor whose batch is transposed needs at least 3 dimensions")
        axes = [*axes[1:-1], 0, axes[-1]]
    return [*axes[:-2], *axes[:-3:-1]] if transposed else axes


def _stretches(own: int, size: int) -> bool:
    """Whether it broadcasts to `size`. A named size never counts as 1."""
    return always(own == 1) or (not always(size == 1) and bool(own == size))


def _walk(sizes: Sequence[int], own: Sequence[Dim]) -> list[Dim]:
    """Over a tensor that is broadcast to these sizes."""
    dims = [*[Dim(1, 0)] * (len(sizes) - len(own)), *own]
    return collapse(Dim(size, d.stride * maybe(d.size > 1)) for size, d in zip(sizes, dims, strict=True))


def multiplied(a: Shape, b: Shape, a_axes: Sequence[int] = (), b_axes: Sequence[int] = ()) -> Call:
    """As in NumPy, once the axes are in these orders: broadcast, and with vectors on either side."""
    if not a or not b:
        raise ValueError("a product takes no scalars")
    a_dims, b_dims = ([dense(x)[i] for i in axes or range(len(x))] for x, axes in ((a, a_axes), (b, b_axes)))
    *a_lead, m, k = a_dims if len(a) > 1 else (Dim(1, 0), *a_dims)
    *b_lead, depth, n = b_dims if len(b) > 1 else (*b_dims, Dim(1, 0))
    if k.size != depth.size:
        raise ValueError(f"the inner sizes of {list(a)} and {list(b)} differ")
    sizes = ([dim.size for dim in reversed(dims)] for dims in (a_lead, b_lead))
    pairs = list(zip_longest(*sizes, fillvalue=1))[::-1]
    if not all(_stretches(own, other) or _stretches(other, own) for own, other in pairs):
        raise ValueError(f"the batch sizes of {list(a)} and {list(b)} do not broadcast")
    lead = [other if always(own == 1) else own for own, other in pairs]
    output = (*lead, *[m.size] * (len(a) > 1), *[n.size] * (len(b) > 1))

    size = Product(math.prod(lead), m.size, k.size, n.size)
    left = Operand(m.stride, k.stride, _walk(lead, a_lead))
    right = Operand(n.stride, depth.stride, _walk(lead, b_lead))
    if all(always(dim.size == 1) for dim in b_lead) and len(rows := collapse([*a_lead, m])) == 1:
        # All batches share b, so they are further rows of a.
        size, left = replace(size, batch=1, m=rows[0].size), Operand(rows[0].stride, k.stride)
    return Call(size, left, right, output)


def bias_of(output: Shape, c: Shape) -> Bias:
    padded = (1,) * (len(output) - len(c)) + c
    if len(c) > len(output) or not all(map(_stretches, padded, output)):
        raise ValueError(f"the bias {list(c)} does not broadcast to {list(output)}")
    return Bias(_walk(output[:-1], dense(padded[:-1])), padded[-1])
