"""The tables. docs/database.md explains them.

Ids mean the same in every database, so that merging two is a union: they are content hashes or, for things
that happen, come from `order.py`. Rows are only ever added, except in `standings`, `failures`, `briefs` and
`revision`, which are derived, in the fleet's two tables, and for raw samples, which can be pruned.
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
    TypeDecorator,
    types,
)

VERSION_TABLE = "tuner_schema_version"


class UtcTime(TypeDecorator[datetime]):
    """Stored without a zone, which SQLite lacks, and always in UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        # Several times as fast as `replace`.
        return value and datetime.combine(value, value.time(), UTC)


def storable(text: str) -> str:
    """With escapes for NUL, which PostgreSQL refuses, and for lone surrogates, which UTF-8 lacks."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


class Text(TypeDecorator[str]):
    """Any text, since it comes from specs, drivers and compilers."""

    impl = types.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


metadata = MetaData(naming_convention={"ix": "ix_%(column_0_N_label)s", "pk": "pk_%(table_name)s"})
Json = JSON(none_as_null=True)


def _table(name: str, *columns: Any) -> Table:
    return Table(f"tuner_{name}", metadata, Column("id", String(32), primary_key=True), *columns)


def _field(name: str, type_: Any, *, nullable: bool = False) -> Column[Any]:
    return Column(name, type_, nullable=nullable)


def _link(name: str, table: Table, *, nullable: bool = False) -> Column[Any]:
    return Column(name, String(32), ForeignKey(table.c.id), nullable=nullable)


cases = _table(
    "cases",
    _field("op", Text),
    _field("signature", String(32)),
    _field("content", Json),
    Index(None, "signature"),
)
case_names = _table(
    "case_names",
    _link("case_id", cases),
    _field("op", Text),
    _field("name", Text),
    _field("metrics", Json),
    Index(None, "op", "name"),
)
models = _table("models", _field("content", Json))
model_names = _table("model_names", _link("model_id", models), _field("name", Text))
shaders = _table("shaders", _field("wgsl", Text))
plans = _table("plans", _field("content", Json))
sources = _table(
    "sources", _field("loaded_check_id", String(32)), _field("content", Json), Index(None, "loaded_check_id")
)

classes = _table(
    "classes",
    _field("vendor_id", BigInteger),
    _field("device_id", BigInteger),
    _field("name", Text),
    _field("backend", Text),
    _field("os", Text),
    _field("software", Boolean),
    Column("engine", Text, nullable=False, server_default="wgpu"),
    *(
        Column(name, Text, nullable=False, server_default="")
        for name in ("told_vendor", "told_architecture", "visitor")
    ),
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
    Index(None, "instance_id", "id"),
)
# The runs after which their card was seen with another driver or wgpu.
departures = Table(
    "tuner_departures", metadata, Column("id", String(32), ForeignKey(runs.c.id), primary_key=True)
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
    Column("checker", Integer, nullable=False, server_default="1"),
    _field("answers", Json, nullable=True),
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
    Index(None, "instance_id", "id"),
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
    _field("changed", Text),
    # Null where the winner was revoked and has no successor. `regression` then has the cause.
    _field("winner", Json, nullable=True),
    Index(None, "case_id"),
)
failures = Table(
    "tuner_failures",
    metadata,
    Column("id", String(32), ForeignKey(verdicts.c.id), primary_key=True),
    _field("op", Text),
    *(_field(name, String(32)) for name in ("signature", "class_id", "case_id", "trial_id", "plan_id")),
    _field("config", Text),
    _field("status", Text),
    _field("against_plan", Boolean),
    _field("against_config", Boolean),
    Index(None, "op"),
    Index("ix_tuner_failures_call", "signature", "class_id"),
)
briefs = Table(
    "tuner_briefs",
    metadata,
    Column("case_id", String(32), ForeignKey(cases.c.id), primary_key=True),
    Column("class_id", String(32), ForeignKey(classes.c.id), primary_key=True),
    _field("outcomes", Text),
    _field("configs", Text),
)
# One row, which every write changes: it orders writers, and tells readers whether their cache holds.
# Another database that takes this one's place may have the same number, but not the same stamp.
revision = Table(
    "tuner_revision",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("stamp", String(32), nullable=False, server_default=""),
)

# What Procrastinate's tables do not say of the fleet. `workers.id` and `job_id` are its ids.
workers = Table(
    "tuner_workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    _link("instance_id", instances),
    _field("pid", Integer),
    _field("started_at", UtcTime),
)
attempts = Table(
    "tuner_attempts",
    metadata,
    Column("job_id", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("worker_id", BigInteger, ForeignKey(workers.c.id), nullable=False),
    _field("started_at", UtcTime),
    _field("outcome", Text, nullable=True),
    _field("error", Text, nullable=True),
    _field("regression", Text, nullable=True),
    _field("reported_by", String(32), nullable=True),
)
