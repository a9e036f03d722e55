"""The requests that the device process serves."""

import math
from collections.abc import Collection, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from pickle import PickleBuffer

from tuner.device.checker import Checker
from tuner.device.clock import Clock
from tuner.device.gpu import Dispatch, Gpu, Range
from tuner.device.runs import (
    CONTROL,
    CONTROL_FORM,
    NOTES_BYTES,
    POISON,
    WATCH,
    Check,
    Comparison,
    Contents,
    Control,
    Probe,
    Slot,
)
from tuner.device.wgpu_engine.discovery import discover
from tuner.device.wgpu_engine.keep_awake import KeepAwake
from tuner.errors import TunerError
from tuner.model.adapter import OPENGL, Adapter, matching
from tuner.model.plan import Plan
from tuner.model.strides import ceil_div

# Work goes to the queue in parts of this length, so that encoding overlaps it and no watchdog fires.
SUBMIT_US = 3e3
# A Plan's first run covers this share of each grid, to learn whether the whole is safe to submit.
PILOT_SHARE = 64
# A GPU may run this many workgroups at once, in the time of one.
CONCURRENT_GROUPS = 2048
# Enough for the cases that are compiled ahead. A software adapter gets none, and its pipelines are large.
KEPT_PIPELINES = {False: 2048, True: 512}


@dataclass
class _Loaded:
    buffers: dict[str, Range]
    checker: Checker | None
    tails: dict[str, bytes]
    """Of each input that has padding: the data in its last 16 bytes."""
    padding: int = POISON


def list_adapters() -> list[Adapter]:
    return [adapter for adapter, _ in discover(opengl=True)]


class Executor:
    def __init__(self, text: str | None, card: int | None, without: Collection[str]) -> None:
        found = discover(opengl=OPENGL.casefold() in (text or "").casefold())
        self.matches = matching([adapter for adapter, _ in found], text)
        chosen = [adapter for adapter in self.matches if card in (None, adapter.card)]
        if not chosen:
            raise TunerError(f"there is no card {card} of {text}")
        handle = next(handle for adapter, handle in found if adapter is chosen[0])
        self.adapter = chosen[0].without(without)
        self._gpu = Gpu(self.adapter, handle)
        self._awake = KeepAwake(self._gpu)
        self.clock = Clock(self._gpu, self.adapter.has_timestamps)
        if self.adapter.has_timestamps and not self.clock.agrees_with_host(self._awake.dispatch):
            self.adapter, self.clock = self.adapter.without(["timestamp-query"]), Clock(self._gpu, False)
        self._slots: dict[Slot, _Loaded] = {}
        self._scratch: dict[tuple[str, int], Range] = {}

    def keep_awake(self, on: bool) -> None:
        self._awake.switch(on and not self.adapter.kind.software)

    def load(self, slot: Slot, contents: Contents) -> None:
        """Fills a slot. New `data` starts a new case."""
        self._gpu.forget_bindings()
        self._slots.pop(slot, None)
        if slot == "data":
            self._slots.clear()
            self._scratch.clear()
            self._gpu.forget_pipelines(keep=KEPT_PIPELINES[self.adapter.kind.software])
        buffers = {name: self._gpu.upload(data) for name, data in contents.inputs.items()}
        buffers |= {name: self._gpu.buffer(size) for name, size in contents.outputs.items()}
        output = buffers[next(iter(contents.outputs))]
        checker = Checker(self._gpu, output, contents.expectation) if contents.expectation else None
        views = {name: memoryview(data) for name, data in contents.inputs.items()}
        tails = {n: bytes(v[buffers[n][1] - 16 :]) for n, v in views.items() if v.nbytes < buffers[n][1]}
        self._slots[slot] = _Loaded(buffers, checker, tails)
        self.clock.submit()

    def compile(self, plans: Sequence[Plan]) -> None:
        for plan in plans:
            for step in plan.passes:
                # A watched Plan is wanted now, ahead of the next cases' Plans.
                self._gpu.compile(step, urgent=WATCH in plan.scratch)

    def _buffers(self, plan: Plan, slot: Slot) -> dict[str, Range]:
        buffers = dict(self._slots[slot].buffers)
        for name, size_bytes in plan.scratch.items():
            key = (name, size_bytes.bit_length())
            if key not in self._scratch or self._scratch[key][1] < size_bytes:
                most = self.adapter.limits["maxBufferSize"] // 16 * 16
                self._scratch[key] = self._gpu.buffer(min(most, 1 << key[1]))
            buffers[name] = self._scratch[key][0], size_bytes
        return buffers

    def _dispatches(self, plan: Plan, slot: Slot) -> list[Dispatch]:
        pipelines = [self._gpu.compile(step, urgent=True) for step in plan.passes]
        self._awake.until(lambda seconds: not wait(pipelines, seconds).not_done)
        buffers = self._buffers(plan, slot)
        return [self._gpu.bind(step, buffers) for step in plan.passes]

    def _filled(self, plan: Plan, slot: Slot, word: int = POISON) -> list[Dispatch]:
        """All that the Plan must not read starts as `word`."""
        dispatches, buffers, loaded = (
            self._dispatches(plan, slot),
            self._buffers(plan, slot),
            self._slots[slot],
        )
        for name in (*plan.outputs, *plan.scratch):
            if name not in (WATCH, CONTROL):
                self._gpu.fill(self.clock.encoder, buffers[name], word)
        for name, tail in loaded.tails.items() if word != loaded.padding else ():
            self._gpu.pad(buffers[name], tail, word)
        loaded.padding = word
        return dispatches

    def _watch(self, check: Check, control: Control, slot: Slot) -> Range:
        """Runs a watched Plan, and gives the buffer that has its notes."""
        dispatches, buffers = self._filled(check.plan, slot, check.fill), self._buffers(check.plan, slot)
        watch, size_bytes = buffers[WATCH]
        for number, dispatch in enumerate(dispatches):
            # The notes last for the whole Plan; the stamps after them, for one pass.
            if (start := NOTES_BYTES if number else 0) < size_bytes:
                self.clock.encoder.clear_buffer(watch, start, size_bytes - start)
            for part in range(control.slices):
                # A write comes before all that is not yet submitted.
                if number or part:
                    self.clock.submit()
                words = control.spoiled, control.junk, control.salt, number, part, control.slices
                self._gpu.queue.write_buffer(buffers[CONTROL][0], 0, CONTROL_FORM.pack(*words))
                self._gpu.record(self.clock.encoder, [dispatch])
        return buffers[WATCH]

    def _projected_us(self, plan: Plan) -> float:
        """A low estimate of the Plan's time, from a part of each grid."""
        factors = []
        for pipeline, group, grid in self._dispatches(plan, "data"):
            longest = grid.index(max(grid))
            x, y, z = (
                ceil_div(size, PILOT_SHARE) if axis == longest else size for axis, size in enumerate(grid)
            )
            self.clock.span([(pipeline, group, (x, y, z))])
            factors.append(max(1, math.prod(grid) / max(x * y * z, CONCURRENT_GROUPS)))
        return sum(time_us * factor for time_us, factor in zip(self.clock.read(), factors, strict=True))

    def probe(self, plan: Plan, limit_us: float, check: bool) -> Probe:
        """Runs the Plan once on poisoned outputs, timed, and compares the output if `check` is set."""
        # Some drivers finish compiling at the first dispatch, so one slow pilot proves nothing.
        if self._projected_us(plan) > limit_us and (projected_us := self._projected_us(plan)) > limit_us:
            return Probe(projected_us, None)
        self.clock.span(self._filled(plan, "data"))
        checker = self._slots["data"].checker if check else None
        if checker is None:
            return Probe(self.clock.read()[0], Comparison(0.0))
        checker.record(self.clock.encoder, 0)
        return Probe(self.clock.read()[0], checker.read(1)[0])

    def verify(self, checks: Sequence[Check], slot: Slot) -> list[Comparison]:
        checker = self._slots[slot].checker
        assert checker is not None
        for number, check in enumerate(checks):
            watch = self._watch(check, check.control, slot) if check.control else None
            if watch is None:
                self._gpu.record(self.clock.encoder, self._filled(check.plan, slot, check.fill))
            checker.record(self.clock.encoder, number, watch)
            self.clock.submit()
        return checker.read(len(checks))

    def time(self, batches: Sequence[tuple[Plan, int, float]]) -> list[float]:
        """The time of one repeat for each (Plan, repeats, estimated time of one repeat)."""
        plans = {plan.id: plan for plan, _, _ in batches}
        dispatches = {plan_id: self._dispatches(plan, "data") for plan_id, plan in plans.items()}
        self._awake.wake()
        pending_us = 0.0
        for plan, repeats, estimate_us in batches:
            self.clock.span(dispatches[plan.id], repeats, estimate_us)
            pending_us += repeats * estimate_us
            if pending_us > SUBMIT_US:
                self.clock.submit()
                pending_us = 0.0
        return self.clock.read()

    def output(self, plan: Plan) -> PickleBuffer:
        """Runs the Plan on poisoned outputs and reads the whole output back."""
        dispatches = self._filled(plan, "data")
        self._gpu.record(self.clock.encoder, dispatches)
        self.clock.submit()
        buffer, _ = self._slots["data"].buffers[next(iter(plan.outputs))]
        return PickleBuffer(self._gpu.queue.read_buffer(buffer))
