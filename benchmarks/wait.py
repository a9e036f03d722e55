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

from benchmarks.common import CORE, TRIO, Finished, table, timed
from tuner import Tuner

_numbers = count()


def study(folder: Path, *arguments: object, cold: bool = False) -> Finished:
    return timed("tuner", "study", *arguments, "--json", "--db", folder / f"{next(_numbers)}.db", cold=cold)


def first_study(folder: Path) -> None:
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

    threading.Thread(target=watch).start()
    seconds = [study(folder, "clip-f16-8m", cold=True).seconds for _ in range(3)]
    done.set()
    table(
        ("`tuner study clip-f16-8m`, cold: median s", "longest s", "peak MB"),
        [(statistics.median(seconds), max(seconds), max(peak_bytes) // 10**6)],
    )


def beside_kernel_tuner(folder: Path) -> None:
    """Both run with the shader cache as our first, untimed run leaves it."""
    rows = []
    for case, space in TRIO.items():
        ours = sorted([study(folder, case, *space) for _ in range(4)][1:], key=lambda run: run.seconds)[1]
        verified, bare = (
            timed("benchmarks.kernel_tuner_peer", case, *space, *flag) for flag in (["--verify"], [])
        )
        assert verified.json["trials"] == ours.json[0]["trials"], "the spaces differ"
        rows.append(
            (
                case,
                verified.json["trials"],
                ours.seconds,
                verified.seconds,
                verified.seconds / ours.seconds,
                bare.seconds,
            )
        )
    table(("case", "configs", "tuner s", "Kernel Tuner s", "sooner by", "Kernel Tuner, unverified s"), rows)


def all_core(folder: Path) -> None:
    done = study(folder, "--all", "--spec", CORE, cold=True)
    table(
        ("core cases, cold", "trials", "s"),
        [(len(done.json), sum(row["new_trials"] for row in done.json), done.seconds)],
    )


def running(folder: Path) -> None:
    rows = []
    for size in (1000, 30_000_001):
        x = np.linspace(-5, 5, size, dtype=np.float32)
        np.save(folder / "x.npy", x)
        files = ("--input", f"x={folder / 'x.npy'}", "--output", f"y={folder / 'y.npy'}")
        with Tuner(folder / "run.db") as tuner:
            tuner.run("Tanh", {"x": x})
            start = time.perf_counter()
            tuner.run("Tanh", {"x": x})
            again_ms = (time.perf_counter() - start) * 1e3
        rows.append(
            (size, timed("tuner", "run", "Tanh", *files, "--db", folder / "run.db").seconds, again_ms)
        )
    table(("Tanh: elements", "`tuner run` s", "`Tuner.run`, repeated ms"), rows)


def main() -> None:
    parts = {"first": first_study, "peer": beside_kernel_tuner, "core": all_core, "run": running}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().parts:
            if name == "peer" and find_spec("kernel_tuner") is None:
                print("skipped the peer: Kernel Tuner is not installed; pip install -e '.[peers]'\n")
            else:
                parts[name](Path(folder))


if __name__ == "__main__":
    main()
