"""Sets up Procrastinate's tables, from the SQL that it ships. This module loads without the `fleet` extra."""

from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, delete, exists, func, select

from tuner.errors import DatabaseError, UsageError
from tuner.service.fleet.tables import has_queue, jobs
from tuner.store import schema as db
from tuner.store.database import Database
from tuner.store.location import is_server

NO_EXTRA = "a fleet needs the fleet extra: in the checkout, run pip install -e '.[fleet]'"
NO_SERVER = "a fleet needs PostgreSQL: give --db postgresql://... or set TUNER_DB"
# Procrastinate does not record which of its migrations have run, so a comment on its table does.
_MARK = "set up by tuner as of "


def has_extra() -> bool:
    return find_spec("procrastinate") is not None


def open_queue(target: str | Path | None) -> Database:
    """The queue of a database without trials is set up on first use."""
    if not is_server(target):
        raise UsageError(NO_SERVER)
    if not has_extra():
        raise UsageError(NO_EXTRA)
    database = Database(target)
    try:
        if database.read(_pending):
            if database.read(lambda connection: connection.scalar(select(exists(db.trials.select())))):
                raise DatabaseError(
                    f"{database.name} has no job queue of this release; run `tuner db upgrade`"
                )
            set_up_queue(database)
    except DatabaseError:
        database.close()
        raise
    return database


def set_up_queue(database: Database) -> None:
    def apply(connection: Connection) -> None:
        if not has_queue(connection):
            # A new queue hands out its ids from 1 again.
            connection.execute(delete(db.attempts))
            connection.execute(delete(db.workers))
        if scripts := _pending(connection):
            for script in scripts:
                connection.exec_driver_sql(script, execution_options={"no_parameters": True})
            connection.exec_driver_sql(f"COMMENT ON TABLE {jobs.name} IS '{_MARK}{_migrations()[-1].name}'")

    if database.read(_pending):
        database.write(apply)


def _migrations() -> list[Path]:
    from procrastinate.schema import SchemaManager

    return sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))


def _pending(connection: Connection) -> list[str]:
    """The scripts that the queue lacks. One that another program set up is that program's to migrate."""
    from procrastinate.schema import SchemaManager

    if not has_queue(connection):
        return [SchemaManager.get_schema()]
    mark = connection.scalar(select(func.obj_description(func.to_regclass(jobs.name), "pg_class"))) or ""
    if not mark.startswith(_MARK):
        return []
    return [path.read_text("utf-8") for path in _migrations() if path.name > mark.removeprefix(_MARK)]
