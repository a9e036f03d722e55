"""The study's handle on a GPU. It outlives the engine, which it restarts after a fault."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeVar

from tuner.device.engines import Start, starter
from tuner.device.protocol import START_TIMEOUT_S, DeviceFault, Disconnected, Engine, EngineError
from tuner.device.runs import FINE_STEPS, Batch, Check, Comparison, CompileError, Contents, Probe, Slot, Stop
from tuner.errors import TunerError, UsageError
from tuner.model.adapter import DEFAULT_ENGINE, Adapter, NoAdapter, engine_named
from tuner.model.plan import Plan

if TYPE_CHECKING:
    from tuner.device.adapters import Visitor
    from tuner.device.executor import Executor
    from tuner.device.locks import CardLock

T = TypeVar("T")
DEFAULT_TIMEOUT_S = 60.0
# What the slowest device may take to empty its cache before a pass.
EVICTION_S = 0.25
Probed = Probe | CompileError | DeviceFault


def checked_timeout(timeout_s: float) -> float:
    if not 0 < timeout_s <= 86400:
        raise UsageError(f"the timeout must be between 0 and 86400 seconds, not {timeout_s}")
    return timeout_s


def list_adapters(engine: str = DEFAULT_ENGINE) -> list[Adapter]:
    with closing(starter(engine)()) as process:
        from tuner.device.adapters import adapters_of
        from tuner.device.gpu import Gpu

        return adapters_of(Gpu(process, START_TIMEOUT_S), opengl=True)


class Device:
    """Opens the best adapter that `text` names, in the background: the first use waits for it.

    `without` hides features, to try what an adapter that lacks them would do. `engine` is a name, or
    starts a far side.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        card: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        without: Collection[str] = (),
        engine: str | Start = DEFAULT_ENGINE,
        visitor: Visitor | None = None,
    ) -> None:
        self.timeout_s = checked_timeout(timeout_s)
        self._text, self._card, self._without, self._new_engine = text, card, set(without), starter(engine)
        self._visitor, self._engine_name = visitor, engine_named(engine) if isinstance(engine, str) else ""
        self._adapter: Adapter | None = None
        self._slots: dict[Slot, Contents] = {}
        self._short_of_memory = False
        self._turn: CardLock | None = None
        self._engine: Engine | None = None
        self._executor: Executor | None = None
        self._start()

    def _start(self) -> None:
        self._engine = self._new_engine()
        # Only now, to overlap the engine's start.
        from tuner.device.executor import Executor
        from tuner.device.opening import Opening

        self._opening = Opening(
            self._engine, lambda gpu: Executor(gpu, self._text, self._card, self._without, self._visitor)
        )

    def _ready(self) -> Executor:
        if self._executor:
            return self._executor
        if self._engine is None:
            self._start()
        try:
            executor = self._opening.result()
            self._adopt(executor.adapter)
            executor.keep_awake(self._turn is not None)
            for slot, contents in self._slots.items():
                executor.load(slot, contents, short_of_memory=self._short_of_memory)
        except NoAdapter:
            self._stop()
            raise NoAdapter(self._engine_name) from None
        except BaseException as error:
            self._stop()
            # No config is to blame for this one.
            raise (
                TunerError(str(error)) if isinstance(error, DeviceFault | EngineError) else error
            ) from None
        self._executor = executor
        return executor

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

    def _call(self, request: Callable[[Executor], T], work_s: float = 0.0) -> T:
        executor = self._ready()
        executor.gpu.timeout_s = self.timeout_s + work_s
        try:
            return request(executor)
        except EngineError as error:
            if error.kind == "compile":
                raise CompileError(str(error)) from None
            if error.kind == "device":
                # It may lack buffers that the executor counts on.
                self._stop()
                self._short_of_memory = True
                raise DeviceFault("crashed", str(error)) from None
            raise
        except BaseException:
            # A batch may be half sent.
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
        return self._ready().matches

    @property
    def round_trip_s(self) -> float:
        return self._ready().gpu.round_trip_s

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
            self._tell(lambda executor: executor.keep_awake(True))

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
            # An engine that has died keeps nothing awake.
            with closing(turn), suppress(TunerError, Disconnected):
                if self._executor:
                    self._call(lambda executor: executor.keep_awake(False))

    def _tell(self, request: Callable[[Executor], None]) -> None:
        """A request whose effect a restart brings back, so that it survives the engine's death."""
        try:
            self._call(request, START_TIMEOUT_S)
        except DeviceFault:
            self._ready()

    def load(self, slot: Slot, contents: Contents) -> None:
        if slot == "data":
            self._slots.clear()
            self._short_of_memory = False
        self._ready()
        self._slots[slot] = contents
        try:
            self._tell(lambda executor: executor.load(slot, contents, wait=slot == "data"))
        except TunerError:
            self._slots.pop(slot)
            raise

    def compile(self, plans: Sequence[Plan]) -> None:
        """Starts compiling in threads and returns."""
        self._tell(lambda executor: executor.compile(plans))

    def probes(self, plans: Sequence[Plan], limit_us: float, *, check: bool = True) -> dict[int, Probed]:
        """By each Plan's number. It lacks those that were behind a fault, or in a hidden tab."""
        found: dict[int, Probed] = {}

        def request(executor: Executor) -> None:
            hidden = executor.gpu.hidden_replies
            for number, one in executor.probes(plans, limit_us, check):
                # A validation error is the Plan's fault, and a compiler's message is the way to tell of it.
                if isinstance(one, EngineError):
                    found[number] = CompileError(str(one))
                elif executor.gpu.hidden_replies == hidden:
                    found[number] = one

        executor = self._ready()
        executor.awaited = 0
        try:
            self._call(request)
        except DeviceFault as fault:
            found[executor.awaited] = fault
        return found

    def probe(self, plan: Plan, limit_us: float, *, check: bool = True) -> Probe:
        while not (found := self.probes([plan], limit_us, check=check)):
            pass
        if isinstance(found[0], Exception):
            raise found[0]
        return found[0]

    def verify(self, checks: Sequence[Check], slot: Slot, work_s: float = 0.0) -> list[Comparison]:
        return self._call(lambda executor: executor.verify(checks, slot), work_s)

    def sweep(self, stops: Iterable[Stop], work_s: float = 0.0) -> list[list[Comparison]]:
        """Verifies on many sets of tensors, which share round trips. `work_s` is for the longest of them."""
        self._slots.pop("hard", None)
        return self._call(lambda executor: list(executor.sweep(stops)), work_s)

    def time(self, batches: Sequence[Batch]) -> list[float]:
        """Once a buffer could not be made, the rest of the case makes do with fewer copies of its tensors."""
        if self._short_of_memory:
            batches = [batch._replace(placement=0) for batch in batches]
        work_s = sum(10 * batch.repeats * batch.estimate_us for batch in batches) / 1e6
        work_s += 2 * FINE_STEPS * self._ready().clock.step_us * len(batches) / 1e6
        work_s += EVICTION_S * sum(bool(batch.weights) for batch in batches)
        return self._call(lambda executor: executor.time(batches), work_s)

    def outputs(self, plan: Plan, slot: Slot = "data") -> dict[str, memoryview]:
        return self._call(lambda executor: executor.outputs(plan, slot))

    def _stop(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = self._executor = None

    def close(self) -> None:
        self._stop()
        self._slots.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
