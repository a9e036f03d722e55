"""The questions that a `Tuner` answers from its database, without a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from tuner.api.workspace import Workspace
from tuner.errors import TunerError, UsageError
from tuner.model.adapter import DEFAULT_ENGINE, Profile, native_if_any
from tuner.model.case import Case, Shape
from tuner.model.makeup import model_named
from tuner.model.select import folded, resolve_name
from tuner.model.timed import at_sizes
from tuner.store.rows import collector_paused

if TYPE_CHECKING:
    import optuna

    from tuner.model.plan import Plan
    from tuner.model.results import HistoryPoint, Result, Trial
    from tuner.model.sums import ModelTime


class Answers(Workspace):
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
