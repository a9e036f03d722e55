"""One WebSocket to a page, as an engine. The study calls it from its own thread."""

import asyncio
import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

import orjson
from pydantic import ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from tuner.device.browser.rate import Rate
from tuner.device.browser.replies import Asked, BadReply, Strict
from tuner.device.protocol import SIZES, Command, DeviceFault, Disconnected, Reply, framed
from tuner.device.waiting import WAIT_S, next_within

FRAME_BYTES = 1 << 20
# A page tells whether it is hidden, and nothing else unasked.
MAX_NOTES_A_MINUTE = 120
_NOTE_CHARS = 64
# Of one connection. What a hidden tab has timed is timed again, and its study holds memory meanwhile.
MAX_HIDDEN_REPLIES = 100
MAX_HIDDEN_S = 120.0
# A reply's JSON and each of its reads begin a frame, and all others are full.
_SHORT_FRAMES = 2
# WebSocket's codes for an orderly end, a breach and "try later", and ours for "connect again".
DONE, REFUSED, BUSY, RESTART = 1000, 1008, 1013, 4000
# What a closing frame has room for.
_REASON_BYTES = 123


class _Note(Strict):
    hidden: bool


class Link:
    """Made on the server's loop, for a socket that has been accepted. `run` carries it."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._loop = socket, asyncio.get_running_loop()
        self._outbox = asyncio.Queue[Asked | memoryview | str | tuple[int, str]]()
        self._asked = deque[Asked]()
        self._replies = queue.SimpleQueue[tuple[Reply, memoryview] | str]()
        self._received, self._short_frames, self._moved = bytearray(), 0, False
        self._ending = asyncio.Event()
        self._notes, self._hidden_replies = Rate(MAX_NOTES_A_MINUTE), 0
        self.hidden = False
        self.hidden_s = 0.0
        """How long the study has waited for a hidden tab."""
        self.code: int | None = None
        """The code of the side that closed first."""
        self.gone: str | None = None
        """Why it has ended, once it has."""

    def _soon(self, call: Callable[[], object]) -> None:
        # The server may have stopped.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(call)

    def send(self, commands: Sequence[Command], payload: Sequence[memoryview] = ()) -> None:
        asked, parts = Asked.of(commands), framed(commands, payload, deflated=True)
        if sum(part.nbytes for part in parts) <= FRAME_BYTES:
            parts = [memoryview(b"".join(parts))]
        items: list[Asked | memoryview] = [asked, *parts]
        self._soon(lambda: self.gone or list(map(self._outbox.put_nowait, items)))

    def tell(self, content: object) -> None:
        """Sends the page a text frame."""
        text = orjson.dumps(content).decode()
        self._soon(lambda: self._outbox.put_nowait(text))

    def receive(self, timeout_s: float) -> tuple[Reply, memoryview]:
        """Time does not count while the tab is hidden, or while tensors are on their way."""

        looked = time.monotonic()

        def excused() -> bool:
            nonlocal looked
            before, looked = looked, time.monotonic()
            self.hidden_s += min(WAIT_S, looked - before) if self.hidden else 0
            if self.hidden_s > MAX_HIDDEN_S:
                self.close(RESTART, "its tab is hidden")
            return self.hidden

        self._moved = False
        while (reply := next_within(self._replies, timeout_s, excused)) is None:
            if not self._moved:
                self.close()
                raise DeviceFault("timeout", f"the browser did not answer within {timeout_s:g} s")
            self._moved = False
        if isinstance(reply, str):
            self._replies.put(reply)
            raise Disconnected(reply)
        return reply

    def close(self, code: int = RESTART, reason: str = "") -> None:
        """Only the first call counts."""
        self._end(code, reason or "the connection was closed")
        short = reason.encode()[:_REASON_BYTES].decode(errors="ignore")
        self._soon(lambda: self._outbox.put_nowait((code, short)))
        self._soon(self._ending.set)

    def _end(self, code: int | None, cause: str) -> None:
        if self.gone is None:
            self.code, self.gone = code, cause
            self._replies.put(self.gone)

    async def run(self) -> None:
        """Until either side closes."""
        writing, reading = asyncio.create_task(self._write()), asyncio.create_task(self._read())
        ending = asyncio.create_task(self._ending.wait())
        try:
            await asyncio.wait([writing, reading, ending], return_when=asyncio.FIRST_COMPLETED)
            if self._ending.is_set():
                # For the closing frame, which a page that no longer reads would hold up.
                await asyncio.wait([writing], timeout=2)
        finally:
            self._end(None, "the page was closed, or the connection dropped")
            for task in (writing, reading, ending):
                task.cancel()
            # An invitation keeps each device's last link, which must not keep its tensors.
            self._outbox, self._received = asyncio.Queue(), bytearray()

    async def _write(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while not isinstance(part := await self._outbox.get(), tuple):
                if isinstance(part, Asked):
                    # Only now, so that a page that has stopped reading cannot go on answering.
                    self._asked.append(part)
                elif isinstance(part, str):
                    await self._socket.send_text(part)
                else:
                    await self._write_frames(part)
            await self._socket.close(*part)

    async def _write_frames(self, part: memoryview) -> None:
        for start in range(0, part.nbytes, FRAME_BYTES):
            if self.gone is None:
                await self._socket.send_bytes(part[start : start + FRAME_BYTES])  # type: ignore[arg-type]
                self._moved |= part.nbytes >= FRAME_BYTES

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                if message.get("text") is None:
                    self._take(message["bytes"])
                else:
                    self._note(message["text"])
            except BadReply as error:
                self.close(REFUSED, str(error))
                await self._ending.wait()
                return
        if message.get("code") == DONE:
            self._end(DONE, "its visitor pressed Stop")

    def _note(self, text: str) -> None:
        if not self._notes.admits():
            raise BadReply("it sent too many notes")
        if len(text) > _NOTE_CHARS:
            raise BadReply("a note is too long")
        try:
            self.hidden = _Note.model_validate_json(text).hidden
        except ValidationError:
            raise BadReply("a note is malformed") from None

    def _take(self, frame: bytes) -> None:
        """Each reply begins with a frame of its own."""
        if not self._asked or self.gone:
            raise BadReply("it sent a reply that was not asked for")
        asked, received = self._asked[0], self._received
        self._short_frames += len(frame) < FRAME_BYTES
        self._moved |= len(frame) == FRAME_BYTES
        received += frame
        if len(received) < SIZES.size or self._short_frames > _SHORT_FRAMES + asked.kinds.count("read"):
            raise BadReply("a reply comes in too many pieces")
        text_bytes, payload_bytes = SIZES.unpack_from(received)
        asked.admit(text_bytes, payload_bytes)
        start = SIZES.size + text_bytes
        if len(received) > start + payload_bytes:
            raise BadReply("a reply is longer than it says")
        if len(received) == start + payload_bytes:
            reply = asked.read(bytes(received[SIZES.size : start]), payload_bytes)
            self._hidden_replies += "hidden" in reply
            if self._hidden_replies > MAX_HIDDEN_REPLIES:
                raise BadReply("its tab was hidden too often")
            self._asked.popleft()
            self._received, self._short_frames = bytearray(), 0
            self._replies.put((reply, memoryview(received)[start:]))
