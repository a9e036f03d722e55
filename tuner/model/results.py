"""What queries answer with. `to_json` gives the objects of `--json` and of the HTTP API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from tuner.model.adapter import DEFAULT_ENGINE
from tuner.model.case import Config
from tuner.model.ranges import Piece, Timed

Status = Literal["ok", "wrong", "compile_error", "crashed", "timeout", "too_slow"]
Depth = Literal["data", "hard", "confirmed"]
"""How far a config was checked: on the case's data, by all the strict checks too, or in NumPy as well."""
EventKind = Literal["chosen", "kept", "regressed", "revoked", "unsettled", "reset"]
"""`unsettled` records a result that could not be trusted; `reset` outdates the trials before it."""
Domain = Mapping[str, Sequence[float | None]]
"""By input: its lowest and its highest value. None stands for no bound, as JSON has no infinity."""
Source = Literal[
    "measured", "range", "nearest_shape", "same_architecture", "same_vendor", "all_hardware", "default"
]


class Record:
    def to_json(self) -> dict[str, Any]:
        return {
            name: value.isoformat() if type(value) is datetime else value
            for name, value in vars(self).items()
        }


@dataclass(frozen=True)
class Result(Record):
    """The answer for one case on one adapter class. A guess has no time and is not verified.

    Nor is the winner of a kernel without a reference, which only matches the default config's output.
    """

    op: str
    case: str
    adapter: str
    config: Config
    source: Source
    limits: str
    case_id: str
    class_id: str | None = None
    backend: str | None = None
    basis: str | None = None
    """For a guess: the case and the adapter that its config comes from."""
    time_us: float | None = None
    interval_us: tuple[float, float] | None = None
    floor_us: float | None = None
    default_us: float | None = None
    verified: bool = False
    """False for a guess, and for a measured winner of a kernel without a reference."""
    max_abs_error: float | None = None
    metrics: Sequence[Mapping[str, Any]] = ()
    """Each has `type`, `name`, `value` and `unit`."""
    ties: Sequence[Config] = ()
    settled: bool | None = None
    complete: bool | None = None
    stale: bool = False
    changed: Sequence[str] = ()
    """What has changed since a stale result was measured: `kernel`, `spec`, `checks`, `driver` or the
    engine, by its name."""
    regression: str | None = None
    protocol: str | None = None
    driver: str | None = None
    measured_at: datetime | None = None
    trials: int = 0
    plan_id: str | None = None
    domain: Domain = field(default_factory=dict)
    """The lowest and highest value of each input that the kernel limits. None stands for no bound."""
    throttled: bool = False
    """Whether the card held a steady speed below its usual one."""
    engine: str = DEFAULT_ENGINE
    """`wgpu`, `dawn`, `chrome`, `firefox` or `safari`."""
    engine_version: str | None = None
    invited: bool = False
    """Whether the device came through `tuner invite`. Its name is then a visitor's text."""
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For a range: the least and the most of each named size."""
    pieces: Sequence[Piece] = ()
    """For a range: where each config applies, and the sizes at which it was checked."""
    timed: Sequence[Timed] = ()
    """For a range: the sizes that were timed."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For a range: where the config and the times above apply. The largest, unless one call was asked for."""
    piece: int | None = None
    """For one call within a range: the index of its piece."""
    interpolated: bool = False
    """Whether its times lie between those of two sizes that were timed."""


@dataclass(frozen=True)
class StudyResult(Result):
    new_trials: int = 0


@dataclass(frozen=True)
class Trial(Record):
    """A config with its latest verdict or the failure that outranks it, and its Plan's latest time there."""

    adapter: str
    config: Config
    status: Status
    time_us: float | None
    interval_us: tuple[float, float] | None
    max_abs_error: float | None
    checked: Depth
    tolerance: Mapping[str, float] | None
    detail: Mapping[str, Any] | None
    discarded: int
    settled: bool | None
    measurements: int
    driver: str
    measured_at: datetime
    plan_id: str
    class_id: str
    verified: bool = False
    """Whether it is `ok` by the kernel's reference, as far as `checked` says. False where there is none."""
    engine: str = DEFAULT_ENGINE
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Where in a range it was tried."""

    @property
    def unverified(self) -> bool:
        """Whether it passed, but only against the default config's output."""
        return self.status == "ok" and not self.verified


@dataclass(frozen=True)
class HistoryPoint(Record):
    adapter: str
    host: str
    card: int
    event: EventKind
    limits: str
    config: Config
    time_us: float
    interval_us: tuple[float, float]
    floor_us: float | None
    settled: bool
    driver: str
    wgpu_version: str | None
    """None under another engine."""
    measured_at: datetime
    plan_id: str
    note: str | None
    class_id: str
    engine: str
    engine_version: str
    changed: Sequence[str] = field(default=())
    """What differs from the point before it on the same card."""
    throttled: bool = False
    verified: bool = True
    """False where its kernel had no reference."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For a range: its largest, which the config and the times are of."""
    pieces: int = 0
