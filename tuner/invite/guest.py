"""One device of an invitation. It has a thread while it is here."""

import threading
from collections.abc import Callable
from contextlib import closing

from tuner.device.adapters import Visitor
from tuner.device.browser.link import DONE, Link
from tuner.device.browser.rate import Rate
from tuner.device.device import Device
from tuner.device.protocol import Disconnected
from tuner.errors import DatabaseError, TunerError
from tuner.invite.agenda import Agenda
from tuner.invite.line import Line
from tuner.invite.news import CaseProgress, Item, Left, News
from tuner.invite.visit import Visit
from tuner.invite.work import Work
from tuner.model.adapter import AdapterClass
from tuner.search.runner import session

MAX_CONNECTIONS_A_MINUTE = 60


class Guest:
    """It keeps the name and the adapter class that it first came with. Its `label` is unique here."""

    def __init__(
        self, visitor: Visitor, label: str, work: Work, link: Link, report: Callable[[News], None]
    ) -> None:
        self._visitor, self.label, self._work, self._report = visitor, label, work, report
        self._agenda = Agenda(work, self._tell)
        self._line = Line(link, lambda: {"name": label, "cases": list(self._agenda.rows.values())})
        self._kind: AdapterClass | None = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self.connections = Rate(MAX_CONNECTIONS_A_MINUTE)
        self._start()

    @property
    def is_here(self) -> bool:
        return self._thread is not None

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._stay, name="visitor", daemon=True)
        self._thread.start()

    def arrive(self, link: Link) -> None:
        with self._lock:
            self._line.arrive(link)
            if not self.is_here and self._line.advance():
                self._start()

    def send_away(self, reason: str) -> None:
        self._line.end(reason)

    def wait(self, timeout_s: float) -> None:
        if thread := self._thread:
            thread.join(timeout_s)

    def _tell(self, item: Item) -> None:
        if isinstance(item, CaseProgress):
            self._line.link.tell({"cases": [item]})
        self._report(News(self.label, item))

    def _stay(self) -> None:
        while True:
            left = self._visit()
            with self._lock:
                self._tell(left)
                if not self._line.advance():
                    self._thread = None
                    return

    def _visit(self) -> Left:
        """Whatever goes wrong ends only this device's visit, and its page learns no cause."""
        try:
            if self._agenda.pending:
                self._tune()
        except Disconnected as cause:
            return Left(False, str(cause))
        except DatabaseError as error:
            return self._give_up("the host cannot store results", str(error))
        except TunerError as error:
            return self._give_up("the GPU does not open as before; restart the browser", str(error))
        except Exception as error:
            # A page can answer in good form with numbers that no GPU would give.
            return self._give_up("the host cannot go on", f"{type(error).__name__}: {error}")
        self._line.link.close(DONE)
        return Left(True, "")

    def _give_up(self, told: str, cause: str) -> Left:
        self._line.link.close(DONE, told)
        return Left(False, f"{told} ({cause})")

    def _tune(self) -> None:
        work, agenda = self._work, self._agenda
        with Device(timeout_s=work.timeout_s, engine=self._line.engine, visitor=self._visitor) as device:
            kind = device.adapter.kind
            self._kind = self._kind or kind
            if kind != self._kind:
                raise TunerError("it has come back with another GPU or browser")
            gpu = " ".join(filter(None, [kind.vendor, kind.architecture])) or "an unnamed GPU"
            agenda.notice(
                f"tuning in {kind.engine} on {gpu}{', a software adapter' if kind.software else ''}"
            )
            query = work.open_query()
            with closing(query.database), session(query, device, "invite", agenda) as shared:
                Visit(work, agenda, self._line, shared).run()
