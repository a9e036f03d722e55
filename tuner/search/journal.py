"""A case's events under one limits profile, and the result that they add up to."""

from dataclasses import replace

from tuner.errors import TunerError
from tuner.model.adapter import Profile
from tuner.model.case import Entry
from tuner.model.results import EventKind, Result
from tuner.search.session import Session
from tuner.store.history import changes
from tuner.store.machines import Software
from tuner.store.recorder import Recorder
from tuner.store.records import Event, Winner
from tuner.store.snapshot import Listing
from tuner.version import CHECKER_VERSION


class Journal:
    def __init__(self, session: Session, recorder: Recorder, entry: Entry, limits: Profile) -> None:
        self._query, self._adapter = session.query, session.run.adapter
        self._recorder, self._entry, self._limits = recorder, entry, limits

    def store_name(self) -> None:
        self._recorder.name(self._entry)
        self._recorder.commit()

    def announce(self, kind: EventKind, winner: Winner, canary_us: float | None) -> None:
        # A throttled card must not become the usual one.
        self._recorder.event(kind, self._limits, winner, canary_us=None if winner.throttled else canary_us)
        self._recorder.commit()

    def renew(self, winner: Winner) -> None:
        """Announces a winner again without a run. It is stored with the next rows."""
        renewed = replace(winner, source_id=self._recorder.fingerprint().id)
        self._recorder.event("kept", self._limits, renewed, note="its Plan and its check are as they were")

    def reset(self) -> None:
        """Outdates the stored trials."""
        self._recorder.event("reset", self._limits)
        self._recorder.commit()

    def raise_alarm(self, kind: EventKind, winner: Winner, note: str) -> None:
        self._recorder.event(kind, self._limits, winner, note=note)
        self.reset()

    def changes_since(self, event: Event) -> list[str]:
        assert event.winner is not None
        fingerprint = self._recorder.fingerprint()
        today = replace(
            event.winner,
            kernel_source=fingerprint.whole,
            kernel_files=fingerprint.files,
            check_id=fingerprint.check_id,
            checker=CHECKER_VERSION,
        )
        return changes(event, Software.of(self._adapter), today)

    def best(self) -> Result:
        """What `tuner best` gives, once the gathered rows are stored."""
        self.store_name()
        entry = self._entry
        listing = Listing(entry.op, entry.name, entry.case.id, entry.metrics)
        self._query.catch_up()
        for found in self._query.winners([listing], [self._adapter.kind.id], self._limits):
            return found
        raise TunerError("no winner stands")
