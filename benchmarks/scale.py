"""Look-ups, pages and the API at 1,000,000 trials, on SQLite and PostgreSQL: python -m benchmarks.scale"""

import argparse
import os
import shlex
import statistics
import sys
import tempfile
import timeit
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import scale_http
from benchmarks.common import timed
from benchmarks.record import Results
from benchmarks.scale_data import Size, copy_to_postgres, kept, postgres_server
from benchmarks.scale_http import Rows
from tuner import Tuner

ONE_ADAPTER = "NVIDIA Model 00"
BUNDLES = {"one adapter": ONE_ADAPTER, "all adapters": ""}
# Of a bundle's measurements that each need a new process.
MAX_STARTS = 3
# By table: the heading of its first column, and the columns that each database has.
TABLES = {
    "scale-lookups": ("look-up", [""]),
    "scale-requests": ("request", ["uncached", "worst", "cached"]),
    "scale-bundles": ("bundle", ["", "worst"]),
    "scale-load": ("`best` under load", [""]),
}


def time_command(small: str, large: str, pairs: int) -> Rows:
    """In alternating pairs, so that other load falls on both alike."""
    vendor, rows = ["--adapter", "NVIDIA"], Rows()
    for options in (vendor, [*vendor, "--json"], ["--adapter", ONE_ADAPTER]):
        best = partial(timed, "tuner", "best", *options, "--db")
        times_s = [(best(small).seconds, best(large).seconds) for _ in range(pairs)]
        low, ratio, high = statistics.quantiles([b / a for a, b in times_s], n=4)
        large_ms = statistics.median(b for _, b in times_s) * 1e3
        rows[f"`tuner best {shlex.join(options)}`"] = [
            f"{large_ms:.0f} ms, {ratio:.2f}x ({low:.2f} to {high:.2f})"
        ]
    return rows


def time_lookups(tuner: Tuner) -> Rows:
    case, rows = tuner.query().snapshot().of_op("Clip")[0].label, Rows()
    for name, call in {
        "a vendor": partial(tuner.best, adapter="NVIDIA"),
        "a case": partial(tuner.best, case, adapter="NVIDIA"),
        "a new shape": partial(tuner.best, op="Clip", shape=(3, 1000, 1000), adapter="NVIDIA"),
    }.items():
        call()
        mean_ms = statistics.mean(timeit.repeat(call, number=1, repeat=5000)) * 1e3
        rows[f"a repeated `Tuner.best` for {name}"] = [f"{mean_ms:.2f} ms"]
    return rows


def _export_s(db: str, adapter: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        return timed("tuner", "export", "--db", db, "--out", out, "--adapter", adapter).seconds


def time_bundles(db: str, tuner: Tuner, repeats: int) -> Rows:
    times_s, starts = {}, min(repeats, MAX_STARTS)
    for name, adapter in BUNDLES.items():
        first_s, later_s = scale_http.time_bundle(db, tuner.query(), adapter, starts, repeats)
        times_s[f"{name}, uncached"] = later_s
        times_s[f"{name}, the first of a new server"] = first_s
        times_s[f"{name}, by `tuner export`"] = [_export_s(db, adapter) for _ in range(starts)]
    return {name: [f"{statistics.median(own):.2f} s", f"{max(own):.2f} s"] for name, own in times_s.items()}


def measure(small: str, large: str, repeats: int) -> Iterator[Rows]:
    """In the order of `TABLES`."""
    with Tuner(large) as tuner:
        query = tuner.query()
        yield time_command(small, large, 3 * repeats) | time_lookups(tuner)
        with scale_http.serving(large) as port:
            yield scale_http.time_requests(port, query, repeats)
            yield time_bundles(large, tuner, repeats)
            yield scale_http.load(port, query)


def tables_of(database: str, small: str, large: str, repeats: int) -> dict[str, Rows]:
    found = {}
    for name, rows in zip(TABLES, measure(small, large, repeats), strict=True):
        print(f"{name} on {database}: done, at a load average of {os.getloadavg()[0]:.1f}", file=sys.stderr)
        found[name] = rows
    return found


def report(results: Results, by_database: Mapping[str, Mapping[str, Rows]]) -> None:
    for name, (first, columns) in TABLES.items():
        header = [first, *(f"{database} {column}".strip() for database in by_database for column in columns)]
        parts = [found[name] for found in by_database.values()]
        results.add(
            name, header, [[row, *(cell for part in parts for cell in part[row])] for row in parts[0]]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps the SQLite files (2.3 GB) between runs"
    )
    parser.add_argument("--repeats", type=int, default=7)
    results = Results(parser, "benchmarks.scale", on_gpu=False)
    repeats = results.options.repeats
    with ExitStack() as cleanup:
        folder = results.options.cache or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        files = kept(folder / "small.db", Size(cases=1, adapters=1)), kept(folder / "large.db", Size())
        small, large = map(str, files)
        found = {"SQLite": tables_of("SQLite", small, large, repeats)}

        server = cleanup.enter_context(postgres_server())
        small, large = urls = [server.new_database() for _ in files]
        for path, url in zip(files, urls, strict=True):
            copy_to_postgres(path, url)
        with Tuner(large) as tuner:
            tuner.upgrade()
            tuner.enqueue()
        found["PostgreSQL"] = tables_of("PostgreSQL", small, large, repeats)
    report(results, found)


if __name__ == "__main__":
    main()
