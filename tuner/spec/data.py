"""An input's values, from its recipe."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import Unsupported
from tuner.model.case import Case, Tensor
from tuner.model.dtypes import DTYPES
from tuner.spec.recipe import Recipe, default_recipe, integer_ends

# Each chunk has its own random stream, so the bytes depend on this size but not on the thread count.
_CHUNK_ELEMENTS = 1 << 18
_MAX_THREADS = 16

Array = NDArray[Any]
# The elements from `start` up to `stop`.
Chunks = Callable[[int, int], Array]


def generate_inputs(case: Case) -> dict[str, Array]:
    return {name: generate(tensor, name) for name, tensor in case.inputs.items()}


def generate(tensor: Tensor, name: str) -> Array:
    """The values of the input called `name`, as a new C-contiguous array."""
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"input {name!r}: {tensor.dtype} data cannot be generated")
    recipe = tensor.data or default_recipe(name, tensor.dtype)
    source = _chunks(recipe, tensor.count) if tensor.is_float else _integer_chunks(recipe, tensor)
    flat = np.empty(tensor.count, DTYPES[tensor.dtype].numpy)

    def fill(start: int) -> None:
        chunk = flat[start : start + _CHUNK_ELEMENTS]
        # A value beyond the dtype's range becomes an infinity, as it would in a model.
        with np.errstate(all="ignore"):
            chunk[:] = source(start, start + chunk.size)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        # A range's small samples come by the hundred, and a thread would take longer than their one chunk.
        each = pool.map if flat.size > _CHUNK_ELEMENTS else map
        list(each(fill, range(0, flat.size, _CHUNK_ELEMENTS)))
    return flat.reshape(tensor.shape)


def _stream(recipe: Recipe, start: int) -> np.random.Generator:
    seed = np.random.SeedSequence(recipe["seed"], spawn_key=(start // _CHUNK_ELEMENTS,))
    return np.random.Generator(np.random.SFC64(seed))


def _integer_chunks(recipe: Recipe, tensor: Tensor) -> Chunks:
    """Floats would lose the last digits of an int64, and could round up to an exclusive end."""
    low, high = DTYPES[tensor.dtype].ends
    match recipe["kind"]:
        case "values" | "cycle" | "constant":
            values = np.array(recipe["values"] if "values" in recipe else [recipe["value"]], np.int64)
            return lambda start, stop: values[np.arange(start, stop) % values.size]
        case "randint" | "uniform":
            low, high = integer_ends(recipe)
        case "q4pair":
            pass
        case _:
            floats, top = _chunks(recipe, tensor.count), min(high, 2**62)
            rounded = np.floor if recipe["kind"] == "linearMod" else np.rint
            return lambda start, stop: np.clip(rounded(floats(start, stop), dtype=float), low, top)
    return lambda start, stop: _stream(recipe, start).integers(low, high, stop - start, endpoint=True)


def _chunks(recipe: Recipe, count: int) -> Chunks:
    def number(key: str) -> float:
        return float(recipe[key])

    stream = partial(_stream, recipe)

    def indices(start: int, stop: int) -> Array:
        return np.arange(start, stop, dtype=np.float64)

    def scaled(values: Array) -> Array:
        values *= number("scale")
        values += number("offset")
        return values

    def waves(start: int, stop: int) -> Array:
        i = indices(start, stop)
        return scaled((np.sin(i * number("sinStep")) + np.cos(i * number("cosStep"))) / 2)

    match recipe["kind"]:
        case "normal":
            return lambda start, stop: scaled(stream(start).standard_normal(stop - start, np.float32))
        case "uniform":
            return lambda start, stop: scaled(stream(start).random(stop - start, np.float32))
        case "randint":
            span = number("max") - number("min")
            return lambda start, stop: np.floor(stream(start).random(stop - start) * span) + number("min")
        case "linearMod":
            return lambda start, stop: (
                (indices(start, stop) * number("step") + number("offset")) % number("mod")
            )
        case "linspace":
            step = (number("end") - number("start")) / max(count - 1, 1)
            return lambda start, stop: indices(start, stop) * step + number("start")
        case "fillFloat32":
            return waves
        case "constant":
            return lambda start, stop: np.array(number("value"))
        case "values" | "cycle":
            values = np.array([float(value) for value in recipe["values"]])
            return lambda start, stop: values[np.arange(start, stop) % values.size]
    raise Unsupported(f"data of kind {recipe['kind']!r} cannot be generated")
