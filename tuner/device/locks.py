"""Locks among all of a machine's tuners. The system releases one when its holder dies."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

from filelock import BaseFileLock, FileLock, Timeout

from tuner.errors import TunerError, UsageError
from tuner.model.adapter import Adapter

# filelock refuses an endless wait for a lock that this thread took, though that one may only be lent.
_LONGEST_WAIT_S = 1e9


class CardBusy(TunerError):
    """Another tuner had the card until the deadline."""


def machine_lock(name: str) -> BaseFileLock:
    # Not $TMPDIR, which differs between a user's shell and cron. On Windows, /tmp depends on the drive.
    folder = Path("/tmp") if os.name == "posix" and Path("/tmp").is_dir() else Path(tempfile.gettempdir())
    return FileLock(folder / f"tuner-{name}.lock", mode=0o666, thread_local=False)


class CardLock:
    """One turn on a card. Making it waits for the turn, until `deadline` on the monotonic clock."""

    # Longer than it takes to print a result, so that a command keeps the card from case to case.
    LEND_AFTER_S = 0.5
    _held: ClassVar[WeakValueDictionary[str, "CardLock"]] = WeakValueDictionary()

    def __init__(self, adapter: Adapter, notify: Callable[[str], None], deadline: float) -> None:
        kind = adapter.kind
        # Not by class: a card's back ends are one card.
        self._name = f"{kind.id if kind.software else f'{kind.vendor_id}-{kind.device_id}'}-{adapter.card}"
        self._thread: int | None = threading.get_ident()
        if (holder := self._held.get(self._name)) and holder._thread == self._thread:
            raise UsageError(
                f"this thread is in the middle of a study on {kind.name}; let that one end first"
            )
        self._lock = machine_lock(self._name)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            notify(f"waiting for another tuner to finish with {kind.name}")
            wait_s = min(_LONGEST_WAIT_S, max(2 * self.LEND_AFTER_S, deadline - time.monotonic()))
            try:
                self._lock.acquire(timeout=wait_s)
            except Timeout:
                raise CardBusy(
                    f"the budget ran out while another tuner, running or suspended, had {kind.name}"
                ) from None
        self._held[self._name] = self

    @contextmanager
    def unattended(self) -> Iterator[None]:
        """While the holder's thread does other things, among which may be waiting for this very card."""
        self._thread = None
        yield
        self._thread = threading.get_ident()

    def close(self) -> None:
        del self._held[self._name]
        self._lock.release()
