"""Which configs to measure next: one in-memory Optuna study, driven by batched ask and tell."""

from collections.abc import Sequence
from itertools import chain, islice

import optuna
from optuna.trial import TrialState

from tuner.model.case import Config, Value
from tuner.search.sampler import POSITION, LegalSampler
from tuner.search.surrogate import knob_names

# Configs to ask for at a time in a large space: enough to compile in parallel, few enough to learn often.
BATCH = 8


class Proposals:
    """Proposes each of `configs` at most once, beginning with those of `starts` that are among them.

    Example:
        proposals = Proposals(configs, starts=[default])
        while batch := proposals.ask(BATCH):
            for config in batch:
                proposals.tell(config, measure(config))
    """

    def __init__(self, configs: Sequence[Config], *, starts: Sequence[Config] = (), seed: int = 0) -> None:
        self._names = knob_names(configs)
        distinct = {self._key(config): config for config in configs}
        self._configs = list(distinct.values())
        self._positions = {key: position for position, key in enumerate(distinct)}
        self._starts = [self._positions[key] for key in map(self._key, starts) if key in distinct]
        self._trials: dict[int, optuna.Trial] = {}
        self._told: set[int] = set()
        # Optuna announces each new study. The level is global, so a caller's own choice is put back.
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="minimize", sampler=LegalSampler(self._configs, seed=seed))
        optuna.logging.set_verbosity(verbosity)

    def ask(self, count: int) -> list[Config]:
        """Up to `count` configs that were neither asked nor told before."""
        size = len(self._configs)
        left = size - len(self._trials)
        count = max(0, min(count, left))
        # When all that is left is wanted there is nothing to choose, so the sampler is not consulted.
        fixed = chain(self._starts, range(size) if count == left else ())
        unasked = (position for position in fixed if position not in self._trials)
        positions = [self._begin(position, position) for position in islice(unasked, count)]
        positions += [self._begin(0, size - 1) for _ in range(count - len(positions))]
        return [self._configs[position] for position in positions]

    def tell(self, config: Config, time_us: float | None) -> None:
        """Record a config's time, or None if it failed. It need not have been asked for.

        Stored trials may repeat a config or lie outside today's space: such a result is passed over.
        """
        position = self._positions.get(self._key(config))
        if position is None or position in self._told:
            return
        if position not in self._trials:
            self._begin(position, position)
        state = TrialState.FAIL if time_us is None else TrialState.COMPLETE
        self.study.tell(self._trials[position], time_us, state)
        self._told.add(position)

    def _begin(self, first: int, last: int) -> int:
        """Start a trial within a range of positions. Optuna calls the sampler only if there is a choice."""
        trial = self.study.ask()
        position = trial.suggest_int(POSITION, first, last)
        self._trials[position] = trial
        return position

    def _key(self, config: Config) -> tuple[Value | None, ...]:
        # The length tells apart a config that has a further knob, as one from an older kernel may.
        return (len(config), *map(config.get, self._names))
