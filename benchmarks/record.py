"""`--record`: a benchmark's tables replace those in the docs, with the command, hardware and commit."""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from benchmarks import pages, tables
from benchmarks.common import cells, table
from benchmarks.tables import DATA, ROOT, Run
from tuner import Tuner
from tuner.model.adapter import matching

_CODE = ("tuner", "kernels", "specs", "benchmarks")


def _commit() -> str:
    """Empty where Git cannot tell."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True, stderr=subprocess.DEVNULL)

    try:
        changed = " with uncommitted changes" if git("status", "--porcelain", "--", *_CODE) else ""
        return git("rev-parse", "--short=7", "HEAD").strip() + changed
    except (OSError, subprocess.CalledProcessError):
        return ""


def _cores() -> str:
    model = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{count} CPU cores ({model})"


def _command(module: str, arguments: Sequence[str]) -> str:
    """Without the options that say only where results are kept."""
    keeping = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--record", "--report"):
        keeping.add_argument(flag, action="store_true")
    for option in ("--commit", "--cache", "--json", "--budget"):
        keeping.add_argument(option)
    return shlex.join(["python", "-m", module, *keeping.parse_known_args(arguments)[1]])


class Results:
    """Parses a benchmark's command line into `options`, and takes its tables."""

    def __init__(
        self, parser: argparse.ArgumentParser, module: str, *, on_gpu: bool = True, folder: Path = DATA
    ) -> None:
        parser.add_argument("--record", action="store_true", help="renew the tables in docs/benchmarks")
        parser.add_argument("--commit", help="the commit to record, in a copy without Git's history")
        self.options = parser.parse_args()
        self._command, self._on_gpu, self._folder = _command(module, sys.argv[1:]), on_gpu, folder
        # Now, so that a long run is not in vain, and is not put down to a commit made meanwhile.
        self._commit: str = self.options.commit or (_commit() if self.options.record else "")
        if self.options.record and not self._commit:
            parser.error("--record needs --commit here, since Git cannot tell which commit this is")

    @cached_property
    def _hardware(self) -> str:
        if not self._on_gpu:
            return _cores()
        adapter = matching(Tuner().adapters(), getattr(self.options, "adapter", None))[0]
        return f"{adapter.name}, driver {adapter.driver}, with {_cores()}"

    def add(self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Prints a table. `--record` keeps it if the docs have one of this name."""
        found = cells(header, rows)
        table(found[0], found[1:])
        if self.options.record and (self._folder / f"{name}.csv").is_file():
            tables.replace(found, Run(name, self._commit, self._hardware, self._command), self._folder)
            print(f"recorded {name}.csv", file=sys.stderr)
            for problem in pages.fill_all():
                print(problem, file=sys.stderr)
