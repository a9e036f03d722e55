"""The Plan for a device that nobody tuned: portable, and with no optional feature but its dtype's."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tuner.advice import Adviser, Target
from tuner.export.manifest import Choice
from tuner.kernel.catalog import Loaded
from tuner.kernel.plan import Capabilities, Plan
from tuner.kernel.space import Space
from tuner.spec.case import Case
from tuner.store.query import Query
from tuner.store.results import Result, Trial


def fallback(
    query: Query, case: Case, winners: Sequence[Result], loaded: Loaded | None
) -> tuple[Choice, Plan] | None:
    """A checked Plan by its times on hardware, else the kernel's guess, else any checked Plan."""
    plain = Capabilities(frozenset({"shader-f16"} if case.dtype == "float16" else ()))
    space = loaded and Space(loaded, case, plain)
    classes = query.snapshot().classes
    studies = {str(w.class_id): query.study_trials(case.id, str(w.class_id)) for w in winners}
    every = [trial for trials in studies.values() for trial in trials]
    # A Plan that failed on one adapter is no fallback for the others.
    failed = {trial.plan_id for trial in every if trial.status not in ("ok", "too_slow")}
    checked = _checked([trial for trial in every if trial.plan_id not in failed])

    def usable(plan_ids: Sequence[str]) -> Iterator[Plan]:
        for plan_id in plan_ids:
            # With the kernel at hand, the Plan of an earlier version of it does not count.
            plan = space.plan(checked[plan_id][0].config) if space else query.plans([plan_id])[plan_id]
            if plan and plan.id == plan_id and not plain.lacks(plan.features, plan.limits):
                yield plan

    def choice(plan: Plan, **reason: object) -> tuple[Choice, Plan]:
        trials = checked.get(plan.id, [])
        stale = not space and any("kernel" in winner.changed for winner in winners)
        fields = {
            "adapter": None,
            "config": trials and trials[0].config,
            "plan": plan.id,
            "checked_on": sorted({trial.class_id for trial in trials}),
            "stale": stale,
            "changed": ["kernel"] * stale,
        }
        return Choice.model_validate(fields | reason), plan

    # What is fast on a CPU says nothing about a GPU.
    hardware = {w.class_id: w.driver for w in winners if not classes[str(w.class_id)].software}
    slowdowns = _slowdowns(
        [[t for t in studies[str(key)] if t.driver == driver] for key, driver in hardware.items()]
    )
    ranked = sorted(
        slowdowns.keys() & checked.keys(), key=lambda key: (-len(slowdowns[key]), max(slowdowns[key]), key)
    )
    for plan in usable(ranked):
        factors = slowdowns[plan.id]
        basis = f"at most {max(factors):.2f}x the best on {len(factors)} hardware adapter(s)"
        return choice(plan, source="all_hardware", basis=basis)
    for guess in Adviser(query).guesses(space, Target(), "portable") if space else ():
        if guess.plan.id not in failed:
            return choice(guess.plan, source=guess.source, basis=guess.basis, config=guess.config)
    for plan in usable(sorted(checked)):
        return choice(plan, source="unranked")
    return None


def _checked(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """By Plan id, the trials that passed the hard inputs."""
    found = defaultdict(list)
    for trial in trials:
        if trial.status == "ok" and trial.checked != "data":
            found[trial.plan_id].append(trial)
    return dict(found)


def _slowdowns(studies: Sequence[Sequence[Trial]]) -> dict[str, list[float]]:
    """By Plan id, its time over the best in each study that timed it."""
    found = defaultdict(list)
    for trials in studies:
        times_us = {
            trial.plan_id: trial.time_us for trial in trials if trial.status == "ok" and trial.time_us
        }
        best_us = min(times_us.values(), default=math.inf)
        for plan_id, time_us in times_us.items():
            found[plan_id].append(time_us / best_us)
    return dict(found)
