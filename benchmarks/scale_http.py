"""`tuner serve` on a large database: each request's time, and `best` under load."""

import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode

from tuner.store.query import Query

Rows = dict[str, list[str]]
"""By its first cell, a row's cells for one database."""
RATE_PER_S, LOAD_S, CLIENTS = 300, 20, 16
WRITE_EVERY_S = 1.0


@contextmanager
def serving(db: str) -> Iterator[int]:
    """The port of a real server on 127.0.0.1."""
    command = [sys.executable, "-m", "tuner", "serve", "--port", "0", "--db", db]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            line = server.stderr.readline()
            if not (found := re.search(r"http://127.0.0.1:(\d+)/", line)):
                raise RuntimeError(line)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield int(found[1])
        finally:
            server.terminate()


def _get(connection: HTTPConnection, path: str) -> int:
    connection.request("GET", path)
    response = connection.getresponse()
    response.read()
    return response.status


def _api(name: str, **parameters: object) -> str:
    return f"/api/{name}?{urlencode(parameters)}"


def _requests(query: Query) -> dict[str, str]:
    snapshot = query.snapshot()
    kind, listing = snapshot.matching("NVIDIA")[0], snapshot.of_op("ReduceLogSumExp")[0]
    case, study = listing.label, f"{listing.case_id}/{kind.id}"
    shape = {"op": listing.op, "shape": "3000,1000", "attrs": '{"axes": [1]}'}
    return {
        "overview": "/",
        "overview, regressed": "/?regressed=1",
        "overview, sorted on one adapter": f"/?sort=floor&by={kind.id}",
        "overview, sorted over all adapters": "/?sort=gain",
        "study page": f"/study/{study}",
        "history page": f"/history/{study}",
        "compare page": f"/compare/{listing.case_id}",
        "fleet page": "/fleet",
        "`health`": "/api/health",
        "`adapters`": "/api/adapters",
        "`best`": _api("best"),
        "`best`, 500 rows from the middle": _api("best", limit=500, offset=5000),
        "`best`, a vendor": _api("best", adapter="NVIDIA"),
        "`best`, a case": _api("best", case=case),
        "`best`, a new shape on one adapter": _api("best", adapter=kind.name, **shape),
        "`best`, a new shape on all adapters": _api("best", **shape),
        "`best`, a new adapter of a known vendor": _api("best", case=case, adapter="GeForce"),
        "`best`, a new vendor": _api("best", case=case, adapter="Adreno"),
        "`trials`": _api("trials", case=case),
        "`trials`, 500 rows from the middle": _api("trials", case=case, limit=500, offset=2550),
        "`history`, 500 rows": _api("history", case=case, limit=500),
    }


def _outdate_caches(query: Query) -> None:
    query.database.write(lambda connection: None)


def _seconds(port: int, path: str) -> float:
    with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        started_s = time.perf_counter()
        if (status := _get(connection, path)) != 200:
            raise RuntimeError(f"{path} gave {status}")
        return time.perf_counter() - started_s


def time_requests(port: int, query: Query, repeats: int) -> Rows:
    """In ms. A write comes before each uncached request. The first also finds the server's code cold."""
    requests = _requests(query)
    uncached_s, cached_s = defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        for name, path in requests.items():
            _outdate_caches(query)
            uncached_s[name].append(_seconds(port, path))
            cached_s[name].append(_seconds(port, path))
    return {
        name: [
            f"{s * 1e3:,.0f}" for s in (statistics.median(own), max(own), statistics.median(cached_s[name]))
        ]
        for name, own in uncached_s.items()
    }


def time_bundle(
    db: str, query: Query, adapter: str, starts: int, repeats: int
) -> tuple[list[float], list[float]]:
    """In seconds: each new server's first request, and the last server's next ones, each after a write."""
    path, first_s, later_s = _api("bundle.zip", adapter=adapter), [], []
    for left in reversed(range(starts)):
        with serving(db) as port:
            first_s.append(_seconds(port, path))
            for _ in range(0 if left else repeats):
                _outdate_caches(query)
                later_s.append(_seconds(port, path))
    return first_s, later_s


def _mix(query: Query, count: int) -> list[str]:
    """Nine in ten ask for a random case and adapter; the rest for a page of winners or a new shape."""
    chance, snapshot = random.Random(0), query.snapshot()
    cases, names = [one.label for one in snapshot.of_op(None)], [k.name for k in snapshot.classes.values()]
    paths = []
    for number in range(count):
        if number % 20 == 0:
            paths.append(_api("best", adapter="NVIDIA"))
        elif number % 20 == 10:
            shape = f"{chance.randrange(1, 5000)},1000"
            paths.append(_api("best", op="Clip", shape=shape, adapter=chance.choice(names)))
        else:
            paths.append(_api("best", case=chance.choice(cases), adapter=chance.choice(names)))
    return paths


def _client(port: int, schedule: Sequence[tuple[float, str]]) -> list[float | None]:
    """Delays count from when a request was due, so that a backlog shows. None is an error."""
    delays_s: list[float | None] = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        for due_s, path in schedule:
            time.sleep(max(0, due_s - time.perf_counter()))
            try:
                good = _get(connection, path) == 200
                delays_s.append(time.perf_counter() - due_s if good else None)
            except (OSError, HTTPException):
                connection.close()
                delays_s.append(None)
    return delays_s


def load(port: int, query: Query) -> Rows:
    """Requests at a fixed rate, while a writer keeps emptying the server's cache as a fleet would."""
    paths, started_s = _mix(query, RATE_PER_S * LOAD_S), time.perf_counter() + 0.1
    schedule = [(started_s + number / RATE_PER_S, path) for number, path in enumerate(paths)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(_client, port, schedule[number::CLIENTS]) for number in range(CLIENTS)]
        while wait(clients, WRITE_EVERY_S).not_done:
            _outdate_caches(query)
    elapsed_s = time.perf_counter() - started_s
    delays_ms = [delay * 1e3 for client in clients for delay in client.result() if delay is not None]
    return {
        "answers a second": [f"{len(delays_ms) / elapsed_s:.0f}"],
        "errors": [str(len(paths) - len(delays_ms))],
        "median delay": [f"{statistics.median(delays_ms):,.1f} ms"],
        "99th percentile": [f"{statistics.quantiles(delays_ms, n=100)[-1]:,.0f} ms"],
    }
