"""A stored study as an `optuna.Study`, with a parameter for each knob."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import UsageError
from tuner.model.results import Trial
from tuner.store.query import Query
from tuner.store.records import FAILURES


def optuna_study(query: Query, case: str, adapter: str | None = None) -> optuna.Study:
    """A copy in memory, whose values are times in µs. It holds the trials of one driver, the one in use."""
    trials = sorted(query.trials(case, adapter=adapter), key=lambda trial: trial.measured_at)
    snapshot = query.snapshot()
    if not trials:
        raise snapshot.nothing_matches(f"trial of {case}")
    kinds = sorted(str(snapshot.classes[key]) for key in {trial.class_id for trial in trials})
    if len(kinds) > 1:
        raise UsageError(f"{case} was tuned on {', '.join(kinds)}; choose one with `adapter`")
    driver = snapshot.driver_to_show(trials[0].class_id, {trial.driver for trial in trials})
    trials = [trial for trial in trials if trial.driver == driver]
    listing = snapshot.listing(case)
    study = optuna.create_study(study_name=f"{listing.op}/{listing.name} on {kinds[0]}", direction="minimize")
    study.set_user_attr("driver", driver)
    distributions = _distributions(trials)
    study.add_trials(_frozen(trial, distributions) for trial in trials)
    return study


def _distributions(trials: Sequence[Trial]) -> dict[str, BaseDistribution]:
    knobs = dict.fromkeys(knob for trial in trials for knob in trial.config)
    values = {knob: {trial.config[knob] for trial in trials if knob in trial.config} for knob in knobs}
    return {
        knob: CategoricalDistribution(sorted(seen, key=lambda value: (isinstance(value, str), value)))
        for knob, seen in values.items()
    }


def _frozen(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    if trial.status in FAILURES:
        state = TrialState.FAIL
    else:
        state = TrialState.COMPLETE if trial.status == "ok" and trial.time_us else TrialState.PRUNED
    return optuna.trial.create_trial(
        state=state,
        value=None if state is TrialState.FAIL else trial.time_us,
        params=dict(trial.config),
        distributions={knob: distributions[knob] for knob in trial.config},
        user_attrs={name: getattr(trial, name) for name in ("status", "interval_us", "max_abs_error")},
    )
