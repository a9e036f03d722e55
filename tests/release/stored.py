"""Databases in an earlier format, reached without tuner's own checks."""

import lzma
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine

from tuner.store.location import database_url

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NOT_RECORDS = ("tuner_schema_version", "tuner_revision", "tuner_standings", "tuner_failures", "tuner_briefs")


@contextmanager
def plain(target):
    """A connection that checks and migrates nothing."""
    engine = create_engine(database_url(target))
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def unpack(archive, path):
    path.write_bytes(lzma.decompress(archive.read_bytes()))
    return path


def tables_of(connection):
    metadata = MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name.startswith("tuner_")]


def copy_as(version, file, target):
    """Makes `target` a database of that format, with the rows of a SQLite file that the release wrote."""
    with plain(target) as connection, plain(file) as source:
        config = Config(ROOT / "alembic.ini", attributes={"connection": connection})
        command.upgrade(config, min(version, "0002"))
        for table in tables_of(connection):
            if table.name not in NOT_RECORDS[:2] and (rows := source.execute(table.select()).all()):
                connection.execute(table.insert(), [row._asdict() for row in rows])
        command.upgrade(config, version)


def rows_of(target, like):
    """The rows of `target`, in the tables and columns that the database `like` has."""
    with plain(like) as connection:
        tables = [table for table in tables_of(connection) if table.name not in NOT_RECORDS]
    with plain(target) as connection:
        return {table.name: sorted(map(tuple, connection.execute(table.select()))) for table in tables}
