"""The commands that show the database in a browser: serve and report."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.app import (
    AdapterText,
    Db,
    Kernels,
    Limits,
    OnlyEngine,
    Specs,
    app,
    chosen_db,
    read_paths,
    written_path,
)
from tuner.cli.output import say
from tuner.cli.progress import Progress
from tuner.errors import UsageError

if TYPE_CHECKING:
    from tuner.web.reader import Reader


def _open(db: str | None, spec: list[Path] | None, kernel: list[Path] | None) -> Reader:
    from tuner.web.reader import Reader

    return Reader(
        chosen_db(db), spec=read_paths(spec), kernel=read_paths(kernel), observer=Progress(quiet=True)
    )


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Answer under this name too, as behind a proxy."),
    ] = None,
    spec: Specs = None,
    kernel: Kernels = None,
    db: Db = None,
) -> None:
    """Serve the pages and the JSON API, read-only."""
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
        raise UsageError(
            "`tuner serve` needs the serve extra: in the checkout, run pip install -e '.[serve]'"
        )
    for name in names or ():
        if not re.fullmatch(r"[\w.-]+|\[[0-9A-Fa-f:]+\]", name):
            raise UsageError(f"--allow-host takes a name without a scheme or a port, not {name!r}")
    from tuner.web import server

    with _open(db, spec, kernel) as tuner:
        for entry in tuner.cases():
            if entry.faulty:
                say(f"error: {entry.unsupported}")
        server.serve(tuner, host, port, names or (), say)


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    adapter: AdapterText = None,
    engine: OnlyEngine = None,
    op: Annotated[str | None, typer.Option("--op", help="Only this op.")] = None,
    limits: Limits = "portable",
    spec: Specs = None,
    kernel: Kernels = None,
    db: Db = None,
) -> None:
    """Write the overview and the studies as one HTML file."""
    from tuner.web.report import write_report
    from tuner.web.views.overview import Filter

    out = written_path(out, db)
    with _open(db, spec, kernel) as tuner:
        count = write_report(tuner.query(), out, Filter(adapter or "", engine or "", op or "", limits=limits))
    say(f"wrote {out}: {count} {'study' if count == 1 else 'studies'}")
