"""What a request may say, with its bounds."""

import json
import math
import re
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, Field

from tuner import paths
from tuner.api import Tuner
from tuner.errors import UsageError
from tuner.kernel.catalog import MAX_ELEMENTS
from tuner.model.adapter import Profile, engine_named
from tuner.model.case import Shape
from tuner.model.timed import parse_sizes
from tuner.web.paging import Window
from tuner.web.reader import Reader

DEFAULT_LIMIT, MAX_LIMIT = 100, 500
MAX_TEXT, MAX_ATTRS_TEXT = 300, 1000
MAX_SHAPES, MAX_RANK, MAX_DIMS = 8, 12, 16
# A user's kernel may find its output's shape by running its NumPy reference.
MAX_ELEMENTS_OWN_KERNEL = 2**24


async def _tuner(request: Request) -> Reader:
    tuner: Reader = request.app.state.tuner
    return tuner


Offset = Annotated[int, Query(ge=0, le=10**9, description="How many items to skip.")]


async def _window(
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT, offset: Offset = 0
) -> Window:
    return Window(limit, offset)


def _text(description: str) -> Any:
    return Query(max_length=MAX_TEXT, description=description)


def _shape(text: str) -> str:
    """A `pattern` would show in the error message, and `/docs` would make random digits from it."""
    if not re.fullmatch(rf"([0-9]{{1,10}}(, ?[0-9]{{1,10}}){{0,{MAX_RANK - 1}}})?", text):
        raise ValueError(f"give at most {MAX_RANK} whole numbers with commas between, such as 3,1000,1000")
    return text


_STRIPPED = AfterValidator(str.strip)
Served = Annotated[Reader, Depends(_tuner)]
Paged = Annotated[Window, Depends(_window)]
Adapter = Annotated[str, _text("Part of the adapter's name or of its vendor's, such as NVIDIA."), _STRIPPED]
Engine = Annotated[
    str,
    _text("Only results of wgpu, dawn, chrome, firefox or safari."),
    AfterValidator(lambda text: text.strip() and engine_named(text)),
]
Op = Annotated[str, _text("An op's name, as `tuner cases` lists it."), _STRIPPED]
Case = Annotated[str, _text("A case's name, or Op/name."), _STRIPPED]
Model = Annotated[str, _text("An imported model's name."), _STRIPPED]
Dtype = Annotated[str, _text("With `shape`: a dtype such as float16 or int32. The default is float32.")]
Limits = Annotated[Profile, Query(description="WebGPU's default compute limits, or the adapter's own.")]
Shapes = Annotated[
    list[Annotated[str, AfterValidator(_shape), Field(examples=["3,1000,1000"])]] | None,
    Query(
        max_length=MAX_SHAPES, description="With `op`: an input's shape, such as 3,1000,1000, once for each."
    ),
]
Dims = Annotated[
    list[Annotated[str, Field(max_length=MAX_TEXT, examples=["T=15"])]] | None,
    Query(max_length=MAX_DIMS, description="A size within a range, such as T=15, once for each."),
]
Attrs = Annotated[
    str, Query(max_length=MAX_ATTRS_TEXT, description="With `shape`: the op's attributes as a JSON object.")
]


def shapes_of(tuner: Tuner, op: str, texts: list[str]) -> list[Shape]:
    if not op:
        raise UsageError("a shape needs an op")
    shapes = [tuple(int(size) for size in text.split(",") if size) for text in texts]
    built_in = tuner.catalog.find(op).folder.parent == paths.KERNELS
    # Inputs may broadcast against each other, so the largest size of each axis counts.
    axes = [[1] * (MAX_RANK - len(shape)) + [max(1, size) for size in shape] for shape in shapes]
    counts = map(math.prod, axes if built_in else [map(max, zip(*axes, strict=True))])
    if max(counts) > (limit := MAX_ELEMENTS if built_in else MAX_ELEMENTS_OWN_KERNEL):
        raise UsageError(f"the shapes are too large: the limit for {op} is {limit:,} elements")
    return shapes


def sizes_of(texts: list[str] | None) -> dict[str, int]:
    """One text may also hold several, as a page's form sends them."""
    return parse_sizes([part for text in texts or () for part in text.split(",") if part.strip()])


def attrs_of(text: str) -> dict[str, Any]:
    try:
        attrs = json.loads(text or "{}")
        json.dumps(attrs, allow_nan=False)
    except (ValueError, RecursionError):
        attrs = None
    if not isinstance(attrs, dict):
        raise UsageError('attrs must be a JSON object, such as {"axes": [0]}')
    return attrs
