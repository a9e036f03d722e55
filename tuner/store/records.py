"""What a study stores, as plain values."""

import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from tuner.device.adapter import Adapter, Profile
from tuner.hashing import content_id
from tuner.spec.case import Config

Status = Literal["ok", "wrong", "compile_error", "crashed", "timeout", "too_slow"]
# Being slow is no failure.
FAILURES = frozenset(get_args(Status)) - {"ok", "too_slow"}
Depth = Literal["data", "hard", "confirmed"]
"""How far a config was checked: on the case's data, on the hard inputs too, or in NumPy as well."""
Stage = Literal["probe", "screen", "final", "report"]
EventKind = Literal["chosen", "kept", "regressed", "revoked", "unsettled", "reset"]
"""`unsettled` records a result that could not be trusted; `reset` outdates the trials before it."""
STANDING_KINDS = ("chosen", "kept", "regressed", "revoked")

_id_lock = threading.Lock()
_last_us = 0


def now() -> datetime:
    """The time, never the same twice in a process, so that it orders the process's rows."""
    global _last_us
    with _id_lock:
        _last_us = max(_last_us + 1, time.time_ns() // 1000)
        return datetime.fromtimestamp(_last_us // 10**6, UTC).replace(microsecond=_last_us % 10**6)


def new_id() -> str:
    """Unique across databases, and in the order of time."""
    return f"{round(now().timestamp() * 1e6):014x}{secrets.token_hex(9)}"


def study_id(case_id: str, class_id: str) -> str:
    return content_id([case_id, class_id])


def trial_id(study: str, config: Config) -> str:
    return content_id([study, dict(config)])


@dataclass(frozen=True)
class Run:
    """One command's work on one instance."""

    adapter: Adapter
    command: str
    id: str = field(default_factory=new_id)
    at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Verdict:
    status: Status
    depth: Depth = "data"
    max_abs_error: float | None = None
    tolerance: Mapping[str, float] | None = None
    detail: Mapping[str, Any] | None = None
    """Always a `message`. For `wrong` also `inputs`, `bad_count`, `first_bad_index`, `got` and `expected`."""

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def message(self) -> str:
        return str(self.detail["message"]) if self.detail else ""


@dataclass(frozen=True)
class Timing:
    """The median of some samples, with its 95% confidence interval."""

    time_us: float
    low_us: float
    high_us: float
    samples_us: Sequence[float]
    discarded: int = 0
    repeats: int = 1
    settled: bool = True


@dataclass(frozen=True)
class Winner:
    """A winner with its evidence."""

    config: Config
    plan_id: str
    time_us: float
    low_us: float
    high_us: float
    floor_us: float | None
    default_us: float | None
    ties: Sequence[Config]
    settled: bool
    complete: bool
    """False where `--set`, `--trials` or `--budget` cut the search short."""
    max_abs_error: float
    protocol: str
    check_id: str
    kernel_location: str
    kernel_source: str
    kernel_files: str | None = None
    """The hash of the files that gave `kernel_source`. While they are the same, nobody need parse them."""


@dataclass(frozen=True)
class Event:
    kind: EventKind
    limits: Profile
    winner: Winner | None
    note: str | None
    at: datetime
    run_id: str
    environment_id: str
    driver: str
    wgpu_version: str
    host: str
    card: int
