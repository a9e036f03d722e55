"""Brings another database's rows in. Ids mean the same everywhere, so this is a union."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import (
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    Integer,
    Table,
    bindparam,
    func,
    inspect,
    literal_column,
    select,
    true,
    update,
)

from tuner.errors import UsageError
from tuner.model.results import Record
from tuner.store import calls
from tuner.store import schema as db
from tuner.store.database import Database, add_missing, pages
from tuner.store.machines import read_machines
from tuner.store.rows import batches

ADAPTER_TABLES = (db.classes, db.environments, db.instances)
# A page at a time, so that other writers get their turns. In this order a merge that is cut short leaves
# no Plan without its shaders and no winner without its trials.
STUDY_TABLES = (
    *(db.runs, db.departures, db.cases, db.case_names, db.shaders, db.plans, db.sources, db.studies),
    *(db.trials, db.measurements, db.verdicts, db.events, db.models, db.model_names),
)
_CALLS_A_TURN = 100
_SAMPLES = db.measurements.c.samples_us
# A statement is freed only by the cycle collector, so a page of ids stays out of it.
_IDS: BindParameter[Sequence[str]] = bindparam("ids", expanding=True)
Rows = list[Mapping[str, Any]]


@dataclass(frozen=True)
class Merged(Record):
    source: str
    added: Mapping[str, int]
    """New rows, by table."""
    restored: int
    """Pruned measurements whose raw samples the source still had."""


def merge(target: Database, source: Database) -> Merged:
    """One that was cut short is completed by doing it again."""
    if target.name == source.name:
        raise UsageError(f"{source.name} cannot be merged into itself")
    counts: Counter[str] = Counter()

    def copy(connection: Connection) -> None:
        columns = _columns(connection)
        with _as_of_now(connection, list(columns)) as bounds:
            copier = _Copier(target, connection, columns, bounds, counts)
            copier.adapters()
            for table in STUDY_TABLES:
                if table in columns:
                    copier.table(table)
            copier.samples()
            class_ids = connection.scalars(select(db.classes.c.id)).all()
        _refresh(target, class_ids)

    source.read(copy)
    added = {table.name.removeprefix("tuner_"): counts[table.name] for table in ADAPTER_TABLES + STUDY_TABLES}
    return Merged(source.name, added, counts[_SAMPLES.name])


def _columns(source: Connection) -> dict[Table, list[Column[Any]]]:
    """Those that the source's format has. The others get their defaults, as they would from a migration."""
    stored = inspect(source)
    return {
        table: [table.c[column["name"]] for column in stored.get_columns(table.name)]
        for table in ADAPTER_TABLES + STUDY_TABLES
        if stored.has_table(table.name)
    }


@contextmanager
def _as_of_now(source: Connection, tables: Sequence[Table]) -> Iterator[Mapping[Table, ColumnElement[bool]]]:
    """For each table, the condition that hides rows that are added meanwhile, whose parents may be missed."""
    if source.dialect.name == "sqlite":
        # A transaction would lock the source's writers out. Rows are never deleted, so rowids only grow.
        rowid = literal_column("rowid", Integer)
        last = [select(func.coalesce(func.max(rowid), 0)).select_from(t).scalar_subquery() for t in tables]
        marks = source.execute(select(*last)).one()
        # The + keeps SQLite from walking by rowid, and sorting the whole table for each page.
        unindexed = literal_column("+rowid", Integer)
        yield {table: unindexed <= mark for table, mark in zip(tables, marks, strict=True)}
        return
    source.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    try:
        yield dict.fromkeys(tables, true())
    finally:
        source.invalidate()


@dataclass(frozen=True)
class _Copier:
    target: Database
    source: Connection
    columns: Mapping[Table, Sequence[Column[Any]]]
    bounds: Mapping[Table, ColumnElement[bool]]
    counts: Counter[str]

    def _ids(self, table: Table, *conditions: ColumnElement[bool]) -> Iterator[list[str]]:
        for page in pages(self.source, select(table.c.id).where(self.bounds[table], *conditions)):
            yield [row.id for row in page]

    def _missing(self, table: Table, ids: Sequence[str]) -> Rows:
        wanted = set(ids) - set(self.target.read(partial(_present, table, ids)))
        query = select(*self.columns[table]).where(table.c.id.in_(_IDS))
        rows = self.source.execute(query, {"ids": list(wanted)}) if wanted else ()
        return [row._asdict() for row in rows]

    def adapters(self) -> None:
        """Readers expect every adapter to have a run, so each instance arrives with its first."""
        found = {
            table: [row for ids in self._ids(table) for row in self._missing(table, ids)]
            for table in ADAPTER_TABLES
        }
        runs = select(db.runs).order_by(db.runs.c.id).limit(1)
        found[db.runs] = [
            run._asdict()
            for instance in found[db.instances]
            for run in self.source.execute(runs.filter_by(instance_id=instance["id"]))
        ]
        self._add(found)

    def table(self, table: Table) -> None:
        for ids in self._ids(table):
            self._add({table: self._missing(table, ids)})

    def _add(self, found: Mapping[Table, Rows]) -> None:
        def write(connection: Connection) -> None:
            for table, rows in found.items():
                add_missing(connection, table, rows)

        if any(found.values()):
            self.target.write(write)
            self.counts.update({table.name: len(rows) for table, rows in found.items()})

    def samples(self) -> None:
        key = db.measurements.c.id
        for ids in self._ids(db.measurements, _SAMPLES.is_not(None)):
            if pruned := self.target.read(partial(_present, db.measurements, ids, only=[_SAMPLES.is_(None)])):
                found = self.source.execute(select(key, _SAMPLES).where(key.in_(_IDS)), {"ids": pruned})
                rows = [{"measurement": row.id, "samples_us": row.samples_us} for row in found]
                self.target.write(partial(_restore, rows))
                self.counts[_SAMPLES.name] += len(rows)


def _present(
    table: Table, ids: Sequence[str], target: Connection, only: Sequence[ColumnElement[bool]] = ()
) -> Sequence[str]:
    return target.scalars(select(table.c.id).where(table.c.id.in_(_IDS), *only), {"ids": ids}).all()


def _restore(rows: Sequence[Mapping[str, Any]], target: Connection) -> None:
    target.execute(update(db.measurements).where(db.measurements.c.id == bindparam("measurement")), rows)


class _Unchanged(Exception):
    """Rolls a write back, so that not even the revision moves."""


def _refresh(target: Database, class_ids: Sequence[str]) -> None:
    """Every call of these classes, since new runs can change which driver a card has now."""

    def refresh(some: Sequence[calls.Call], connection: Connection) -> None:
        machines = read_machines(connection)
        changed = [calls.refresh(connection, call, machines[call.class_id]) for call in some]
        if not any(changed):
            raise _Unchanged

    for some in batches(target.read(lambda connection: calls.calls_of(connection, class_ids)), _CALLS_A_TURN):
        with suppress(_Unchanged):
            target.write(partial(refresh, some))
