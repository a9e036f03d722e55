"""The commands' `Tuner`, which goes on past a bad spec."""

from collections.abc import Sequence
from typing import NoReturn

import typer

from tuner.api import Tuner
from tuner.cli.output import say
from tuner.errors import UsageError
from tuner.model.adapter import Profile
from tuner.model.case import Entry
from tuner.model.results import Result
from tuner.model.sums import ModelTime


class CommandTuner(Tuner):
    """Tells of a faulty file or case at once, and works on the others."""

    _told: frozenset[str | None] = frozenset()

    def cases(self, *names: str, op: str | None = None, preset: str | None = None) -> list[Entry]:
        from tuner.spec.load import require_a_sound_entry

        entries = super().cases(*names, op=op, preset=preset)
        require_a_sound_entry(entries)
        for entry in entries:
            if entry.faulty and entry.unsupported not in self._told:
                self._told |= {entry.unsupported}
                say(f"error: {entry.unsupported}")
        return [entry for entry in entries if not entry.faulty]

    def sums_after(
        self, results: Sequence[Result], model: str | None, limits: Profile, *, narrowed: bool
    ) -> list[ModelTime]:
        """On the results' adapters: of `model`, or else of all their models, unless cases were picked out."""
        if not results or (narrowed and model is None):
            return []
        query, tuned = self.query(), [self._listing()[one.op, one.case] for one in results]
        names = (
            {name for one in tuned for name in one.models} if model is None else [self._listed_model(model)]
        )
        class_ids, models = dict.fromkeys(str(one.class_id) for one in results), query.models()
        kinds = [query.snapshot().classes[class_id] for class_id in class_ids]
        return [
            one
            for name in sorted(names)
            for one in query.model_times(name, models[name], kinds, limits, models[name].ladder({}))
        ]

    def start_device(self, adapter: str | None, engine: str) -> None:
        """For a later `run`. A driver takes about as long to start as a kernel does to load."""
        self._runner(adapter, engine)

    def exit(self, status: int = 0) -> NoReturn:
        """For a command that was to cover every case: one that was left out shows in its status."""
        raise typer.Exit(UsageError.exit_status if self._told else status)
