"""The tables of docs/benchmarks/data: a CSV file each, and `runs.csv`, which says where each is from."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "docs" / "benchmarks" / "data"
Cells = Sequence[Sequence[str]]
"""A header, and then the rows."""


@dataclass(frozen=True)
class Run:
    table: str
    commit: str
    hardware: str
    command: str


def read(name: str, folder: Path = DATA) -> Cells:
    with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def _write(name: str, cells: Iterable[Sequence[str]], folder: Path) -> None:
    with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(cells)


def runs(folder: Path = DATA) -> list[Run]:
    return [Run(*row) for row in read("runs", folder)[1:]]


def replace(cells: Cells, run: Run, folder: Path = DATA) -> None:
    """Puts these cells in the place of the table's, and this run in the place of its earlier ones."""
    kept = sorted([run, *(one for one in runs(folder) if one.table != run.table)], key=lambda one: one.table)
    _write(run.table, cells, folder)
    _write("runs", [[field.name for field in fields(Run)], *map(astuple, kept)], folder)
