"""The trials of a study whose times can be held against each other.

A study keeps its trials through new drivers, edits of the kernel, `--fresh` and both limits profiles.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.model.adapter import Profile, capabilities_of
from tuner.model.results import Trial
from tuner.search.state import DEFAULT_TRIALS
from tuner.store.records import Event
from tuner.store.snapshot import Snapshot
from tuner.store.standings import WINS
from tuner.store.tried import Tried


@dataclass(frozen=True)
class Comparable:
    trials: Sequence[Trial]
    """In the order in which they were tried."""
    left_out: Sequence[tuple[Trial, str]]
    """The others, each as `outdated` or `non-portable`."""


def comparable(
    snapshot: Snapshot,
    trials: Sequence[Trial],
    tried: Sequence[Tried],
    events: Sequence[Event],
    limits: Profile,
) -> Comparable:
    """`trials` are of one size."""
    timed = [trial for trial in trials if trial.status == "ok" and trial.time_us]
    if not timed:
        return Comparable([], [])
    driver = snapshot.driver_to_show(timed[0].class_id, {trial.driver for trial in timed})
    environments = (snapshot.environments.get(one.environment_id) for one in reversed(tried))
    if not (here := next((one for one in environments if one and one.driver == driver), None)):
        return Comparable([], [])
    events = [event for event in events if event.environment_id == here.id]
    tried = _since_reset([one for one in tried if one.environment_id == here.id], events)
    knobs = max((t for t in timed if t.driver == driver), key=lambda trial: trial.measured_at).config.keys()
    offered = capabilities_of(here.features, here.limits, limits)
    waiting = {(frozenset(t.config.items()), t.plan_id): t for t in trials if t.driver == driver}
    kept, beyond = list[Trial](), list[Trial]()
    for one in _since_edit(tried, events):
        trial = waiting.pop((frozenset(one.config.items()), one.plan_id), None)
        if trial and one.config.keys() == knobs:
            (beyond if offered.lacks(one.features, one.limits) else kept).append(trial)
    current = set(map(id, kept + beyond))
    outdated = [(trial, "outdated") for trial in trials if id(trial) not in current]
    return Comparable(kept, [(trial, "non-portable") for trial in beyond] + outdated)


def _since_reset(tried: Sequence[Tried], events: Sequence[Event]) -> Sequence[Tried]:
    """A regression or `--fresh` starts the search anew. Until that has begun, the last one is shown."""
    for reset in (event for event in reversed(events) if event.kind == "reset"):
        later = [one for one in tried if one.id > reset.id]
        if len({one.trial_id for one in later}) > 1:
            return later
    return tried


def _since_edit(tried: Sequence[Tried], events: Sequence[Event]) -> Sequence[Tried]:
    """With those earlier trials that are known to have the Plans that the kernel makes now."""
    start, undone = _last_edit(tried)
    wins = [event.winner for event in events if event.kind in WINS and event.id > tried[start].id]
    if not (start and wins and (winner := wins[-1])):
        return tried[start:]
    # A complete search of so few configs tried them all, so it repeated each trial that the edit changed.
    # But where an edit was undone, it found the first trials again, and the latest ones are void.
    whole = winner.complete and not undone and len({one.trial_id for one in tried}) < DEFAULT_TRIALS
    holds = [
        one
        for one in tried[:start]
        if one.plan_id == winner.plan_id or (whole and winner.offered(one.config))
    ]
    return [*holds, *tried[start:]]


def _last_edit(tried: Sequence[Tried]) -> tuple[int, bool]:
    """Where the first run after it starts, or 0, and whether it brought an earlier Plan back.

    Trials do not record their kernel's version, but an edit shows where a config gets another Plan.
    """
    start, undone = 0, False
    places = defaultdict[str, list[int]](list)
    for place, one in enumerate(tried):
        earlier = places[one.trial_id]
        if earlier and earlier[-1] >= start and tried[earlier[-1]].plan_id != one.plan_id:
            start = next(n for n in range(earlier[-1] + 1, place + 1) if tried[n].run_id == one.run_id)
            undone = any(tried[n].plan_id == one.plan_id for n in earlier)
        earlier.append(place)
    return start, undone
