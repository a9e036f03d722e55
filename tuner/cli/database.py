"""The `db` commands."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tuner.cli.app import AsJson, Db, db_app, open_tuner
from tuner.cli.output import show, show_json
from tuner.cli.passwords import revealed
from tuner.errors import UsageError


class Discreet(TyperCommand):
    """Refuses a stray argument without repeating it, since it is likely a URL with a password."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if super().parse_args(ctx, args):
            raise UsageError("this command takes no further argument; name the database with --db")
        return []


@db_app.command(cls=Discreet)
def upgrade(db: Db = None) -> None:
    """Bring the database to this release's format. On PostgreSQL, set up the job queue too."""
    show(f"{open_tuner(db).upgrade()} is up to date")


@db_app.command(cls=Discreet)
def merge(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A SQLite file or a postgresql:// URL.")],
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Bring another database's trials and winners in. SOURCE is only read."""
    with open_tuner(db) as tuner:
        merged = tuner.merge(revealed(source))
    if as_json:
        return show_json(merged.to_json())
    counts = {name.replace("_", " "): count for name, count in merged.added.items()}
    counts["pruned measurements' samples"] = merged.restored
    news = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
    show(f"from {merged.source}: {news or 'nothing new'}")


@db_app.command(cls=Discreet)
def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Younger measurements keep their samples.")
    ],
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Drop old raw timing samples. Every median, interval and winner stays."""
    with open_tuner(db) as tuner:
        pruned = tuner.prune(older_than_days=older_than)
    if as_json:
        return show_json(pruned.to_json())
    show(f"dropped {pruned.samples:,} raw samples of {pruned.measurements:,} measurements")
