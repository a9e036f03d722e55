"""Fills the figures of the README and the docs from docs/benchmarks/data: python -m benchmarks.pages

A page asks for them in three ways:

    <!-- table: NAME -->, or <!-- table: NAME; COLUMN; COLUMN -->, and then <!-- end -->
    <!-- source: NAME; NAME --> and then <!-- end -->, for the command, hardware and commit of tables
    [22x](wait.md "NAME; ROW; COLUMN"), a link whose text is one cell; a row is named by its first cell
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import tables
from benchmarks.tables import DATA, ROOT, Cells

_BLOCK = re.compile(r"(<!-- (table|source): ([^\n]*) -->\n).*?(<!-- end -->)", re.DOTALL)
_CELL = re.compile(r'\[[^][]*\](\([^ ()]+ "([\w-]+); ([^";]+); ([^";]+)"\))')


def markdown(cells: Cells) -> str:
    """Columns of numbers are aligned to the right."""
    numeric = [all(cell[:1].isdigit() for cell in column[1:] if cell) for column in zip(*cells, strict=True)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    lines.insert(1, f"|{'|'.join('--:' if one else '---' for one in numeric)}|")
    return "\n".join(lines)


def _place(wanted: str, among: Sequence[str], name: str) -> int:
    if wanted not in among:
        raise LookupError(f"{name}.csv has no {wanted!r}, only {', '.join(among)}")
    return among.index(wanted)


def _table(name: str, columns: Sequence[str], folder: Path) -> str:
    cells = tables.read(name, folder)
    places = [_place(column, cells[0], name) for column in columns] or range(len(cells[0]))
    return markdown([[row[place] for place in places] for row in cells])


def _source(names: Sequence[str], page: Path, folder: Path) -> str:
    runs, links = tables.runs(folder), defaultdict[str, list[str]](list)
    for name in names:
        _place(name, [run.table for run in runs], "runs")
        link = f"[{name}.csv]({Path(os.path.relpath(folder, page.parent)).as_posix()}/{name}.csv)"
        for run in runs:
            if run.table == name:
                links[f"`{run.command}` at commit {run.commit}, on {run.hardware}"].append(link)
    return "\n>\n".join(f"> Measured by {how}. Data: {', '.join(own)}." for how, own in links.items())


def filled(page: Path, folder: Path = DATA) -> str:
    def block(found: re.Match[str]) -> str:
        words = found[3].split("; ")
        text = _table(words[0], words[1:], folder) if found[2] == "table" else _source(words, page, folder)
        return f"{found[1]}{text}\n\n{found[4]}"

    def cell(found: re.Match[str]) -> str:
        target, name, row, column = found.groups()
        cells = tables.read(name, folder)
        line = cells[_place(row, [one[0].replace("`", "") for one in cells], name)]
        return f"[{line[_place(column, cells[0], name)]}]{target}"

    return _CELL.sub(cell, _BLOCK.sub(block, page.read_text(encoding="utf-8")))


def pages() -> Iterator[Path]:
    yield ROOT / "README.md"
    yield from sorted((ROOT / "docs").rglob("*.md"))


def fill_all() -> list[str]:
    """Gives a line for each page that asks for a figure which the files do not have."""
    problems = []
    for page in pages():
        try:
            text = filled(page)
        except (LookupError, FileNotFoundError) as error:
            problems.append(f"{page.relative_to(ROOT)} is not filled: {error}")
        else:
            if text != page.read_text(encoding="utf-8"):
                page.write_text(text, encoding="utf-8")
    return problems


if __name__ == "__main__":
    raise SystemExit("\n".join(fill_all()) or 0)
