"""The study's handle on a GPU. It outlives the device process, which it restarts after a fault."""

import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from tuner.device.process import DeviceFault, Process
from tuner.device.runs import Check, Comparison, Contents, Probe, Slot
from tuner.errors import TunerError, UsageError
from tuner.model.adapter import Adapter
from tuner.model.plan import Plan

if TYPE_CHECKING:
    from tuner.device.locks import CardLock

DEFAULT_TIMEOUT_S = 60.0
_START_TIMEOUT_S = 120.0


def list_adapters() -> list[Adapter]:
    with closing(Process()) as process:
        process.send("list")
        adapters: list[Adapter] = process.receive(_START_TIMEOUT_S)
        return adapters


class Device:
    """Opens the best adapter that `text` names, in the background: the first use waits for it.

    `without` hides features, to try what an adapter that lacks them would do.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        card: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        without: Collection[str] = (),
    ) -> None:
        if not 0 < timeout_s <= 86400:
            raise UsageError(f"the timeout must be between 0 and 86400 seconds, not {timeout_s}")
        self.timeout_s = timeout_s
        self._matches: list[Adapter] = []
        self._text, self._card, self._without = text, card, set(without)
        self._adapter: Adapter | None = None
        self._slots: dict[Slot, Contents] = {}
        self._turn: CardLock | None = None
        self._process: Process | None = None
        self._start()

    def _start(self) -> Process:
        self._process, self._opened = Process(), False
        self._process.send("open", self._text, self._card, self._without)
        return self._process

    def _ready(self) -> Process:
        process = self._process or self._start()
        if not self._opened:
            try:
                adapter, self._matches = process.receive(_START_TIMEOUT_S)
                self._adopt(adapter)
                self._opened = True
                self._call("keep_awake", self._turn is not None)
                for slot, contents in self._slots.items():
                    self._call("load", slot, contents, work_s=_START_TIMEOUT_S)
            except BaseException as error:
                self._stop()
                # No config is to blame for this one.
                raise (TunerError(str(error)) if isinstance(error, DeviceFault) else error) from None
        return process

    def _adopt(self, adapter: Adapter) -> None:
        """A restart must give the same adapter, timed the same way."""
        before = self._adapter or adapter
        if before.instance_id != adapter.instance_id:
            raise TunerError(f"the adapter changed to {adapter.kind} with {adapter.driver}; start again")
        if before.protocol != adapter.protocol:
            raise TunerError(f"the timestamps of {adapter.kind} have stopped working; start again")
        if not adapter.has_timestamps:
            self._without.add("timestamp-query")
        self._adapter = adapter

    def _call(self, name: str, *arguments: object, work_s: float = 0.0) -> Any:
        process = self._ready()
        try:
            process.send(name, *arguments)
            return process.receive(self.timeout_s + work_s)
        except (DeviceFault, KeyboardInterrupt):
            self._stop()
            raise

    @property
    def adapter(self) -> Adapter:
        if self._adapter is None:
            self._ready()
        assert self._adapter is not None
        return self._adapter

    @property
    def matches(self) -> list[Adapter]:
        """All the adapters that the text names, best first."""
        self._ready()
        return self._matches

    @contextmanager
    def turn(
        self, notify: Callable[[str], None] = lambda text: None, deadline: float = math.inf
    ) -> Iterator[None]:
        """Has the card to itself among this machine's tuners, and keeps it awake."""
        if self._turn:
            yield
            return
        try:
            self.take_turn(notify, deadline)
            yield
        finally:
            self._end_turn()

    def take_turn(self, notify: Callable[[str], None], deadline: float = math.inf) -> None:
        """Within `turn`, takes the card back if it was lent, or raises `CardBusy` at `deadline`."""
        from tuner.device.locks import CardLock

        if self._turn is None:
            self._turn = CardLock(self.adapter, notify, deadline)
            self._tell("keep_awake", True)

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Around a user's code, which may itself want the card: the turn ends if that code takes long."""
        assert self._turn is not None
        timer = threading.Timer(self._turn.LEND_AFTER_S, self._end_turn)
        with self._turn.unattended():
            timer.start()
            try:
                yield
            finally:
                timer.cancel()
                timer.join()

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        self._slots.clear()
        if turn:
            # A process that has died heats nothing.
            with closing(turn), suppress(TunerError):
                if self._process:
                    self._call("keep_awake", False)

    def _tell(self, name: str, *arguments: object) -> None:
        """A request whose effect a restart brings back, so that it survives the process's death."""
        try:
            self._call(name, *arguments, work_s=_START_TIMEOUT_S)
        except DeviceFault:
            self._ready()

    def load(self, slot: Slot, contents: Contents) -> None:
        if slot == "data":
            self._slots.clear()
        self._ready()
        self._slots[slot] = contents
        self._tell("load", slot, contents)

    def compile(self, plans: Sequence[Plan]) -> None:
        """Starts compiling in threads and returns."""
        self._tell("compile", plans)

    def probe(self, plan: Plan, limit_us: float, *, check: bool = True) -> Probe:
        probe: Probe = self._call("probe", plan, limit_us, check)
        return probe

    def verify(self, checks: Sequence[Check], slot: Slot, work_s: float = 0.0) -> list[Comparison]:
        comparisons: list[Comparison] = self._call("verify", checks, slot, work_s=work_s)
        return comparisons

    def time(self, batches: Sequence[tuple[Plan, int, float]]) -> list[float]:
        work_s = 10 * sum(repeats * estimate_us for _, repeats, estimate_us in batches) / 1e6
        times_us: list[float] = self._call("time", batches, work_s=work_s)
        return times_us

    def output(self, plan: Plan) -> bytes:
        data: bytes = self._call("output", plan)
        return data

    def _stop(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def close(self) -> None:
        self._stop()
        self._slots.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
