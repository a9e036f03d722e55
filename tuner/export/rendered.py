"""What an export asks of a kernel. Rendering the Plans for that takes most of a first export's time."""

from tuner.export.manifest import Leading, Spellings
from tuner.guess.kept import Kept
from tuner.guess.spellings import attr_spellings, leading_sizes
from tuner.kernel.catalog import Catalog
from tuner.kernel.space import Space
from tuner.model.case import Case, Config
from tuner.model.plan import Plan

MAX_CASES = 5000
_TAKEN = Kept[bool](MAX_CASES)
_FORMS = Kept[tuple[Spellings, Leading | None]](MAX_CASES)
# A Plan takes some 10 kB.
_PLANS = Kept[Plan | None](MAX_CASES)


def takes(catalog: Catalog, case: Case) -> bool:
    """Whether the kernel of its op can run it."""
    return _TAKEN.get(catalog.ops[case.op], case, lambda: not catalog.why_not(case))


def other_forms(catalog: Catalog, case: Case) -> tuple[Spellings, Leading | None]:
    """The other ways to write its call."""

    def find() -> tuple[Spellings, Leading | None]:
        spellings = attr_spellings(catalog, case)
        if (leading := leading_sizes(catalog, case, spellings)) is None:
            return spellings, None
        others = {str(count): attrs for count, attrs in leading.others.items()}
        return spellings, Leading(tensors=sorted(leading.tensors), count=leading.count, others=others)

    return _FORMS.get(catalog.ops[case.op], case, find)


def still_made(space: Space, config: Config, plan_id: str) -> Plan | None:
    """The Plan with this id, if the kernel still makes it of the config."""

    def render() -> Plan | None:
        plan = space.plan(config)
        return plan if plan and plan.id == plan_id else None

    return _PLANS.get(space.loaded, (space.case, space.capabilities, config, plan_id), render)
