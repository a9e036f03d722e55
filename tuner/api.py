"""The Python API, which the command line calls too. Each method imports only what it needs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tuner import paths
from tuner.device.device import DEFAULT_TIMEOUT_S, Device, list_adapters
from tuner.errors import TunerError, UsageError
from tuner.invite import DEFAULT_PORT
from tuner.model.adapter import DEFAULT_ENGINE, Adapter, Profile, engine_named, native_if_any
from tuner.model.case import Case, Entry, Knobs, Shape
from tuner.model.makeup import Makeup, makeups_in, model_named
from tuner.model.select import folded, resolve_name, select
from tuner.model.timed import at_sizes
from tuner.search.options import Observer, Options, Problem
from tuner.search.sampler_choice import SamplerChoice
from tuner.service.fleet import LOST_AFTER_S
from tuner.store.rows import collector_paused
from tuner.user_paths import user_path

if TYPE_CHECKING:
    import optuna

    from tuner.invite.invitation import Invitation
    from tuner.kernel.catalog import Catalog
    from tuner.model.plan import Plan
    from tuner.model.results import HistoryPoint, Result, StudyResult, Trial
    from tuner.model.sums import ModelTime
    from tuner.nightly.night import Summary
    from tuner.onnx.report import Given, ImportReport
    from tuner.run.call import Output
    from tuner.search.head_to_head import HeadToHead
    from tuner.service.fleet.enqueue import Queued
    from tuner.service.fleet.worker import Shift
    from tuner.store.merge import Merged
    from tuner.store.prune import Pruned
    from tuner.store.query import Query
    from tuner.store.records import Winner

Paths = str | Path | Sequence[str | Path]


def _paths(given: Paths) -> list[Path]:
    return [user_path(path) for path in ([given] if isinstance(given, str | Path) else given)]


def _subject(outcome: Result | Problem) -> tuple[str, str]:
    return (
        (outcome.entry.op, outcome.entry.name) if isinstance(outcome, Problem) else (outcome.op, outcome.case)
    )


class Tuner:
    """A database, with the specs and kernels to tune.

    `db` is a SQLite file's path or a PostgreSQL URL; the default is $TUNER_DB, else a file in the user's
    data folder. `spec` replaces the built-in cases. `kernel` adds kernel folders and, without `spec`,
    takes the cases from them. Every error meant for users is a `TunerError`.
    """

    def __init__(
        self,
        db: str | Path | None = None,
        *,
        spec: Paths = (),
        kernel: Paths = (),
        observer: Observer | None = None,
    ) -> None:
        self._db, self._specs, self._kernels = db, _paths(spec), _paths(kernel)
        self._observer = observer or Observer()
        self._query: Query | None = None
        self._runners: dict[tuple[str | None, str], Device] = {}
        self._listed: dict[tuple[str, str | None], Entry] | None = None
        """By op and name, as the specs were last read."""

    def query(self, *, create: bool = False) -> Query:
        """The query layer. Only commands that store something make a missing file."""
        if self._query is None:
            from tuner.store.database import Database
            from tuner.store.query import Query

            self._query = Query(Database(self._db, create=create), self._given, self._offered)
        return self._query

    def _given(self) -> dict[str, str]:
        """By op, where the kernels of `kernel` are."""
        folders = {op: loaded.watch.files for op, loaded in self.catalog.ops.items()} if self._kernels else {}
        return {op: files.location for op, files in folders.items() if not files.built_in}

    def _offered(self, op: str, winner: Winner) -> Knobs:
        if not (self._specs or self._kernels) or not (loaded := self.catalog.ops.get(op)):
            return {}
        from tuner.kernel.space import knobs_for

        entry, files = self._listing().get((op, winner.name)), loaded.watch.files
        # A user's kernel may have the name of a built-in op.
        if entry and (not files.built_in or files.location == winner.kernel_location):
            with suppress(UsageError):
                return knobs_for(loaded, entry, {}, Observer().notice)
        return {}

    def _read_specs(self, op: str | None, observer: Observer) -> list[Entry]:
        from tuner.spec.load import load_specs

        places = self._specs or self._kernels or [paths.SPECS]
        entries = load_specs(places, op=op, known_ops=self.catalog.tensor_names, notify=observer.notice)
        self._listed = {(entry.op, entry.name): entry for entry in entries}
        return entries

    def _reload_edited_kernels(self) -> None:
        watches = {loaded.watch for loaded in self.catalog.ops.values()} if self._kernels else ()
        if any(not watch.files.built_in and watch.is_outdated() for watch in watches):
            del self.catalog

    @cached_property
    def catalog(self) -> Catalog:
        from tuner.kernel.catalog import Catalog

        return Catalog(self._kernels, self._known_cases)

    def _known_cases(self, op: str) -> list[Case]:
        """Those of the specs, or if they have none, the stored ones."""
        listed = [entry for entry in self._listing().values() if entry.op == op and not entry.unsupported]
        cases = [entry.case for entry in listed] or self.query(create=True).cases(op).values()
        # One sample tells all that the others would.
        return [case.plain for case in cases if not case.range or case.range.sizes == case.range.largest]

    def _listing(self) -> dict[tuple[str, str | None], Entry]:
        if self._listed is None:
            # A kernel's folder need not hold specs, and the commands that work on cases tell of bad ones.
            with suppress(UsageError):
                self._read_specs(None, Observer())
            self._listed = self._listed or {}
        return self._listed

    def adapters(self, *, engine: str = DEFAULT_ENGINE) -> list[Adapter]:
        return list_adapters(engine)

    def cases(self, *names: str, op: str | None = None, preset: str | None = None) -> list[Entry]:
        """The named cases, or all. An entry's `unsupported` says why it cannot be tuned."""
        entries = self._read_specs(op, self._observer)
        return [self.catalog.bind(entry) for entry in select(entries, names, op=op, preset=preset)]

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
        `budget_s` is for each case. With `model` it is for all of that imported model's cases, and goes where
        the time is; a case that ran out of it comes again if the others leave some.
        """
        options = Options(overrides or {}, limits, trials, budget_s, fresh, sampler)
        with Device(adapter, timeout_s=timeout_s, engine=engine) as device:
            from tuner.search.runner import tune_all

            self._reload_edited_kernels()
            entries = self.cases(*cases, op=op, preset=preset)
            if model is not None:
                name = self._listed_model(model)
                options = replace(options, model=name)
                if not (entries := [entry for entry in entries if name in entry.models]):
                    raise UsageError(f"none of these cases is in the model {name}")
            elif budget_s and not cases and (names := sorted({n for e in entries for n in e.models})):
                self._observer.notice(
                    f"the budget is for each case; with --model {names[0]} it is for the whole model"
                )
            self._store_models(entries)
            while entries:
                results, began = [], time.monotonic()
                for outcome in tune_all(
                    lambda: self.query(create=True), device, self.catalog, entries, options, self._observer
                ):
                    results += [] if isinstance(outcome, Problem) else [outcome]
                    yield outcome
                refuted = {_subject(result) for result in results if self.query().is_barred(result)}
                entries = [entry for entry in entries if (entry.op, entry.name) in refuted]
                options = options.after(time.monotonic() - began)
                for entry in entries:
                    self._observer.notice(f"{entry.name}: its winner has failed since, so it is tuned again")

    def _listed_model(self, text: str) -> str:
        known = {name for entry in self._listing().values() for name in entry.models}
        return model_named(text, known, "--spec takes the folder that `tuner import` wrote")

    def _listed_models(self) -> dict[str, Makeup]:
        """With all their cases in the specs, whichever of those a command chose."""
        return makeups_in([self.catalog.bind(entry) for entry in self._listing().values() if entry.models])

    def _store_models(self, entries: Sequence[Entry]) -> None:
        """Those that any of these cases is in."""
        if names := {name for entry in entries for name in entry.models}:
            from tuner.store.models import store_models

            listed = self._listed_models()
            store_models(self.query(create=True).database, {name: listed[name] for name in names})

    def model_times(
        self,
        model: str | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        adapter: str | None = None,
        engine: str | None = None,
        limits: Profile = "portable",
    ) -> list[ModelTime]:
        """An imported model's sum of kernel times on each adapter, at its largest sizes and a few smaller.

        `dims` chooses sizes. Without `model` it gives every model, at its largest sizes.
        """
        from tuner.store.models import current
        from tuner.store.snapshot import sought

        query = self.query()
        # Specs that the user names say what a model is now.
        known = current(query.models(), self._listed_models() if self._specs else {})
        kinds = query.snapshot().matching(adapter, engine)
        if model is None:
            if dims:
                raise UsageError("sizes go with a case's name or a model's")
            return query.largest_model_times(known, kinds, limits)
        name = model_named(model, known, "`tuner study --spec DIR --model NAME` tunes an imported one")
        if not (found := query.model_times(name, known[name], kinds, limits, known[name].ladder(dims or {}))):
            raise query.snapshot().nothing_matches(f"winner for a case of {name}{sought(adapter, engine)}")
        return list(found)

    def best(
        self,
        *cases: str,
        adapter: str | None = None,
        engine: str | None = None,
        op: str | None = None,
        shape: Shape | Sequence[Shape] | None = None,
        dtype: str = "float32",
        attrs: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
        limits: Profile = "portable",
    ) -> list[Result]:
        """The winners. A named case or a `shape` gets a guess where nothing was measured: see `source`.

        wgpu's come first. For a shape, or a case on a named adapter, they come alone if wgpu has the adapter.
        `dims` picks one call within the named cases' ranges.
        """
        if dims and not cases:
            raise UsageError("sizes go with a case's name or a model's")
        query = self.query(create=bool(cases) or shape is not None)
        key = ("answer", cases, adapter, engine, op, repr(shape), dtype, repr(attrs), limits)

        def answer() -> list[Result]:
            if shape is not None:
                return self._best_for_shape(cases, op, shape, dtype, attrs or {}, adapter, engine, limits)
            if cases:
                return [
                    one for name in cases for one in self._best_for_name(name, op, adapter, engine, limits)
                ]
            with collector_paused():
                return list(self.winners(adapter=adapter, engine=engine, op=op, limits=limits))

        found = query.cached(key, answer)
        return [at_sizes(one, dims) for one in found] if dims else list(found)

    def winners(
        self,
        *,
        adapter: str | None = None,
        engine: str | None = None,
        op: str | None = None,
        limits: Profile = "portable",
    ) -> Iterator[Result]:
        """What `best` lists without a case or a shape, read as it is needed and not cached."""
        from tuner.store.snapshot import sought

        snapshot = self.query().snapshot()
        found = self.query().listed(snapshot.of_op(op), snapshot.matching(adapter, engine), limits)
        if (first := next(found, None)) is None:
            raise snapshot.nothing_matches((f"winner for {op}" if op else "winner") + sought(adapter, engine))
        return chain([first], found)

    def _best_for_shape(
        self,
        cases: Sequence[str],
        op: str | None,
        shape: Any,
        dtype: str,
        attrs: Mapping[str, Any],
        adapter: str | None,
        engine: str | None,
        limits: Profile,
    ) -> list[Result]:
        from tuner.guess import lookup

        if op is None or cases:
            raise UsageError("a shape needs an op, and no case names")
        shapes = shape if len(shape) and isinstance(shape[0], Sequence) else [shape]
        case = lookup.case_of(self.catalog, op, shapes, dtype, attrs)
        query, name = self.query(), lookup.call_name(case)
        kinds = native_if_any(query.snapshot().matching(adapter, engine))
        return lookup.answers(query, self.catalog, case, name, kinds, adapter, engine, limits)

    def _best_for_name(
        self, name: str, op: str | None, adapter: str | None, engine: str | None, limits: Profile
    ) -> list[Result]:
        from tuner.store.snapshot import meant

        query, snapshot = self.query(), self.query().snapshot()
        kinds = meant(snapshot.matching(adapter, engine), adapter)
        first = {kind.id for kind in native_if_any(kinds)}
        measured: list[Result] = []
        case: Case
        # Specs that the user names say what a name means now, whatever it meant when it was stored.
        own = self.cases(op=op) if self._specs or self._kernels else []
        edited = any(
            folded(name) in (folded(entry.name), folded(entry.label))
            and (listing := snapshot.listings.get((entry.op, entry.name)))
            and listing.case_id != entry.case.id
            for entry in own
        )
        if snapshot.knows(name, op) and not edited:
            listing = snapshot.listing(name, op)
            measured = query.winners([listing], [kind.id for kind in kinds], limits)
            if measured and (len(measured) == len(kinds) if adapter else measured[0].class_id in first):
                return measured
            name, case = listing.name, query.cases(listing.op)[listing.case_id]
        else:
            entries = {(entry.op, entry.name): entry for entry in own or self.cases(op=op)}
            entry = entries[resolve_name(name, {*entries, *(() if op else snapshot.listings)})]
            if entry.unsupported:
                raise TunerError(f"{entry.label} is not supported: {entry.unsupported}")
            name, case = entry.name, entry.case
        if measured and case.op not in self.catalog.ops:
            return measured

        from tuner.guess import lookup

        covered = {result.class_id for result in measured}
        kinds = [kind for kind in kinds if kind.id in first or kind.id in covered]
        guesses = lookup.answers(query, self.catalog, case, name, kinds, adapter, engine, limits)
        results = measured + [guess for guess in guesses if guess.class_id not in covered]
        return sorted(results, key=lambda result: result.engine != DEFAULT_ENGINE)

    def trials(self, case: str, *, adapter: str | None = None, engine: str | None = None) -> list[Trial]:
        return self.query().trials(case, adapter=adapter, engine=engine)

    def history(
        self, case: str, *, adapter: str | None = None, engine: str | None = None
    ) -> list[HistoryPoint]:
        return self.query().history(case, adapter=adapter, engine=engine)

    def show(
        self,
        case: str,
        *,
        adapter: str | None = None,
        engine: str | None = None,
        dims: Mapping[str, int] | None = None,
        limits: Profile = "portable",
    ) -> list[tuple[Result, Plan]]:
        """Each measured winner with its stored Plan. A range gives each piece's, or the one at `dims`."""
        from tuner.store.snapshot import meant, sought

        query = self.query()
        found = {
            one.class_id: one for one in query.best([case], adapter=adapter, engine=engine, limits=limits)
        }
        if not found:
            raise query.snapshot().nothing_matches(f"winner for {case}{sought(adapter, engine)}")
        kinds = [kind for kind in query.snapshot().classes.values() if kind.id in found]
        return [pair for kind in meant(kinds, adapter) for pair in query.plans_of(found[kind.id], dims)]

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
        entries = self.cases(*cases, op=op, preset=preset)
        work = Work.of(self.catalog, entries, Options(**options), timeout_s, open_query, self._observer)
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
        format: Literal["bundle", "table", "header", "csv", "t4"] = "bundle",
        limits: Profile = "portable",
    ) -> list[Path]:
        """Writes the folder `out` and lists its files. The cases of `spec` get guesses where untuned."""
        from tuner.export import export

        untuned = self.cases() if self._specs else []
        query = self.query(create=bool(untuned))
        return export(
            query,
            self.catalog,
            user_path(out),
            untuned,
            notify=self._observer.notice,
            adapter=adapter,
            engine=engine,
            format=format,
            limits=limits,
        )

    def optuna_study(
        self,
        case: str,
        *,
        adapter: str | None = None,
        engine: str | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> optuna.Study:
        """A stored study, for Optuna's own plots. `dims` picks one of a range's sizes that have trials."""
        from tuner.export.optuna_study import optuna_study

        kinds = native_if_any(self.query().studies(case, adapter, engine)[1])
        if len(kinds) > 1:
            raise UsageError(f"{case} was tuned on {', '.join(map(str, kinds))}; choose one with `adapter`")
        return optuna_study(self.query(), case, kinds[0].id, dims)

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
        if self._query:
            self._query.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
