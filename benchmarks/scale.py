"""Look-ups, pages and the API at 1,000,000 trials, on SQLite and PostgreSQL: python -m benchmarks.scale"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

from sqlalchemy import func, select

from benchmarks import scale_http
from benchmarks.scale_data import Size, copy_to_postgres, generate
from tuner import Tuner
from tuner.store import schema


def _command_ms(db: str, options: list[str]) -> float:
    command = [sys.executable, "-m", "tuner", "best", "--db", db, *options]
    started_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return (time.perf_counter() - started_s) * 1e3


def time_command(small: str, large: str, pairs: int) -> None:
    """In alternating pairs, so that other load falls on both alike."""
    vendor = ["--adapter", "NVIDIA"]
    for options in (vendor, [*vendor, "--json"], ["--adapter", "NVIDIA Model 00"]):
        times_ms = [(_command_ms(small, options), _command_ms(large, options)) for _ in range(pairs)]
        one_ms, all_ms = map(statistics.median, zip(*times_ms, strict=True))
        low, ratio, high = statistics.quantiles([b / a for a, b in times_ms], n=4)
        print(
            f"tuner best {shlex.join(options)}: {all_ms:.0f} ms against {one_ms:.0f} ms "
            f"with one study: {ratio:.2f}x (quartiles {low:.2f} to {high:.2f})"
        )


def time_lookups(tuner: Tuner) -> None:
    case = tuner.query().snapshot().of_op("Clip")[0].label
    for name, call in {
        "a vendor": partial(tuner.best, adapter="NVIDIA"),
        "a case": partial(tuner.best, case, adapter="NVIDIA"),
        "a new shape": partial(tuner.best, op="Clip", shape=(3, 1000, 1000), adapter="NVIDIA"),
    }.items():
        rows = len(call())
        times_ms = [time_s * 1e3 for time_s in timeit.repeat(call, number=1, repeat=5000)]
        print(
            f"repeated Tuner.best, {name} ({rows} rows): mean {statistics.mean(times_ms):.3f} ms, "
            f"99% {statistics.quantiles(times_ms, n=100)[-1]:.3f} ms"
        )


def measure(name: str, small: str, large: str, repeats: int) -> None:
    with Tuner(large) as tuner:
        query = tuner.query()
        trials = query.database.read(lambda c: c.scalar(select(func.count()).select_from(schema.trials)))
        print(f"\n{name}: {trials:,} trials, {len(query.snapshot().classes)} adapters")
        with scale_http.serving(large) as port:
            for step in (
                partial(time_command, small, large, 3 * repeats),
                partial(time_lookups, tuner),
                partial(scale_http.time_requests, port, query, repeats),
                partial(scale_http.load, port, query),
                partial(scale_http.time_whole_bundle, port),
            ):
                step()
                print(f"(load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the SQLite files (1.8 GB) between runs"
    )
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with ExitStack() as cleanup:
        folder = options.keep or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        files = {folder / "small.db": Size(cases=1, adapters=1), folder / "large.db": Size()}
        for path, size in files.items():
            if not path.exists():
                generate(draft := path.with_suffix(f".{os.getpid()}.db"), size)
                draft.rename(path)
        small, large = map(str, files)
        measure("SQLite", small, large, options.repeats)

        # The tests' own server, whose module has no types.
        server = import_module("tests.postgres").Postgres()
        cleanup.callback(server.remove)
        small, large = urls = [server.new_database() for _ in files]
        for path, url in zip(files, urls, strict=True):
            copy_to_postgres(path, url)
        with Tuner(large) as tuner:
            tuner.upgrade()
            tuner.enqueue()
        measure("PostgreSQL", small, large, options.repeats)


if __name__ == "__main__":
    main()
