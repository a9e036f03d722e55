"""Runs a script in this machine's Chrome, and gives what it reports."""

import queue
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from tuner.device.browser.chrome import open_page
from tuner.device.browser.server import Server
from tuner.device.programs import find_chrome
from tuner.device.waiting import next_within

SILENCE_S = 600
# These give `performance.now` a step of 5 µs, not 100.
_HEADERS = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
_PAGE = """<!doctype html><script type="module">
const report = (message) => fetch("/report", { method: "POST", body: JSON.stringify(message) });
try {
  await (await import("/main.js")).main(await (await fetch("/options")).json(), report);
  report({ done: true });
} catch (error) {
  report({ failed: String(error?.stack ?? error) });
}
</script>"""


def reports(files: Mapping[str, Path], options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """`files` are by their path on the site. That of `main.js` exports `main(options, report)`."""
    app, messages = FastAPI(openapi_url=None), queue.SimpleQueue[dict[str, Any]]()
    app.get("/")(lambda: HTMLResponse(_PAGE, headers=_HEADERS))
    app.get("/options")(lambda: options)

    @app.post("/report")
    async def report(request: Request) -> None:
        messages.put(await request.json())

    @app.get("/{name:path}")
    def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], headers=_HEADERS)

    def look() -> bool:
        if browser.has_ended():
            raise browser.crash()
        return False

    program, listener = find_chrome(), socket.create_server(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    with closing(Server(app, listener)), closing(open_page(program, address)) as browser:
        while "done" not in (message := next_within(messages, SILENCE_S, look) or {"failed": "no answer"}):
            if "failed" in message:
                raise SystemExit(f"the page failed: {message['failed']}")
            yield message


def below(prefix: str, folder: Path, pattern: str = "**/*.*") -> dict[str, Path]:
    return {prefix + path.relative_to(folder).as_posix(): path for path in folder.glob(pattern)}
