"""Plain text and JSON. Rich's tables take a second for a few thousand rows, which `best` can have."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tuner.model.results import Record

T = TypeVar("T")
# Names and messages come from specs, drivers and compilers, and must not steer the terminal.
# Nor may a visitor's, which could also turn the rest of a line around.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Memory that is used again is much cheaper than fresh pages.
_ITEMS_A_WRITE = 100


def show(text: str) -> None:
    print(_CONTROL.sub("?", text), flush=True)


def say(text: str) -> None:
    """Progress and notices go to standard error."""
    print(_CONTROL.sub("?", text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    """A list gets one item a line."""
    if isinstance(value, list):
        _show_list(value, json.dumps)
    else:
        print(json.dumps(value))


def show_records(records: Iterable[Record]) -> None:
    """As `show_json` of their `to_json`, ten times as fast."""
    import orjson

    def encode(record: Record) -> str:
        # orjson escapes nothing beyond ASCII, and refuses the lone surrogates that an argument can have.
        with suppress(orjson.JSONEncodeError):
            if (text := orjson.dumps(record)).isascii():
                return text.decode()
        return json.dumps(record.to_json())

    _show_list(records, encode)


def _show_list(items: Iterable[T], encode: Callable[[T], str]) -> None:
    started = False
    for part in _parts(map(encode, items)):
        sys.stdout.write((",\n" if started else "[\n") + ",\n".join(part))
        started = True
    print("\n]" if started else "[]")


def _parts(lines: Iterator[str]) -> Iterator[list[str]]:
    while part := list(islice(lines, _ITEMS_A_WRITE)):
        yield part


def _table_lines(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Columns without any content are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    form = "  ".join(f"%-{max(map(len, column))}s" for column in columns)
    return ((form % row).rstrip().replace("\n", " ") for row in zip(*columns, strict=True))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for part in _parts(_table_lines(header, rows)):
        show("\n".join(part))


def indented_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"  {line}" for line in _table_lines(header, rows))
