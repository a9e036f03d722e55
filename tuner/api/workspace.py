"""What a `Tuner` works with: its database, specs and kernels, each opened when it is first needed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tuner import paths
from tuner.errors import UsageError
from tuner.model.case import Case, Entry, Knobs
from tuner.model.makeup import Makeup, makeups_in, model_named
from tuner.model.select import select
from tuner.search.options import Observer
from tuner.user_paths import user_path

if TYPE_CHECKING:
    from tuner.kernel.catalog import Catalog
    from tuner.store.query import Query
    from tuner.store.records import Winner

Paths = str | Path | Sequence[str | Path]


def _paths(given: Paths) -> list[Path]:
    return [user_path(path) for path in ([given] if isinstance(given, str | Path) else given)]


class Workspace:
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

    def cases(self, *names: str, op: str | None = None, preset: str | None = None) -> list[Entry]:
        """The named cases, or all. An entry's `unsupported` says why it cannot be tuned."""
        entries = self._read_specs(op, self._observer)
        return [self.catalog.bind(entry) for entry in select(entries, names, op=op, preset=preset)]

    def _chosen(
        self, names: Sequence[str], op: str | None, preset: str | None, model: str | None
    ) -> tuple[list[Entry], list[str]]:
        """The cases, and the models that they stand for: `model`, or all in specs that hold nothing else."""
        entries = self.cases(*names, op=op, preset=preset)
        if model is not None:
            model = self._listed_model(model)
            if not (entries := [entry for entry in entries if model in entry.models]):
                raise UsageError(f"none of these cases is in the model {model}")
            return entries, [model]
        if names or op or preset or not all(entry.models or entry.faulty for entry in entries):
            return entries, []
        return entries, sorted({name for entry in entries for name in entry.models})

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

    def close(self) -> None:
        if self._query:
            self._query.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
