"""Which winner stands: a pure function of a study's events, the failures that count, and the machines."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tuner.model.adapter import Profile
from tuner.store.machines import Machines, Software
from tuner.store.order import is_counted
from tuner.store.records import Event, Winner

PROFILES: tuple[Profile, ...] = ("portable", "adapter")
WINS = ("chosen", "kept", "regressed")


class Claim(NamedTuple):
    """An environment's latest winner."""

    event: Event
    winner: Winner
    changed: Sequence[str]
    """`driver` or the engine's name, once every card that announced it has another."""


def software_of(event: Event) -> Software:
    return Software(event.driver, event.wgpu_version)


def claims(
    events: Sequence[Event], limits: Profile, barred: Collection[str], machines: Machines
) -> list[Claim]:
    """Of `events` in causal order. A winner that is `barred` has no claim, nor one revoked since."""
    wins = [(e, e.winner) for e in events if e.winner and e.kind in WINS and e.limits == limits]
    revocations = [(e, e.winner) for e in events if e.winner and e.kind == "revoked"]
    found = []
    for event, winner in {event.environment_id: (event, winner) for event, winner in wins}.values():
        # Where ids only tell what a clock read, a revocation that holds this very winner came after it.
        revoked = any(
            (named.identity == winner.identity and revocation.id > event.id)
            or (named == winner and not is_counted(event.id))
            for revocation, named in revocations
        )
        if not revoked and not winner.marks_in(barred):
            then = software_of(event)
            witnesses = [
                e for e, other in wins if software_of(e) == then and other.identity == winner.identity
            ]
            holds = any(machines[e.host, e.card] == then for e in witnesses)
            changed = [] if holds else then.changes_to(machines[event.host, event.card], event.engine)
            found.append(Claim(event, winner, changed))
    return found


def standing(claimed: Sequence[Claim]) -> Claim | None:
    """Of the drivers in use, among the winners for the kernel as it was last tuned, the highest driver's."""
    current = [claim for claim in claimed if not claim.changed]
    last = max(current or claimed, key=lambda claim: claim.event.id, default=None)
    rivals = [claim for claim in current if last and claim.winner.version == last.winner.version]
    return max(rivals, key=lambda claim: software_of(claim.event).rank, default=last)


def open_regression(events: Sequence[Event], limits: Profile) -> str | None:
    """The note of the last regression, until a later run finds the winner as it should be.

    A night must be seen to have raised one. Any other revocation is over once the winner has a successor.
    """
    last = max((e for e in events if e.kind in WINS and e.limits == limits), key=lambda e: e.id)

    def succeeded(revoked: Event) -> bool:
        assert last.winner is not None and revoked.winner is not None
        # A revocation is stored after a successor that the same finals chose.
        return last.id > revoked.id or last.winner.identity != revoked.winner.identity

    alarm = None
    for event in events:
        if event.kind == "revoked" and event.command != "nightly" and succeeded(event):
            continue
        judged = event.kind == "kept" and event.winner and not event.winner.throttled
        if event.limits == limits and event.kind in ("regressed", "revoked"):
            alarm = event
        elif alarm and event.limits == limits and judged and event.run_id != alarm.run_id:
            alarm = None
    return alarm.note if alarm else None
