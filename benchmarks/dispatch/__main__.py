"""What a dispatch costs through a bundle, beside hand-written WebGPU: in Dawn under Node.js, and Chrome."""

import argparse
import json
import queue
import shutil
import subprocess
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.common import table
from tuner import Tuner
from tuner.device.browser.chrome import open_page
from tuner.device.programs import find_chrome, find_dawn

TIMEOUT_S = 300
# So small that the GPU waits for the host.
ROWS = {"dtype": "float32", "shape": ["T", 64]}
SPEC = {"name": "rows", "dims": {"T": [1, 256]}, "inputs": {"a": ROWS, "b": ROWS}, "outputs": {"c": ROWS}}
IN_NODE = """
import { readFileSync } from "node:fs";
import { measure } from "./measure.js";
// Dawn aborts once this object is collected.
globalThis.dawn = (await import(%s)).create([]);
const found = await measure(dawn, (url) => readFileSync(url, "utf8"), %s);
process.stdout.write(`\\n${JSON.stringify(found)}`, () => process.exit(0));
"""
IN_A_PAGE = """<!doctype html><script type="module">
import { measure } from "./measure.js";
const read = async (url) => (await fetch(url)).text();
const found = await measure(navigator.gpu, read, %s).catch((error) => String(error));
fetch("found", { method: "POST", body: JSON.stringify(found) });
</script>"""


def in_dawn(folder: Path, options: str) -> Any:
    node, package = find_dawn()
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "main.js").write_text(IN_NODE % (json.dumps((package / "index.js").as_uri()), options))
    done = subprocess.run([node, folder / "main.js"], capture_output=True, text=True, timeout=TIMEOUT_S)
    return done.stderr if done.returncode else json.loads(done.stdout.splitlines()[-1])


def in_chrome(folder: Path, options: str) -> Any:
    (folder / "index.html").write_text(IN_A_PAGE % options)
    answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self) -> None:
            answers.put(self.rfile.read(int(self.headers["Content-Length"])))

        def end_headers(self) -> None:
            # Only an isolated page gets a clock that is finer than 100 µs.
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with closing(open_page(find_chrome(), f"http://127.0.0.1:{server.server_port}/")):
            found = json.loads(answers.get(timeout=TIMEOUT_S))
        server.shutdown()
    return found


def main() -> None:
    engines = {"dawn": in_dawn, "chrome": in_chrome}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=engines, default=list(engines))
    parser.add_argument("--dispatches", type=int, default=2000, help="in one submit")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    counts = json.dumps({"dispatches": options.dispatches, "rounds": options.rounds})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "Add.json").write_text(json.dumps({"cases": [SPEC]}))
        with Tuner(folder / "tuner.db", spec=folder / "Add.json") as tuner:
            tuner.export(folder)
        shutil.copy(Path(__file__).with_name("measure.js"), folder)
        for engine in options.engines:
            if isinstance(found := engines[engine](folder, counts), str):
                raise SystemExit(f"{engine} failed: {found}")
            header = f"{engine} on {found['vendor']}", "JavaScript, µs a dispatch", "until the GPU is done"
            table(header, found["rows"])


main()
