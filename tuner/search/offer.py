"""What today's kernel, spec and adapter offer for one case."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.errors import Unsupported
from tuner.kernel.loading import LoadedKernel
from tuner.kernel.space import Space, knobs_for
from tuner.measure.verify.watch import watch_refusal
from tuner.model.adapter import Adapter
from tuner.model.case import Entry, Knobs
from tuner.model.matrix_units import MATRIX_FEATURE
from tuner.search.options import Options


@dataclass(frozen=True)
class Offer:
    name: str
    """Of the spec's case."""
    knobs: Knobs
    """The kernel's and the spec's values. The space has those of `--set` in their place."""
    space: Space
    protocol: str

    @property
    def narrowed(self) -> bool:
        return any(not set(values) <= set(self.space.knobs[name]) for name, values in self.knobs.items())


def offer_for(
    loaded: LoadedKernel, entry: Entry, adapter: Adapter, options: Options, notice: Callable[[str], None]
) -> Offer:
    """`Unsupported` says why the case cannot run."""
    knobs = knobs_for(loaded, entry, options.overrides, notice)
    if options.limits == "adapter" and "WORKGROUP_SIZE" in entry.knobs.keys() - options.overrides.keys():
        notice(f"{entry.op}: --limits adapter does not widen the spec's list of WORKGROUP_SIZE; --set does")
    offered = {name: list(values) for name, values in knobs_for(loaded, entry, {}, notice).items()}
    space = Space(loaded, entry.case, adapter.capabilities(options.limits), knobs)
    if refusal := space.refusal():
        if not Space(loaded, entry.case, adapter.capabilities("adapter")).refusal():
            usual = (
                "that browsers have only behind a flag"
                if MATRIX_FEATURE in refusal
                else "that every adapter has"
            )
            raise Unsupported(f"it {refusal} {usual}; --limits adapter allows more")
        raise Unsupported(f"it {refusal} on {adapter.name}")
    if (plan := space.plan(space.default)) and (refusal := watch_refusal(plan, adapter.limits)):
        raise Unsupported(f"it {refusal} on {adapter.name}")
    return Offer(entry.name, offered, space, adapter.protocol_for(entry.case))
