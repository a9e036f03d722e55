"""The one query layer, behind the command line, the Python API, the HTTP API and the pages."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, cast

from sqlalchemy import Column, ColumnElement, Connection, Select, Table, func, select

from tuner.model.adapter import AdapterClass, Profile
from tuner.model.case import Case, Config
from tuner.model.expr import Sizes
from tuner.model.makeup import Makeup
from tuner.model.plan import Plan
from tuner.model.ranges import piece_at
from tuner.model.results import HistoryPoint, Result, Trial
from tuner.model.sums import ModelTime, model_time
from tuner.model.template import Template
from tuner.model.timed import at_sizes, by_volume
from tuner.store import schema as db
from tuner.store.briefs import Brief, BriefTrial, read_briefs
from tuner.store.cache import Cache
from tuner.store.calls import read_events
from tuner.store.database import Database
from tuner.store.failures import Failed, Witnesses, barred_plans, failed_templates, read_failed
from tuner.store.history import history_of
from tuner.store.kernels import Given, Kernels, Offered
from tuner.store.models import read_models
from tuner.store.records import Event, study_id
from tuner.store.rows import MAX_PARAMETERS, batches, collector_paused
from tuner.store.snapshot import Listing, Snapshot, in_blocks, meant, read_snapshot, sought
from tuner.store.trials import read_trials
from tuner.store.winners import Alarm, Standing, count_winners, read_alarms, read_standings, result_of

T = TypeVar("T")
# Rows read at a time. Memory that is used again is much cheaper than fresh pages.
BATCH_ROWS = 400


class Query:
    """Answers are cached until the database or a kernel's files change. Do not modify them."""

    def __init__(self, database: Database, given: Given = dict, offered: Offered | None = None) -> None:
        self.database, self.kernels = database, Kernels(database, given, offered)
        self._cache = Cache(database, self.kernels)

    def catch_up(self) -> None:
        """Looks at the kernels' files at once, where a query trusts them for a second."""
        self._cache.catch_up(files_too=True)

    def cached(self, key: Hashable, answer: Callable[[], T]) -> T:
        return self._cache.get(key, answer)

    def steady(self) -> AbstractContextManager[None]:
        """For a long series of queries: within it, a cached answer costs no look at the database."""
        return self._cache.steady()

    def _read(self, key: Hashable, work: Callable[[Connection], T]) -> T:
        return self.cached(key, lambda: self.database.read(work))

    def _rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        return self.database.read(lambda connection: connection.execute(query).all())

    def snapshot(self) -> Snapshot:
        return self._read("snapshot", read_snapshot)

    def cases(self, op: str | None = None) -> dict[str, Case]:
        """The stored cases by id."""
        query = select(*db.cases.c["id", "content"]).where(*([db.cases.c.op == op] if op else []))

        def read(connection: Connection) -> dict[str, Case]:
            return {row.id: Case.from_json(row.content) for row in connection.execute(query)}

        return self._read(("cases", op), read)

    def name_of(self, case: Case) -> str:
        """A range's sample goes by the name of the whole."""
        return self.snapshot().name_of((case.at(case.range.largest) if case.range else case).id)

    def standings(
        self, class_ids: Collection[str] | None, case_ids: Collection[str] | None, limits: Profile
    ) -> list[Standing]:
        """None means all. A portable winner stands in for a missing one within the adapter's limits."""
        rows = self.database.read(lambda connection: read_standings(connection, class_ids, case_ids, limits))
        self._cache.catch_up()
        return rows

    def best(
        self,
        cases: Sequence[str] = (),
        *,
        adapter: str | None = None,
        engine: str | None = None,
        op: str | None = None,
        limits: Profile = "portable",
    ) -> list[Result]:
        """The measured winners, in the order of `listed`. `tuner.guess` adds guesses."""

        def answer() -> list[Result]:
            snapshot = self.snapshot()
            listings = [snapshot.listing(name, op) for name in dict.fromkeys(cases)] or snapshot.of_op(op)
            with collector_paused():
                return list(self.listed(listings, snapshot.matching(adapter, engine), limits))

        return list(self.cached(("best", tuple(cases), adapter, engine, op, limits), answer))

    def listed(
        self, listings: Sequence[Listing], kinds: Sequence[AdapterClass], limits: Profile
    ) -> Iterator[Result]:
        """wgpu's winners by case and then adapter, and likewise those of the other engines."""
        for class_ids in in_blocks(kinds):
            yield from self.each_winner(listings, class_ids, limits)

    @collector_paused()
    def winners(self, listings: Sequence[Listing], class_ids: Sequence[str], limits: Profile) -> list[Result]:
        return list(self.each_winner(listings, class_ids, limits))

    def each_winner(
        self, listings: Sequence[Listing], class_ids: Sequence[str], limits: Profile
    ) -> Iterator[Result]:
        """In the order of `listings`, and then of `class_ids`."""
        for batch in batches(listings, max(1, BATCH_ROWS // max(1, len(class_ids)))):
            standing = self.standings(class_ids, {listing.case_id for listing in batch}, limits)
            rows = {(row.case_id, row.class_id): row for row in standing}
            snapshot = self.snapshot()
            for listing in batch:
                for class_id in class_ids:
                    if row := rows.get((listing.case_id, class_id)):
                        yield self.result(snapshot, listing, row)

    def models(self) -> dict[str, Makeup]:
        """The stored models by name."""
        return self._read("models", read_models)

    def model_times(
        self,
        name: str,
        makeup: Makeup,
        kinds: Sequence[AdapterClass],
        limits: Profile,
        ladder: Sequence[Mapping[str, int]],
    ) -> list[ModelTime]:
        """For each of these classes that has a winner among the model's cases, at each of these sizes."""

        def answer() -> list[ModelTime]:
            listings = [Listing(one.op, one.name, one.case_id, ()) for one in makeup.members]
            found: dict[str | None, dict[str, Result]] = {}
            for result in self.winners(listings, [kind.id for kind in kinds], limits):
                found.setdefault(result.class_id, {})[result.case_id] = result
            return [
                model_time(name, makeup, kind, found[kind.id], sizes, limits)
                for kind in kinds
                if kind.id in found
                for sizes in ladder
            ]

        return self.cached(("model", name, makeup.id, limits, repr(ladder), *kinds), answer)

    def largest_model_times(
        self, models: Mapping[str, Makeup], kinds: Sequence[AdapterClass], limits: Profile
    ) -> list[ModelTime]:
        return [
            one
            for name, makeup in models.items()
            for one in self.model_times(name, makeup, kinds, limits, makeup.ladder({})[:1])
        ]

    def winner_counts(self, class_ids: Sequence[str], limits: Profile) -> Counter[str]:
        """By case id: how many of these classes have a winner."""
        return self._read(
            ("winner_counts", limits, *class_ids), lambda c: count_winners(c, class_ids, limits)
        )

    def alarms(self, limits: Profile) -> dict[tuple[str, str], Alarm]:
        """By case and class id: the open regressions, and the revoked winners that have no successor."""
        return self._read(("alarms", limits), lambda connection: read_alarms(connection, limits))

    def _failed(self, op: str, witnesses: Witnesses | None) -> Failed:
        return self._read(("failed", op, witnesses), lambda c: read_failed(c, [op], witnesses)[op])

    def load_failed(self, ops: Sequence[str]) -> None:
        """Reads in one query what `failed_configs` and `failed_plans` would read in one for each op."""

        def of(op: str) -> Failed:
            # Asked anew for each op, since another thread may have emptied the cache after a write.
            return self._read(("failed of", *ops), lambda c: read_failed(c, ops, None))[op]

        for op in ops:
            self.cached(("failed", op, None), partial(of, op))

    def failed_configs(self, op: str, witnesses: Witnesses | None = None) -> list[Config]:
        """Those that have failed on any shape, and without `witnesses` on any adapter."""
        return self._failed(op, witnesses).configs

    def failed_plans(self, call: Case, witnesses: Witnesses | None = None) -> set[str]:
        """The ids of those that have failed on any data, and without `witnesses` on any adapter.

        A range's include its templates.
        """
        plans = self._failed(call.op, witnesses).plans.get(call.signature, set())
        if not (plans and call.range):
            return plans
        key = "failed templates", call.signature, witnesses
        return plans | self._read(key, lambda c: failed_templates(c, call.signature, witnesses))

    def is_barred(self, result: Result) -> bool:
        """Whether its Plan, or any piece of its range, has failed since."""
        if result.pieces:
            rows = self.standings([str(result.class_id)], [result.case_id], cast(Profile, result.limits))
            return all(row.winner.pieces != result.pieces for row in rows)
        return result.plan_id in self.database.read(
            lambda c: barred_plans(c, result.case_id, str(result.class_id))
        )

    def result(self, snapshot: Snapshot, listing: Listing, row: Standing) -> Result:
        return result_of(snapshot, listing, row, self.kernels.changed(listing.op, row.winner))

    def plans(self, plan_ids: Collection[str]) -> dict[str, Plan]:
        return self._with_shaders(plan_ids, Plan.from_json)

    def templates(self, template_ids: Collection[str]) -> dict[str, Template]:
        return self._with_shaders(template_ids, Template.from_json)

    def plans_of(self, result: Result, sizes: Sizes | None = None) -> list[tuple[Result, Plan]]:
        """A winner's Plan. For a range, that at `sizes`, or each piece's at its largest checked sizes."""
        if not (result.pieces or sizes):
            return [(result, plan) for plan in self.plans([str(result.plan_id)]).values()]
        places = (
            [sizes]
            if sizes
            else [
                max(own, key=by_volume)
                for piece in result.pieces
                if (own := [one for one in piece["checked"] if piece_at(result.pieces, one) == piece])
            ]
        )
        calls = [at_sizes(result, place) for place in places]
        ids = [result.pieces[call.piece or 0]["template_id"] for call in calls]
        templates = self.templates(ids)
        return [(call, templates[key].bind(call.sizes)) for call, key in zip(calls, ids, strict=True)]

    def _with_shaders(self, plan_ids: Collection[str], make: Callable[[Any, Any], T]) -> dict[str, T]:
        contents = self._by_id(db.plans.c.content, plan_ids)
        wanted = {step["shader"] for content in contents.values() for step in content["passes"]}
        shaders = self._by_id(db.shaders.c.wgsl, wanted)
        return {plan_id: make(contents[plan_id], shaders) for plan_id in set(plan_ids)}

    def _by_id(self, column: Column[Any], ids: Collection[str]) -> dict[str, Any]:
        key, parts = column.table.c.id, batches(list(set(ids)), MAX_PARAMETERS)
        return dict(row for part in parts for row in self._rows(select(key, column).where(key.in_(part))))

    def studied(self, case_ids: Collection[str]) -> set[tuple[str, str]]:
        """The case and class ids of these cases' studies, with a winner or without."""
        query = select(*db.studies.c["case_id", "class_id"])
        if len(case_ids) < MAX_PARAMETERS:
            query = query.where(db.studies.c.case_id.in_(case_ids))
        return {(case_id, class_id) for case_id, class_id in self._rows(query) if case_id in case_ids}

    def studies(
        self, case: str, adapter: str | None, engine: str | None = None
    ) -> tuple[str, list[AdapterClass]]:
        """The case's id, and the classes that are `meant`, of those that have a study of it."""
        snapshot = self.snapshot()
        case_id = snapshot.listing(case).case_id
        tuned = self.studied({case_id})
        kinds = [kind for kind in snapshot.matching(adapter, engine) if (case_id, kind.id) in tuned]
        if not kinds:
            raise snapshot.nothing_matches(f"study of {case}{sought(adapter, engine)}")
        return case_id, meant(kinds, adapter)

    def samples(self, case_id: str) -> dict[str, Sizes]:
        """By id, the largest first: the case itself, and the stored samples of its range."""
        signature = select(db.cases.c.signature).filter_by(id=case_id).scalar_subquery()
        query = select(*db.cases.c["id", "content"]).where(db.cases.c.signature == signature)

        def read() -> dict[str, Sizes]:
            contents = dict(self._rows(query))
            if "range" not in contents.get(case_id, ()):
                return {case_id: {}}
            case, places = Case.from_json(contents[case_id]), [c["range"]["sizes"] for c in contents.values()]
            # A case with other data has the same signature.
            own = {case.at(sizes).id: sizes for sizes in sorted(places, key=by_volume, reverse=True)}
            return {sample_id: sizes for sample_id, sizes in own.items() if sample_id in contents}

        return self.cached(("samples", case_id), read)

    def trial_counts(self, case_id: str) -> Counter[str]:
        """By class id: the length of `study_trials`."""
        judged = select(db.verdicts.c.trial_id).where(db.verdicts.c.trial_id == db.trials.c.id).exists()
        return self._per_study(tuple(self.samples(case_id)), db.trials, judged)

    def history_counts(self, case_id: str) -> Counter[str]:
        """By class id: the length of `study_history`."""
        return self._per_study((case_id,), db.events, db.events.c.winner.is_not(None))

    def _per_study(
        self, case_ids: tuple[str, ...], table: Table, condition: ColumnElement[bool]
    ) -> Counter[str]:
        kind = db.studies.c.class_id
        query = select(kind, func.count()).select_from(db.studies.join(table)).group_by(kind)
        query = query.where(db.studies.c.case_id.in_(case_ids), condition)
        return self.cached(("per_study", table.name, case_ids), lambda: Counter(dict(self._rows(query))))

    def trials(self, case: str, *, adapter: str | None = None, engine: str | None = None) -> list[Trial]:
        case_id, kinds = self.studies(case, adapter, engine)
        return [trial for kind in kinds for trial in self.study_trials(case_id, kind.id)]

    def study_trials(self, case_id: str, class_id: str) -> list[Trial]:
        """Good trials first, fastest first. A range's come size by size, from the largest."""
        samples = self.samples(case_id).items()
        return [trial for one, sizes in samples for trial in self.sample_trials(one, class_id, sizes)]

    def sample_trials(self, sample_id: str, class_id: str, sizes: Sizes) -> list[Trial]:
        """Of one of `samples`."""
        return self.database.read(lambda connection: read_trials(connection, sample_id, class_id, sizes))

    def brief_trials(self, case_id: str, class_ids: Sequence[str]) -> dict[str, list[BriefTrial]]:
        """By class id: enough of `study_trials` to rank configs, oldest verdict first."""
        return {key: brief.trials() for key, brief in self.briefs([case_id], class_ids)[case_id].items()}

    def briefs(self, case_ids: Collection[str], class_ids: Sequence[str]) -> dict[str, dict[str, Brief]]:
        """By case id and then class id."""
        return self.database.read(lambda connection: read_briefs(connection, case_ids, class_ids))

    def events(self, case_id: str, class_id: str) -> list[Event]:
        return self.database.read(lambda connection: read_events(connection, study_id(case_id, class_id)))

    def history(
        self, case: str, *, adapter: str | None = None, engine: str | None = None
    ) -> list[HistoryPoint]:
        case_id, kinds = self.studies(case, adapter, engine)
        return [point for kind in kinds for point in self.study_history(case_id, kind)]

    def study_history(self, case_id: str, kind: AdapterClass) -> list[HistoryPoint]:
        """Oldest first."""
        return history_of(self.events(case_id, kind.id), kind)
