"""Tells a regression from noise, by a case's events and a new measurement alone."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.measure.stats import slower_than_history
from tuner.model.adapter import Adapter, Profile
from tuner.model.ranges import sizes_text
from tuner.model.results import HistoryPoint
from tuner.store.records import Event, Verdict, Winner
from tuner.store.standings import WINS

# Runs on one GPU differ by a percent or two. A CPU shares its cores with everything else.
MARGIN = {False: 0.05, True: 0.5}
# Where its buffers lie moves a small kernel, and its floor with it, by up to this much.
PLACEMENT_US = 0.4
HISTORY = 7
# What a range's piece must lose as well, since no floor is timed beside it. A CPU must wake its threads.
PIECE_SLACK_US = {False: PLACEMENT_US, True: 200.0}


@dataclass(frozen=True)
class Regression:
    op: str
    case: str
    adapter: str
    cause: str
    before_us: float
    after_us: float | None
    """None where the winner no longer verifies."""
    changed: Sequence[str]

    def __str__(self) -> str:
        return f"{self.cause}; changed: {', '.join(self.changed) or 'nothing'}"


def is_telling(winner: Winner | HistoryPoint) -> bool:
    """Whether its time can be compared with those of other nights."""
    return winner.settled and not winner.throttled


def on_card(events: Sequence[Event], adapter: Adapter) -> list[Event]:
    """Those with a winner, under any driver."""
    return [e for e in events if e.winner and (e.host, e.card) == (adapter.host, adapter.card)]


def baseline(events: Sequence[Event], adapter: Adapter, limits: Profile, protocol: str) -> list[Winner]:
    """This card's settled results since its baseline was last set, even under an earlier driver."""
    history: list[Event] = []
    for event in on_card(events, adapter):
        if event.limits != limits:
            continue
        new_software = history and event.environment_id != history[0].environment_id and event.kind == "kept"
        sound = event.winner and is_telling(event.winner) and event.winner.protocol == protocol
        if (new_software and sound) or event.kind in ("chosen", "regressed", "revoked"):
            history = []
        if sound and event.kind in WINS:
            history.append(event)
    # The first stays, so that a slow creep cannot drag the baseline along.
    return [event.winner for event in history[:HISTORY] if event.winner]


def is_slower(history: Sequence[Winner], now: Winner, software: bool) -> bool:
    margin, times_us = MARGIN[software], [winner.time_us for winner in history]
    if not slower_than_history(times_us, now.low_us, margin):
        return False
    ratios = [winner.time_us / winner.floor_us for winner in history if winner.floor_us]
    floor_kept_pace = (
        now.floor_us and ratios and now.time_us / now.floor_us <= statistics.median(ratios) * (1 + margin)
    )
    return not (floor_kept_pace and (software or now.time_us - statistics.median(times_us) < PLACEMENT_US))


class Slowdown(NamedTuple):
    before_us: float
    after_us: float
    where: str = ""


def slower_piece(history: Sequence[Winner], now: Winner, software: bool) -> Slowdown | None:
    """The worst size of a piece that is slower at half of its timed sizes. One alone may be an outlier."""
    earlier, pieces = defaultdict[str, list[float]](list), defaultdict[int, list[Slowdown]](list)
    for one in (one for winner in history for one in winner.timed):
        earlier[sizes_text(one["sizes"])].append(one["time_us"])
    for one in now.timed:
        if times_us := earlier.get(sizes := sizes_text(one["sizes"])):
            where = f" in piece {one['piece'] + 1} of {len(now.pieces)}, at {sizes}"
            pieces[one["piece"]].append(Slowdown(statistics.median(times_us), one["time_us"], where))
    floors_us = [winner.floor_us for winner in history if winner.floor_us]
    load = now.floor_us / statistics.median(floors_us) if software and now.floor_us and floors_us else 1
    factor, found = (1 + MARGIN[software]) * max(1, load), []
    for own in pieces.values():
        slower = [one for one in own if one.after_us > factor * one.before_us + PIECE_SLACK_US[software]]
        found += slower if len(slower) >= max(len(own) / 2, min(2, len(own))) else []
    return max(found, key=lambda one: one.after_us / one.before_us, default=None)


def slowdown(history: Sequence[Winner], now: Winner, software: bool) -> Slowdown | None:
    """None unless it counts as a regression."""
    if not (history and is_telling(now)):
        return None
    if is_slower(history, now, software):
        where = f" at {sizes_text({name: high for name, (_, high) in now.dims.items()})}" if now.dims else ""
        return Slowdown(statistics.median(winner.time_us for winner in history), now.time_us, where)
    return slower_piece(history, now, software)


def has_regressed(history: Sequence[Winner], found: Winner | Verdict, software: bool) -> bool:
    """`found` is the winner measured again, or the verdict that it failed with."""
    return isinstance(found, Verdict) or slowdown(history, found, software) is not None


def needs_second_look(history: Sequence[Winner], found: Winner | Verdict, software: bool) -> bool:
    # A result that is wrong only at times is a race, and no second look excuses it.
    wrong = isinstance(found, Verdict) and found.status == "wrong"
    return not wrong and has_regressed(history, found, software)


def failure_cause(found: Verdict, *, was_verified: bool) -> str:
    return f"{'no longer verifies' if was_verified else 'was never verified, and now fails'} ({found.cause})"


def slowdown_cause(found: Slowdown, *, verified: bool) -> str:
    before_us, after_us, where = found
    slower = f"{after_us / before_us - 1:.0%} slower{where}: {after_us:.2f} µs, was {before_us:.2f} µs"
    return slower if verified else f"{slower} (not verified)"
