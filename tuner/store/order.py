"""Ids of things that happen, in causal order: a row's id is above that of every row its writer could see.

An id is a Lamport counter, then a hash of the row, which orders rows that knew nothing of each other, then a
random end, which keeps equal rows of two databases apart. No clock has a part in it. Release 0.1.0 began its
ids with the time, which is the only order that it recorded, and they all sort before these.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from tuner.store import schema as db

_MARK = "f"
_DIGITS = 13
_LAST = select(
    *(
        select(func.max(table.c.id)).scalar_subquery()
        for table in (db.runs, db.case_names, db.model_names, db.verdicts, db.measurements, db.events)
    )
)
# These hold a clock's reading, or something random.
_NOT_CONTENT = ("id", "at", "run_id", "answers")


def is_counted(row_id: str) -> bool:
    return row_id.startswith(_MARK)


class Ids:
    """The next ids of a database. Make it within `Database.write`, where writers take turns."""

    def __init__(self, connection: Connection) -> None:
        last = max(row_id or "" for row_id in connection.execute(_LAST).one())
        self._count = int(last[1 : 1 + _DIGITS]) if is_counted(last) else 0

    def next(self, row: Mapping[str, Any]) -> str:
        self._count += 1
        content = json.dumps({key: row[key] for key in row if key not in _NOT_CONTENT}, sort_keys=True)
        tie = hashlib.sha256(content.encode()).hexdigest()[:8]
        return f"{_MARK}{self._count:0{_DIGITS}}{tie}{secrets.token_hex(5)}"
