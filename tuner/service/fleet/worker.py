"""A worker: a thread for each card, while the calling thread sends heartbeats and looks for dead workers."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from tuner.device.device import Device
from tuner.errors import DatabaseError, UsageError
from tuner.kernel.catalog import Catalog
from tuner.service.fleet import attempts
from tuner.service.fleet.card import Card, Crew
from tuner.service.fleet.connector import manager, result_of
from tuner.service.fleet.status import JobStatus
from tuner.store.database import Database
from tuner.store.query import Query

BEAT_S = 1.0
LOST_AFTER_RANGE_S = (5, 3600)


@dataclass
class Shift:
    """What one worker did."""

    done: int = 0
    regressions: list[JobStatus] = field(default_factory=list)
    parked: list[JobStatus] = field(default_factory=list)
    interrupted: bool = False

    def add(self, job: JobStatus) -> None:
        self.done += job.state == "done"
        if job.regression and job.state in ("done", "parked"):
            self.regressions.append(job)
        if job.state == "parked":
            self.parked.append(job)


def work(
    database: Database,
    catalog: Catalog,
    notice: Callable[[str], None],
    *,
    adapter: str | None,
    engine: str,
    drain: bool,
    lost_after_s: float,
) -> Shift:
    """Runs until KeyboardInterrupt or, with `drain`, until its classes have no job waiting or running."""
    low_s, high_s = LOST_AFTER_RANGE_S
    if not low_s <= lost_after_s <= high_s:
        raise UsageError(f"--lost-after must be between {low_s} and {high_s} seconds, not {lost_after_s}")
    shift, one_at_a_time = Shift(), threading.Lock()

    def ended(job: JobStatus) -> None:
        with one_at_a_time:
            shift.add(job)
            notice(f"job {job.id}, attempt {job.attempts}: {job}: {job.verdict}")

    crew = Crew(Query(database), catalog, drain, lost_after_s / 3, threading.Event(), notice, ended)
    cards = _open_cards(crew, adapter, engine)
    try:
        for card in cards:
            card.start()
            notice(f"taking jobs for {card.adapter.kind}, GPU {card.adapter.card}, from {database.name}")
        _watch(crew, cards, lost_after_s)
    except KeyboardInterrupt:
        shift.interrupted = True
        notice("stopping once the running trials are stored; interrupt again to stop at once")
    finally:
        crew.stop.set()
    # A card that is only waiting for its turn has no job to hand back.
    while any(card.busy.locked() for card in cards):
        database.read(partial(_beat, cards))
        time.sleep(BEAT_S / 4)
    errors = [card.error for card in cards if card.error]
    if not errors or not isinstance(errors[0], DatabaseError):
        database.read(partial(_sign_off, cards))
    if errors:
        raise errors[0]
    return shift


def _open_cards(crew: Crew, text: str | None, engine: str) -> list[Card]:
    with ExitStack() as opened:
        devices = [opened.enter_context(Device(text, engine=engine))]
        for other in devices[0].matches[1:]:
            devices.append(opened.enter_context(Device(other.kind.selector, card=other.card, engine=engine)))
        cards = [Card(crew, device) for device in devices]
        opened.pop_all()
    return cards


def _watch(crew: Crew, cards: Sequence[Card], lost_after_s: float) -> None:
    database = crew.query.database
    steady_since = last_beat = time.monotonic()
    while (alive := [card for card in cards if card.is_alive()]) and not any(card.error for card in cards):
        database.read(partial(_beat, cards))
        # After an outage every heartbeat is old, and the living need time to show themselves.
        if time.monotonic() - last_beat > lost_after_s / 2:
            steady_since = time.monotonic()
        last_beat = time.monotonic()
        if last_beat - steady_since > lost_after_s / 2:
            for job in database.transaction(partial(_recover, lost_after_s, last_beat)):
                crew.ended(job)
        alive[0].join(BEAT_S)


def _recover(lost_after_s: float, last_beat: float, connection: Connection) -> list[JobStatus]:
    # The outage may have begun after the beat, in which case this is a second try.
    return attempts.recover(connection, lost_after_s) if time.monotonic() - last_beat < BEAT_S else []


def _beat(cards: Sequence[Card], connection: Connection) -> None:
    for card in cards:
        result_of(manager(connection).update_heartbeat(card.worker_id))


def _sign_off(cards: Sequence[Card], connection: Connection) -> None:
    for card in cards:
        result_of(manager(connection).unregister_worker(card.worker_id))
