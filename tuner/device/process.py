"""Starts the wgpu engine in a child process, and carries messages to it with a time limit."""

import contextlib
import math
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tuner.device.protocol import Command, DeviceFault, Reply, read_message, write_message

_PIPE_BYTES = 1 << 20
_LOG_TAIL_BYTES = 1500
# On Windows, Ctrl-C interrupts neither the reading of a pipe nor a wait, and is only noticed between them.
WAIT_S = 0.2
_START = "import sys; sys.path[:] = sys.argv[1:]; from tuner.device.wgpu_engine.child import main; main()"

_Replies = queue.SimpleQueue[tuple[Reply, memoryview] | Exception]


def _read(pipe: IO[bytes], replies: _Replies) -> None:
    try:
        with pipe:
            while True:
                replies.put(read_message(pipe))
    except Exception as error:
        replies.put(error)


class Process:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The child must import this very package, however the parent found it.
        self._child = subprocess.Popen(
            [sys.executable, "-c", _START, *filter(None, sys.path), str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # The terminal's signals are the parent's to handle. The child ends when its input closes.
            start_new_session=True,
        )
        assert self._child.stdin is not None and self._child.stdout is not None
        self._requests = self._child.stdin
        if sys.platform == "linux":
            import fcntl

            # Tensors pass several times faster through large pipes. A user's quota may refuse them.
            with contextlib.suppress(PermissionError):
                for pipe in (self._requests, self._child.stdout):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._replies: _Replies = queue.SimpleQueue()
        threading.Thread(target=_read, args=(self._child.stdout, self._replies), daemon=True).start()

    def send(self, commands: Sequence[Command], payload: Sequence[memoryview] = ()) -> None:
        # If the child is dead, `receive` says why. Windows reports that as EINVAL, not as a broken pipe.
        with contextlib.suppress(OSError):
            write_message(self._requests, commands, payload)

    def receive(self, timeout_s: float) -> tuple[Reply, memoryview]:
        reply = self._next_reply(timeout_s)
        if isinstance(reply, Exception):
            raise self._crash() if isinstance(reply, EOFError) else reply
        return reply

    def _next_reply(self, timeout_s: float) -> tuple[Reply, memoryview] | Exception:
        # Counted in waits, so that the time that this process spends suspended is not held against a config.
        waits = math.ceil(timeout_s / WAIT_S)
        for _ in range(waits):
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=timeout_s / waits)
        self.close()
        self._child.wait()
        raise DeviceFault("timeout", f"the device did not answer within {timeout_s:g} s")

    def _crash(self) -> DeviceFault:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=1)
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        self.close()
        status = self._child.wait()
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        # Mesa's window-system code prints these on every start without a desktop.
        tail = "\n".join(line for line in lines if "XDG_RUNTIME_DIR" not in line)
        return DeviceFault("crashed", f"the device process ended ({cause})\n{tail}".strip())

    def close(self) -> None:
        self._child.kill()
        # A driver can take a while to let go of the process, and nothing needs to wait for that.
        threading.Thread(target=self._child.wait, daemon=True).start()
        for stream in (self._requests, self._log):
            with contextlib.suppress(OSError):
                stream.close()
