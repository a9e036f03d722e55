"""Gives a call whose shapes are in the model's sizes the dims of a case."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from tuner.errors import Unsupported
from tuner.kernel.interface import Kernel
from tuner.model import expr
from tuner.model.case import Case, Tensor
from tuner.model.expr import Expr, Sizes
from tuner.model.ranges import Dims, Range
from tuner.model.size import NotConstant, Trace, node_of
from tuner.onnx.dims import identifier
from tuner.onnx.formulas import Formulas
from tuner.spec.dims import MAX_SIZE, flaw
from tuner.spec.models import MAX_DIMS, MAX_NAME_CHARS

Shapes = dict[str, tuple[Expr, ...]]


@dataclass(frozen=True)
class Ranged:
    case: Case
    derived: Mapping[str, Expr]
    """For its dims that the model lacks, their expressions in the model's."""
    is_sampled: bool = False
    """The ends of some dim are those that the probes showed."""


def concrete(call: Case, sizes: Sizes) -> Case:
    def side(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: replace(one, shape=tuple(expr.evaluate(node_of(size), sizes) for size in one.shape))
            for name, one in tensors.items()
        }

    return replace(call, inputs=side(call.inputs), outputs=side(call.outputs))


def ranged(call: Case, largest: Case, kernel: Kernel, formulas: Formulas) -> Ranged:
    """`call` has Sizes in its shapes, and may lack its outputs. `largest` has numbers, and the outputs."""
    inputs = _shapes(call.inputs)
    varying = list(dict.fromkeys(size for shape in inputs.values() for size in shape if expr.names(size)))
    if not varying:
        if any(expr.names(size) for shape in _shapes(call.outputs).values() for size in shape):
            raise Unsupported("its output varies over the range, and the shapes of its inputs do not")
        return Ranged(largest, {})
    # A call must tell its dims by its inputs' shapes alone.
    own: dict[Expr, str] = {size: size for size in varying if isinstance(size, str)}
    alone = _range({name: formulas.ends(size) for size, name in own.items()}, {})

    def is_allowed(size: Expr) -> bool:
        return _can_be_written(size, alone.dims.keys()) and not flaw(size, alone)

    for size in varying:
        if not is_allowed(size):
            taken = {*own.values(), *formulas.trace.sizes}
            own[size] = identifier(formulas.names.get(size) or _spelled(size), taken)
    dims = {name: formulas.ends(size) for size, name in own.items()}
    if len(dims) > MAX_DIMS or any(low < 0 or high > MAX_SIZE for low, high in dims.values()):
        raise Unsupported(f"it has more than {MAX_DIMS} sizes that vary, or one beyond {MAX_SIZE:,}")

    shapes = {name: tuple(own.get(size, size) for size in shape) for name, shape in inputs.items()}
    for name in largest.outputs:
        given = _shapes(call.outputs).get(name)
        if given is not None and all(size in own or is_allowed(size) for size in given):
            shapes[name] = tuple(own.get(size, size) for size in given)
        else:
            shapes[name] = _by_kernel(kernel, largest, shapes, dims, name)
    span = _range(dims, shapes)
    if cause := next(
        (found for shape in shapes.values() for size in shape if (found := flaw(size, span))), None
    ):
        raise Unsupported(f"one of its sizes fails within the range, so check --dim: {cause}")
    case = replace(largest, range=span).at(span.largest)

    def least_with_output(name: str) -> int:
        """A call without output needs no kernel, as when a cache is still empty."""
        low, high = dims[name]
        return bisect_left(
            range(high), True, low, key=lambda size: not case.at(span.largest | {name: size}).is_empty
        )

    needed = {name: (least_with_output(name), high) for name, (_, high) in dims.items()}
    case = replace(case, range=replace(span, dims=needed))
    known = formulas.symbols.ranges.keys()
    derived = {name: size for size, name in own.items() if size != name and _can_be_written(size, known)}
    return Ranged(case, derived, any(map(formulas.is_sampled, own)))


def _range(dims: Dims, shapes: Shapes) -> Range:
    return Range(dims, shapes, {name: high for name, (_, high) in dims.items()})


def _can_be_written(size: Expr, dims: Set[str]) -> bool:
    return expr.names(size) <= dims and len(expr.text(size)) <= MAX_NAME_CHARS


def _shapes(tensors: Mapping[str, Tensor]) -> Shapes:
    return {name: tuple(map(node_of, tensor.shape)) for name, tensor in tensors.items()}


def _spelled(size: Expr) -> str:
    name = expr.text(size).replace("*", "_x_").replace(" + ", "_plus_")
    return name if re.fullmatch(r"\w{1,60}", name) else "size"


def _by_kernel(kernel: Kernel, case: Case, shapes: Shapes, dims: Dims, output: str) -> tuple[Expr, ...]:
    trace = Trace(dims, {name: high for name, (_, high) in dims.items()})
    inputs = {name: tuple(map(trace.size, shapes[name])) for name in case.inputs}
    try:
        stated: Any = kernel.output_shape(inputs, case.attrs)
    except (ValueError, NotConstant) as error:
        raise Unsupported(f"the kernel does not take a range of its sizes: {error}") from None
    shape = inputs.get(output, stated.get(output) if isinstance(stated, Mapping) else stated)
    if shape is None:
        raise Unsupported(f"the shape of its {output} does not follow from its inputs' over the range")
    return tuple(map(node_of, shape))
