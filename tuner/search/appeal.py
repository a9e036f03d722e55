"""Looks at stored failures again, once the code, the check or the driver that they were about is gone.

Only a pass on its own case ends a failure, unless the kernel now rules that case or config out. So a study
visits those cases, which the specs may no longer list.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import product

from tuner.errors import DatabaseError, TunerError, UsageError
from tuner.kernel.catalog import why_not
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.memory import require_host_memory
from tuner.kernel.space import Space, config_key
from tuner.measure.bench import Bench, Candidate
from tuner.measure.verify.inputs import require_within
from tuner.measure.verify.oracle import Oracle
from tuner.model.adapter import Profile
from tuner.model.case import Case, Config, Entry
from tuner.model.ranges import sizes_text
from tuner.search import finals
from tuner.search.session import Session
from tuner.search.state import MAX_ATTEMPTS, SearchState
from tuner.spec.data import generate_inputs
from tuner.store.evidence import Failure, Finding
from tuner.store.failures import Wrong, failed_cases, wrong_configs
from tuner.store.recorder import Recorder
from tuner.store.records import Winner
from tuner.store.standings import PROFILES
from tuner.store.stored import Stored


class Appeals:
    """Those that the study of one entry makes."""

    def __init__(self, session: Session, loaded: LoadedKernel, entry: Entry, limits: Profile) -> None:
        self._session, self._loaded, self._entry, self._limits = session, loaded, entry, limits

    def review(self) -> None:
        """Ends the op's failures that today's kernel rules out, and revives those that it has returned to.

        It looks at an op once in a session.
        """
        if self._entry.op not in self._session.reviewed:
            self._session.reviewed.add(self._entry.op)
            for case_id in self._failed_cases():
                with self._visit(self._cases()[case_id]) as (space, recorder):
                    _review(space, recorder)
            self.for_overlaps()

    def for_contenders(self, failures: Sequence[Failure], state: SearchState) -> bool:
        """For each config or Plan that has failed on other data of this call. Tells whether any ran.

        A range's study may never come back to the sizes at which something failed, so all of those count.
        """
        space, by_case = state.space, defaultdict[str, list[Config]](list)
        own, since = (None, state.reset_id) if space.case.range else (space.case.id, "")
        doubts = [one for one, *counts in failures if any(counts) and one.case_id != own]
        # Another config may generate the Plan that has failed.
        others = state.configs if doubts and state.small else []
        makers = {plan.id: config for config in others if (plan := space.plan(config))}
        for found in doubts:
            by_case[found.case_id] += space.heirs(found.config)
            if found.plan_id in makers:
                by_case[found.case_id].append(makers[found.plan_id])
        return sum(self._retry(case_id, configs, since) for case_id, configs in by_case.items()) > 0

    def for_guesses(self, configs: Sequence[Config]) -> None:
        """For configs that would be guesses, had they not failed on another shape."""
        for case_id in self._failed_cases(configs):
            if case_id != self._entry.case.id:
                self._retry(case_id, configs)

    def for_overlaps(self) -> None:
        """Runs standing winners where their config was wrong in another case that makes one of their calls.

        A range shares calls with plain cases and with other ranges, whose failures are kept apart.
        """
        query, class_id = self._session.query, self._session.run.adapter.kind.id
        if not (wrongs := query.database.read(partial(wrong_configs, op=self._entry.op, class_id=class_id))):
            return
        cases = self._cases()
        rows = (row for limits in PROFILES for row in query.standings([class_id], cases, limits))
        winners = {(row.case_id, row.limits): row.winner for row in rows}
        for wrong, ((case_id, _), winner) in product(wrongs, winners.items()):
            if call := counterpart(cases[wrong.case_id], cases[case_id]):
                self._cross_check(call, wrong, winner)

    def _cross_check(self, call: Case, wrong: Wrong, winner: Winner) -> None:
        with self._visit(call) as (space, recorder):
            stored, candidates = recorder.load(self._limits), {}
            for config in map(space.carried, winner.configs):
                plan = space.plan(config)
                if plan and (space.inherits(config, wrong.config) or plan.id == wrong.plan_id):
                    known = stored.verdicts.get(plan.id)
                    if known is None or (known.status == "ok" and known.depth == "data"):
                        candidates[plan.id] = Candidate(plan, [config])
            name = self._name(self._cases()[wrong.case_id])
            self._run(space, recorder, candidates, candidates, name)

    def _cases(self) -> dict[str, Case]:
        return self._session.query.cases(self._entry.op)

    def _failed_cases(self, configs: Sequence[Config] | None = None) -> list[str]:
        read = partial(
            failed_cases, op=self._entry.op, class_id=self._session.run.adapter.kind.id, configs=configs
        )
        return sorted(self._session.query.database.read(read))

    def _name(self, case: Case) -> str:
        name = self._session.query.name_of(case)
        return f"{name} at {sizes_text(case.range.sizes)}" if case.range else name

    @contextmanager
    def _visit(self, case: Case) -> Iterator[tuple[Space, Recorder]]:
        """Trouble with another case does not end the study."""
        session, loaded = self._session, self._loaded
        recorder = Recorder(session.query.database, session.run, case, loaded)
        try:
            yield Space(loaded, case, session.run.adapter.capabilities("adapter")), recorder
        except DatabaseError:
            raise
        except TunerError as error:
            session.observer.notice(
                f"{self._entry.name}: what failed on {self._name(case)} cannot be checked again: {error}"
            )
        recorder.commit()

    def _retry(self, case_id: str, configs: Iterable[Config], since: str = "") -> bool:
        """Runs today's Plan of each config that a failure there counts against. Tells whether any ran."""
        candidates: dict[str, Candidate] = {}
        with self._visit(self._cases()[case_id]) as (space, recorder):
            stored, deep = recorder.load(self._limits, since), set()
            here = [failure for failure in stored.evidence.failures if failure.finding.case_id == case_id]
            final = {one.plan_id for one, *_ in here if _is_settled(one, stored, space.case)}
            for config in {config_key(config): config for config in configs}.values():
                if (plan := space.plan(config)) and plan.id not in final:
                    depths = {
                        found.verdict.depth
                        for found, of_plan, of_config in here
                        if (of_plan and found.plan_id == plan.id)
                        or (of_config and space.inherits(config, found.config))
                    }
                    if depths:
                        candidates.setdefault(plan.id, Candidate(plan)).configs.append(config)
                    if depths - {"data"}:
                        deep.add(plan.id)
            self._run(space, recorder, candidates, deep, self._name(space.case))
        return bool(candidates)

    def _run(
        self,
        space: Space,
        recorder: Recorder,
        candidates: Mapping[str, Candidate],
        deep: Collection[str],
        name: str,
    ) -> None:
        """By Plan id. Those in `deep` get all of a winner's checks. `name` tells where they failed."""
        if not candidates:
            return
        session = self._session
        session.observer.notice(f"{self._entry.name}: checking again what failed on {name}")
        require_host_memory(space.case, space.loaded.kernel)
        oracle = Oracle(space.loaded, space.case, session.device)
        bench = Bench(session.device, recorder, oracle, space.case, session.canary)
        for plan_id, candidate in candidates.items():
            bench.probe(candidate)
            if plan_id in deep:
                finals.decide(bench, [candidate], None)


def counterpart(failed: Case, other: Case) -> Case | None:
    """The call that has failed, with its data, as `other` makes it. None unless their ranges differ."""
    if other.range:
        sizes = other.range.solve({name: tensor.shape for name, tensor in failed.inputs.items()})
        if sizes is None:
            return None
        other = other.at(sizes)
    same_call = failed.plain.signature == other.plain.signature
    return replace(failed, range=other.range) if same_call and failed.signature != other.signature else None


def _is_settled(found: Finding, stored: Stored, case: Case) -> bool:
    """Whether its Plan gets no further try. A crash within a range gets its second one here."""
    crashed = found.verdict.status in ("crashed", "timeout")
    again = case.range and crashed and stored.faults[found.plan_id] < MAX_ATTEMPTS
    return found.check_id in stored.check_ids and not found.retired and not again


def _review(space: Space, recorder: Recorder) -> None:
    stored = recorder.load("portable")
    pairs = zip(stored.evidence.failures, stored.evidence.unexcused, strict=True)
    here = [pair for pair in pairs if pair[0].finding.case_id == space.case.id]
    counted = set().union(*(_charges(failure) for failure, _ in here))
    refused = cache(partial(_refuses, space))
    for failure, unexcused in here:
        found = failure.finding
        heirs, due = space.heirs(found.config), [unexcused]
        # It is of another kernel for this op, or a pass has ended it for good.
        if not heirs or not (_charges(unexcused) or found.is_final(stored.check_ids)):
            continue
        if found.is_final(stored.check_ids):
            again = (Failure(found._replace(config=config), True, True) for config in heirs)
            due += [one for one in again if _charges(one) - counted and _recurs(space, one.finding)]
        elif found.check_id not in stored.check_ids and (refused() or all(map(space.forbids, heirs))):
            if _charges(failure):
                recorder.exclude(found)
            continue
        for one in due:
            if _charges(one) - counted:
                counted |= _charges(one)
                recorder.restate(one.finding)


def _recurs(space: Space, found: Finding) -> bool:
    plan = space.plan(found.config)
    return plan is not None and plan.id == found.plan_id


def _charges(failure: Failure) -> set[tuple[str, ...]]:
    """What it counts against."""
    found, of_plan, of_config = failure
    about = config_key(found.config), found.plan_id
    return {(*about, what) for what, counts in (("plan", of_plan), ("config", of_config)) if counts}


def _refuses(space: Space) -> bool:
    """Whether the kernel no longer takes the call, or its data."""
    if why_not(space.loaded, space.case):
        return True
    if space.loaded.kernel.domain:
        require_host_memory(space.case, space.loaded.kernel)
        inputs = generate_inputs(space.case)
        try:
            require_within(space.loaded.kernel, inputs)
        except UsageError:
            return True
    return False
