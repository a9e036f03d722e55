"""Answers that hold until the database or a kernel's files change."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

from tuner.store.database import Database
from tuner.store.kernels import Kernels

T = TypeVar("T")
# The cache starts again past this weight: about one for each kB that it holds.
MAX_WEIGHT = 100_000


def _weight(answer: object) -> int:
    rows = len(answer) if isinstance(answer, Sized) else 0
    return 10 + (rows // 1000 if isinstance(answer, bytes) else rows)


class Cache:
    def __init__(self, database: Database, kernels: Kernels) -> None:
        self._database, self._kernels = database, kernels
        self._stamp: str | None = None
        self._answers: dict[Hashable, Any] = {}
        self._weight = 0
        self._thread = threading.local()

    def get(self, key: Hashable, answer: Callable[[], T]) -> T:
        """The answers that `answer` itself asks for do not ask the database for its revision again."""
        if not getattr(self._thread, "steady", False):
            with self.steady():
                return self.get(key, answer)
        answers = self._answers
        if key not in answers:
            answers[key] = answer()
            self._weight += _weight(answers[key])
        found: T = answers[key]
        return found

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Asks the database for its revision once, for all that this thread gets meanwhile."""
        outer = getattr(self._thread, "steady", False)
        if not outer:
            self.catch_up()
        self._thread.steady = True
        try:
            yield
        finally:
            self._thread.steady = outer

    def catch_up(self, *, files_too: bool = False) -> None:
        """Follows a read of rows too, so that the next snapshot knows all that they refer to."""
        stamp = self._database.stamp()
        if self._kernels.look_again(now=files_too) or stamp != self._stamp or self._weight > MAX_WEIGHT:
            self._answers, self._stamp, self._weight = {}, stamp, 0
