"""Drives the page of examples/browser in headless Chromium."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.chromium import WEBGPU, launched
from tests.export.support import ROOT
from tuner.measure.verify.answers import answer
from tuner.measure.verify.buffers import contents_of
from tuner.measure.verify.default_config import stand_in_for
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.oracle import arranged
from tuner.spec.data import generate_inputs

# Makes the device report what Chrome does on lavapipe, so that the page runs the tuned Plans.
AS_LAVAPIPE = """
const value = {vendor: "mesa", architecture: "software"};
Object.defineProperty(GPUDevice.prototype, "adapterInfo", {value});
"""
DOWNLOADS = """(links) => Promise.all(links.map(async (link) => {
    const bytes = new Uint8Array(await (await fetch(link.href)).arrayBuffer());
    return [link.download, Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")];
}))"""


def copy_page(folder):
    skipped = shutil.ignore_patterns("bundle")
    return shutil.copytree(ROOT / "examples" / "browser", folder, ignore=skipped, dirs_exist_ok=True)


@contextmanager
def browser_at(folder):
    """Gives Chromium, and the address at which the folder is served."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, launched(*WEBGPU) as browser:
        yield browser, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextmanager
def pages_of(folder):
    """Gives a function that opens the page, after a script of the test's own."""
    with browser_at(folder) as (browser, address):

        def open_page(init_script=""):
            page = browser.new_page(viewport={"width": 400, "height": 300})
            page.set_default_timeout(120_000)
            page.add_init_script(init_script)
            page.goto(address)
            page.wait_for_selector("button:enabled, #error:not(:empty)")
            assert not page.text_content("#error")
            return page

        yield open_page


def press_run(page, label, inputs):
    if page.input_value("#case") != label:
        page.select_option("#case", label)
    for name, data in inputs.items():
        file = {"name": f"{name}.bin", "mimeType": "application/octet-stream", "buffer": bytes(data)}
        page.set_input_files(f"[name=input-{name}]", file)
    page.press("button", "Enter")
    page.wait_for_selector("pre:not(:empty)")
    return page.text_content("#result"), page.text_content("#error")


def check_against_the_reference(page, tuner, entry, device=None):
    """Gives what the page says about the Plan. A kernel without a reference needs `device`."""
    loaded, case = tuner.catalog.ops[entry.op], entry.case
    if case.range:
        page.select_option("#case", entry.label)
        for name, size in case.range.sizes.items():
            page.fill(f"[name=size-{name}]", str(size))
    inputs = arranged(loaded, case, generate_inputs(case))
    result, error = press_run(page, entry.label, contents_of(case, inputs).inputs)
    assert not error, error
    files = page.eval_on_selector_all("#downloads a", DOWNLOADS)
    outputs = {name.removesuffix(".bin"): bytes.fromhex(digits) for name, digits in files}
    right = answer(loaded, case, "", inputs, stand_in_for(loaded, case, device))
    assert all(output.values.any() for output in right.outputs.values())
    assert not (comparison := check_on_host(outputs, right)).bad_count, (entry.label, comparison, result)
    return result
