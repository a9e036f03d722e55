"""How long a user waits, from process start to exit: beside Kernel Tuner, and for all the core cases."""

import argparse
import statistics
import tempfile
import threading
import time
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import TRIO, Finished, seconds, timed
from benchmarks.record import Results
from tuner import Tuner

FIRST = "clip-f16-8m"
Line = tuple[object, ...]
_numbers = count()


def study(folder: Path, *arguments: object, cold: bool = False) -> Finished:
    return timed("tuner", "study", *arguments, "--json", "--db", folder / f"{next(_numbers)}.db", cold=cold)


def _first_study(folder: Path) -> Line:
    """The memory is the peak of the sum over both processes."""
    peak_bytes, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            try:
                peak_bytes.append(
                    sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))
                )
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    time_s = statistics.median(study(folder, FIRST, cold=True).seconds for _ in range(3))
    done.set()
    return f"`tuner study {FIRST}`", seconds(time_s), f"{max(peak_bytes) // 10**6} MB of memory at the peak"


def _all_of(folder: Path, spec: str) -> Line:
    done = study(folder, "--all", "--spec", spec, cold=True)
    detail = f"{len(done.json)} cases, {sum(row['new_trials'] for row in done.json):,} trials"
    return f"`tuner study --all --spec {spec}`", seconds(done.seconds), detail


def _running(folder: Path, size: int) -> Line:
    x = np.linspace(-5, 5, size, dtype=np.float32)
    np.save(folder / "x.npy", x)
    files = ("--input", f"x={folder / 'x.npy'}", "--output", f"y={folder / 'y.npy'}")
    with Tuner(folder / "run.db") as tuner:
        tuner.run("Tanh", {"x": x})
        start = time.perf_counter()
        tuner.run("Tanh", {"x": x})
        detail = f"a repeated `Tuner.run` takes {(time.perf_counter() - start) * 1e3:.0f} ms"
    done = timed("tuner", "run", "Tanh", *files, "--db", folder / "run.db")
    return f"`tuner run Tanh` on {size:,} elements", seconds(done.seconds), detail


def _beside_kernel_tuner(folder: Path, case: str) -> Line:
    """Both run with the shader cache as our first, untimed run leaves it."""
    space = TRIO.get(case, [])
    ours = sorted([study(folder, case, *space) for _ in range(4)][1:], key=lambda run: run.seconds)[1]
    verified, bare = (
        timed("benchmarks.kernel_tuner_peer", case, *space, *flag) for flag in (["--verify"], [])
    )
    assert verified.json["trials"] == ours.json[0]["trials"], "the spaces differ"
    sooner = verified.seconds / ours.seconds
    return (
        f"`{case}`",
        verified.json["trials"],
        seconds(ours.seconds),
        seconds(verified.seconds),
        f"{sooner:.{0 if sooner >= 10 else 1}f}x",
        seconds(bare.seconds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("commands", "peer"))
    parser.add_argument("--spec", default="specs/core", help="the cases that one command tunes")
    parser.add_argument("--cases", nargs="+", default=list(TRIO), help="core cases, for Kernel Tuner")
    results = Results(parser, "benchmarks.wait")
    options = results.options
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only != "peer":
            lines = [_first_study(folder), _all_of(folder, options.spec)]
            lines += [_running(folder, size) for size in (1000, 30_000_001)]
            results.add("wait-commands", ("command", "time", "detail"), lines)
        if options.only != "commands":
            if find_spec("kernel_tuner") is None:
                raise SystemExit("Kernel Tuner is not installed: pip install -e '.[peers]'")
            peer = "Kernel Tuner, verifying", "sooner by", "Kernel Tuner, not verifying"
            lines = [_beside_kernel_tuner(folder, case) for case in options.cases]
            results.add("wait-peer", ("case", "configs", "tuner", *peer), lines)


if __name__ == "__main__":
    main()
