"""A case's named sizes: its `dims`, and the shapes that use them."""

from collections.abc import Callable, Iterator

from tuner.model.expr import Expr, Sizes, evaluate, names, text
from tuner.model.ranges import Range, sizes_text
from tuner.model.select import did_you_mean
from tuner.spec.document import Location
from tuner.spec.models import CaseModel, TensorModel

MAX_SIZE = 2**31 - 1
NEAR_END = 16


def _tensors(model: CaseModel) -> Iterator[tuple[str, str, TensorModel]]:
    for side, tensors in (("inputs", model.inputs), ("outputs", model.outputs)):
        yield from ((side, name, tensor) for name, tensor in tensors.items())


def range_of(model: CaseModel, error: Callable[[Location, str], Exception]) -> Range | None:
    """Its shapes go by keys such as `inputs.x`. `error` gets a mistake's place within the case."""
    for side, name, tensor in _tensors(model):
        for axis, size in enumerate(tensor.shape):
            for unknown in sorted(names(size) - model.dims.keys()):
                remedy = did_you_mean(unknown, model.dims) or f'; add "dims": {{"{unknown}": [1, 512]}}'
                raise error((side, name, "shape", axis), f"the size {unknown} has no bounds{remedy}")
    if not model.dims:
        return None
    alone: list[object] = [size for tensor in model.inputs.values() for size in tensor.shape]
    for name, (low, high) in model.dims.items():
        if not low <= high <= MAX_SIZE:
            raise error(("dims", name), f"should be the least size and then the most, up to {MAX_SIZE:,}")
        if name not in alone:
            raise error(
                ("dims", name), "should stand alone in the shape of an input, so that a call tells it"
            )
    dims = {name: (low, high) for name, (low, high) in model.dims.items()}
    shapes = {f"{side}.{name}": tuple(tensor.shape) for side, name, tensor in _tensors(model)}
    span = Range(dims, shapes, {name: high for name, (_, high) in dims.items()})
    for side, name, tensor in _tensors(model):
        varying = [(axis, size) for axis, size in enumerate(tensor.shape) if names(size)]
        for axis, size in varying:
            if cause := flaw(size, span):
                raise error((side, name, "shape", axis), cause)
        listed = tensor.data.kind == "values" if tensor.data else tensor.values and not tensor.dist
        if varying and listed:
            raise error((side, name), "its size varies, so it cannot list its values; `cycle` repeats a list")
    return span


def flaw(size: Expr, span: Range) -> str | None:
    """Buffers are made for the largest sizes, so no other may need more."""
    divisors = list(_divisors(size))
    tried = list(_near_ends(span, names(size))) if divisors else span.corners
    for sizes in tried:
        for divisor in divisors:
            if (value := evaluate(divisor, sizes)) <= 0:
                return f"{text(size)} divides by {value} at {sizes_text(sizes)}"
    most = evaluate(size, span.largest)
    for sizes in tried:
        if not 0 <= (value := evaluate(size, sizes)) <= most:
            return f"{text(size)} is {value} at {sizes_text(sizes)}; it must rise with the dims, from 0"
    return None


def _divisors(size: Expr) -> Iterator[Expr]:
    if isinstance(size, list | tuple):
        yield from size[2:] if size[0] in ("//", "%") else ()
        for operand in size[1:]:
            yield from _divisors(operand)


def _near_ends(span: Range, varied: set[str]) -> Iterator[Sizes]:
    """The corners, and the sizes beside the smallest and the largest, where a remainder comes round."""
    yield from span.corners
    for name in sorted(varied):
        low, high = span.dims[name]
        for step in range(1, min(NEAR_END, high - low)):
            yield from (span.smallest | {name: low + step}, span.largest | {name: high - step})


def at_largest(model: CaseModel) -> CaseModel:
    """With numbers in its shapes."""
    if not model.dims:
        return model
    sizes = {name: high for name, (_, high) in model.dims.items()}
    sides: dict[str, dict[str, TensorModel]] = {"inputs": {}, "outputs": {}}
    for side, name, tensor in _tensors(model):
        shape = [evaluate(size, sizes) for size in tensor.shape]
        sides[side][name] = tensor.model_copy(update={"shape": shape})
    return model.model_copy(update=sides)
