"""A spec file as strict JSON: reading it within limits, and naming a place in it."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.errors import UsageError

MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 32

Location = Sequence[str | int]


def json_number(value: float) -> int | float | str:
    """One spelling for each number, so that content ids agree: 1.0 is 1, and NaN is "NaN"."""
    if not math.isfinite(value):
        return json.dumps(value)
    negative_zero = value == 0 and math.copysign(1, value) < 0
    return int(value) if value == int(value) and abs(value) <= 2**63 and not negative_zero else value


@dataclass(frozen=True)
class _RepeatedKey:
    """Stands in for an object that repeats a key, until its place in the file is known."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _RepeatedKey:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    return _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])


@dataclass(frozen=True)
class Document:
    path: Path
    content: Any

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                raw = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        if len(raw) > MAX_FILE_BYTES:
            raise UsageError(f"{path}: a spec file may be at most {MAX_FILE_BYTES >> 20} MiB")
        try:
            content = json.loads(
                raw,
                object_pairs_hook=_object,
                parse_float=lambda text: json_number(float(text)),
                parse_constant=str,
            )
        except RecursionError:
            raise UsageError(f"{path}: nested more than {MAX_NESTING} levels deep") from None
        except UnicodeDecodeError as error:
            raise UsageError(f"{path}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
        except json.JSONDecodeError as error:
            found = repr(error.doc[error.pos : error.pos + 20]) if error.doc[error.pos :] else "the end"
            place = f"line {error.lineno}, column {error.colno}"
            raise UsageError(f"{path}: not valid JSON at {place}: {error.msg}, found {found}") from None
        except ValueError:
            raise UsageError(f"{path}: a number has too many digits") from None
        document = cls(path, content)
        document._check(content, ())
        return document

    def _check(self, value: Any, location: tuple[str | int, ...]) -> None:
        if isinstance(value, _RepeatedKey):
            raise self.error(location, f"the key {value.key!r} appears more than once")
        if not isinstance(value, dict | list):
            return
        if len(location) >= MAX_NESTING:
            raise self.error(location[:4], f"nested more than {MAX_NESTING} levels deep")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list | _RepeatedKey):
                self._check(item, (*location, key))

    def describe(self, location: Location, cause: str) -> str:
        """`Clip.json: case 'big': inputs.x.shape[0]: cause`."""
        parts = [str(self.path)]
        if len(location) > 1 and location[0] == "cases" and isinstance(location[1], int):
            case = self.content["cases"][location[1]]
            name = case.get("name") if isinstance(case, dict) else None
            parts.append(f"case {name[:200]!r}" if isinstance(name, str) else f"case {location[1] + 1}")
            location = location[2:]
        if location:
            steps = (f"[{step}]" if isinstance(step, int) else f".{ascii(step)[1:-1]}" for step in location)
            parts.append("".join(steps).removeprefix("."))
        return ": ".join([*parts, cause])

    def error(self, location: Location, cause: str) -> UsageError:
        return UsageError(self.describe(location, cause))
