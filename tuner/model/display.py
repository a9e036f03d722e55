"""Times, ages and warnings as people read them, for the terminal and the pages."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from math import exp, inf, log
from typing import TYPE_CHECKING

from tuner.model.adapter import DEFAULT_ENGINE, title
from tuner.model.ranges import Timed, dims_text, piece_at, sizes_text

if TYPE_CHECKING:
    from tuner.model.results import Domain, HistoryPoint, Result, Trial
    from tuner.model.sums import ModelTime

UNVERIFIED = "not verified: its kernel has no reference, so it only matches the default config's output"


def duration(time_us: float | None) -> str:
    if time_us is None:
        return ""
    if time_us < 1000:
        return f"{time_us:.2f} µs" if time_us < 100 else f"{time_us:.1f} µs"
    return f"{time_us / 1000:.2f} ms"


def interval(bounds_us: tuple[float, float] | None) -> str:
    return f"{duration(bounds_us[0])} to {duration(bounds_us[1])}" if bounds_us else ""


def factor(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else ""


def age(moment: datetime | None) -> str:
    if moment is None:
        return ""
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"


def adapter_name(result: Result | ModelTime) -> str:
    """A card can have other engines and a second back end beside its usual one, with winners of their own."""
    if result.engine == DEFAULT_ENGINE and result.backend in (None, "Vulkan", "Metal"):
        return result.adapter
    return title(
        result.adapter, result.backend or "", result.engine, result.class_id if result.invited else None
    )


def name_under(adapter: str, engine: str) -> str:
    """For an adapter of this machine."""
    return adapter if engine == DEFAULT_ENGINE else title(adapter, "", engine)


def engine_text(record: Result | HistoryPoint) -> str:
    return f"{record.engine} {record.engine_version}"


def software_text(record: Result | HistoryPoint) -> str:
    """What it was measured with. A browser may name no driver."""
    if record.engine == DEFAULT_ENGINE:
        return record.driver or ""
    return ", ".join(filter(None, [engine_text(record), record.driver]))


def domain_text(domain: Domain) -> str:
    return ", ".join(
        f"{name} from {-inf if low is None else low:g} to {inf if high is None else high:g}"
        for name, (low, high) in domain.items()
    )


def span_text(result: Result) -> str:
    """For a range: its bounds, or the call's place within them."""
    bounds = dims_text(result.dims)
    if result.piece is None:
        return f"{bounds} in {counted(len(result.pieces), 'piece')}" if bounds else ""
    return f"{sizes_text(result.sizes)}, in piece {result.piece + 1} of {len(result.pieces)} of {bounds}"


def timed_text(timed: Sequence[Timed]) -> str:
    """The gain is the geometric mean."""
    if not timed:
        return ""
    times_us = sorted(one["time_us"] for one in timed)
    spread = " to ".join(dict.fromkeys(map(duration, (times_us[0], times_us[-1]))))
    gains = [log(default_us / one["time_us"]) for one in timed if (default_us := one["default_us"])]
    gain = f"; {exp(sum(gains) / len(gains)):.2f}x over the default config" if gains else ""
    return f"at {counted(len(timed), 'size')}: {spread}{gain}"


def wins(trial: Trial, winner: Result | None) -> bool:
    """In a range, at the trial's own sizes."""
    if winner is None or trial.status != "ok":
        return False
    piece = piece_at(winner.pieces, trial.sizes)
    return piece["config"] == trial.config if piece else trial.plan_id == winner.plan_id


def marks(result: Result) -> dict[str, str]:
    """What a reader must know before trusting a result: a sentence for each short name."""
    found = {}
    domain = {"domain": f"only for {domain_text(result.domain)}"} if result.domain else {}
    if result.source not in ("measured", "range"):
        basis = f" ({result.basis})" if result.basis else ""
        return {"guess": f"guess, not verified: {result.source.replace('_', ' ')}{basis}"} | domain
    if result.interpolated:
        found["interpolated"] = "the time lies between two sizes that were timed"
    if not result.verified:
        found["unverified"] = UNVERIFIED
    if result.stale:
        found["stale"] = f"stale: {' and '.join(result.changed)} changed"
    if result.regression:
        found["regressed"] = f"regressed: {result.regression}"
    if not result.settled:
        found["unsettled"] = "unsettled: the GPU was asleep, throttled or shared"
    if result.throttled:
        found["throttled"] = "throttled: the GPU held a steady speed below its usual one"
    if not result.complete:
        found["partial"] = "search cut short"
    cache, _, clock = (result.protocol or "").partition("-")
    if cache == "cold":
        found["cold"] = "weights read from memory"
    if clock == "host":
        found["host-timed"] = "timed on the host"
    if result.limits == "adapter":
        found["non-portable"] = "tuned with --limits adapter"
    return found | domain


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dominant(model: ModelTime) -> str:
    """The ops that take the most time."""
    return ", ".join(f"{one.op} {one.share:.0%}" for one in model.ops[:3] if one.share >= 0.05)


def model_marks(model: ModelTime) -> dict[str, str]:
    """As `marks`, for a model's sum."""
    lacking = []
    if missing := model.missing:
        ops = ", ".join(dict.fromkeys(one.op for one in missing))
        named = "; ".join(f"{one.op}/{one.case} ({one.reason})" for one in missing[:2])
        nodes = counted(sum(one.nodes for one in missing), "node")
        which = f" without a winner, of {ops}" if missing[2:] else f": {named}"
        lacking.append(f"{nodes} in {counted(len(missing), 'case')}{which}")
    if model.unseen:
        lacking.append(f"{counted(model.unseen, 'case')} in spec files that were not given")
    found = {
        "incomplete": lacking and f"the sum lacks {', and '.join(lacking)}",
        "uncovered": model.covered is not None
        and model.covered < 0.9995
        and f"the model's cases hold {model.covered:.1%} of its arithmetic; the rest has no kernel",
        "interpolated": model.interpolated and "some times lie between sizes that were timed",
        "no-default": model.without_default
        and f"the default config has no time in {counted(model.without_default, 'case')}, "
        "where the winner's counts for both sums",
        "at-largest": model.at_largest
        and f"a size of {counted(model.at_largest, 'case')} does not follow from the model's, "
        "and counts at its largest",
        "stale": model.stale and f"the winner is stale in {counted(model.stale, 'case')}",
        "partial": model.partial and f"the search was cut short in {counted(model.partial, 'case')}",
    }
    return {name: text for name, text in found.items() if isinstance(text, str)}
