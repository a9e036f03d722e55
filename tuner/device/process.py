"""The engines that run in a child process: wgpu, and Dawn under Node.js."""

import contextlib
import math
import queue
import secrets
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tuner.device.child import Child
from tuner.device.programs import find_dawn
from tuner.device.protocol import (
    START_TIMEOUT_S,
    Command,
    DeviceFault,
    Reply,
    framed,
    read_message,
    write_message,
)
from tuner.device.waiting import WAIT_S, next_within

_PIPE_BYTES = 1 << 20
_START = "import sys; sys.path[:] = sys.argv[1:]; from tuner.device.wgpu_engine.child import main; main()"

_Requests = queue.SimpleQueue[Sequence[memoryview] | None]
_Replies = queue.SimpleQueue[tuple[Reply, memoryview] | Exception]


def _read(stream: IO[bytes], replies: _Replies) -> None:
    try:
        with stream:
            while True:
                replies.put(read_message(stream))
    except Exception as error:
        replies.put(error)


def _write(stream: IO[bytes], requests: _Requests) -> None:
    # If the child is dead, `receive` says why. Windows reports that as EINVAL, not as a broken pipe.
    with contextlib.suppress(OSError, ValueError), stream:
        while parts := requests.get():
            write_message(stream, parts)


class _Streams:
    """Carries messages to a child. Threads do the waiting, so that a frozen child meets the time limit."""

    def __init__(self, child: Child, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._child = child
        self._requests: _Requests = queue.SimpleQueue()
        self._replies: _Replies = queue.SimpleQueue()
        threading.Thread(target=_write, args=(requests, self._requests), daemon=True).start()
        threading.Thread(target=_read, args=(replies, self._replies), daemon=True).start()

    def send(self, commands: Sequence[Command], payload: Sequence[memoryview] = ()) -> None:
        self._requests.put(framed(commands, payload))

    def receive(self, timeout_s: float) -> tuple[Reply, memoryview]:
        reply = next_within(self._replies, timeout_s)
        if reply is None:
            self.close()
            self._child.process.wait()
            raise DeviceFault("timeout", f"the engine did not answer within {timeout_s:g} s")
        if isinstance(reply, Exception):
            raise self._child.crash() if isinstance(reply, EOFError | ConnectionError) else reply
        return reply

    def close(self) -> None:
        self._child.close()
        self._requests.put(None)


class Process(_Streams):
    """wgpu-native."""

    def __init__(self) -> None:
        # The child must import this very package, however the parent found it.
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        child = Child([sys.executable, "-c", _START, *paths], piped_output=True)
        requests, replies = child.process.stdin, child.process.stdout
        assert requests is not None and replies is not None
        if sys.platform == "linux":
            import fcntl

            # Tensors pass several times faster through large pipes. A user's quota may refuse them.
            with contextlib.suppress(PermissionError):
                for pipe in (requests, replies):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        super().__init__(child, requests, replies)


class Dawn(_Streams):
    def __init__(self) -> None:
        node, package = find_dawn()
        script, key = Path(__file__).with_name("js") / "dawn.js", secrets.token_bytes(16)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            child = Child([node, str(script), str(package), str(listener.getsockname()[1])])
            assert child.process.stdin is not None
            with contextlib.suppress(OSError), child.process.stdin as stream:
                stream.write(key)
            with _accepted(listener, key, child) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                super().__init__(child, connection.makefile("wb"), connection.makefile("rb"))


def _accepted(listener: socket.socket, key: bytes, child: Child) -> socket.socket:
    """The connection that begins with the key. Any user of this machine can reach the port."""
    listener.settimeout(WAIT_S)
    with contextlib.ExitStack() as ending:
        ending.callback(child.close)
        for _ in range(math.ceil(START_TIMEOUT_S / WAIT_S)):
            if child.has_ended():
                raise child.crash()
            with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
                connection = closing.enter_context(listener.accept()[0])
                connection.settimeout(10)
                if secrets.compare_digest(connection.recv(len(key)), key):
                    connection.settimeout(None)
                    closing.pop_all()
                    ending.pop_all()
                    return connection
    raise DeviceFault("timeout", f"Node.js did not start Dawn within {START_TIMEOUT_S:g} s")
