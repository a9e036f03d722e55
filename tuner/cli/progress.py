"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
from typing import TYPE_CHECKING

from tuner.cli.output import say
from tuner.model.case import Entry
from tuner.model.display import counted, duration
from tuner.search.options import Observer

if TYPE_CHECKING:
    import rich.progress


class Progress(Observer):
    """`quiet` keeps the notices and drops the progress."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._said: set[str] = set()
        self._bar: rich.progress.Progress | None = None
        self._name, self._done = "", 0
        self._target: int | None = None

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)

    def begin(self, entry: Entry, done: int, target: int) -> None:
        # How many of a range's sizes are searched turns on the pieces that are found.
        self._name, self._done, self._target = entry.name, done, None if entry.case.range else target
        if sys.stderr.isatty() and not self._quiet:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.fields[best]}"),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            self._bar.add_task(entry.name, total=self._target, completed=done, best="")
            self._bar.start()

    def stored(self, count: int, best_us: float | None) -> None:
        self._done += count
        best = f"best {duration(best_us)}" if best_us else "none good yet"
        if self._target is None:
            trials = counted(self._done, "trial")
            best += " at the largest sizes"
        else:
            # A search goes past its target while no config passes.
            self._target = max(self._target, self._done)
            trials = f"{self._done}/{self._target} trials"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, total=self._target, best=best)
        elif not self._quiet:
            say(f"{self._name}: {trials}, {best}")

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None
