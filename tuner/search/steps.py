"""What to do next for one case, given its stored rows. `study`, `nightly` and the fleet all ask here.

Nothing in this module uses a device, a database or a clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.kernel.pieces import carried_parts, parts_of
from tuner.model.case import Config
from tuner.model.results import EventKind
from tuner.search.offer import Offer
from tuner.search.state import SearchState
from tuner.store.records import Event, Winner
from tuner.store.stored import Stored

Request = Literal["study", "fresh", "nightly"]
"""`fresh` is a study that begins with a reset, and `nightly` one that begins with a recheck.

Whoever has done that asks again, with `study`.
"""
Action = Literal["reset", "recheck", "search", "announce", "nothing"]
"""Outdate the trials; verify and time the incumbent; search and hold the finals; store `standing` again."""


@dataclass(frozen=True)
class Step:
    action: Action
    finished: bool
    """Whether a settled winner stands that has met every config that the study is to try."""
    standing: Winner | None
    """This environment's winner, told as of today's kernel, if it still holds."""
    incumbent: Config | None
    """The config to beat: `previous`'s with today's knobs, or the default if that is no longer legal."""
    previous: Event | None
    """What announced the winner so far, even with another driver or an earlier version of the kernel."""
    events: Sequence[Event]
    """All of the case's on this adapter class, in order."""


def next_step(stored: Stored, offer: Offer, state: SearchState, request: Request) -> Step:
    """`state` is as `stored` leaves the search of the offered space."""
    previous = stored.standing_here or stored.standing
    incumbent, held = _incumbent(previous, offer), _standing(stored, offer)
    standing = held and _as_of_today(held, offer)
    finished = held is not None and held.settled and not state.remaining and _decided(stored, state)
    if held and standing and held.pieces:
        finished = finished and _range_is_done(held, standing, offer, state)
    action: Action
    if request == "fresh" and stored.tried and not _resumes(stored, state):
        action = "reset"
    elif request == "nightly" and _worth_rechecking(previous, incumbent, stored, offer):
        action = "recheck"
    elif not finished:
        action = "search"
    elif standing == held and _is_the_classes_version(held, stored):
        action = "nothing"
    else:
        action = "announce"
    return Step(action, finished, standing, incumbent, previous, stored.events)


def is_complete(step: Step, offer: Offer, state: SearchState) -> bool:
    """Of the search that took this step. A narrowed one is only as complete as the winner it challenged."""
    if offer.narrowed:
        return step.standing is not None and step.standing.complete
    return len(state.done) >= state.full_target


def announcement(step: Step, state: SearchState, winner: Winner) -> EventKind:
    """For the winner of the search that took this step. An unsettled one displaces no sound, settled one."""
    standing = step.standing
    if not winner.settled and standing and standing.settled and state.candidate(standing.config).ok:
        return "unsettled"
    before = step.previous.winner if step.previous else None
    return "kept" if before and before.identity == winner.identity else "chosen"


def _range_is_done(held: Winner, today: Winner, offer: Offer, state: SearchState) -> bool:
    """The state tells only of the largest sizes, and an edit or `--set` may have added configs for others."""
    as_offered = all(set(values) == set(offer.space.knobs[name]) for name, values in offer.knobs.items())
    return (
        as_offered and today.version == held.version and (held.complete or state.target < state.full_target)
    )


def _standing(stored: Stored, offer: Offer) -> Winner | None:
    """This environment's winner, if its Plan, values, verdict and protocol are still today's."""
    winner = stored.standing_here.winner if stored.standing_here else None
    if winner is None or _withdrawn(winner, offer) or winner.check_id not in stored.check_ids:
        return None
    if winner.pieces:
        same = parts_of(offer.space, winner.pieces) is not None
    else:
        same = (plan := offer.space.plan(winner.config)) is not None and plan.id == winner.plan_id
    same = same and offer.protocol == winner.protocol
    return winner if same and winner.plan_id not in stored.refuted else None


def _incumbent(previous: Event | None, offer: Offer) -> Config | None:
    if previous is None or previous.winner is None or _withdrawn(previous.winner, offer):
        return None
    choices = offer.space.carried(previous.winner.config), offer.space.default
    return next((config for config in choices if offer.space.plan(config)), None)


def _withdrawn(winner: Winner, offer: Offer) -> bool:
    """Whether the kernel or the spec has taken back one of its values. One from `--set` stays."""
    loaded = offer.space.loaded
    own = loaded.kernel.tunables
    # Release 0.1.0 did not store what was offered. In an unedited kernel, only `--set` explains a value.
    edited = winner.name is None and winner.kernel_files != loaded.fingerprint.files
    return any(
        (edited or value in winner.knobs.get(name, ()))
        and value not in (*offer.knobs[name], *offer.space.knobs[name])
        # Another spec may list the same case with other values.
        and (winner.name == offer.name or value not in own[name])
        for config in winner.configs
        for name, value in config.items()
        if name in own
    )


def _as_of_today(winner: Winner, offer: Offer) -> Winner:
    """With today's kernel and, if it won under this name, today's values and the ties among them."""
    fingerprint = offer.space.loaded.fingerprint
    today = replace(
        winner,
        kernel_location=fingerprint.location,
        kernel_source=fingerprint.whole,
        kernel_files=fingerprint.files,
    )
    if winner.name == offer.name and winner.knobs != offer.knobs:
        today = replace(today, knobs=offer.knobs)
        today = replace(today, ties=list(filter(today.offered, winner.ties)))
    return today


def _decided(stored: Stored, state: SearchState) -> bool:
    """Whether this environment's winner was announced after the last reset and the last contender's entry."""
    entries = (stored.entered.get(candidate.plan.id, "") for candidate in state.ranked())
    return stored.standing_here is not None and stored.standing_here.id > max([stored.reset_id, *entries])


def _resumes(stored: Stored, state: SearchState) -> bool:
    """Whether the last reset's study was cut short, and can go on."""
    undecided = stored.standing_here is None or stored.standing_here.id < stored.reset_id
    return bool(stored.reset_id and undecided and (state.remaining or state.ranked()))


def _worth_rechecking(previous: Event | None, incumbent: Config | None, stored: Stored, offer: Offer) -> bool:
    if incumbent is not None and previous and previous.winner and previous.winner.pieces:
        return carried_parts(offer.space, previous.winner.pieces) is not None
    plan = None if incumbent is None else offer.space.plan(incumbent)
    return plan is not None and plan.id not in stored.refuted


def _is_the_classes_version(winner: Winner | None, stored: Stored) -> bool:
    """Whether the class's winner, which may be another machine's, met the same kernel, check and space."""
    stands = stored.standing.winner if stored.standing else None
    return winner is not None and stands is not None and winner.version == stands.version
