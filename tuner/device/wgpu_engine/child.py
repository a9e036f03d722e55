"""The device process: messages on standard input, replies on standard output."""

import os
import queue
import signal
import sys
import threading
from collections import deque

from tuner.device.protocol import Command, framed, read_message, write_message

Message = tuple[list[Command], memoryview]


class _Inbox:
    """Reads in a thread of its own, so that the parent's death ends this process even in a GPU hang."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._taken: deque[Message] = deque()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            while True:
                self._queue.put(read_message(sys.stdin.buffer))
        finally:
            os._exit(0)

    def ready(self, seconds: float | None) -> bool:
        try:
            self._taken.append(self._taken.pop() if self._taken else self._queue.get(timeout=seconds))
        except queue.Empty:
            return False
        return True

    def take(self) -> Message:
        self.ready(None)
        return self._taken.pop()


def main() -> None:
    # Ctrl-C is the parent's to handle, and Windows sends it to every process of a console.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    # Drivers print to standard output.
    os.dup2(2, 1)

    inbox = _Inbox()

    from tuner.device.wgpu_engine.c_types import parse_only_named_typedefs

    parse_only_named_typedefs()

    from tuner.device.wgpu_engine.interpreter import Interpreter

    interpreter = Interpreter()
    while True:
        interpreter.idle_until(inbox.ready)
        write_message(replies, framed(*interpreter.answer(*inbox.take())))
