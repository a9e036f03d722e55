"""Which failures still count. Evidence against a Plan outranks evidence for it, whichever is later."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from tuner.model.case import Config, agree
from tuner.model.results import Depth
from tuner.store.machines import Software
from tuner.store.order import is_counted
from tuner.store.records import Verdict, config_mark

_DEPTHS = get_args(Depth)
# In the detail of a failure that a study took over without a run: the driver and wgpu that it was found with.
FOUND_WITH = "found_with"


class Finding(NamedTuple):
    """A stored verdict."""

    id: str
    case_id: str
    trial_id: str
    config: Config
    plan_id: str
    check_id: str
    verdict: Verdict
    software: Software
    retired: bool
    """Whether no card of the class has that driver and wgpu any more."""
    answers: Sequence[str] = ()
    """Of a pass or an exclusion: the failures of its config or Plan that its writer knew of."""

    def is_final(self, check_ids: Collection[str]) -> bool:
        """Whether trying the same Plan again, under one of these checks, could not end it."""
        return self.verdict.status == "wrong" and self.check_id in check_ids and not self.retired


class Failure(NamedTuple):
    finding: Finding
    against_plan: bool
    """While it holds, the Plan does not win."""
    against_config: bool
    """While it holds, the config is no guess."""

    def bars(self, case_id: str) -> list[str]:
        """What it keeps from winning this case of the same call."""
        found, *counts = self
        return marks_barred(found.verdict, found.config, found.plan_id, found.case_id == case_id, *counts)


def marks_barred(
    verdict: Verdict, config: Config, plan_id: str, same_case: bool, against_plan: bool, against_config: bool
) -> list[str]:
    """A failure bars its Plan. One within a range bars its template and its config at all other sizes too."""
    detail = verdict.detail or {}
    if "templates" not in detail:
        return [plan_id] * (against_plan and (verdict.status == "wrong" or same_case))
    of_config = [config_mark(detail["kernel_source"], config)] * against_config
    return [plan_id, *detail["templates"]] * against_plan + of_config


def _ends(passed: Finding, failed: Finding) -> bool:
    # A higher id shows no knowledge: the pass may come from a database that was merged in.
    since = failed.id in passed.answers or (not is_counted(passed.id) and passed.id > failed.id)
    as_deep = _DEPTHS.index(passed.verdict.depth) >= _DEPTHS.index(failed.verdict.depth)
    # A result that is wrong only at times is a race. A crash or a hang may have had another cause.
    changed = (passed.plan_id, passed.check_id) != (failed.plan_id, failed.check_id)
    # Otherwise one broken driver would leave a case without a winner for good.
    moved_on = failed.retired and passed.software != failed.software
    return since and as_deep and (changed or moved_on or failed.verdict.status != "wrong")


def failures_in(findings: Sequence[Finding]) -> list[Failure]:
    """Each failure among the findings of a call on a class. Only a pass on its own case can end it.

    So can an exclusion, which is neither a pass nor a failure, of the failures that it answers.
    """
    passes: defaultdict[str, list[Finding]] = defaultdict(list)
    excluded: set[str] = set()
    for found in findings:
        if found.verdict.status == "ok":
            # A pass of release 0.1.0 names no failures, so it is held against all of its case.
            for about in found.answers if is_counted(found.id) else [found.case_id]:
                passes[about].append(found)
        elif not found.verdict.failed:
            excluded.update(found.answers)

    def judged(failed: Finding) -> Failure:
        ends = [passed for passed in passes[failed.id] + passes[failed.case_id] if _ends(passed, failed)]
        holds = failed.id not in excluded
        return Failure(
            failed,
            holds and not any(passed.plan_id == failed.plan_id for passed in ends),
            holds and not any(agree(passed.config, failed.config) for passed in ends),
        )

    return [judged(found) for found in findings if found.verdict.failed]
