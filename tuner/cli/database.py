"""The `db` commands."""

from tuner.cli.app import Db, db_app, open_tuner
from tuner.cli.output import show


@db_app.command()
def upgrade(db: Db = None) -> None:
    """Bring the database to this release's format."""
    show(f"{open_tuner(db).upgrade()} is up to date")
