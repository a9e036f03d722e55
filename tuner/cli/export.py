"""The export command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tuner.cli.app import AdapterText, AsJson, Db, Kernels, Limits, app, open_tuner, written_path
from tuner.cli.output import show, show_json
from tuner.errors import UsageError
from tuner.model.display import counted


@app.command()
def export(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder. Your own files in it are kept.")],
    adapter: AdapterText = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only the results of wgpu, dawn, chrome, firefox or safari."),
    ] = None,
    op: Annotated[str | None, typer.Option("--op", help="Only this op.")] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="WORDS", help="Only the cases with all these words in their Op/name."),
    ] = None,
    regressed: Annotated[
        bool, typer.Option("--regressed", help="Only the cases and adapters that have a regression.")
    ] = False,
    spec: Annotated[
        list[Path] | None, typer.Option(help="A spec file or folder, whose untuned cases get guesses.")
    ] = None,
    kernel: Kernels = None,
    format: Annotated[
        Literal["bundle", "table", "header", "csv", "t4"],
        typer.Option(
            case_sensitive=False,
            help="The winners for a browser, their configs as JSON or for C, or every trial.",
        ),
    ] = "bundle",
    limits: Limits = "portable",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Write the winners as a bundle for browsers or as a table of configs, or the trials as CSV or T4."""
    if not out:
        raise UsageError("--out is empty; write . for the current folder")
    with open_tuner(db, spec, kernel) as tuner:
        files = tuner.export(
            written_path(out, db),
            adapter=adapter,
            engine=engine,
            op=op,
            case=case,
            regressed=regressed,
            format=format,
            limits=limits,
        )
    if as_json:
        show_json(list(map(str, files)))
    else:
        show(
            f"wrote {files[-1]}" + (f" and {counted(len(files) - 1, 'more file')}" if len(files) > 1 else "")
        )
    tuner.exit()
