"""Answers that hold until the database or a kernel's files change."""

import threading
import time
from collections.abc import Callable, Hashable, Sized
from typing import Any, TypeVar

from tuner.kernel.source import read_source
from tuner.store.database import Database

T = TypeVar("T")
# How long a kernel folder's fingerprint is trusted before its files are read again.
SOURCE_CACHE_S = 1.0
# The cache starts again past this weight: about one for each kB that it holds.
MAX_WEIGHT = 100_000


def _weight(answer: object) -> int:
    rows = len(answer) if isinstance(answer, Sized) else 0
    return 10 + (rows // 1000 if isinstance(answer, bytes) else rows)


class Cache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._revision = -1
        self._answers: dict[Hashable, Any] = {}
        self._weight = 0
        self._thread = threading.local()
        self._sources: dict[str, str | None] = {}
        self._sources_at = time.monotonic()

    def get(self, key: Hashable, answer: Callable[[], T]) -> T:
        """The answers that `answer` itself asks for do not ask the database for its revision again."""
        outer = getattr(self._thread, "answering", False)
        if not outer:
            self.catch_up()
        answers = self._answers
        if key not in answers:
            self._thread.answering = True
            try:
                answers[key] = answer()
            finally:
                self._thread.answering = outer
            self._weight += _weight(answers[key])
        found: T = answers[key]
        return found

    def catch_up(self) -> None:
        """Follows a read of rows too, so that the next snapshot knows all that they refer to."""
        revision = self._database.revision()
        if revision != self._revision or self._kernels_changed() or self._weight > MAX_WEIGHT:
            self._answers, self._revision, self._weight = {}, revision, 0

    def source(self, location: str) -> str | None:
        """A kernel folder's fingerprint, or None where this machine lacks the folder."""
        sources = self._sources
        if location not in sources:
            source = read_source(location)
            sources[location] = source.whole if source else None
        return sources[location]

    def _kernels_changed(self) -> bool:
        if time.monotonic() - self._sources_at < SOURCE_CACHE_S:
            return False
        before, self._sources, self._sources_at = dict(self._sources), {}, time.monotonic()
        return before != {location: self.source(location) for location in before}
