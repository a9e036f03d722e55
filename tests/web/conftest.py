import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.scale_data import Size, copy_to_postgres, generate
from tests.chromium import launched
from tuner import Tuner
from tuner.kernel.space import Space
from tuner.model.adapter import Adapter, AdapterClass
from tuner.model.case import Entry, Metric, Tensor
from tuner.model.plan import COMPUTE_LIMITS, Capabilities
from tuner.store.recorder import Recorder
from tuner.store.records import Run, Timing, Verdict, Winner

MARKUP = "</title></svg></pre>\"'><img src=x><script>document.title='ran'</script>{{7*7}}"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
# Chromium takes this name to loopback, but treats it as another machine: not as a secure context.
ELSEWHERE = "tuner.test"


@contextmanager
def _serving(db, *options):
    command = [sys.executable, "-m", "tuner", "serve", "--port", "0", "--db", str(db), *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url, line
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                server = SimpleNamespace(url=url[0], get=client.get, client=client, db=db)
                yield server
        finally:
            process.terminate()
            log = line + process.stderr.read()
    server.log = log
    assert "Traceback" not in log, log


@pytest.fixture(scope="session")
def serving():
    """Runs the real command on a free loopback port."""
    return _serving


def _record(tuner, name, shape, adapter, *events, failure=None, source=None):
    """Stores a study of Exp through the recorder. Each event is (kind, limits, time_us)."""
    loaded = tuner.catalog.ops["Exp"]
    case = tuner.catalog.call("Exp", {"x": Tensor(shape, "float32")}, {})
    space = Space(loaded, case, Capabilities())
    recorder = Recorder(tuner.query(create=True).database, Run(adapter, "study"), case, "check")
    recorder.name(Entry(name, case, metrics=(Metric("bandwidth", name, case.size_bytes),)))
    plan = space.plan(space.default)
    if failure:
        plan = replace(plan, passes=(replace(plan.passes[0], wgsl=f"// {failure}\n{failure}"),))
        other = space.default | {"VARIANT": failure}
        recorder.verdict(other, plan, Verdict("compile_error", detail={"message": failure}))
        recorder.verdict(other | {"ITEMS": 2}, plan, Verdict("ok", "hard", 0.0))
        recorder.measurement(other | {"ITEMS": 2}, plan, "screen", Timing(90.0, 89.0, 91.0, [90.0]))
    recorder.verdict(space.default, plan, Verdict("ok", "confirmed", 0.0))
    recorder.measurement(space.default, plan, "screen", Timing(10.0, 9.0, 11.0, [10.0]))
    for kind, limits, time_us in events:
        times = time_us, time_us * 0.99, time_us * 1.01, 8.0, 15.0
        origin = "warm/1", "check", loaded.fingerprint.location, source or loaded.fingerprint.whole
        winner = Winner(space.default, plan.id, *times, [], True, True, 0.0, *origin)
        recorder.event(
            kind, limits, winner, note=f"slower {name}" if kind in ("regressed", "revoked") else None
        )
    recorder.commit()


def _adapter(name, driver="1.0"):
    kind = AdapterClass(0x1002, 0x73BF, name, "Vulkan", "Linux", False)
    return Adapter(kind, driver, "0.33.0", ("timestamp-query",), COMPUTE_LIMITS, {}, f"host of {name}")


@pytest.fixture(scope="session")
def recorder():
    return SimpleNamespace(record=_record, adapter=_adapter, markup=MARKUP)


@pytest.fixture(scope="session")
def fleet_file(tmp_path_factory):
    """Twelve synthetic adapters, and one with every mark and with markup in every text."""
    path = tmp_path_factory.mktemp("web") / "fleet.db"
    generate(path, Size(cases=7, adapters=12, trials=10, nights=4))
    odd = _adapter(f"Odd {MARKUP}", f"old {MARKUP}")
    newer, chosen = replace(odd, driver=f"new {MARKUP}\x1b"), ("chosen", "portable", 10.0)
    with closing(Tuner(path)) as tuner:
        _record(tuner, f"marked {MARKUP}", (1001,), odd, chosen)
        _record(tuner, "old-driver", (1002,), odd, chosen)
        _record(tuner, f"marked {MARKUP}", (1001,), newer, ("regressed", "portable", 13.0), failure=MARKUP)
        _record(tuner, "old-kernel", (1003,), newer, chosen, source="earlier")
        _record(tuner, "withdrawn", (1004,), newer, chosen, ("revoked", "portable", 10.0))
        both = ("regressed", "portable", 12.0), ("chosen", "adapter", 9.0)
        _record(tuner, "two-profiles", (1005,), newer, *both)
    return path


@pytest.fixture(scope="session")
def fleet_url(fleet_file, postgres, tmp_path_factory):
    """The same on PostgreSQL, with a job for each adapter."""
    url, spec = postgres.new_database(), tmp_path_factory.mktemp("spec") / "Exp.json"
    copy_to_postgres(fleet_file, url)
    tensor = {"dtype": "float32", "shape": [64]}
    spec.write_text(
        json.dumps({"cases": [{"name": "queued", "inputs": {"x": tensor}, "outputs": {"y": tensor}}]})
    )
    with Tuner(url, spec=spec) as tuner:
        tuner.upgrade()
        tuner.enqueue()
    return url


@pytest.fixture(scope="session")
def on_sqlite(fleet_file):
    before = fleet_file.read_bytes()
    with _serving(fleet_file, "--allow-host", ELSEWHERE) as server:
        yield server
    assert fleet_file.read_bytes() == before


@pytest.fixture(scope="session")
def on_postgresql(fleet_url):
    with _serving(fleet_url) as server:
        yield server


@pytest.fixture(params=["on_sqlite", "on_postgresql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def browser():
    """Closed before other tests start their own Playwright, of which a thread can run only one."""
    with launched(f"--host-resolver-rules=MAP {ELSEWHERE} 127.0.0.1", "--no-proxy-server") as opened:
        yield opened


@pytest.fixture
def new_page(browser):
    """Takes Playwright's options. A page that reports an error or asks another host fails the test."""
    pages, problems = [], []

    def admit(route):
        if route.request.url.startswith(("http://127.0.0.1:", f"http://{ELSEWHERE}:", "file://")):
            return route.continue_()
        problems.append(route.request.url)
        route.abort()

    def opened(**options):
        pages.append(page := browser.new_page(**options))
        page.route("**/*", admit)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        return page

    yield opened
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture
def page(new_page):
    return new_page()


def assert_only_text(page, markup):
    assert page.locator("body script, img").count() == 0 and page.title() != "ran"
    assert markup in page.inner_text("main")


def pasted(page):
    """What the clipboard holds."""
    field = page.evaluate_handle("document.body.appendChild(document.createElement('textarea'))")
    field.press("ControlOrMeta+V")
    return field.evaluate("field => (field.remove(), field.value)")
