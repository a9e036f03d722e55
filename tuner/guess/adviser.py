"""A config for any shape and adapter: the measured winner where there is one, else the best-founded guess."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby

from tuner.guess.covering import banded, covering, like
from tuner.guess.nearness import Nearness, nearness
from tuner.kernel.pieces import Part
from tuner.kernel.space import Space, config_key
from tuner.model.adapter import DEFAULT_ENGINE, AdapterClass, Profile
from tuner.model.case import Config
from tuner.model.expr import Sizes
from tuner.model.plan import Plan
from tuner.model.ranges import Piece, piece_at, sizes_text
from tuner.model.results import Source
from tuner.store.failures import Witnesses, last_failure
from tuner.store.query import Query
from tuner.store.ranking import safest_first
from tuner.store.standings import PROFILES
from tuner.store.winners import Standing

# These have one compiler.
_TINT = {"dawn", "chrome"}


@dataclass(frozen=True)
class Guess:
    config: Config
    plan: Plan
    source: Source
    basis: str | None = None
    standing: Standing | None = None
    """Set where this very Plan was measured on the adapter, or its template over a range."""
    sizes: Sizes = field(default_factory=dict)
    """Where the call lies in that range."""
    pieces: Sequence[Piece] = ()
    """Of the winner that it comes from, if that has a range with the same names."""


@dataclass(frozen=True)
class Target:
    """An adapter that was never tuned, in Chrome's words. Each may be empty."""

    vendor: str = ""
    architecture: str = ""
    engine: str = ""


def _witnesses(adapter: AdapterClass | Target) -> Witnesses | None:
    """A Plan for whatever engine may come must have failed nowhere."""
    kind = adapter if isinstance(adapter, AdapterClass) else None
    return Witnesses.of(adapter.engine, kind) if adapter.engine else None


def _remoteness(kind: AdapterClass, engine: str) -> int:
    if engine in ("", kind.engine):
        return 0
    return 1 if {kind.engine, engine} == _TINT else 2


def is_doubted(config: Config, failed: Sequence[Config], space: Space | None) -> bool:
    """`space` tells which knobs the kernel has today, where that is at hand."""
    return any(space.inherits(config, earlier) for earlier in failed) if space else config in failed


class Adviser:
    """Of equally near cases, one that was timed like the given one counts first: with weights or without.

    `for_model` is for a call that does not say which it is. Those with weights then lead, as in a model.
    """

    def __init__(self, query: Query, *, for_model: bool = False) -> None:
        self._query, self._for_model = query, for_model

    def guess(
        self, space: Space, adapter: AdapterClass | Target, limits: Profile = "portable"
    ) -> Guess | None:
        """None if no config can run; `refusal` then says why."""
        return next(self.guesses(space, adapter, limits), None)

    def guesses(self, space: Space, adapter: AdapterClass | Target, limits: Profile) -> Iterator[Guess]:
        """Legal configs, best-founded first and each once. One that has failed is no guess."""
        witnesses = _witnesses(adapter)
        seen = set(self._query.failed_plans(space.case, witnesses))
        failed = self._query.failed_configs(space.case.op, witnesses)
        for guess in self._all(space, adapter, limits, failed):
            if guess.standing or not (guess.plan.id in seen or is_doubted(guess.config, failed, space)):
                seen.add(guess.plan.id)
                yield guess

    def cover(
        self, space: Space, adapter: AdapterClass | Target, limits: Profile = "portable"
    ) -> tuple[Guess, list[Part]] | None:
        """For a case with a range: the guess at its largest sizes, and parts for all of it."""
        guesses = self.guesses(space, adapter, limits)
        if (guess := next(guesses, None)) is None:
            return None
        failed = self._query.failed_configs(space.case.op, _witnesses(adapter))
        barred = self._query.failed_plans(space.case, _witnesses(adapter))

        def guess_at(sample: Space) -> Config | None:
            found = self.guess(sample, adapter, limits)
            return found.config if found else None

        def sound(part: Part) -> bool:
            return part.template.id not in barred and not is_doubted(part.config, failed, space)

        first = like(space, guess.pieces) if guess.pieces else banded(space, guess.config, guess_at)
        parts = covering(space, first, (one.config for one in chain([guess], guesses)), sound)
        return (guess, parts) if parts else None

    def refusal(self, space: Space, adapter: AdapterClass | Target) -> str:
        if plan := space.plan(space.default):
            op, witnesses = space.case.op, _witnesses(adapter)
            read = partial(last_failure, op=op, config=space.default, plan_id=plan.id, witnesses=witnesses)
            if found := self._query.database.read(read):
                where = self._query.name_of(self._query.cases(op)[found[0]])
                return f"has no config that works; the default is {found[1].cause} (on the case {where})"
        return space.refusal() or "has no legal config" + " that works at every size" * bool(space.case.range)

    def _all(
        self, space: Space, adapter: AdapterClass | Target, limits: Profile, failed: Sequence[Config]
    ) -> Iterator[Guess]:
        query, op = self._query, space.case.op
        cases = query.cases(op)
        rows = query.cached(
            ("standings", op, limits),
            lambda: [
                row
                for each in PROFILES
                if each in (limits, "portable")
                for row in query.standings(None, cases, each)
            ],
        )
        snapshot = query.snapshot()
        near = nearness(space, [cases[case_id] for case_id in {row.case_id for row in rows}])
        cold = self._for_model or bool(space.case.weights)

        def rank(row: Standing) -> tuple[object, ...]:
            stale = bool(row.changed or query.kernels.changed(op, row.winner))
            kind = snapshot.classes[row.class_id]
            other_cache = bool(cases[row.case_id].weights) != cold
            doubts = (
                stale,
                bool(kind.visitor),
                other_cache,
                row.case_id != space.case.id,
                row.limits != limits,
            )
            return (
                _remoteness(kind, adapter.engine),
                near[row.case_id].distance,
                *doubts,
                row.case_id,
                row.class_id,
            )

        rows = sorted((row for row in rows if row.case_id in near), key=rank)
        # wgpu's guesses come from other engines only where its own results give none.
        if adapter.engine == DEFAULT_ENGINE:
            parts = [
                list(part) for _, part in groupby(rows, lambda row: snapshot.classes[row.class_id].is_native)
            ]
        else:
            parts = [rows]
        for part in parts:
            yield from self._ladder(space, adapter, part, failed, near)
        if plan := space.plan(space.default):
            yield Guess(space.default, plan, "default")

    def _ladder(
        self,
        space: Space,
        adapter: AdapterClass | Target,
        rows: Sequence[Standing],
        failed: Sequence[Config],
        near: Mapping[str, Nearness],
    ) -> Iterator[Guess]:
        """From these winners, which come best first: the adapter's own, then those of ever less like ones."""
        query, op = self._query, space.case.op
        cases, snapshot = query.cases(op), query.snapshot()
        own_id = adapter.id if isinstance(adapter, AdapterClass) else None
        tiers: dict[Source, list[Standing]] = {
            "nearest_shape": [row for row in rows if row.class_id == own_id]
        }
        # What is fast on a CPU says nothing about a GPU, nor the reverse.
        on_cpu = isinstance(adapter, AdapterClass) and adapter.software
        hardware = [row for row in rows if not on_cpu and not snapshot.classes[row.class_id].software]
        vendor = [
            row
            for row in hardware
            if adapter.vendor and snapshot.classes[row.class_id].vendor == adapter.vendor
        ]
        tiers["same_architecture"] = [
            row
            for row in vendor
            if adapter.architecture and snapshot.classes[row.class_id].architecture == adapter.architecture
        ]
        tiers["same_vendor"] = vendor

        def plan_of(config: Config, row: Standing) -> Plan | None:
            if cases[row.case_id].signature == space.case.signature:
                return space.plan(config)
            return None if query.kernels.withdrawn(op, row.winner, config) else space.guess(config)

        def borrowed(row: Standing, source: Source) -> Iterator[Guess]:
            sizes, theirs, ours = near[row.case_id].sizes, cases[row.case_id], space.case
            piece = piece_at(row.winner.pieces, sizes)
            stored = piece["config"] if piece else row.winner.config
            config = space.carried(stored)
            if not (space.inherits(config, stored) and (plan := plan_of(config, row))):
                return
            basis = snapshot.name_of(row.case_id) + f" at {sizes_text(sizes)}" * bool(
                sizes and not ours.range
            )
            basis += f" on {snapshot.classes[row.class_id].short_title}"
            basis += "" if row.winner.verified else ", which had no reference"
            pieces = row.winner.pieces if ours.range and ours.range.dims.keys() == sizes.keys() else ()
            if (row.class_id, row.winner.plan_id, theirs.signature) == (own_id, plan.id, ours.signature):
                yield Guess(config, plan, "measured", basis, row, pieces=pieces)
            else:
                yield Guess(config, plan, source, basis, pieces=pieces)

        for source, tier in tiers.items():
            for row in tier:
                yield from borrowed(row, source)
        for case_id in dict.fromkeys(row.case_id for row in hardware):
            tuned = [row for row in hardware if row.case_id == case_id]
            if cases[case_id].range:
                # Its trials at the largest sizes say little of the others.
                yield from (guess for row in tuned for guess in borrowed(row, "all_hardware"))
                continue
            for stored, worst in self._safest(case_id, [row.class_id for row in tuned]):
                config = space.completed(stored)
                sound = not is_doubted(config, failed, space) and all(
                    row.winner.offered(stored) for row in tuned
                )
                if sound and (plan := plan_of(config, tuned[0])):
                    name = snapshot.name_of(case_id)
                    basis = f"{name}, within {worst:.2f}x of the best on each GPU that has it"
                    yield Guess(config, plan, "all_hardware", basis)
                    break

    def _safest(self, case_id: str, class_ids: Sequence[str]) -> list[tuple[Config, float]]:
        """The configs that are good on all these classes, by their worst slowdown against a class's best."""

        def rank() -> list[tuple[Config, float]]:
            studies = self._query.brief_trials(case_id, class_ids).values()
            good = [[one for one in study if one.status == "ok" and one.time_us] for study in studies]
            configs = {one.config_json: one.config for study in good for one in study}
            keys = {text: config_key(config) for text, config in configs.items()}
            by_key = {keys[text]: config for text, config in configs.items()}
            # Times are never compared across environments.
            ranked = safest_first(
                {
                    keys[one.config_json]: one.time_us
                    for one in study
                    if one.time_us and one.driver == study[-1].driver
                }
                for study in good
            )
            return [(by_key[one.key], one.worst) for one in ranked if one.studies == len(studies)]

        return self._query.cached(("safest", case_id, *class_ids), rank)
