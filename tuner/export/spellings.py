"""Other ways to write a case's attributes: a default spelled out or left out, an axis counted from the end.

Kernels do not declare these, so they are tried. One counts if the kernel makes the very same Plan of it.
"""

import ast
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tuner.errors import TunerError
from tuner.kernel.catalog import Catalog, blamed
from tuner.kernel.source import Source
from tuner.spec.case import Case

MAX_COMBINATIONS = 64
_NONSENSE = 7919


def attr_spellings(catalog: Catalog, case: Case) -> dict[str, list[Any]]:
    """The values of each attribute that has several, None for leaving it out. All combinations hold."""
    loaded = catalog.ops[case.op]
    names = loaded.kernel.attributes or ()

    def plan_id(attrs: Mapping[str, Any]) -> str | None:
        given = {name: value for name, value in attrs.items() if value is not None}
        try:
            with blamed(loaded.folder):
                other = catalog.checked(replace(case, attrs=given))
                return loaded.kernel.plan(other, loaded.kernel.default(other)).id
        except TunerError:
            return None

    if not names or (own := plan_id(case.attrs)) is None:
        return {}
    found = {name: [case.attrs.get(name)] for name in names}
    # An attribute that only the reference reads leaves the Plan alone, whatever it means.
    heeded = [name for name in names if plan_id({**case.attrs, name: _NONSENSE}) != own]
    literals = _literals(loaded.source, *sorted(loaded.folder.glob("*.py")))
    for name in heeded:
        for value in _candidates(case, name, literals):
            wider = found | {name: [*found[name], value]}
            if value in found[name] or math.prod(map(len, wider.values())) > MAX_COMBINATIONS:
                continue
            added = itertools.product(*(found | {name: [value]}).values())
            if all(plan_id(dict(zip(names, values, strict=True))) == own for values in added):
                found = wider
    return {name: values for name, values in found.items() if len(values) > 1}


def _candidates(case: Case, name: str, literals: tuple[object, ...]) -> Iterator[object]:
    yield None
    rank, value = len(next(iter(case.inputs.values())).shape), case.attrs.get(name)
    axes = list(range(rank))
    if value is None or value == []:
        yield from ([], axes, axes[::-1], 0, 1, -1, rank - 1, *literals)
    elif rank and isinstance(value, int):
        yield from (value % rank, value % rank - rank)
    elif rank and isinstance(value, list) and all(isinstance(item, int) for item in value):
        axes = sorted(item % rank for item in value)
        yield from (axes, [axis - rank for axis in axes], [])


@cache
def _literals(source: Source, *files: Path) -> tuple[object, ...]:
    """The numbers and words in a kernel's code, among which are its defaults. `source` keys the cache."""
    values = []
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue
        values += [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    usable = (
        value
        for value in values
        if (isinstance(value, str) and value.isidentifier())
        or (isinstance(value, int | float) and abs(value) < math.inf)
    )
    return tuple({repr(value): value for value in usable}.values())
