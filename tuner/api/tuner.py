"""`Tuner`, with the methods that use a device or write something."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tuner.api.answers import Answers
from tuner.device.device import DEFAULT_TIMEOUT_S, Device, list_adapters
from tuner.errors import TunerError, UsageError
from tuner.invite import DEFAULT_PORT
from tuner.model.adapter import DEFAULT_ENGINE, Adapter, Profile, engine_named
from tuner.model.case import Knobs
from tuner.model.display import counted
from tuner.search.options import Options, Problem
from tuner.search.sampler_choice import SamplerChoice
from tuner.service.fleet import LOST_AFTER_S
from tuner.user_paths import user_path

if TYPE_CHECKING:
    from tuner.invite.invitation import Invitation
    from tuner.model.results import Result, StudyResult
    from tuner.nightly.night import Summary
    from tuner.onnx.report import Given, ImportReport
    from tuner.run.call import Output
    from tuner.search.head_to_head import HeadToHead
    from tuner.service.fleet.enqueue import Queued
    from tuner.service.fleet.worker import Shift
    from tuner.store.merge import Merged
    from tuner.store.prune import Pruned
    from tuner.store.query import Query


def _subject(outcome: Result | Problem) -> tuple[str, str]:
    return (
        (outcome.entry.op, outcome.entry.name) if isinstance(outcome, Problem) else (outcome.op, outcome.case)
    )


class Tuner(Answers):
    """A database, with the specs and kernels to tune.

    `db` is a SQLite file's path or a PostgreSQL URL; the default is $TUNER_DB, else a file in the user's
    data folder. `spec` replaces the built-in cases. `kernel` adds kernel folders and, without `spec`,
    takes the cases from them. Every error meant for users is a `TunerError`.
    """

    def adapters(self, *, engine: str = DEFAULT_ENGINE) -> list[Adapter]:
        return list_adapters(engine)

    def study(self, *cases: str, **options: Any) -> list[StudyResult]:
        """Tunes the named cases, or all. It takes `studies`' options, and raises at the end if any failed."""
        latest = {_subject(outcome): outcome for outcome in self.studies(*cases, **options)}
        outcomes = list(latest.values())
        results = [outcome for outcome in outcomes if not isinstance(outcome, Problem)]
        problems = [outcome for outcome in outcomes if isinstance(outcome, Problem)]
        if fatal := [problem for problem in problems if not (problem.skipped and results)]:
            raise TunerError("\n".join(map(str, fatal)))
        for problem in problems:
            self._observer.notice(str(problem))
        return results

    def studies(
        self,
        *cases: str,
        op: str | None = None,
        preset: str | None = None,
        model: str | None = None,
        adapter: str | None = None,
        overrides: Knobs | None = None,
        limits: Profile = "portable",
        trials: int | None = None,
        budget_s: float | None = None,
        fresh: bool = False,
        sampler: SamplerChoice = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        engine: str = DEFAULT_ENGINE,
    ) -> Iterator[StudyResult | Problem]:
        """Tunes case by case, and yields each result, or what kept the case from having one.

        A case comes again at the end if a later one, with other data for the same call, refutes its winner.
        `sampler` is any Optuna sampler, of which each case gets a copy, or a name such as "tpe".
        `budget_s` is for each case. With `model`, or for all the cases of specs that hold only models, it is
        for the whole study and goes where the time is. A case that ran out of it may then come again.
        """
        options = Options(overrides or {}, limits, trials, budget_s, fresh, sampler)
        with Device(adapter, timeout_s=timeout_s, engine=engine) as device:
            from tuner.search.runner import tune_all

            self._reload_edited_kernels()
            entries, models = self._chosen(cases, op, preset, model)
            options = replace(options, models=models)
            if budget_s and not (cases or models) and (names := [n for e in entries for n in e.models]):
                self._observer.notice(
                    f"the budget is for each case; with --model {min(names)} it is for the whole model"
                )
            if options.is_shared:
                whose = " and ".join(options.models)
                self._observer.notice(f"the budget is for all {counted(len(entries), 'case')} of {whose}")
            self._store_models(entries)
            while entries:
                latest, began = {}, time.monotonic()
                for outcome in tune_all(
                    lambda: self.query(create=True), device, self.catalog, entries, options, self._observer
                ):
                    latest[_subject(outcome)] = outcome
                    yield outcome
                results = (one for one in latest.values() if not isinstance(one, Problem))
                refuted = {_subject(result) for result in results if self.query().is_barred(result)}
                entries = [entry for entry in entries if (entry.op, entry.name) in refuted]
                options = options.after(time.monotonic() - began)
                for entry in entries:
                    self._observer.notice(f"{entry.name}: its winner has failed since, so it is tuned again")

    def compare(self, case: str, *, adapter: str | None = None, engine: str = DEFAULT_ENGINE) -> HeadToHead:
        """Times the winner against the one before the last change."""
        with Device(adapter, engine=engine) as device:
            from tuner.search.head_to_head import head_to_head
            from tuner.search.runner import session

            with session(self.query(), device, "compare", self._observer) as shared:
                return head_to_head(shared, self.catalog, case)

    def run(
        self,
        op: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        adapter: str | None = None,
        engine: str = DEFAULT_ENGINE,
    ) -> Output:
        """Runs `op` on NumPy arrays with `best`'s config. The device stays open until `close`."""
        device = self._runner(adapter, engine)
        from tuner.run import call

        case, arrays = call.prepare(self.catalog, op, inputs, attrs or {})
        return call.run(self.query(create=True), device, self.catalog, case, arrays)

    @cached_property
    def _runners(self) -> dict[tuple[str | None, str], Device]:
        return {}

    def _runner(self, adapter: str | None, engine: str) -> Device:
        """It starts in the background."""
        if (key := (adapter, engine_named(engine))) not in self._runners:
            self._runners[key] = Device(adapter, engine=engine)
        return self._runners[key]

    def nightly(
        self, *, adapter: str | None = None, engine: str = DEFAULT_ENGINE, budget_s: float | None = None
    ) -> list[Summary]:
        """One summary for each adapter, or none if another copy is running."""
        deadline = time.monotonic() + (Options(budget_s=budget_s).budget_s or math.inf)
        with closing(Device(adapter, engine=engine)) as device:
            from tuner.nightly.night import nightly

            self._reload_edited_kernels()
            entries, query = self.cases(), self.query(create=True)
            self._store_models(entries)
            return nightly(
                query, device, engine_named(engine), self.catalog, entries, self._observer, deadline
            )

    def invite(
        self,
        *cases: str,
        op: str | None = None,
        preset: str | None = None,
        model: str | None = None,
        host: str | None = None,
        port: int = DEFAULT_PORT,
        certificate: str | Path | None = None,
        key: str | Path | None = None,
        url: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **options: Any,
    ) -> Invitation:
        """Tunes the cases on each device that opens the invitation's `link`, until that is closed.

        It also takes `overrides`, `limits`, `trials`, `fresh` and `sampler`, and `budget_s` for each device.
        With `model`, or for specs that hold only models, the costliest cases go first and get most of it.
        """
        from tuner.invite.address import Address
        from tuner.invite.invitation import Invitation
        from tuner.invite.work import Work
        from tuner.store.database import Database
        from tuner.store.query import Query

        def open_query() -> Query:
            return Query(Database(self._db), self._given, self._offered)

        files = (None if path is None else user_path(path) for path in (certificate, key))
        address = Address(host, port, url, *files)
        self._reload_edited_kernels()
        entries, models = self._chosen(cases, op, preset, model)
        asked = Options(**options, models=models)
        work = Work.of(self.catalog, entries, asked, timeout_s, open_query, self._observer)
        self.query(create=True)
        self._store_models(entries)
        return Invitation(work, address)

    def import_model(
        self,
        model: str | Path,
        out: str | Path,
        *,
        dims: Mapping[str, Given] | None = None,
        inputs: str | Path | Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> ImportReport:
        """Writes spec files for an ONNX model's distinct calls, and reports how much of it they cover.

        `dims` gives each symbolic size a number, a range such as `(1, 512)`, or an expression over others.
        `inputs` are arrays by name, or a .npz file, to run the model on where sizes depend on data.
        """
        from importlib.util import find_spec

        if not (find_spec("onnx") and find_spec("onnx_shape_inference")):
            raise UsageError(
                "importing a model needs the onnx extra: in the checkout, run pip install -e '.[onnx]'"
            )
        from tuner.onnx.importer import import_model

        listed = self._listing().values() if self._kernels else ()
        return import_model(
            user_path(model),
            user_path(out),
            dims=dims or {},
            catalog=self.catalog,
            inputs=user_path(inputs) if isinstance(inputs, str | Path) else inputs,
            name=name,
            examples=[entry.case for entry in listed if not entry.unsupported],
        )

    def export(
        self,
        out: str | Path,
        *,
        adapter: str | None = None,
        engine: str | None = None,
        op: str | None = None,
        case: str | None = None,
        regressed: bool = False,
        format: Literal["bundle", "table", "header", "csv", "t4"] = "bundle",
        limits: Profile = "portable",
    ) -> list[Path]:
        """Writes the folder `out` and lists its files. The cases of `spec` get guesses where untuned.

        `op`, `case` and `regressed` filter as the overview does: `case="clip f16"` keeps the cases that have
        both words in their `Op/name`.
        """
        from tuner.export import export
        from tuner.store.selection import Selection

        engine = "" if engine is None else engine_named(engine)
        untuned = self.cases() if self._specs else []
        query = self.query(create=bool(untuned))
        return export(
            query,
            self.catalog,
            user_path(out),
            untuned,
            notify=self._observer.notice,
            selection=Selection(adapter or "", engine, op or "", case or "", regressed),
            format=format,
            limits=limits,
        )

    def upgrade(self) -> str:
        """Migrates the database, even a shared one, with its job queue, and gives its name."""
        from tuner.service.fleet import setup
        from tuner.store.database import Database

        with closing(Database(self._db, upgrade=True)) as database:
            if not database.is_sqlite and setup.has_extra():
                setup.set_up_queue(database)
            elif not database.is_sqlite:
                self._observer.notice(f"no job queue was set up; {setup.NO_EXTRA}")
            return database.name

    def merge(self, source: str | Path) -> Merged:
        """Brings another database's rows in. `source` is only read."""
        from tuner.store.database import Database
        from tuner.store.merge import merge

        if not str(source).strip():
            raise UsageError("name the database to merge from")
        with closing(Database(source, read_only=True)) as other:
            return merge(self.query(create=True).database, other)

    def prune(self, *, older_than_days: float) -> Pruned:
        """Drops old raw samples. Every summary and winner stays."""
        from tuner.store.prune import prune

        return prune(self.query().database, older_than_days)

    def enqueue(
        self, *, adapter: str | None = None, engine: str | None = None, budget_s: float | None = None
    ) -> list[Queued]:
        """Queues `nightly`'s work for the database's adapter classes, by default of every engine.

        `budget_s` is for each job.
        """
        from tuner.service.fleet.setup import open_queue

        Options(budget_s=budget_s)
        with closing(open_queue(self._db)) as database:
            from tuner.service.fleet.enqueue import enqueue

            notify, entries = self._observer.notice, self.cases()
            self._store_models(entries)
            return enqueue(
                database, entries, adapter=adapter, engine=engine, budget_s=budget_s, notify=notify
            )

    def work(
        self,
        *,
        adapter: str | None = None,
        engine: str = DEFAULT_ENGINE,
        drain: bool = False,
        lost_after_s: float = LOST_AFTER_S,
    ) -> Shift:
        """Takes queued jobs until KeyboardInterrupt or, with `drain`, until none is left."""
        from tuner.service.fleet.setup import open_queue

        with closing(open_queue(self._db)) as database:
            from tuner.service.fleet.worker import work

            notice = self._observer.notice
            return work(
                database,
                self.catalog,
                notice,
                adapter=adapter,
                engine=engine,
                drain=drain,
                lost_after_s=lost_after_s,
            )

    def close(self) -> None:
        for device in self._runners.values():
            device.close()
        super().close()
