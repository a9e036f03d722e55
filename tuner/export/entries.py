"""A case's entry in a bundle: its winners, guesses for the adapters that lack one, and its fallback."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.export import manifest
from tuner.export.fallback import fallback
from tuner.export.look_alikes import LookAlikes
from tuner.export.manifest import CaseEntry, Choice, Measurement, TensorType
from tuner.export.pieces import Offer, disjoint, offers_of
from tuner.export.rendered import other_forms
from tuner.export.stock import Stock
from tuner.guess.adviser import Adviser, Target
from tuner.guess.covering import covering
from tuner.guess.lookup import capabilities_for
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.space import Space
from tuner.model.adapter import AdapterClass, Profile
from tuner.model.case import Case
from tuner.model.display import counted
from tuner.store.briefs import Brief
from tuner.store.query import BATCH_ROWS, Query
from tuner.store.records import domain_of
from tuner.store.rows import batches
from tuner.store.winners import Standing


@dataclass
class Wanted:
    """A case of the bundle."""

    case: Case
    names: set[str] = field(default_factory=set)
    winners: list[Standing] = field(default_factory=list)
    loaded: LoadedKernel | None = None
    """Its kernel, where that is at hand."""
    in_spec: bool = False


@dataclass(frozen=True)
class Gatherer:
    query: Query
    catalog: Catalog
    targets: dict[str, AdapterClass | Target]
    groups: Sequence[LookAlikes]
    limits: Profile
    notify: Callable[[str], None]
    stock: Stock
    """It has the plain winners' Plans, and gains what the entries name."""

    def entries(self, wanted: Sequence[Wanted]) -> dict[str, list[CaseEntry]]:
        """By op."""
        class_ids = [key for key, target in self.targets.items() if isinstance(target, AdapterClass)]
        self.query.load_failed(sorted({one.case.op for one in wanted}))
        ops: dict[str, list[CaseEntry]] = {}
        for batch in batches(wanted, max(1, BATCH_ROWS // max(1, len(class_ids)))):
            briefs = self.query.briefs([one.case.id for one in batch], class_ids)
            for one in batch:
                # An export pauses the collector, and rendering leaves cycles behind. These are still young.
                gc.collect(0)
                for entry in self._entries(one, briefs[one.case.id]):
                    ops.setdefault(one.case.op, []).append(entry)
        return ops

    def _entries(self, one: Wanted, briefs: Mapping[str, Brief]) -> list[CaseEntry]:
        """One for each of the case's names, or none if nothing can run it."""
        case, label = one.case, f"{one.case.op}/{min(one.names)}"
        choices = [self._measured(case, row) for row in one.winners]
        choices += self._guesses(one) if one.in_spec else ()
        for group in self.groups:
            choices = self._shared(one, briefs, group, choices, label)
        found = fallback(self.query, case, one.winners, briefs, one.loaded, self.stock)
        if not found and choices:
            hint = "" if one.loaded else "; with --kernel, its kernel may supply one"
            self.notify(f"{label} has no fallback: no Plan within the default limits is known{hint}")
        elif not found:
            self.notify(f"{label} is left out: each config has failed, or is not legal within the limits")
            return []
        if case.weights:
            choices = [choice.model_copy(update={"cold": True}) for choice in choices]
        types = {
            name: TensorType(
                dtype=tensor.dtype, shape=case.range.shapes[name] if case.range else tensor.shape
            )
            for name, tensor in case.tensors.items()
        }
        spellings, leading = other_forms(self.catalog, case) if one.loaded else ({}, None)
        return [
            CaseEntry(
                name=name,
                dims=dict(sorted(case.range.dims.items())) if case.range else {},
                inputs={key: types[key] for key in case.inputs},
                outputs={key: types[key] for key in sorted(case.outputs)},
                attrs=dict(sorted(case.attrs.items())),
                attr_spellings=spellings,
                leading=leading,
                choices=choices,
                fallback=found,
            )
            for name in sorted(one.names)
        ]

    def _measured(self, case: Case, standing: Standing) -> Choice:
        snapshot = self.query.snapshot()
        result = self.query.result(snapshot, snapshot.names_of[case.id][0], standing)
        row = result.to_json()
        fields = {name: row[name] for name in ("source", "limits", "verified", "stale", "changed", "domain")}
        if case.range:
            fields |= self.stock.pieces(case, offers_of(self.query, case, standing))
        else:
            fields |= {"config": row["config"], "plan": row["plan_id"]}
        measured = {name: row[name] for name in Measurement.model_fields if name != "timed"}
        timed = [manifest.Timed(sizes=one["sizes"], time_us=one["time_us"]) for one in result.timed]
        return Choice(
            **fields,
            adapter=result.class_id,
            has_reference=result.verified,
            checked_on=[row["class_id"]] if result.verified and "checks" not in result.changed else [],
            measurement=Measurement(**measured, timed=timed),
        )

    def _shared(
        self, one: Wanted, briefs: Mapping[str, Brief], group: LookAlikes, choices: list[Choice], label: str
    ) -> list[Choice]:
        """Adds the group's choices, and drops the Plans that a page could run where they have failed."""
        failed = group.failed_plans(self.query, one.case)

        barred = {row.class_id for row in one.winners if row.winner.pieces and row.winner.marks_in(failed)}

        def has_failed(choice: Choice) -> bool:
            marks = [choice.plan, *(piece.template for piece in choice.pieces)]
            return choice.adapter in barred or not failed.isdisjoint(marks)

        kept = [c for c in choices if c.adapter not in group.class_ids or not has_failed(c)]
        if dropped := len(choices) - len(kept):
            self.notify(
                f"{label} goes without {counted(dropped, 'Plan')} that failed on a device that looks alike"
            )
        return [
            *kept,
            *group.choices(self.query, one.case, one.winners, briefs, failed, self.limits, self.stock),
        ]

    def _guesses(self, one: Wanted) -> Iterator[Choice]:
        """`best`'s answer on each adapter that has no winner for the case.

        A portable one follows a guess that needs matrix units, since few visitors have those.
        """
        for key, target in self.targets.items():
            if any(winner.class_id == key for winner in one.winners):
                continue
            found = self._guess(one, key, target, self.limits)
            if found and self.stock.uses_matrices(found):
                yield found
                found = self._guess(one, key, target, "portable")
            if found:
                yield found

    def _guess(self, one: Wanted, key: str, target: AdapterClass | Target, limits: Profile) -> Choice | None:
        assert one.loaded is not None
        space = Space(one.loaded, one.case, capabilities_for(self.query, target, limits))
        adviser = Adviser(self.query)
        if one.case.range and (found := adviser.cover(space, target, limits)):
            guess, parts = found
            failed = self.query.failed_plans(one.case)
            # The module compiles no further choice behind one that it can run, so none may have a gap.
            configs = [part.config for part in parts]
            whole = covering(space, parts, configs, lambda part: part.template.id not in failed)
            if not whole:
                return None
            fields = self.stock.pieces(one.case, disjoint(one.case, [Offer(*part) for part in whole]))
        elif not one.case.range and (plain := adviser.guess(space, target, limits)):
            guess, fields = plain, self.stock.plan(plain.config, plain.plan)
        else:
            return None
        return Choice(
            adapter=key,
            # A winner of the same call was not verified on this case's data.
            source="nearest_shape" if guess.standing else guess.source,
            basis=guess.basis,
            **fields,
            limits=limits,
            has_reference=one.loaded.kernel.has_reference,
            domain=domain_of(one.loaded.kernel.domain),
        )
