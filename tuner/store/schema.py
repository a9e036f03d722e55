"""The tables. docs/database.md explains them.

Ids are content hashes or time-ordered random ids, so that merging two databases is a union. Rows are only
ever added, except in `standings` and `revision`, which are derived, and raw samples, which can be pruned.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

VERSION_TABLE = "tuner_schema_version"


class UtcTime(TypeDecorator[datetime]):
    """Stored without a zone, which SQLite lacks, and always in UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData(naming_convention={"ix": "ix_%(column_0_N_label)s", "pk": "pk_%(table_name)s"})
Json = JSON(none_as_null=True)


def _table(name: str, *columns: Any) -> Table:
    return Table(f"tuner_{name}", metadata, Column("id", String(32), primary_key=True), *columns)


def _field(name: str, type_: Any, *, nullable: bool = False) -> Column[Any]:
    return Column(name, type_, nullable=nullable)


def _link(name: str, table: Table, *, nullable: bool = False) -> Column[Any]:
    return Column(name, String(32), ForeignKey(table.c.id), nullable=nullable)


cases = _table("cases", _field("op", Text), _field("signature", String(32)), _field("content", Json))
case_names = _table(
    "case_names",
    _link("case_id", cases),
    _field("op", Text),
    _field("name", Text),
    _field("metrics", Json),
    Index(None, "op", "name"),
)
shaders = _table("shaders", _field("wgsl", Text))
plans = _table("plans", _field("content", Json))

classes = _table(
    "classes",
    _field("vendor_id", BigInteger),
    _field("device_id", BigInteger),
    _field("name", Text),
    _field("backend", Text),
    _field("os", Text),
    _field("software", Boolean),
)
environments = _table(
    "environments",
    _link("class_id", classes),
    _field("driver", Text),
    _field("wgpu_version", Text),
    _field("info", Json),
    _field("features", Json),
    _field("limits", Json),
)
instances = _table(
    "instances", _link("environment_id", environments), _field("host", Text), _field("card", Integer)
)
runs = _table(
    "runs",
    _link("instance_id", instances),
    _field("command", Text),
    _field("tuner_version", Text),
    _field("at", UtcTime),
    Index(None, "instance_id", "at"),
)

studies = _table("studies", _link("case_id", cases), _link("class_id", classes), Index(None, "case_id"))
trials = _table("trials", _link("study_id", studies), _field("config", Json), Index(None, "study_id"))


def _about_trial() -> list[Any]:
    return [
        _link("trial_id", trials),
        _link("plan_id", plans),
        _link("environment_id", environments),
        _link("run_id", runs),
        _field("at", UtcTime),
        Index(None, "trial_id"),
    ]


measurements = _table(
    "measurements",
    *_about_trial(),
    _field("protocol", Text),
    _field("stage", Text),
    _field("time_us", Double),
    _field("low_us", Double),
    _field("high_us", Double),
    _field("sample_count", Integer),
    _field("discarded", Integer),
    _field("repeats", Integer),
    _field("settled", Boolean),
    _field("samples_us", Json, nullable=True),
)
verdicts = _table(
    "verdicts",
    *_about_trial(),
    _field("check_id", String(32)),
    _field("status", Text),
    _field("depth", Text),
    _field("max_abs_error", Double, nullable=True),
    _field("tolerance", Json, nullable=True),
    _field("detail", Json, nullable=True),
)
events = _table(
    "events",
    _link("study_id", studies),
    _link("instance_id", instances),
    _link("run_id", runs),
    _field("at", UtcTime),
    _field("kind", Text),
    _field("limits", Text),
    _link("trial_id", trials, nullable=True),
    _link("plan_id", plans, nullable=True),
    _field("winner", Json, nullable=True),
    _field("canary_us", Double, nullable=True),
    _field("note", Text, nullable=True),
    Index(None, "study_id"),
    Index(None, "instance_id", "at"),
)

standings = Table(
    "tuner_standings",
    metadata,
    Column("class_id", String(32), ForeignKey(classes.c.id), primary_key=True),
    Column("limits", Text, primary_key=True),
    Column("case_id", String(32), ForeignKey(cases.c.id), primary_key=True),
    _link("environment_id", environments),
    _field("at", UtcTime),
    _field("trials", Integer),
    _field("regression", Text, nullable=True),
    _field("winner", Json),
    Index(None, "case_id"),
)
# One row, which every write increments: it orders writers, and tells readers whether their cache holds.
revision = Table(
    "tuner_revision", metadata, Column("number", BigInteger, primary_key=True, autoincrement=False)
)
