"""A study's trials as the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from tuner.model.case import Config
from tuner.model.display import wins
from tuner.model.ranges import piece_at
from tuner.model.results import Result, Trial


@dataclass(frozen=True)
class Row:
    trial: Trial
    marks: Sequence[str]
    """Of `winner`, `same Plan`, `tie`, `default`, `outdated` and `non-portable`."""
    leader: Config
    """The winner's config at this trial's sizes. Empty without a winner."""


def trial_rows(
    trials: Sequence[Trial],
    left_out: Sequence[tuple[Trial, str]],
    winner: Result | None,
    default: Config | None,
    page: int,
) -> list[Row]:
    """At each size the winner comes first, and those `left_out` last.

    The default config is among the first `page` rows.
    """
    causes = {id(trial): cause for trial, cause in left_out}
    rows: list[Row] = []
    for _, own in groupby(trials, lambda trial: trial.sizes):
        marked = [_row(trial, causes.get(id(trial)), winner, default) for trial in own]
        rows += sorted(marked, key=lambda row: ("winner" not in row.marks, id(row.trial) in causes))
    for place, row in enumerate(rows):
        if "default" in row.marks and place >= page:
            rows.insert(page - 1, rows.pop(place))
            break
    return rows


def _row(trial: Trial, cause: str | None, winner: Result | None, default: Config | None) -> Row:
    doubts = [cause] if cause else []
    if winner is None:
        return Row(trial, doubts, {})
    piece = piece_at(winner.pieces, trial.sizes)
    leader, largest = piece["config"] if piece else winner.config, trial.sizes == winner.sizes
    leads, passed = trial.config == leader, trial.status == "ok"
    marks = {
        "winner": leads and passed,
        "same Plan": not leads and wins(trial, winner),
        "tie": largest and passed and trial.config in winner.ties,
        "default": largest and trial.config == default,
    }
    return Row(trial, [name for name, holds in marks.items() if holds] + doubts, leader)
