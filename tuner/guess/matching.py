"""The winner of a call that was tuned in another form: within a range, or spelled otherwise."""

from collections.abc import Iterator

from tuner.errors import TunerError
from tuner.guess.adviser import Guess
from tuner.guess.spellings import sample_for
from tuner.kernel.catalog import Catalog
from tuner.kernel.space import Space
from tuner.model.adapter import AdapterClass, Profile, capabilities_of
from tuner.model.case import Case, Config
from tuner.model.ranges import piece_at
from tuner.store.failures import Witnesses
from tuner.store.query import Query
from tuner.store.winners import Standing


def tuned_as(
    query: Query, catalog: Catalog, space: Space, kind: AdapterClass, limits: Profile
) -> Iterator[Guess]:
    """Best first, and only Plans that today's kernel still makes. None if the very call has such a winner."""
    call, cases = space.case, query.cases(space.case.op)
    rows = query.cached(("own", call.op, kind.id, limits), lambda: query.standings([kind.id], cases, limits))

    def rank(row: Standing) -> tuple[object, ...]:
        case = cases[row.case_id]
        stale = bool(row.changed or query.kernels.changed(call.op, row.winner))
        # A bare call is most likely a model's, which reads its weights from memory.
        other = case.signature != call.signature
        return other, bool(case.range), stale, not case.weights, row.limits != limits, row.case_id

    for row in sorted(rows, key=rank):
        case = cases[row.case_id]
        if case.signature == call.signature:
            plan = space.plan(space.carried(row.winner.config))
            if plan and plan.id == row.winner.plan_id:
                return
        elif sample := sample_for(catalog, case, call):
            guess = _winner_at(query, space, sample, row)
            if guess and not _has_failed(query, space, kind, guess.config):
                yield guess


def _winner_at(query: Query, space: Space, sample: Case, row: Standing) -> Guess | None:
    if sample.range is None:
        config = space.carried(row.winner.config)
        plan = Space(space.loaded, sample, space.capabilities).plan(config)
        return Guess(config, plan, "measured", None, row) if plan and plan.id == row.winner.plan_id else None
    sizes = sample.range.sizes
    if (piece := piece_at(row.winner.pieces, sizes)) is None:
        return None
    # Under other limits a config is legal at other sizes, and its templates have other guards.
    environment = query.snapshot().environments[row.environment_id]
    tuned_within = capabilities_of(environment.features, environment.limits, row.limits)
    # It keeps its templates, so that a further size only binds one.
    key = "range", row.case_id, row.environment_id, row.limits, space.loaded.folder
    whole = query.cached(key, lambda: Space(space.loaded, sample, tuned_within))
    config = space.carried(piece["config"])
    try:
        templates = whole.templates(config)
    except TunerError:
        # Another kernel of the op may have tuned the range, and this one takes none.
        return None
    for template in templates:
        if template.id == piece["template_id"]:
            plan = template.bind(sizes)
            lacking = space.capabilities.lacks(plan.features, plan.limits)
            return None if lacking else Guess(config, plan, "range", None, row, sizes, [piece])
    return None


def _has_failed(query: Query, space: Space, kind: AdapterClass, config: Config) -> bool:
    """In a study of this very call, which outranks checks at the sizes around it."""
    failed = query.failed_plans(space.case, Witnesses.of(kind.engine, kind))
    return bool(failed and (plan := space.plan(config)) and plan.id in failed)
