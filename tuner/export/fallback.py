"""The Plan for a device that nobody tuned: portable, and with the fewest optional features."""

from collections.abc import Mapping, Sequence

from tuner.export.evidence import Evidence, vouched_choice
from tuner.export.manifest import Choice
from tuner.export.pieces import Offer, disjoint, offers_of, safest_winners
from tuner.export.rendered import still_made
from tuner.export.stock import Stock
from tuner.guess.adviser import Adviser, Target, is_doubted
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.points import points_of
from tuner.kernel.space import Space
from tuner.model.case import Case, Config
from tuner.model.display import counted
from tuner.model.expr import any_of
from tuner.model.plan import Capabilities, Plan
from tuner.store.briefs import Brief
from tuner.store.query import Query
from tuner.store.records import domain_of
from tuner.store.winners import Standing

# What a fallback may need, the most widely available first.
_FEATURE_SETS = ((), ("shader-f16",), ("subgroups",), ("shader-f16", "subgroups"))


def fallback(
    query: Query,
    case: Case,
    winners: Sequence[Standing],
    briefs: Mapping[str, Brief],
    loaded: LoadedKernel | None,
    stock: Stock,
) -> Choice | None:
    """It needs a feature only if nothing is known to do without, as where a shader always enables f16."""
    for features in _FEATURE_SETS:
        if case.has_float16 and "shader-f16" not in features:
            continue
        plain = Capabilities(frozenset(features))
        if case.range:
            if choice := _of_range(plain, query, case, winners, loaded, stock):
                return choice
        elif found := _within(plain, query, case, winners, briefs, loaded):
            stock.plans[found[1].id] = found[1]
            return found[0]
    return None


def _of_range(
    plain: Capabilities,
    query: Query,
    case: Case,
    winners: Sequence[Standing],
    loaded: LoadedKernel | None,
    stock: Stock,
) -> Choice | None:
    """The winners' pieces that need no more than `plain`, the safest first, and guesses for what is left."""
    assert case.range is not None
    space, points = Space(loaded, case, plain) if loaded else None, points_of(case.range.dims)
    failed, doubted = query.failed_plans(case), query.failed_configs(case.op)
    hardware = [row for row in winners if not query.snapshot().classes[row.class_id].software]
    ranked = safest_winners(query, case, hardware)
    rows = [*(one.row for one in ranked), *(row for row in winners if row not in hardware)]

    def changed(row: Standing) -> list[str]:
        return query.kernels.changed(case.op, row.winner)

    def sound(offer: Offer) -> bool:
        body = offer.template.body
        if plain.lacks(body.features, body.limits) or offer.template.id in failed:
            return False
        return not is_doubted(offer.config, doubted, space)

    def whole(offers: Sequence[Offer]) -> bool:
        return bool(points.where(any_of(*(offer.when for offer in offers))).all())

    def current(offer: Offer) -> bool:
        """With the kernel at hand, a template of an earlier version of it is the last resort."""
        if space is None or offer.row is None or not changed(offer.row):
            return True
        return any(one.id == offer.template.id for one in space.templates(space.carried(offer.config)))

    offers: list[Offer] = []
    outdated: list[Offer] = []
    for row in sorted(rows, key=lambda row: bool(changed(row))):
        for offer in () if whole(offers) else filter(sound, offers_of(query, case, row)):
            (offers if current(offer) else outdated).append(offer)
    reason: dict[str, object] = {"source": "unranked"}
    if space and not whole(offers) and (guessed := Adviser(query).cover(space, Target())):
        guess, parts = guessed
        offers += filter(sound, (Offer(*part) for part in parts))
        reason = {"source": guess.source, "basis": guess.basis}
    if not whole(offers) and not whole(offers := offers + outdated):
        return None
    offers = disjoint(case, offers)
    on = list({offer.row.class_id: offer.row for offer in offers if offer.row}.values())
    fields = {"adapter": None, **stock.pieces(case, offers), **reason}
    if not on:
        assert loaded is not None
        fields |= {"has_reference": loaded.kernel.has_reference, "domain": domain_of(loaded.kernel.domain)}
        return Choice.model_validate(fields)
    # No adapter has checked all of a mixture, though each of its pieces tells its own checks.
    if any(offer.row != on[0] for offer in offers):
        fields["checked_on"] = []
    elif own := next((one for one in ranked if one.row == on[0]), None):
        fields |= _safest(own.worst, own.studies)
    return vouched_choice(on[-1:], [changed(on[-1])], **fields)


def _safest(worst: float, count: int) -> dict[str, str]:
    """A choice's reason, where its times on hardware speak for it."""
    basis = f"at most {worst:.2f}x the best on {counted(count, 'hardware adapter')}"
    return {"source": "all_hardware", "basis": basis}


def _within(
    plain: Capabilities,
    query: Query,
    case: Case,
    winners: Sequence[Standing],
    briefs: Mapping[str, Brief],
    loaded: LoadedKernel | None,
) -> tuple[Choice, Plan] | None:
    """A checked Plan by its times on hardware, else the kernel's guess, else any checked Plan."""
    space = Space(loaded, case, plain) if loaded else None
    # A Plan that failed on one adapter is no fallback for the others.
    failed, doubted = query.failed_plans(case), query.failed_configs(case.op)
    evidence = Evidence(query, winners, briefs, failed)

    def stored(plan_id: str) -> Plan | None:
        (plan,) = query.plans([plan_id]).values()
        return None if plain.lacks(plan.features, plan.limits) else plan

    def current(plan_id: str, config: Config) -> Plan | None:
        """With the kernel at hand, the Plan of an earlier version of it does not count."""
        if space:
            return still_made(space, config, plan_id)
        plan = stored(plan_id)
        return plan if plan and plan.id == plan_id else None

    def choice(plan: Plan, config: Config, on: Sequence[Standing], **reason: object) -> tuple[Choice, Plan]:
        """`on` has the winners of the classes that it passed on. It is as stale as the freshest."""
        fields = {"adapter": None, "config": config, "plan": plan.id, **reason}
        if on:
            return vouched_choice(
                on, [query.kernels.changed(case.op, row.winner) for row in on], **fields
            ), plan
        assert loaded is not None
        fields |= {"has_reference": loaded.kernel.has_reference, "domain": domain_of(loaded.kernel.domain)}
        return Choice.model_validate(fields), plan

    def checked(plan_id: str, *, as_guess: bool, **reason: object) -> tuple[Choice, Plan] | None:
        config = evidence.config(plan_id)
        if (as_guess and is_doubted(config, doubted, space)) or not (plan := current(plan_id, config)):
            return None
        return choice(plan, config, evidence.passed_on(plan_id), **reason)

    # What is fast on a CPU says nothing about a GPU.
    classes = query.snapshot().classes
    hardware = [key for key in evidence.rows if not classes[key].software]
    for plan_id, count, worst in evidence.safest_first(hardware):
        if found := checked(plan_id, as_guess=True, **_safest(worst, count)):
            return found
    for guess in Adviser(query).guesses(space, Target(), "portable") if space else ():
        on = evidence.passed_on(guess.plan.id)
        return choice(guess.plan, guess.config, on, source=guess.source, basis=guess.basis)
    for plan_id in evidence.passed():
        if found := checked(plan_id, as_guess=False, source="unranked"):
            return found
    # After an edit that broke the kernel, the winners from before it are all that works.
    for row in winners:
        if row.winner.plan_id not in failed and (plan := stored(row.winner.plan_id)):
            return choice(plan, row.winner.config, [row], source="unranked")
    # Where the default and every finalist need too much, a Plan that passed on the case's data has to do.
    for row in winners:
        for one in briefs[row.class_id].good():
            sound = one.check_id == row.winner.check_id and row.winner.offered(one.config)
            if not sound or one.plan_id in failed or is_doubted(one.config, doubted, space):
                continue
            if plan := current(one.plan_id, one.config):
                return choice(plan, one.config, [row], source="unranked", checked_on=[])
    return None
