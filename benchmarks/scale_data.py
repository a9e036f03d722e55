"""A synthetic fleet's database: real cases, configs and Plans, with made-up adapters and times."""

import itertools
import os
import random
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Table

from tuner import Tuner
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.space import Space
from tuner.model.adapter import Adapter, AdapterClass
from tuner.model.case import Case, Config, Entry, Knobs, Tensor
from tuner.model.plan import COMPUTE_LIMITS, Capabilities, Plan
from tuner.store import schema as db
from tuner.store.calls import refresh_classes
from tuner.store.database import Database, add_missing
from tuner.store.order import Ids
from tuner.store.records import Winner, study_id, trial_id
from tuner.version import CHECKER_VERSION

FEATURES = ("shader-f16", "subgroups", "timestamp-query")
VENDORS = ((0x10DE, 0x2680, "NVIDIA"), (0x1002, 0x7440, "AMD"), (0x8086, 0x5690, "Intel"))
FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=UTC)
# As `--set` would widen them, so that every family has enough configs.
WIDER = {"WORKGROUP_SIZE": tuple(range(32, 257, 32)), "ITEMS": (1, 2, 3, 4, 6, 8, 12, 16)}
FAILURES = {"wrong": "17 of 65536 values are out of tolerance", "timeout": "no answer within 60 s"}


@dataclass(frozen=True)
class Size:
    cases: int = 200
    adapters: int = 50
    trials: int = 100
    nights: int = 30


def _adapter(number: int) -> Adapter:
    vendor_id, device_id, vendor = VENDORS[number % len(VENDORS)]
    kind = AdapterClass(
        vendor_id, device_id + number, f"{vendor} Model {number:02}", "Vulkan", "Linux", False
    )
    return Adapter(kind, f"{vendor} 1.0", "0.33.0", FEATURES, COMPUTE_LIMITS, {}, f"host-{number:02}")


def _variations(catalog: Catalog, entries: Sequence[Entry]) -> Iterator[tuple[str, Case]]:
    """The built-in cases, and then copies that differ in their data, op by op in turn."""
    by_op = defaultdict(list)
    for entry in entries:
        by_op[entry.op].append(entry)
    for copy in itertools.count():
        for listed in by_op.values():
            entry = listed[copy % len(listed)]
            data = {"kind": "normal", "seed": copy}
            inputs = {name: Tensor(t.shape, t.dtype, data) for name, t in entry.case.inputs.items()}
            yield f"{entry.name}-{copy}", catalog.call(entry.op, inputs, entry.case.attrs)


class _Writer:
    def __init__(self, connection: Connection, size: Size) -> None:
        self._connection, self._size, self._random = connection, size, random.Random(0)
        self._rows: defaultdict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._ids = Ids(connection)

    def add(self, table: Table, row_id: str | None = None, **values: Any) -> str:
        self._rows[table].append({"id": (row_id := row_id or self._ids.next({})), **values})
        return row_id

    def flush(self) -> None:
        for table in db.metadata.sorted_tables:
            add_missing(self._connection, table, self._rows.pop(table, []))

    def nights(self, number: int) -> list[tuple[Adapter, str, datetime]]:
        """An adapter's runs. Every fourth gets a new driver half-way."""
        adapter, runs = _adapter(number), []
        self.add(
            db.classes, adapter.kind.id, **{c: getattr(adapter.kind, c) for c in db.classes.c.keys()[1:]}
        )
        for night in range(self._size.nights):
            if number % 4 == 1 and night == self._size.nights // 2:
                adapter = replace(adapter, driver=adapter.driver.replace("1.0", "2.0"))
            software = {name: getattr(adapter, name) for name in db.environments.c.keys()[2:]}
            self.add(db.environments, adapter.environment_id, class_id=adapter.kind.id, **software)
            place = {"environment_id": adapter.environment_id, "host": adapter.host, "card": 0}
            self.add(db.instances, adapter.instance_id, **place)
            at = FIRST_NIGHT + timedelta(days=night)
            run = self.add(
                db.runs, instance_id=adapter.instance_id, command="nightly", tuner_version="0", at=at
            )
            runs.append((adapter, run, at))
        return runs

    def case(self, name: str, case: Case, plans: Sequence[tuple[Config, Plan]]) -> None:
        self.add(db.cases, case.id, op=case.op, signature=case.signature, content=case.to_json())
        metrics = [{"type": "bandwidth", "name": "bandwidth", "amount": case.size_bytes}]
        self.add(db.case_names, case_id=case.id, op=case.op, name=name, metrics=metrics)
        for _, plan in plans:
            self.add(db.plans, plan.id, content=plan.to_json())
            for shader_id, wgsl in plan.shaders.items():
                self.add(db.shaders, shader_id, wgsl=wgsl)

    def study(
        self,
        loaded: LoadedKernel,
        name: str,
        case: Case,
        plans: Sequence[tuple[Config, Plan]],
        nights: Sequence[tuple[Adapter, str, datetime]],
    ) -> None:
        chance, (adapter, run, at) = self._random, nights[0]
        study = self.add(
            db.studies, study_id(case.id, adapter.kind.id), case_id=case.id, class_id=adapter.kind.id
        )
        source = loaded.fingerprint
        self.add(db.sources, source.id, loaded_check_id=source.loaded_check_id, content=source.to_json())
        floor_us, good = 2 + case.size_bytes / chance.uniform(3e5, 3e6), []
        for number, (config, plan) in enumerate(plans):
            trial = self.add(db.trials, trial_id(study, config), study_id=study, config=config)
            about = {"trial_id": trial, "plan_id": plan.id, "environment_id": adapter.environment_id}
            time_us = round(floor_us * (1 + chance.lognormvariate(-0.7, 0.9)), 3)
            status = chance.choice(list(FAILURES)) if number % 20 == 7 else "ok"
            for later, depth in enumerate(("data", "hard") if status == "ok" else ("data",)):
                self.add(
                    db.verdicts,
                    **about,
                    run_id=run,
                    at=at + timedelta(seconds=later),
                    check_id=case.id,
                    checker=CHECKER_VERSION,
                    status=status,
                    depth=depth,
                    max_abs_error=chance.random() * 1e-6,
                    tolerance={"atol": 1e-5, "rtol": 1e-5},
                    detail=None if status == "ok" else {"message": FAILURES[status]},
                )
            self.add(
                db.measurements,
                **about,
                run_id=run,
                at=at,
                protocol=adapter.protocol,
                stage="screen",
                time_us=time_us,
                low_us=time_us * 0.99,
                high_us=time_us * 1.02,
                sample_count=9,
                discarded=0,
                repeats=32,
                settled=True,
                samples_us=[time_us] * 9,
            )
            good += [(time_us, number)] * (status == "ok")
        good.sort()
        config, plan = plans[good[0][1]]
        regresses = chance.random() < 0.01
        for night, (adapter, run, at) in enumerate(nights):
            slow = regresses and night == len(nights) - 1
            time_us = round(good[0][0] * chance.gauss(1.2 if slow else 1, 0.005), 3)
            winner = Winner(
                config=config,
                plan_id=plan.id,
                time_us=time_us,
                low_us=round(time_us * 0.99, 3),
                high_us=round(time_us * 1.01, 3),
                floor_us=round(floor_us, 3),
                default_us=good[len(good) // 4][0],
                ties=[plans[number][0] for tie_us, number in good[1:6] if tie_us < good[0][0] * 1.03],
                settled=True,
                complete=True,
                max_abs_error=chance.random() * 1e-6,
                protocol=adapter.protocol,
                check_id=case.id,
                kernel_location=source.location,
                kernel_source=source.whole,
                kernel_files=source.files,
                source_id=source.id,
                knobs=_knobs(loaded),
                name=name,
            )
            self.add(
                db.events,
                study_id=study,
                instance_id=adapter.instance_id,
                run_id=run,
                at=at,
                kind="regressed" if slow else "kept" if night else "chosen",
                limits="portable",
                trial_id=trial_id(study, config),
                plan_id=plan.id,
                winner=winner.to_json(),
                canary_us=10.0,
                note="20% slower; changed: nothing" if slow else None,
            )


def _knobs(loaded: LoadedKernel) -> Knobs:
    return {name: WIDER.get(name, values) for name, values in loaded.kernel.tunables.items()}


def _plans(loaded: LoadedKernel, case: Case, count: int) -> list[tuple[Config, Plan]]:
    space = Space(loaded, case, Capabilities(frozenset(FEATURES)), _knobs(loaded))
    configs = random.Random(0).sample(space.configs, len(space.configs))
    return list(itertools.islice(((c, plan) for c in configs if (plan := space.plan(c))), count))


def generate(path: Path, size: Size) -> None:
    """Writes a new SQLite file with exactly `size`'s trials, each with its verdicts and a measurement."""
    tuner = Tuner()
    catalog, entries = tuner.catalog, [entry for entry in tuner.cases() if not entry.unsupported]

    def fill(connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA cache_size = -1000000")
        writer = _Writer(connection, size)
        fleet = [writer.nights(number) for number in range(size.adapters)]
        planned = (
            (name, case, _plans(catalog.ops[case.op], case, size.trials))
            for name, case in _variations(catalog, entries)
        )
        writer.flush()
        for name, case, plans in itertools.islice(
            (p for p in planned if len(p[2]) == size.trials), size.cases
        ):
            writer.case(name, case, plans)
            for nights in fleet:
                writer.study(catalog.ops[case.op], name, case, plans, nights)
            writer.flush()
        refresh_classes(connection)

    with closing(Database(path)) as database:
        database.write(fill)


def kept(path: Path, size: Size) -> Path:
    """Generates the file, or brings that of an earlier run up to today's format."""
    if not path.exists():
        generate(draft := path.with_suffix(f".{os.getpid()}.db"), size)
        draft.rename(path)
    Database(path).close()
    return path


@contextmanager
def postgres_server() -> Iterator[Any]:
    """The tests' own, whose module has no types."""
    server = import_module("tests.postgres").Postgres()
    try:
        yield server
    finally:
        server.remove()


def copy_to_postgres(path: Path, url: str) -> None:
    """Into an empty database, by COPY, which takes SQLite's own spelling of times, booleans and JSON."""
    Database(url).close()
    with closing(sqlite3.connect(path)) as source, psycopg.connect(url, autocommit=True) as target:
        # SQLite has checked the foreign keys.
        target.execute("SET session_replication_role = replica")
        for table in db.metadata.sorted_tables:
            if table is not db.revision:
                columns = ", ".join(f'"{name}"' for name in table.c.keys())  # noqa: SIM118
                with target.cursor().copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
                    for row in source.execute(f"SELECT {columns} FROM {table.name}"):
                        copy.write_row(row)
        target.execute("VACUUM ANALYZE")
