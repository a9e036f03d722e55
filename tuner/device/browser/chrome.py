"""This machine's Chrome or Chromium, headless, on a page from a server of the tuner's own."""

from __future__ import annotations

import os
import queue
import secrets
import shlex
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.device.child import Child
from tuner.device.programs import find_chrome
from tuner.device.protocol import START_TIMEOUT_S, Command, DeviceFault, Disconnected, Reply
from tuner.device.waiting import next_within

if TYPE_CHECKING:
    from starlette.websockets import WebSocket

    from tuner.device.browser.link import Link
    from tuner.device.browser.server import Server

_FILES = {
    "index.html": '<!doctype html><title>tuner</title><script type="module" src="page.js"></script>',
    # With its last page closed the browser ends, even if the tuner was killed.
    "page.js": 'import { serve } from "./browser.js";\n'
    'await serve(location.href.replace(/^http/, "ws") + "link");\nwindow.close();',
}
# None of these bears on WebGPU.
_QUIET = ("--headless", "--no-first-run", "--disable-background-networking", "--no-proxy-server")
_KEYCHAIN = ("--use-mock-keychain", "--password-store=basic")
_ON_LINUX = (
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--disable-vulkan-surface",
    "--ignore-gpu-blocklist",
)
# For a machine without a GPU. Chrome offers its software adapter only with the first.
_SOFTWARE = ("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")


def _gpu_flags() -> Sequence[str]:
    """Empty on Linux without a GPU, where these flags keep Chrome from ever drawing a page."""
    if sys.platform != "linux":
        return ["--enable-gpu"]
    has_gpu = any(next(Path("/dev").glob(name), None) for name in ("dri/renderD*", "nvidiactl", "dxg"))
    return ["--enable-gpu", *_ON_LINUX] if has_gpu else []


def _remove(profile: tempfile.TemporaryDirectory[str]) -> None:
    """With the folder in which Chrome keeps its socket, outside the profile."""
    with suppress(OSError):
        own = Path(profile.name, "SingletonSocket").readlink().parent
        for name in ("SingletonSocket", "SingletonCookie"):
            (own / name).unlink()
        own.rmdir()
    profile.cleanup()


def open_page(program: str, address: str, flags: Sequence[str] | None = None) -> Child:
    """Starts a headless browser with a new profile. Without `flags`, it gets those for this machine."""
    profile = tempfile.TemporaryDirectory(prefix="tuner-chrome-", ignore_cleanup_errors=True)
    # Chrome refuses to start as root with its sandbox. It only ever sees the tuner's own page.
    as_root = ["--no-sandbox"] if sys.platform == "linux" and os.geteuid() == 0 else []
    own = shlex.split(os.environ.get("TUNER_CHROME_FLAGS", ""))
    # Through a file of this user's, since any user can read a command line.
    start = Path(profile.name, "start.html")
    start.write_text(f'<script>location.replace("{address}")</script>', "utf-8")
    options = [f"--user-data-dir={profile.name}", *as_root, *(flags or _gpu_flags() or _SOFTWARE), *own]
    arguments = [program, *_QUIET, *_KEYCHAIN, *options, start.as_uri()]
    return Child(arguments, "the browser", after=partial(_remove, profile))


class Chrome:
    """If the browser finds no GPU, it is started again with its software adapter."""

    def __init__(self) -> None:
        self._program, self._token = find_chrome(), secrets.token_urlsafe(24)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links: queue.SimpleQueue[Link] = queue.SimpleQueue()
        self._server: Server | None = None
        self._link: Link | None = None
        self._lock, self._closed = threading.Lock(), False
        self._launch()

    def _launch(self, flags: Sequence[str] | None = None) -> None:
        address = f"http://127.0.0.1:{self._listener.getsockname()[1]}/{self._token}/"
        self._browser = open_page(self._program, address, flags)

    async def _accept(self, connection: WebSocket) -> None:
        from tuner.device.browser.link import Link

        await connection.receive_text()
        self._links.put(link := Link(connection))
        await link.run()

    def _connected(self) -> Link:
        def look() -> bool:
            if self._browser.has_ended():
                raise self._browser.crash()
            return False

        if (link := next_within(self._links, START_TIMEOUT_S, look)) is None:
            raise DeviceFault("timeout", f"{self._program} did not open the tuner's page")
        return link

    def _ready(self) -> Link:
        if self._link is None:
            # Only now, since these imports take as long as the browser does to start.
            from tuner.device.browser.server import Server, engine_app

            with self._lock:
                if not self._closed:
                    self._server = Server(engine_app(self._token, _FILES, self._accept), self._listener)
            self._link = self._connected()
            self._link.send([{"do": "adapters", "opengl": False}])
            if not self.receive(START_TIMEOUT_S)[0]["results"][0]:
                with self._lock:
                    self._browser.close()
                    if not self._closed:
                        self._launch(_SOFTWARE)
                self._link = self._connected()
        return self._link

    def send(self, commands: Sequence[Command], payload: Sequence[memoryview] = ()) -> None:
        self._ready().send(commands, payload)

    def receive(self, timeout_s: float) -> tuple[Reply, memoryview]:
        try:
            return self._ready().receive(timeout_s)
        except Disconnected as cause:
            self.close()
            raise DeviceFault("crashed", f"the browser's page ended: {cause}") from None
        except DeviceFault:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._browser.close()
            if self._server:
                self._server.close()
            else:
                self._listener.close()
