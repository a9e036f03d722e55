"""Plain text and JSON. Rich's tables take a second for a few thousand rows, which `best` can have."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

# Names and messages come from specs, drivers and compilers, and must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(text: str) -> None:
    print(_CONTROL.sub("?", text), flush=True)


def say(text: str) -> None:
    """Progress and notices go to standard error."""
    print(_CONTROL.sub("?", text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    """A list gets one item a line."""
    if isinstance(value, list) and value:
        print("[\n" + ",\n".join(map(json.dumps, value)) + "\n]")
    else:
        print(json.dumps(value))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns without any content are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    form = "  ".join(f"{{:{max(map(len, column))}}}" for column in columns)
    show("\n".join(form.format(*row).rstrip() for row in zip(*columns, strict=True)))
