"""Runs, checks and times Plans on one open adapter. Each method is one batch of commands, or a few."""

import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from tuner.device.adapters import Visitor, adapters_of
from tuner.device.clock import Clock, GpuClock, HostClock, Reading
from tuner.device.evictor import beyond_cache_bytes
from tuner.device.gpu import Buffer, Gpu
from tuner.device.keep_awake import KeepAwake
from tuner.device.pilot import Pilot
from tuner.device.protocol import FEATURES, MAX_TIMED_PASSES, Dispatch, EngineError
from tuner.device.runs import (
    CONTROL,
    CONTROL_FORM,
    NOTES_BYTES,
    POISON,
    ROUGH_STEPS,
    WATCH,
    Batch,
    Check,
    Comparison,
    Contents,
    Control,
    Probe,
    Slot,
    Stop,
)
from tuner.device.stock import Stock
from tuner.device.tensors import Tensors
from tuner.device.timer import Timer
from tuner.errors import TunerError
from tuner.model.adapter import OPENGL, matching
from tuner.model.plan import Plan

T = TypeVar("T")
MAX_RESIZINGS = 2
# Enough to hide a far device's round trips. Their replies must fit in a pipe.
STOPS_AHEAD = 8
# Enough for the cases that are compiled ahead. A software adapter gets none, and its pipelines are large.
KEPT_PIPELINES = {False: 2048, True: 512}


class Executor:
    """Opens the best adapter that `text` names, without the features in `without`."""

    def __init__(
        self,
        gpu: Gpu,
        text: str | None,
        card: int | None,
        without: Collection[str],
        visitor: Visitor | None = None,
    ) -> None:
        found = adapters_of(gpu, opengl=OPENGL.casefold() in (text or "").casefold(), visitor=visitor)
        self.matches = matching(found, text)
        chosen = next((adapter for adapter in self.matches if card in (None, adapter.card)), None)
        if chosen is None:
            raise TunerError(f"there is no GPU {card} of {text}")
        self.gpu, self.adapter = gpu, chosen.without(without)
        features = [name for name in FEATURES if name in self.adapter.features]
        tick_ns = gpu.call({"do": "open", "adapter": found.index(chosen), "features": features})
        gpu.zeroes_by_itself = not chosen.kind.is_native
        self._awake = KeepAwake(gpu)
        self.clock: Clock = GpuClock(gpu, tick_ns, resolves_early=chosen.kind.backend == "Metal")
        if not (self.adapter.has_timestamps and self.clock.agrees_with_host(self._awake.dispatches)):
            self.adapter, self.clock = self.adapter.without(["timestamp-query"]), HostClock(gpu)
        self._slots: dict[Slot, Tensors] = {}
        self._stock: Stock | None = None
        self._timer: Timer | None = None
        self._scratch: dict[tuple[str, int], Buffer] = {}
        self.awaited = 0
        self._sized_us: dict[str, float] = {}
        """By Plan id, for a coarse clock: a time that is good enough to choose its repeats."""

    def keep_awake(self, on: bool) -> None:
        self._awake.switch(on and not self.adapter.kind.software)

    def load(
        self, slot: Slot, contents: Contents, *, wait: bool = True, short_of_memory: bool = False
    ) -> None:
        """Fills a slot. New `data` starts a new case."""
        self._fill_slot(slot, contents, short_of_memory=short_of_memory)
        # Writes only start with a submit.
        self.gpu.add({"do": "submit", "steps": [], "wait": False})
        if wait:
            self.gpu.flush()
        else:
            self.gpu.send_ahead()

    def _fill_slot(self, slot: Slot, contents: Contents, *, short_of_memory: bool = False) -> None:
        gpu = self.gpu
        kept = self._slots[slot].hand_over(contents) if slot in self._slots else {}
        for name, held in list(self._slots.items()):
            if slot in (name, "data"):
                held.free()
                del self._slots[name]
        if slot == "data":
            if self._stock and self._timer:
                self._stock.free()
                self._timer.free()
            gpu.free(self._scratch.values())
            self._scratch.clear()
            self._sized_us.clear()
            gpu.forget_plans(keep=KEPT_PIPELINES[self.adapter.kind.software])
            self._slots[slot] = data = Tensors(gpu, contents, kept)
            self._stock = Stock(gpu, contents, data.unchanged)
            room_bytes = beyond_cache_bytes(self.adapter, short_of_memory=short_of_memory)
            self._timer = Timer(gpu, self.clock, self._awake, data, self._dispatches, room_bytes)
        else:
            self._slots[slot] = Tensors(gpu, contents, kept, self._stock)

    def compile(self, plans: Sequence[Plan]) -> None:
        for plan in plans:
            for step in plan.passes:
                # A watched Plan is wanted now, ahead of the next cases' Plans.
                self.gpu.compile(step, urgent=WATCH in plan.scratch)
        self.gpu.send_ahead()

    def _bind(self, plan: Plan, tensors: Mapping[str, Buffer]) -> tuple[list[Dispatch], dict[str, Buffer]]:
        """Plans share scratch buffers, which come in powers of two."""
        buffers = dict(tensors)
        for name, size_bytes in plan.scratch.items():
            key = (name, size_bytes.bit_length())
            if key not in self._scratch:
                most = self.adapter.limits["maxBufferSize"] // 16 * 16
                self._scratch[key] = self.gpu.buffer(min(most, 1 << key[1]))
            buffers[name] = Buffer(self._scratch[key].id, size_bytes)
        return [self.gpu.bind(step, buffers) for step in plan.passes], buffers

    def _dispatches(self, plan: Plan, tensors: Mapping[str, Buffer]) -> list[Dispatch]:
        return self._bind(plan, tensors)[0]

    def _filled(self, plan: Plan, slot: Slot, word: int = POISON) -> tuple[list[Dispatch], dict[str, Buffer]]:
        """Binds the Plan, and starts all that it must not read as `word`."""
        held = self._slots[slot]
        held.protect(plan.writable_inputs)
        dispatches, buffers = self._bind(plan, held.own)
        held.reset(word)
        for name in plan.scratch:
            if name not in (WATCH, CONTROL):
                self.gpu.fill(buffers[name], word)
        return dispatches, buffers

    def _watch(self, dispatches: Sequence[Dispatch], buffers: dict[str, Buffer], control: Control) -> None:
        gpu, watch = self.gpu, buffers[WATCH]
        for number, dispatch in enumerate(dispatches):
            # The notes last for the whole Plan; the stamps after them, for one pass.
            start = NOTES_BYTES if number else 0
            gpu.clear((watch.id, start, watch.size_bytes - start))
            for part in range(control.slices):
                if number or part:
                    gpu.submit()
                words = control.spoiled, control.junk, control.salt, number, part, control.slices
                gpu.write(buffers[CONTROL], 0, CONTROL_FORM.pack(*words) + control.layouts[number])
                gpu.compute([dispatch])

    def _fly(self, plan: Plan, pilot: Pilot) -> Callable[[], Reading]:
        held = self._slots["data"]
        held.protect(plan.writable_inputs)
        held.restore()
        parts = zip(self._dispatches(plan, held.own), pilot.parts, strict=True)
        self.clock.span([{**dispatch, "grid": part} for dispatch, part in parts])
        return self.clock.post()

    def _first_run(self, plan: Plan, check: bool) -> Callable[[], Probe]:
        self.clock.span(self._filled(plan, "data")[0])
        checker, regions = self._slots["data"].checker if check else None, []
        if checker:
            checker.record(plan.writable_inputs)
            region, comparisons = checker.results()
            regions.append(region)
        reading = self.clock.post(regions)

        def probe() -> Probe:
            (time_us,), _, results = reading()
            # Rounded stamps may well give zero, and the time decides how often it is repeated.
            return Probe(
                time_us + self.clock.step_us, comparisons(results)[0] if checker else Comparison(0.0)
            )

        return probe

    def probes(
        self, plans: Sequence[Plan], limit_us: float, check: bool
    ) -> Iterator[tuple[int, Probe | EngineError]]:
        """Runs each Plan once on poisoned outputs, timed, and compares the outputs if `check` is set.

        All are on their way at once. Before it waits for one, `awaited` becomes that one's number.
        """
        waiting = dict(enumerate(plans))
        pilots = {
            number: Pilot([one.grid for one in plan.passes], limit_us) for number, plan in waiting.items()
        }
        while pilots:
            flights = {number: self._fly(plans[number], pilot) for number, pilot in pilots.items()}
            for number, flight in flights.items():
                pilot = pilots.pop(number)
                if isinstance(found := self._awaiting(number, flight), EngineError):
                    del waiting[number]
                    yield number, found
                    continue
                pilot.saw(*found.times_us)
                if pilot.projected_us:
                    del waiting[number]
                    yield number, Probe(pilot.projected_us, None)
                elif not pilot.safe:
                    pilots[number] = pilot
        for number, run in {number: self._first_run(plan, check) for number, plan in waiting.items()}.items():
            yield number, self._awaiting(number, run)

    def _awaiting(self, number: int, wait: Callable[[], T]) -> T | EngineError:
        """The error, if it is the Plan's own."""
        self.awaited = number
        try:
            return wait()
        except EngineError as error:
            if error.kind == "device":
                raise
            return error

    def verify(self, checks: Sequence[Check], slot: Slot) -> list[Comparison]:
        return self._post(checks, slot)()

    def sweep(self, stops: Iterable[Stop]) -> Iterator[list[Comparison]]:
        """Takes each through the slot `hard`. Several are on their way while the next is being made."""
        posted = deque[Callable[[], list[Comparison]]]()
        for contents, checks in stops:
            self._fill_slot("hard", contents)
            posted.append(self._post(checks, "hard"))
            if len(posted) > STOPS_AHEAD:
                yield posted.popleft()()
        yield from (wait() for wait in posted)

    def _post(self, checks: Sequence[Check], slot: Slot) -> Callable[[], list[Comparison]]:
        checker = self._slots[slot].checker
        assert checker is not None
        for check in checks:
            dispatches, buffers = self._filled(check.plan, slot, check.fill)
            if check.control:
                self._watch(dispatches, buffers, check.control)
            else:
                self.gpu.compute(dispatches)
            checker.record(check.plan.writable_inputs, buffers.get(WATCH))
            self.gpu.submit()
        region, comparisons = checker.results()
        outcome = self.gpu.post([region])
        return lambda: comparisons(outcome()[1])

    def time(self, batches: Sequence[Batch]) -> list[float]:
        """The time of one repeat in each. What a hidden tab has timed is timed again."""
        step_us, resizings = self.clock.step_us, 0
        # A first run that lasts a few steps of a coarse clock only tells that a Plan is not slower than that.
        vague = {one.plan.id: one for one in batches if one.estimate_us < ROUGH_STEPS / 4 * step_us}
        if first := [
            one._replace(steps=ROUGH_STEPS) for key, one in vague.items() if key not in self._sized_us
        ]:
            self._resize(first, self._timed(first))
        while True:
            hidden = self.gpu.hidden_replies
            times_us = [
                time_us
                for start in range(0, len(batches), MAX_TIMED_PASSES)
                for time_us in self._timed(batches[start : start + MAX_TIMED_PASSES])
            ]
            if self.gpu.hidden_replies != hidden:
                continue
            if (
                not step_us
                or not self._resize(batches, times_us)
                or (resizings := resizings + 1) > MAX_RESIZINGS
            ):
                return times_us

    def _resize(self, batches: Sequence[Batch], times_us: Sequence[float]) -> bool:
        """Learns how long Plans take. Whether any was so quick that its passes were far too short."""
        own, too_short = defaultdict[str, list[float]](list), False
        for batch, time_us in zip(batches, times_us, strict=True):
            own[batch.plan.id] += [time_us] * bool(batch.steps)
        for key, batch in {one.plan.id: one for one in batches if one.steps}.items():
            thought_us, found_us = self._sized_us.get(key, batch.estimate_us), statistics.fmean(own[key])
            self._sized_us[key] = max(found_us, thought_us / ROUGH_STEPS / 2)
            too_short |= 2 * found_us < min(thought_us, batch.steps * self.clock.step_us / batch.repeats)
        return too_short

    def _timed(self, batches: Sequence[Batch]) -> list[float]:
        assert self._timer is not None
        sized_us = self._sized_us
        return self._timer.times_us(
            [one._replace(estimate_us=sized_us.get(one.plan.id, one.estimate_us)) for one in batches]
        )

    def outputs(self, plan: Plan, slot: Slot) -> dict[str, memoryview]:
        """Runs the Plan on poisoned outputs and reads them back whole."""
        dispatches, buffers = self._filled(plan, slot)
        self.gpu.compute(dispatches)
        # One at a time, since all together may be more than a buffer can hold.
        return {name: self.gpu.flush([buffers[name].whole])[1] for name in plan.outputs}
