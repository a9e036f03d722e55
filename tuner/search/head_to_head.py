"""Answers "did my edit help?": the winner against the one before it, head to head."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from tuner.device.runs import Batch
from tuner.errors import TunerError, UsageError
from tuner.kernel.catalog import Catalog
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.memory import require_host_memory
from tuner.kernel.pieces import Part, regions
from tuner.kernel.points import points_of
from tuner.measure.stats import MIN_ROUNDS, Samples, ratio, summarise, usable
from tuner.measure.stopwatch import Stopwatch, repeats_for
from tuner.measure.verify.buffers import contents_of
from tuner.measure.verify.oracle import arranged
from tuner.model.case import Case, Config
from tuner.model.expr import Sizes
from tuner.model.plan import Plan
from tuner.model.ranges import piece_at, sizes_text
from tuner.model.results import Record
from tuner.search.session import Session
from tuner.spec.data import generate_inputs
from tuner.store.query import Query
from tuner.store.records import Winner
from tuner.store.snapshot import Listing
from tuner.store.standings import PROFILES, WINS

MAX_ROUNDS = 60
BUDGET_US = 3e6
_TOO_FEW = "the adapter gave too few usable timings"


@dataclass(frozen=True)
class HeadToHead(Record):
    op: str
    case: str
    adapter: str
    verdict: Literal["faster", "slower", "too close to call"]
    ratio: float
    """The winner's time over the earlier one's. For a range, the geometric mean where they differ."""
    interval: tuple[float, float]
    config: Config
    time_us: float
    previous_config: Config
    previous_time_us: float
    settled: bool
    verified: bool
    """False where the winner's kernel had no reference; likewise for the earlier one."""
    previous_verified: bool
    engine: str
    timed: Sequence[Mapping[str, Any]] = ()
    """For a range, whose times above are at its largest sizes: `sizes`, `time_us` and `previous_time_us`."""


class _Bout(NamedTuple):
    sample: Case
    now: Plan
    before: Plan


class _Times(NamedTuple):
    now: Samples
    before: Samples
    settled: bool


def head_to_head(session: Session, catalog: Catalog, name: str) -> HeadToHead:
    """Runs the stored Plans of both, so the earlier kernel's source need not exist any more."""
    query, adapter = session.query, session.run.adapter
    listing = query.snapshot().listing(name)
    current, previous = _rivals(session, listing)
    case, loaded = query.cases(listing.op)[listing.case_id], catalog.ops.get(listing.op)
    require_host_memory(case, loaded.kernel if loaded else None)
    if current.arranged and not (loaded and loaded.kernel.arranges):
        raise UsageError(f"the kernel of {case.op} arranges its data; name its folder with --kernel")
    bouts = _bouts(query, case, current, previous)
    timed = [_timed(session, one, loaded if current.arranged else None, len(bouts)) for one in bouts]
    # A range's largest sizes are timed in any case, but only where the Plans differ is there a ratio.
    telling = [one for one, bout in zip(timed, bouts, strict=True) if bout.now.id != bout.before.id] or timed
    found = ratio(_pooled([one.now for one in telling]), _pooled([one.before for one in telling]))
    if found.low == 0:
        raise TunerError(_TOO_FEW)
    verdict, settled = found.verdict(), all(one.settled for one in timed)
    return HeadToHead(
        op=listing.op,
        case=listing.name,
        adapter=adapter.name,
        verdict=verdict if verdict != "tie" and settled else "too close to call",
        ratio=found.value,
        interval=(found.low, found.high),
        config=current.config,
        time_us=_median(timed[0].now),
        previous_config=previous.config,
        previous_time_us=_median(timed[0].before),
        settled=settled,
        verified=current.verified,
        previous_verified=previous.verified,
        engine=adapter.kind.engine,
        timed=[
            {"sizes": span.sizes, "time_us": _median(one.now), "previous_time_us": _median(one.before)}
            for one, bout in zip(timed, bouts, strict=True)
            if (span := bout.sample.range)
        ],
    )


def _rivals(session: Session, listing: Listing) -> tuple[Winner, Winner]:
    """The winner, and the last one that differed from it."""
    query, kind = session.query, session.run.adapter.kind
    winners = [e.winner for e in query.events(listing.case_id, kind.id) if e.winner and e.kind in WINS]
    standing = {
        row.winner.identity: row
        for limits in PROFILES
        for row in query.standings([kind.id], [listing.case_id], limits)
    }
    current = next((winner for winner in reversed(winners) if winner.identity in standing), None)
    if current is None:
        raise TunerError(f"{listing.name} has no winner on {kind}; run `tuner study` first")
    if "kernel" in query.kernels.changed(listing.op, standing[current.identity].winner):
        raise TunerError(
            f"the kernel has changed since {listing.name} was tuned; run `tuner study`, then compare"
        )
    previous = next((winner for winner in reversed(winners) if winner.identity != current.identity), None)
    if previous is None:
        raise TunerError(f"{listing.name} has had only one winner on {kind}, so there is nothing to compare")
    return current, previous


def _bouts(query: Query, case: Case, now: Winner, before: Winner) -> list[_Bout]:
    """For a range: its largest sizes, and then sizes at which the two have different templates."""
    if case.range is None:
        plans = query.plans([now.plan_id, before.plan_id])
        return [_Bout(case, plans[now.plan_id], plans[before.plan_id])]
    templates = query.templates([piece["template_id"] for piece in (*now.pieces, *before.pieces)])
    points, places = points_of(case.range.dims), [case.range.largest]
    sides = [
        [Part(piece["when"], piece["config"], templates[piece["template_id"]]) for piece in one.pieces]
        for one in (now, before)
    ]
    for (ours, here), (theirs, there) in product(
        *(zip(one, regions(points, one), strict=True) for one in sides)
    ):
        if ours.template.id != theirs.template.id and (both := np.flatnonzero(here & there)).size:
            places += [points[both[index]] for index in (-1, both.size // 2, both.size // 16)]

    def plan(winner: Winner, sizes: Sizes) -> Plan:
        piece = piece_at(winner.pieces, sizes)
        assert piece is not None
        return templates[piece["template_id"]].bind(sizes)

    distinct = {sizes_text(sizes): sizes for sizes in places}.values()
    return [_Bout(case.at(sizes), plan(now, sizes), plan(before, sizes)) for sizes in distinct]


def _timed(session: Session, bout: _Bout, arranger: LoadedKernel | None, shares: int) -> _Times:
    """Within one of so many shares of the budget."""
    device, sample = session.device, bout.sample
    inputs = generate_inputs(sample)
    device.load("data", contents_of(sample, arranged(arranger, sample, inputs) if arranger else inputs))
    plans, limit_us = {"now": bout.now, "before": bout.before}, device.adapter.longest_submit_us
    # The first run of a shader may include some of its compilation.
    first_us = {
        key: max(1.0, min(device.probe(plan, limit_us, check=False).time_us for _ in range(2)))
        for key, plan in plans.items()
    }
    repeats = repeats_for(first_us["now"])
    count = int(BUDGET_US / shares / repeats / sum(first_us.values()))
    stopwatch = Stopwatch(device.time, sample, session.canary)
    batches = {key: Batch(plan, repeats, first_us[key]) for key, plan in plans.items()}
    samples = stopwatch.rounds(batches, max(2 * MIN_ROUNDS, min(MAX_ROUNDS, count)))
    return _Times(samples["now"], samples["before"], stopwatch.settled)


def _pooled(each: Sequence[Samples]) -> Samples:
    """Round by round, the geometric mean over the sizes. A round with an unusable time gives 0."""
    rounds = zip(*each, strict=False)
    return [statistics.geometric_mean(one) if len(usable(one)) == len(one) else 0.0 for one in rounds]


def _median(samples: Samples) -> float:
    if (timing := summarise(samples)) is None:
        raise TunerError(_TOO_FEW)
    return timing.time_us
