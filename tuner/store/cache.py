"""Answers that hold until the database or a kernel's files change."""

import threading
import time
from collections.abc import Callable, Hashable, Sized
from typing import Any, TypeVar

from tuner.kernel.source import Files, read_files
from tuner.store.database import Database
from tuner.store.records import Winner

T = TypeVar("T")
# How long a kernel folder's files are trusted before they are read again.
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
        self._folders: dict[str, Files | None] = {}
        self._folders_at = time.monotonic()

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
        if self._files_changed() or revision != self._revision or self._weight > MAX_WEIGHT:
            self._answers, self._revision, self._weight = {}, revision, 0

    def kernel_changed(self, winner: Winner) -> bool:
        """Where this machine lacks the kernel's folder, nothing shows that it changed."""
        files = self._files(winner.kernel_location)
        if files is None or files.id == winner.kernel_files:
            return False
        return files.source.whole != winner.kernel_source

    def _files(self, location: str) -> Files | None:
        folders = self._folders
        if location not in folders:
            folders[location] = read_files(location)
        return folders[location]

    def _files_changed(self) -> bool:
        if time.monotonic() - self._folders_at < SOURCE_CACHE_S:
            return False
        before, self._folders_at = dict(self._folders), time.monotonic()
        if all(files == read_files(location) for location, files in before.items()):
            return False
        self._folders = {}
        return True
