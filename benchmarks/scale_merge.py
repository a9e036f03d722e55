"""What merging and pruning cost the `tuner` process: python -m benchmarks.scale_merge"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.record import Results
from benchmarks.scale_data import Size, kept, postgres_server

SMALL, LARGE = Size(cases=4), Size(cases=40)
# A child's peak memory is never less than its parent's at the fork, so a bare Python starts it.
_USAGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def cost(*arguments: object) -> tuple[str, str]:
    """The CPU time and the peak memory of a `tuner db` command."""
    command = [sys.executable, "-c", _USAGE, sys.executable, "-m", "tuner", "db", *map(str, arguments)]
    cpu_s, peak_bytes = map(float, subprocess.check_output(command).split())
    return f"{cpu_s:.1f} s", f"{peak_bytes / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the sources (0.5 GB) between runs")
    results = Results(parser, "benchmarks.scale_merge", on_gpu=False)
    with tempfile.TemporaryDirectory() as scratch, postgres_server() as server:
        folder = results.options.cache or Path(scratch)
        small, large = (kept(folder / f"{size.cases}-cases.db", size) for size in (SMALL, LARGE))
        first, second = Path(scratch, "first.db"), Path(scratch, "second.db")
        steps = [
            ("`merge`", SMALL, "empty SQLite", first, ["merge", small]),
            ("`merge`", LARGE, "empty SQLite", second, ["merge", large]),
            ("`merge`", LARGE, "empty PostgreSQL", server.new_database(), ["merge", large]),
            ("`merge`, a second time", LARGE, "SQLite", second, ["merge", large]),
            ("`prune`", LARGE, "SQLite", second, ["prune", "--older-than", 0]),
        ]
        rows = [
            (name, f"{size.cases * size.adapters * size.trials:,}", target, *cost(*arguments, "--db", db))
            for name, size, target, db, arguments in steps
        ]
    results.add("scale-merge", ("`tuner db`", "trials", "target", "CPU time", "peak memory"), rows)


if __name__ == "__main__":
    main()
