"""The device process: pickled requests on standard input, pickled replies on standard output."""

import os
import pickle
import queue
import signal
import sys
import threading
from collections import deque
from typing import Any


class _Inbox:
    """Reads in a thread of its own, so that the parent's death ends this process even in a GPU hang."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._taken: deque[Any] = deque()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            while True:
                self._queue.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    def ready(self, seconds: float | None) -> bool:
        try:
            self._taken.append(self._taken.pop() if self._taken else self._queue.get(timeout=seconds))
        except queue.Empty:
            return False
        return True

    def take(self) -> Any:
        self.ready(None)
        return self._taken.pop()


def main() -> None:
    # Ctrl-C is the parent's to handle, and Windows sends it to every process of a console.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    # Drivers print to standard output.
    os.dup2(2, 1)

    inbox = _Inbox()

    import wgpu

    from tuner.device.executor import Executor, list_adapters
    from tuner.device.runs import CompileError
    from tuner.errors import TunerError

    executor = None
    while True:
        if executor:
            executor._awake.until(inbox.ready)
        name, arguments = inbox.take()
        reply: object
        try:
            if name == "list":
                reply = list_adapters()
            elif name == "open":
                executor = Executor(*arguments)
                reply = executor.adapter, executor.matches
            else:
                reply = getattr(executor, name)(*arguments)
        except TunerError as error:
            reply = error
        except wgpu.GPUError as error:
            # Validation errors are a Plan's fault, and a compiler's message is the way to tell of them.
            of_plan = name == "probe" and isinstance(error, wgpu.GPUValidationError)
            reply = (CompileError if of_plan else TunerError)(error.message.strip())
        if executor and isinstance(reply, Exception):
            executor.clock.reset()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()
        del arguments, reply


if __name__ == "__main__":
    main()
