"""What a study stores, as plain values."""

import math
import threading
import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self, get_args

from tuner.model.adapter import DEFAULT_ENGINE, Adapter, Profile
from tuner.model.case import Config, Knobs
from tuner.model.forms import Form
from tuner.model.ids import content_id
from tuner.model.ranges import Piece, Timed
from tuner.model.results import Depth, Domain, EventKind, Status
from tuner.store.rows import built
from tuner.version import CHECKER_VERSION

Stage = Literal["probe", "screen", "final", "report"]
# Being slow is no failure.
FAILURES = frozenset(get_args(Status)) - {"ok", "too_slow"}
# The status of a row that ends a failure without a run, as the kernel no longer takes its case or config.
EXCLUDED = "excluded"

# Rows are inserted in batches, which must have the same columns, so these two forms leave nothing out.
VERDICT_ROW = Form("status", "depth", "max_abs_error", "tolerance", "detail")
TIMING_ROW = Form("time_us", "low_us", "high_us", "samples_us", "discarded", "repeats", "settled")
_WINNER = Form(
    *("config", "plan_id", "time_us", "low_us", "high_us", "floor_us", "default_us", "ties", "settled"),
    *("complete", "max_abs_error", "protocol", "check_id", "kernel_location", "kernel_source"),
    kernel_files=None,
    source_id=None,
    checker=1,
    knobs={},
    name=None,
    domain={},
    throttled=False,
    verified=True,
    arranged=False,
    dims={},
    pieces=[],
    timed=[],
    default=None,
)

_lock = threading.Lock()
_last_us = 0


def now() -> datetime:
    """The time, never the same twice in a process, so that it tells rows apart. It decides nothing."""
    global _last_us
    with _lock:
        _last_us = max(_last_us + 1, time.time_ns() // 1000)
        return datetime.fromtimestamp(_last_us // 10**6, UTC).replace(microsecond=_last_us % 10**6)


def domain_of(bounds: Mapping[str, tuple[float, float]]) -> Domain:
    return {name: [float(x) if math.isfinite(x) else None for x in ends] for name, ends in bounds.items()}


def study_id(case_id: str, class_id: str) -> str:
    return content_id([case_id, class_id])


def config_mark(kernel_source: str, config: Config) -> str:
    """A config of one version of a kernel. Over a range it has several templates, which fail together."""
    return content_id([kernel_source, dict(config)])


def marks_of(piece: Piece, kernel_source: str) -> tuple[str, str]:
    return piece["template_id"], config_mark(kernel_source, piece["config"])


def trial_id(study: str, config: Config) -> str:
    return content_id([study, dict(config)])


@dataclass
class Run:
    """One command's work on one instance."""

    adapter: Adapter
    command: str
    at: datetime = field(default_factory=now)
    id: str | None = None
    """Given when it is first stored."""
    rechecked: tuple[str, str] | None = None
    """A study's id and its winner's identity, while a night checks that. Its alarm is the revocation."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    depth: Depth = "data"
    max_abs_error: float | None = None
    tolerance: Mapping[str, float] | None = None
    detail: Mapping[str, Any] | None = None
    """Always a `message`. For `wrong` also `inputs`, `bad_count`, `first_bad_index`, `got` and `expected`.

    A failure within a range has `sizes`, and the `templates` and the `kernel_source` that it was about.
    """

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def message(self) -> str:
        return str(self.detail["message"]) if self.detail else ""

    @property
    def cause(self) -> str:
        return f"{self.status}: {self.message}"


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
    """The hash of the folder's Python and templates."""
    source_id: str | None = None
    checker: int = CHECKER_VERSION
    knobs: Knobs = field(default_factory=dict)
    """The values that the kernel and the spec offered, without those of `--set`."""
    name: str | None = None
    """Of the spec's case that offered them."""
    domain: Domain = field(default_factory=dict)
    throttled: bool = False
    verified: bool = True
    """False where its kernel has no reference, and the default config's output served."""
    arranged: bool = False
    """Whether the kernel arranges the case's data, which the spec alone then does not give."""
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    pieces: Sequence[Piece] = field(default_factory=list)
    """Of a range. The config, the Plan and the times above are then those at its largest sizes."""
    timed: Sequence[Timed] = field(default_factory=list)
    default: Config | None = None
    """The config that `default_us` is the time of. Earlier releases did not store it."""

    @property
    def version(self) -> tuple[object, ...]:
        """Equal for winners that met the same kernel, check and space."""
        return self.kernel_source, self.check_id, self.knobs

    @property
    def identity(self) -> str:
        """Equal for winners that run the same Plans. A range's may differ at any of its sizes."""
        pieces = [[piece["when"], piece["template_id"]] for piece in self.pieces]
        return content_id(pieces) if pieces else self.plan_id

    @property
    def configs(self) -> list[Config]:
        return [piece["config"] for piece in self.pieces] or [self.config]

    def marks_in(self, barred: Container[str]) -> list[str]:
        """Those of its Plan, its templates and its pieces' configs that are among these."""
        pieces = (mark for piece in self.pieces for mark in marks_of(piece, self.kernel_source))
        return [mark for mark in (self.plan_id, *pieces) if mark in barred] if barred else []

    @property
    def largest(self) -> dict[str, int]:
        return {name: high for name, (_, high) in self.dims.items()} if self.dims else {}

    def offered(self, config: Config) -> bool:
        return config == self.config or all(v in self.knobs.get(name, [v]) for name, v in config.items())

    def to_json(self) -> dict[str, Any]:
        return _WINNER.write(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return built(cls, {**_BLANK_WINNER, **content})


# `built` takes every field, in order.
_BLANK_WINNER = dict.fromkeys(one.name for one in fields(Winner)) | _WINNER.read({})


@dataclass(frozen=True)
class Event:
    id: str
    kind: EventKind
    limits: Profile
    winner: Winner | None
    note: str | None
    at: datetime
    run_id: str
    command: str
    environment_id: str
    driver: str
    wgpu_version: str
    host: str
    card: int
    engine: str = DEFAULT_ENGINE
