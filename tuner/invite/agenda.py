"""How far one device has come with the cases and its budget. It outlasts the device's connections."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tuner.errors import Unsupported
from tuner.invite.news import CaseProgress, Item
from tuner.invite.work import Work
from tuner.model.case import Entry
from tuner.model.display import duration, factor
from tuner.model.results import StudyResult
from tuner.search.budget import MOST_SET_ASIDE, share_s
from tuner.search.options import Observer, Problem

# With less, a study would spend all on sending its data, and try a config or two.
LEAST_SHARE_S = 5.0
# A case is given up once the device has vanished in it this often, with no new trial in between.
MAX_LOSSES = 3


class Agenda(Observer):
    """`report` hears of every change."""

    def __init__(self, work: Work, report: Callable[[Item], None]) -> None:
        self._entries, self._report = {entry.label: entry for entry in work.entries}, report
        self._costs = work.costs
        self.rows = {label: CaseProgress(label) for label in self._entries}
        self.left_s = work.options.budget_s or math.inf
        self.results: dict[str, StudyResult] = {}
        self.begun: set[str] = set()
        self._losses, self._new_trials = Counter[str](), Counter[str]()
        self._current = ""

    @property
    def pending(self) -> list[Entry]:
        return [
            self._entries[label] for label, row in self.rows.items() if row.state in ("waiting", "tuning")
        ]

    @property
    def share_s(self) -> float:
        """For the next case. What it does not use goes to the others."""
        if math.isinf(self.left_s):
            return math.inf
        costs = [self._costs[entry.label] for entry in self.pending]
        each_s = min(LEAST_SHARE_S, MOST_SET_ASIDE * self.left_s / len(costs))
        return min(self.left_s, max(LEAST_SHARE_S, share_s(self.left_s, each_s, costs)))

    def show(self, row: CaseProgress) -> None:
        if row != self.rows[row.label]:
            self.rows[row.label] = row
            self._report(row)

    def spend(self, time_s: float) -> None:
        self.left_s -= time_s

    def settle(self, entry: Entry, outcome: StudyResult | Problem) -> None:
        label = entry.label
        if isinstance(outcome, StudyResult):
            outcome = self.results[label] = replace(outcome, new_trials=self._new_trials[label])
            gain = factor(outcome.default_us, outcome.time_us)
            text = duration(outcome.time_us) + (gain and f", {gain} as fast as the default")
            self.show(CaseProgress(label, "tuned", text))
        elif outcome.skipped:
            self.show(CaseProgress(label, "skipped", str(outcome.error)))
        else:
            # The cause may name the host's files.
            self.show(CaseProgress(label, "failed", "the host has the cause"))
        self._report(outcome)

    def skip(self, entry: Entry, reason: str) -> None:
        self.settle(entry, Problem(entry, Unsupported(reason)))

    def lost_in(self, entry: Entry) -> None:
        self._losses[entry.label] += 1
        if self._losses[entry.label] >= MAX_LOSSES:
            self.skip(entry, f"the page was lost {MAX_LOSSES} times in a row in this case")

    def again(self, label: str) -> None:
        del self.results[label]
        self.notice(f"{label}: its winner has failed since, so it is tuned again")
        self.show(CaseProgress(label))

    def notice(self, text: str) -> None:
        self._report(text)

    def begin(self, entry: Entry, done: int, target: int) -> None:
        self._current = entry.label
        self.begun.add(entry.label)
        self.show(CaseProgress(entry.label, "tuning", "", done, target))

    def stored(self, count: int, best_us: float | None) -> None:
        row = self.rows[self._current]
        self._losses[row.label] = 0
        self._new_trials[row.label] += count
        best = f"best {duration(best_us)}" if best_us else "none good yet"
        self.show(replace(row, done=row.done + count, text=best))
