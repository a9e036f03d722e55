"""One Plan for several tuned devices that a page cannot tell apart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tuner.export.evidence import Evidence, vouched_choice
from tuner.export.manifest import Adapter, Choice
from tuner.export.pieces import offers_of, safest_winners
from tuner.export.stock import Stock
from tuner.model.adapter import AdapterClass, Profile, capabilities_of
from tuner.model.case import Case
from tuner.model.ids import content_id
from tuner.model.plan import Plan
from tuner.store.briefs import Brief
from tuner.store.failures import barred_plans
from tuner.store.query import Query
from tuner.store.winners import Standing


@dataclass(frozen=True)
class LookAlikes:
    key: str
    """In the manifest's `adapters`."""
    adapter: Adapter
    class_ids: Sequence[str]

    def failed_plans(self, query: Query, case: Case) -> set[str]:
        """The ids of those that have failed on any of them, with a winner or without."""
        return query.database.read(
            lambda c: {plan_id for key in self.class_ids for plan_id in barred_plans(c, case.id, key)}
        )

    def choices(
        self,
        query: Query,
        case: Case,
        winners: Sequence[Standing],
        briefs: Mapping[str, Brief],
        failed: set[str],
        limits: Profile,
        stock: Stock,
    ) -> Iterator[Choice]:
        """The safest Plan within `limits`, and then the safest portable one if that is another."""
        rows = [row for row in winners if row.class_id in self.class_ids]
        if len({row.class_id for row in rows}) < 2:
            return
        if case.range:
            yield from self._of_range(query, case, rows, failed, stock)
            return
        evidence, snapshot = Evidence(query, rows, briefs, failed), query.snapshot()
        listing = snapshot.names_of[case.id][0]
        changed = {key: query.result(snapshot, listing, row).changed for key, row in evidence.rows.items()}
        # The ranking has no time for these, and would judge them by the other devices alone.
        slow = {
            one.plan_id
            for brief in evidence.briefs.values()
            for one in brief.trials()
            if one.status == "too_slow"
        }
        ranked = [
            one for one in evidence.safest_first(evidence.rows) if one.studies > 1 and one.key not in slow
        ]
        ranked.sort(key=lambda one: all(changed[row.class_id] for row in evidence.passed_on(one.key)))
        may_exceed = limits == "adapter"
        for plan_id, count, worst in ranked:
            (plan,) = query.plans([plan_id]).values()
            portable = _is_portable(plan)
            if not (portable or may_exceed):
                continue
            on = evidence.passed_on(plan_id)
            yield vouched_choice(
                on,
                [changed[row.class_id] for row in on],
                adapter=self.key,
                source="look_alikes",
                basis=f"at most {worst:.2f}x the best on {count} of {len(evidence.rows)} look-alikes",
                **stock.plan(evidence.config(plan_id), plan),
                limits="portable" if portable else "adapter",
            )
            if portable:
                return
            may_exceed = False

    def _of_range(
        self, query: Query, case: Case, rows: Sequence[Standing], failed: set[str], stock: Stock
    ) -> Iterator[Choice]:
        """Likewise, of the devices' whole winners: a piece is checked only for the sizes that it won."""
        snapshot, count = query.snapshot(), len({row.class_id for row in rows})
        listing, may_exceed = snapshot.names_of[case.id][0], True
        ranked = [
            one for one in safest_winners(query, case, rows) if one.studies > 1 and one.worst < math.inf
        ]
        results = [(one, query.result(snapshot, listing, one.row)) for one in ranked]
        for (row, studies, worst), result in sorted(results, key=lambda pair: pair[1].stale):
            offers = offers_of(query, case, row)
            portable = all(_is_portable(offer.template.body) for offer in offers)
            if row.winner.marks_in(failed) or not (portable or may_exceed):
                continue
            yield vouched_choice(
                [row],
                [result.changed],
                adapter=self.key,
                source="look_alikes",
                basis=f"at most {worst:.2f}x the best on {studies} of {count} look-alikes",
                limits="portable" if portable else "adapter",
                **stock.pieces(case, offers),
            )
            if portable:
                return
            may_exceed = False


def _is_portable(plan: Plan) -> bool:
    return not capabilities_of(plan.features, {}, "portable").lacks(plan.features, plan.limits)


def look_alikes(kinds: Iterable[AdapterClass]) -> list[LookAlikes]:
    """wgpu's classes are in none: its runtimes tell GPUs apart by their ids."""
    groups = defaultdict(list)
    for kind in kinds:
        if not kind.is_native:
            groups[kind.engine, kind.vendor, kind.architecture, kind.software].append(kind.id)
    found = []
    for look, class_ids in groups.items():
        engine, vendor, architecture, software = look
        name = " ".join(filter(None, ("any", vendor, architecture, "device")))
        told = {"engine": engine, "vendor": vendor, "architecture": architecture, "software": software}
        adapter = Adapter.model_validate({"name": name, **told})
        if len(class_ids) > 1:
            found.append(LookAlikes(content_id(list(look)), adapter, class_ids))
    return found
