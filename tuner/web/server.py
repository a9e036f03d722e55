"""`tuner serve`: opens the database and the port, and runs the application."""

import contextlib
import gc
import ipaddress
import socket
from collections.abc import Callable, Sequence

import uvicorn
from pygments.lexers.wgsl import WgslLexer

from tuner.device.browser.listening import listen
from tuner.web.app import create_app
from tuner.web.pages.overview import CASES
from tuner.web.paging import Window
from tuner.web.reader import Reader
from tuner.web.render import TEMPLATES
from tuner.web.views.overview import Filter, overview


def serve(tuner: Reader, host: str, port: int, names: Sequence[str], notify: Callable[[str], None]) -> None:
    """Runs until interrupted. `names` are further Host headers to answer. Port 0 picks a free one."""
    # A bad database, spec or kernel is reported now, and the first request waits for nothing.
    overview(tuner.query(), Filter(), Window(CASES), Window(1))
    tuner.cases()
    for name in TEMPLATES.list_templates(["html", "css"]):
        TEMPLATES.get_template(name)
    WgslLexer()

    with listen(host, port) as listener:
        # asyncio does this only for its own sockets. Without it a kept connection stalls 40 ms an answer.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        spelled = f"[{address}]" if ":" in address else address
        local = ipaddress.ip_address(address).is_loopback
        # Any web page can point a name of its own at 127.0.0.1, and could then read the answers.
        hosts = ["localhost", spelled, host, *names] if local or names else ["*"]
        app = create_app(tuner, hosts=hosts)
        gc.freeze()
        notify(f"serving {tuner.query().database.name} at http://{spelled}:{port}/")
        if not local:
            notify("there is no login: whoever can reach this port can read the database")
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
