"""An invitation in the terminal: its link, and a bar for each device that is tuning."""

import io
import sys
from collections import Counter
from collections.abc import Iterable

import segno
from rich import progress
from rich.console import Console

from tuner.cli.output import say, show, show_json
from tuner.cli.results import show_result
from tuner.invite.invitation import Invitation
from tuner.invite.news import CaseProgress, Left, News
from tuner.model.results import StudyResult
from tuner.search.options import Problem


def show_link(invitation: Invitation, *, as_json: bool, is_local: bool) -> None:
    segno.make_qr(invitation.link).terminal(code := io.StringIO(), compact=True)
    # Its blocks are the light parts, whatever the terminal's own colours.
    Console(stderr=True).out(code.getvalue().rstrip("\n"), style="bright_white on black", highlight=False)
    (say if as_json else show)(invitation.link)
    for link in invitation.other_links:
        say(f"on another network of this machine: {link}")
    if is_local:
        say("the link opens only on this machine; for a phone, add --host 0.0.0.0")
    if invitation.fingerprint:
        say(f"browsers will warn of the certificate, whose SHA-256 is {invitation.fingerprint}")
    say("whoever has the link can add results; Ctrl-C ends the invitation")


class Board:
    """Where standard error is no terminal, progress comes as plain lines."""

    def __init__(self, *, as_json: bool, briefly: bool = False) -> None:
        self._as_json, self._briefly, self.status = as_json, briefly, 0
        self._outcomes: dict[tuple[str, str], StudyResult | Problem] = {}
        self._tasks: dict[str, progress.TaskID] = {}
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def follow(self, news: Iterable[News]) -> None:
        for device, item in news:
            if isinstance(item, CaseProgress):
                self._advance(device, item)
                continue
            self.close()
            if isinstance(item, StudyResult):
                self._outcomes[device, f"{item.op}/{item.case}"] = item
                if not self._as_json:
                    show_result(item, briefly=self._briefly)
            elif isinstance(item, Problem):
                self._outcomes[device, item.entry.label] = item
                self.status = max(self.status, 0 if item.skipped else item.error.exit_status)
                _say_of(device, str(item))
            elif isinstance(item, Left):
                if device in self._tasks:
                    self._bars.remove_task(self._tasks.pop(device))
                _say_of(device, "finished" if item.finished else f"left: {item.cause}")
            else:
                _say_of(device, item)
            if self._tasks:
                self._bars.start()

    def _advance(self, device: str, row: CaseProgress) -> None:
        if row.state != "tuning":
            return
        if not sys.stderr.isatty():
            return _say_of(
                device, f"{row.label}: {row.done}/{row.target} trials{row.text and ', '}{row.text}"
            )
        if device not in self._tasks:
            self._tasks[device] = self._bars.add_task("", text="")
        title = f"{device}  {row.label}"
        self._bars.update(
            self._tasks[device], description=title, completed=row.done, total=row.target, text=row.text
        )
        self._bars.start()

    def close(self) -> None:
        """Takes the bars off the screen."""
        if self._bars.live.is_started:
            self._bars.stop()

    @property
    def results(self) -> list[StudyResult]:
        return [one for one in self._outcomes.values() if isinstance(one, StudyResult)]

    def sum_up(self) -> None:
        skipped = Counter(one.skipped for one in self._outcomes.values() if isinstance(one, Problem))
        if self._as_json:
            show_json([one.to_json() for one in self.results])
        say(f"{len(self.results)} tuned, {skipped[True]} skipped, {skipped[False]} failed")


def _say_of(device: str, text: str) -> None:
    """A page's error may have several lines, and none may pass for one of ours."""
    say("\n".join(f"{device}: {line}" for line in text.split("\n")))
