"""Samples a range: searches a few of its sizes, and times the best templates of those at many more."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import psutil

from tuner.errors import NoWinner, TunerError
from tuner.kernel.memory import host_bytes
from tuner.kernel.pieces import Part
from tuner.kernel.space import Space, config_key
from tuner.measure.bench import Bench, Candidate
from tuner.measure.verify.oracle import Oracle
from tuner.model.adapter import Profile
from tuner.model.case import Config, config_text
from tuner.model.expr import Sizes
from tuner.model.ranges import sizes_text
from tuner.search.atlas import Atlas
from tuner.search.partition import slowdowns
from tuner.search.sampler_choice import SamplerChoice
from tuner.search.screening import search, time_briefly
from tuner.search.session import Session
from tuner.search.state import EXHAUSTIVE, SearchState
from tuner.store.recorder import Recorder
from tuner.store.records import Verdict

# From each search, so many configs go on to other sizes, if they are within this factor of the best.
KEPT, KEPT_FACTOR = 6, 1.15
# A size is tried with so many templates, if they are within this factor of the best at the sizes near it.
CONTENDERS, CONTENDING = 14, 1.35
# Where the space is too large to try whole, for each search but the first.
FURTHER_TRIALS = 48
# References that are made while earlier sizes are timed.
LOOKAHEAD = 8


class Searching(NamedTuple):
    """What the searches of one study share."""

    starts: Sequence[Config]
    limits: Profile
    trials: int | None
    sampler: SamplerChoice
    report: Callable[[int], None]


class Survey:
    """`bench` and `state` are those of the largest sizes. `oracle` starts on a sample's answers."""

    def __init__(
        self, session: Session, bench: Bench, state: SearchState, oracle: Callable[[Sizes], Oracle]
    ) -> None:
        self._session, self._largest, self._oracle = session, (bench, state), oracle
        self._space, self.atlas = state.space, Atlas(state.space)
        self._pool: dict[str, Part] = {}
        self._oracles: dict[int, Oracle] = {}
        self._on_device = 0
        self.failures: dict[str, tuple[Config, Verdict]] = {}
        """By their keys, the configs that have failed at any size."""
        self.times_us: dict[str, dict[int, float]] = {}
        """By a template's id, and by the number of a size in the atlas."""
        self.default_us: dict[int, float | None] = {}
        """For each size that was visited."""
        self.searched: list[int] = []
        self.settled = True

    @property
    def options(self) -> list[Part]:
        """The templates that may make a piece, each wherever it holds."""
        return [part for part in self._pool.values() if config_key(part.config) not in self.failures]

    def enter(self, configs: Iterable[Config]) -> None:
        for config in configs:
            for template in self._space.templates(config) if config_key(config) not in self.failures else ():
                held = self._pool.get(template.id)
                if held is None or config_key(held.config) in self.failures:
                    self._pool[template.id] = Part(template.guard, config, template)

    def search(self, numbers: Sequence[int], how: Searching, deadline: float) -> bool:
        """Each starts from the winners of the nearest. False if the time ran out after the first two."""
        whole = True
        for done, number in enumerate(numbers):
            if len(self.searched) > 1 and time.monotonic() > deadline:
                return False
            self.searched.append(number)
            self._prepare(numbers[done:])
            space, bench = self._visit(number)
            state = self._state(number, space, bench, how)
            if not state.configs:
                self.fill(self.atlas.sizes[number])
                continue
            nearby = [part.config for part in self._contenders(number)]
            share_s = (deadline - time.monotonic()) / min(2, len(numbers) - done)
            firsts = [*nearby, *how.starts, space.default] if number else how.starts
            search(bench, state, firsts, time.monotonic() + share_s, how.report, how.sampler)
            self.note_failures(state.candidates.values())
            ranked = state.ranked()
            close = [one for one in ranked[:KEPT] if one.estimate_us <= KEPT_FACTOR * ranked[0].estimate_us]
            self.enter(one.configs[0] for one in close)
            own = [space.template(one.configs[0]) for one in close]
            self._time(number, space, bench, [one.id for one in own if one], state.candidates)
            whole &= not state.remaining
        return whole

    def fill(self, sizes: Sizes) -> None:
        """Finds an option for sizes that have none, as after failures. TunerError if no config is left."""
        space = self._space.at(sizes)
        good = (one for one in (space.default, *space.configs) if config_key(one) not in self.failures)
        if (config := next(filter(space.template, good), None)) is not None:
            return self.enter([config])
        for failed, verdict in self.failures.values():
            if space.plan(failed):
                count = sum(bool(space.plan(one)) for one, _ in self.failures.values())
                raise NoWinner(
                    f"no config passed: the {count} that are legal at {sizes_text(sizes)} have failed. "
                    f"With {config_text(failed)}:\n{verdict.message}"
                )
        raise TunerError(
            f"no config is legal at {sizes_text(sizes)}: narrow the range, or add a knob's value"
        )

    def time(self, numbers: Sequence[int], deadline: float) -> bool:
        """Times the likely templates at those that are new. False if the time ran out."""
        numbers = [number for number in numbers if number not in self.default_us]
        for done, number in enumerate(numbers):
            if time.monotonic() > deadline:
                return False
            self._prepare(numbers[done:])
            self._time(number, *self._visit(number), [], {})
        return True

    def complete(self, parts: Sequence[Part]) -> bool:
        """Times each part at the visited sizes that it got on its neighbours' word. False if one fails."""
        applying = self.atlas.applying(parts)
        for number in list(self.default_us):
            part = parts[applying[number]]
            if number not in self.times_us.get(part.template.id, ()):
                self._time(number, *self._visit(number), [part.template.id], {})
            if config_key(part.config) in self.failures:
                return False
        return True

    def displaced(self) -> None:
        """For when other data has taken the device."""
        self._on_device = -1

    def largest(self) -> Bench:
        """The bench of the largest sizes, with their data on the device."""
        return self._visit(0)[1]

    def _prepare(self, numbers: Sequence[int]) -> None:
        """A CPU or an integrated GPU would be timed against that work."""
        needed_bytes = host_bytes(self._space.case, self._space.loaded.kernel)
        room = psutil.virtual_memory().available // (4 * max(1, needed_bytes))
        for number in numbers[: 0 if self._session.run.adapter.shares_host_memory else min(LOOKAHEAD, room)]:
            if number and number not in self._oracles:
                self._oracles[number] = self._oracle(self.atlas.sizes[number])

    def _visit(self, number: int) -> tuple[Space, Bench]:
        session, before, self._on_device = self._session, self._on_device, number
        if not number:
            if before:
                self._largest[0].reload()
            return self._space, self._largest[0]
        sizes = self.atlas.sizes[number]
        space, oracle = self._space.at(sizes), self._oracles.pop(number, None) or self._oracle(sizes)
        recorder = Recorder(session.query.database, session.run, space.case, space.loaded)
        return space, Bench(session.device, recorder, oracle, space.case, session.canary)

    def _state(self, number: int, space: Space, bench: Bench, how: Searching) -> SearchState:
        if not number:
            return self._largest[1]
        stored = bench.recorder.load(how.limits, since=self._largest[1].reset_id)
        state = SearchState(space, stored, how.trials)
        if len(state.configs) > EXHAUSTIVE:
            state.cap(FURTHER_TRIALS)
        return state

    def _contenders(self, number: int) -> list[Part]:
        """The best first. One that has not been timed anywhere near gets its chance too."""
        options, sizes = self.options, self.atlas.sizes[number]
        visited = np.array(list(self.default_us), int)
        near = visited[np.argsort(self.atlas.distances[number, visited])[:3]]
        table = slowdowns(self.atlas, [one.template.id for one in options], self.times_us)
        likely = {
            part.template.id: min([own[number], *own[near]]) if self._was_timed(part, near) else CONTENDING
            for part, own in zip(options, table, strict=True)
            if part.template.holds(sizes)
        }
        ranked = sorted(likely, key=likely.__getitem__)
        return [
            self._pool[key] for key in ranked[:CONTENDERS] if likely[key] <= CONTENDING or key == ranked[0]
        ]

    def _was_timed(self, part: Part, numbers: Iterable[int]) -> bool:
        return any(number in self.times_us.get(part.template.id, ()) for number in numbers)

    def _time(
        self, number: int, space: Space, bench: Bench, wanted: Sequence[str], known: dict[str, Candidate]
    ) -> None:
        """In the same rounds: these templates, the contenders and the default. `known` is by Plan id."""
        sizes = self.atlas.sizes[number]
        self.enter([space.default])
        default = space.template(space.default)
        keys = [*wanted, *(one.template.id for one in self._contenders(number)), default and default.id]
        candidates = {}
        for part in (one for one in self.options if one.template.id in keys):
            plan = part.template.bind(sizes)
            candidates[part.template.id] = known.get(plan.id) or Candidate(plan, [part.config])
        bench.probe_all([one for one in candidates.values() if one.verdict is None])
        time_briefly(bench, list(dict.fromkeys(candidates.values())))
        bench.recorder.commit()
        self.note_failures(candidates.values())
        self.settled &= bench.stopwatch.settled
        for key, one in candidates.items():
            if one.verdict and not one.verdict.failed:
                slow_us = (one.verdict.detail or {}).get("time_us", bench.device.adapter.longest_submit_us)
                self.times_us.setdefault(key, {})[number] = one.time_us or slow_us
        self.default_us[number] = self.times_us.get(default.id, {}).get(number) if default else None

    def note_failures(self, candidates: Iterable[Candidate]) -> None:
        for one in candidates:
            if one.verdict and one.verdict.failed:
                self.failures |= {config_key(config): (config, one.verdict) for config in one.configs}
