"""Which fields of a record are stored. Ids hash these forms, so they omit a new field until it is used."""

from collections.abc import Mapping
from typing import Any

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Form:
    """The fields that are `always` written, and those that are left out while they have a given value.

    A new field goes among the latter, with the JSON value that older records mean by lacking it:

    >>> Form("index", "buffer", "access", group=0)
    """

    def __init__(self, *always: str, **absent: Any) -> None:
        self._always, self._absent = always, absent

    def write(self, record: object) -> dict[str, Any]:
        content = {name: _plain(getattr(record, name)) for name in self._always}
        for name, meant in self._absent.items():
            if (value := _plain(getattr(record, name))) != meant:
                content[name] = value
        return content

    def read(self, content: Mapping[str, Any], **converted: Any) -> dict[str, Any]:
        """The record's fields, with those that were left out. `converted` has those that are not JSON."""
        return {**self._absent, **content, **converted}


def _plain(value: Any) -> Any:
    """A tuple or a mapping as JSON gives it back, so that a record has one form before and after storing."""
    if type(value) in _SCALARS:
        return value
    return list(value) if isinstance(value, tuple) else dict(value) if isinstance(value, Mapping) else value
