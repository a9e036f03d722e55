"""Ways to read thousands of rows quickly."""

import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import orjson

T = TypeVar("T")
# SQLite allows 32,766 in a statement.
MAX_PARAMETERS = 10_000


def built(kind: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass from all of its fields, several times as fast as by its `__init__`."""
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", fields)
    return record


def parsed(texts: Iterable[str | None]) -> list[Any]:
    """A JSON column that was read as text. One call for all rows is much faster than one for each.

    Call it within `Database.read`, which reports a damaged value.
    """
    array = f"[{','.join([text or 'null' for text in texts])}]"
    try:
        return list(orjson.loads(array))
    except orjson.JSONDecodeError:
        # `json` wrote them, and it also takes NaN and the lone surrogates of a path or a driver's message.
        return list(json.loads(array))


@contextmanager
def collector_paused() -> Iterator[None]:
    """New rows hold no cycles, yet thousands of them would set off a full collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
