"""Answers of kernels that need no database, and so outlive its changes.

A built-in kernel is loaded once and reads no other file, so its answers are kept, by all that they depend on.
A user's kernel may read a file that has changed since, and is asked each time.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from tuner.kernel.loading import LoadedKernel

T = TypeVar("T")


class Kept(Generic[T]):
    """Past `limit` answers, it forgets the one that was used longest ago."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.answers: OrderedDict[tuple[LoadedKernel, bytes], T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, loaded: LoadedKernel, question: object, answer: Callable[[], T]) -> T:
        """`question` is plain data. It counts as it is written, since a Plan keeps the order of tensors."""
        if not loaded.watch.files.built_in:
            return answer()
        key = loaded, hashlib.sha256(ascii(question).encode()).digest()
        with self._lock:
            if key in self.answers:
                self.answers.move_to_end(key)
                return self.answers[key]
        found = answer()
        with self._lock:
            self.answers[key] = found
            if len(self.answers) > self.limit:
                self.answers.popitem(last=False)
        return found
