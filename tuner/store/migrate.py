"""Checks a database's format version, and brings it up to date through Alembic."""

from sqlalchemy import Connection, column, func, inspect, select, table

from tuner import paths
from tuner.errors import DatabaseError
from tuner.store.schema import VERSION_TABLE

_LOCK_KEY = 0x74756E6572


def known_versions() -> list[str]:
    """Oldest first. A migration's file name begins with its revision, so that this needs no Alembic."""
    return sorted(path.name.partition("_")[0] for path in (paths.MIGRATIONS / "versions").glob("[0-9]*.py"))


def stored_version(connection: Connection, name: str) -> str | None:
    """None where there are no tables of ours. A version of a newer release is refused."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if version is not None and version not in known_versions():
        raise DatabaseError(
            f"{name} was written by a newer release of tuner (format {version}); upgrade tuner"
        )
    return version


def upgrade(connection: Connection, name: str, *, asked: bool) -> None:
    """Within a write transaction. Unless `asked`, a database that others may be using is left alone."""
    shared = connection.dialect.name == "postgresql"
    if shared:
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK_KEY)))
    version = stored_version(connection, name)
    if version == known_versions()[-1]:
        return
    if not asked and version is None and inspect(connection).get_table_names():
        raise DatabaseError(f"{name} holds other data and no tables of tuner's; `tuner db upgrade` adds them")
    if not asked and version is not None and shared:
        raise DatabaseError(f"{name} has the older format {version}; run `tuner db upgrade`")

    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(paths.MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
