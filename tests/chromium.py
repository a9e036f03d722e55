"""The browser of the tests: Chromium's headless shell, unless a test needs the browser's own pages.

The shell draws and computes as the whole browser does, and opens a page in a quarter of the time.
"""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

SHELL = "chromium-headless-shell"
WEBGPU = ("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")


@contextmanager
def launched(*flags, program=SHELL):
    path = shutil.which(program)
    assert path, f"the tests need {program}; `make test` installs it"
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=flags)) as browser,
    ):
        yield browser
