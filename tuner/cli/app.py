"""The Typer application, and the options that commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tuner.cli.passwords import revealed
from tuner.cli.progress import Progress
from tuner.cli.specs import CommandTuner
from tuner.errors import UsageError
from tuner.user_paths import user_path
from tuner.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
db_app = typer.Typer(no_args_is_help=True, help="Upgrade, merge and prune databases.")
app.add_typer(db_app, name="db")

_DB_HELP = "A SQLite file or a postgresql:// URL. Default: $TUNER_DB, else a file in your data folder."
Db = Annotated[str | None, typer.Option("--db", metavar="URL_OR_PATH", help=_DB_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print nothing but JSON on standard output.")]
AdapterText = Annotated[
    str | None,
    typer.Option("--adapter", metavar="TEXT", help="Part of the adapter's name, vendor, back end or engine."),
]
Engine = Annotated[
    str, typer.Option("--engine", metavar="wgpu|dawn|chrome", help="What compiles and runs the shaders.")
]
OnlyEngine = Annotated[
    str | None,
    typer.Option("--engine", metavar="NAME", help="Only results of wgpu, dawn, chrome, firefox or safari."),
]
Op = Annotated[
    str | None, typer.Option("--op", help="Only this op. With one --spec file, it names that file's op.")
]
Specs = Annotated[
    list[Path] | None, typer.Option("--spec", help="A spec file or folder, in place of the built-in cases.")
]
Kernels = Annotated[list[Path] | None, typer.Option("--kernel", help="A folder with a kernel of your own.")]
Limits = Annotated[
    Literal["portable", "adapter"],
    typer.Option(
        "--limits", case_sensitive=False, help="Keep to WebGPU's default limits, or use the adapter's own."
    ),
]
Attrs = Annotated[
    list[str] | None, typer.Option("--attr", metavar="NAME=JSON", help="An attribute of the op.")
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="One size within a case's or model's range."),
]
CaseName = Annotated[str, typer.Argument(metavar="CASE", help="A case's name, or Op/name.")]
CaseNames = Annotated[list[str] | None, typer.Argument(metavar="[CASE]...", help="Cases' names, or Op/name.")]

_before_command: dict[str, str | None] = {"db": None}


@app.callback(invoke_without_command=True)
def _root(
    db: Db = None, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Autotuning for WebGPU compute kernels."""
    _before_command["db"] = db
    if version:
        print(f"tuner {VERSION}")
        raise typer.Exit


def chosen_db(db: str | None) -> str | None:
    """`--db` may stand before or after the command."""
    text = db or _before_command["db"]
    return text and revealed(text)


def read_paths(given: Sequence[Path] | None) -> list[Path]:
    return [user_path(path) for path in given or ()]


def written_path(given: str | Path, db: str | None = None) -> Path:
    """Where a command may put its file or folder."""
    from tuner.store.location import clear_of_databases

    return clear_of_databases(user_path(given), chosen_db(db))


def open_tuner(
    db: str | None,
    spec: Sequence[Path] | None = None,
    kernel: Sequence[Path] | None = None,
    *,
    quiet: bool = False,
) -> CommandTuner:
    observer = Progress(quiet=quiet)
    return CommandTuner(chosen_db(db), spec=read_paths(spec), kernel=read_paths(kernel), observer=observer)


def pairs(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise UsageError(f"{option} takes NAME=VALUE, not {text!r}")
        if name in found:
            raise UsageError(f"{option} gives {name} twice")
        found[name] = value
    return found


def attributes(texts: Sequence[str] | None) -> dict[str, Any]:
    """A bare word, such as DCR, needs no quotes."""
    values = {}
    for name, text in pairs("--attr", texts).items():
        word = text.isidentifier() and text not in ("true", "false")
        try:
            values[name] = text if word else json.loads(text)
            json.dumps(values[name], allow_nan=False)
        except (ValueError, RecursionError):
            raise UsageError(f"--attr {name}: {text[:80]!r} is not JSON; write a list as [0,1]") from None
    return values
