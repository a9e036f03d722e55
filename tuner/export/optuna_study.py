"""A stored study as an `optuna.Study`, with a parameter for each knob."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from tuner.errors import UsageError
from tuner.model.case import Config
from tuner.model.expr import Sizes
from tuner.model.ranges import sizes_text
from tuner.model.results import Trial
from tuner.model.wording import listed_sizes
from tuner.search.parameters import Parameters, knob_columns
from tuner.search.proposals import quiet_optuna
from tuner.store.query import Query
from tuner.store.records import FAILURES


def optuna_study(
    query: Query, case: str, adapter: str | None = None, sizes: Sizes | None = None
) -> optuna.Study:
    """A copy in memory, whose values are times in µs. It holds the trials of one driver, the one in use.

    Of a range it holds those at one size, by default the largest.
    """
    trials = query.trials(case, adapter=adapter)
    tried = [trial.sizes for trial in trials]
    if sizes and sizes not in tried:
        raise UsageError(
            f"{case} has no trials at {sizes_text(sizes)}; it has {listed_sizes(tried) or 'no range'}"
        )
    trials = [trial for trial in trials if trial.sizes == (sizes or tried[0])]
    trials.sort(key=lambda trial: trial.measured_at)
    snapshot = query.snapshot()
    if not trials:
        raise snapshot.nothing_matches(f"trial of {case}")
    kinds = sorted(str(snapshot.classes[key]) for key in {trial.class_id for trial in trials})
    if len(kinds) > 1:
        raise UsageError(f"{case} was tuned on {', '.join(kinds)}; choose one with `adapter`")
    driver = snapshot.driver_to_show(trials[0].class_id, {trial.driver for trial in trials})
    trials = [trial for trial in trials if trial.driver == driver]
    listing = snapshot.listing(case)
    with quiet_optuna():
        study = optuna.create_study(
            study_name=f"{listing.op}/{listing.name} on {kinds[0]}", direction="minimize"
        )
    study.set_user_attr("driver", driver)
    if trials[0].sizes:
        study.set_user_attr("sizes", trials[0].sizes)
    parameters = _parameters([trial.config for trial in trials])
    study.add_trials(_frozen(trial, parameters) for trial in trials)
    return study


def _parameters(configs: Sequence[Config]) -> Parameters:
    """A trial from before a knob was added goes without that parameter."""
    columns = knob_columns(configs).items()
    return Parameters({name: [value for value in column if value is not None] for name, column in columns})


def _frozen(trial: Trial, parameters: Parameters) -> FrozenTrial:
    if trial.status in FAILURES:
        state = TrialState.FAIL
    else:
        state = TrialState.COMPLETE if trial.status == "ok" and trial.time_us else TrialState.PRUNED
    return optuna.trial.create_trial(
        state=state,
        value=None if state is TrialState.FAIL else trial.time_us,
        params={knob: value for knob, value in parameters.of(trial.config).items() if knob in trial.config},
        distributions={knob: parameters.distributions[knob] for knob in trial.config},
        user_attrs={
            name: getattr(trial, name) for name in ("status", "verified", "interval_us", "max_abs_error")
        },
    )
