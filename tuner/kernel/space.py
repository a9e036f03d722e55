"""The configs that a study may try, and their Plans."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from tuner.errors import UsageError
from tuner.kernel.loading import LoadedKernel, blamed
from tuner.kernel.points import Points, points_of
from tuner.kernel.tracing import Tracer
from tuner.model.case import Case, Config, Entry, Knobs, Value, agree
from tuner.model.expr import Sizes
from tuner.model.ids import canonical_json
from tuner.model.plan import Capabilities, Plan
from tuner.model.template import Template

MAX_CONFIGS = 1_000_000


def config_key(config: Config) -> str:
    return canonical_json(dict(config))


def _typed(name: str, value: Value, own: Sequence[Value]) -> Value:
    """`value` as the kernel spells it. Only numbers and the kernel's own words reach a shader."""
    for known in own:
        if str(value).strip().casefold() == str(known).casefold() or (
            isinstance(known, bool) and value == known
        ):
            return known
    if all(isinstance(known, int | float) and not isinstance(known, bool) for known in own):
        whole = all(isinstance(known, int) for known in own)
        positive = all(float(known) > 0 for known in own)
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if abs(number) < 2**31 and (number.is_integer() or not whole) and (number > 0 or not positive):
            return int(number) if whole else number
        expected = f"{'positive ' if positive else ''}{'whole ' if whole else ''}numbers"
    else:
        expected = ", ".join(map(str, own))
    raise ValueError(f"{name} cannot be {value!r}; it takes {expected}")


def knobs_for(loaded: LoadedKernel, entry: Entry, overrides: Knobs, notify: Callable[[str], None]) -> Knobs:
    """The kernel's tunables, overridden by the spec's and then by `--set`."""
    own = loaded.kernel.tunables
    names = {name.casefold(): name for name in own}
    knobs = dict(own)
    for origin, given in ((f"{entry.path}: case {entry.name!r}", entry.knobs), ("--set", overrides)):
        for spelled, values in given.items():
            name = names.get(spelled.casefold())
            if name is None and given is overrides:
                raise UsageError(f"--set: {entry.op} has no knob {spelled}; it has {', '.join(own)}")
            if name is None:
                notify(f"{entry.op}: ignoring the spec's knob {spelled}, which the kernel lacks")
                continue
            try:
                knobs[name] = tuple(dict.fromkeys(_typed(name, value, own[name]) for value in values))
            except ValueError as error:
                raise UsageError(f"{origin}: {error}") from None
    return knobs


def _product(knobs: Knobs) -> Iterator[Config]:
    return (dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values()))


class Space:
    """One kernel on one case, within what an adapter and a limits profile allow."""

    def __init__(
        self, loaded: LoadedKernel, case: Case, capabilities: Capabilities, knobs: Knobs | None = None
    ) -> None:
        self.loaded, self.case, self.capabilities = loaded, case, capabilities
        self.knobs = knobs or loaded.kernel.tunables
        self._plans: dict[str, Plan | None] = {}
        self._tracers: dict[str, Tracer] = {}

    def at(self, sizes: Sizes) -> "Space":
        """That of another sample of the case's range. They share their templates."""
        sample = Space(self.loaded, self.case.at(sizes), self.capabilities, self.knobs)
        sample._tracers = self._tracers
        return sample

    @property
    def points(self) -> Points:
        """The sizes of the case's range."""
        assert self.case.range is not None
        return points_of(self.case.range.dims)

    @cached_property
    def default(self) -> Config:
        with blamed(self.loaded.folder):
            config = self.loaded.kernel.default(self.case)
            return {name: config[name] for name in self.loaded.kernel.tunables}

    @cached_property
    def offered(self) -> Knobs:
        """The knobs without the values that this adapter and profile rule out."""
        with blamed(self.loaded.folder):
            return {
                name: [value for value in values if self.loaded.kernel.offers(name, value, self.capabilities)]
                for name, values in self.knobs.items()
            }

    @cached_property
    def configs(self) -> list[Config]:
        """Those that a study may try. `plan` may still refuse one, for its features or limits."""
        kernel, capabilities, offered = self.loaded.kernel, self.capabilities, self.offered
        with blamed(self.loaded.folder):
            if (count := math.prod(map(len, offered.values()))) > MAX_CONFIGS:
                raise UsageError(f"the space has {count:,} configs; the limit is {MAX_CONFIGS:,}")
            legal = [config for config in _product(offered) if kernel.legal(self.case, config, capabilities)]
            if self.knobs != kernel.tunables:
                return legal
            # A size of 1 can rule out for a sample's own shape what is legal over its range.
            if self.case.range and self.default not in legal:
                legal.append(self.default)
            return [c for c in legal if c == self.default or kernel.shortlisted(self.case, c, capabilities)]

    def spans(self, config: Config) -> bool:
        """Whether it has these knobs and values, even if the shortlist leaves it out."""
        return config.keys() == self.knobs.keys() and all(config[name] in self.knobs[name] for name in config)

    def _legal(self, config: Config, case: Case) -> bool:
        kernel = self.loaded.kernel
        offered = all(kernel.offers(name, value, self.capabilities) for name, value in config.items())
        return offered and kernel.legal(case, config, self.capabilities)

    def plan(self, config: Config) -> Plan | None:
        """The Plan of any config, even one from the database or another case, or None if it is illegal."""
        key = config_key(config)
        if key not in self._plans:
            plan = self._render(config)
            self._plans[key] = (
                None if plan is None or self.capabilities.lacks(plan.features, plan.limits) else plan
            )
        return self._plans[key]

    def templates(self, config: Config) -> list[Template]:
        """Those of a config, for all the sizes of the case's range at which it is legal."""
        with blamed(self.loaded.folder):
            found = [] if (typed := self._spelled(config)) is None else self._tracer(typed).templates
        return [one for one in found if not self.capabilities.lacks(one.body.features, one.body.limits)]

    def template(self, config: Config) -> Template | None:
        """The one that gives `plan` at this sample's sizes."""
        assert self.case.range is not None
        if self.plan(config) is None or (typed := self._spelled(config)) is None:
            return None
        with blamed(self.loaded.folder):
            return self._tracer(typed).template(self.case.range.sizes)

    def carried(self, earlier: Config) -> Config:
        """With today's knobs, since an edit may have added or removed some."""
        known = self.completed(earlier)
        return {name: known.get(name, value) for name, value in self.default.items()}

    def completed(self, earlier: Config) -> Config:
        """A config that an earlier release stored, with the knobs that the kernel has gained since."""
        added = self.loaded.kernel.added_knobs
        return {**earlier, **{name: value for name, value in added.items() if name not in earlier}}

    def inherits(self, config: Config, earlier: Config) -> bool:
        """Whether what an earlier config did counts against this one."""
        # With other knobs than a built-in kernel's, it was of a user's kernel for the same op.
        if self.loaded.watch.files.built_in:
            return config == self.completed(earlier)
        return agree(config, earlier)

    def heirs(self, earlier: Config) -> list[Config]:
        """What an earlier config is today: itself, or one for each value of the knobs added since."""
        knobs = {name: [earlier[name]] if name in earlier else own for name, own in self.knobs.items()}
        return [config for config in _product(knobs) if self.inherits(config, earlier)]

    def forbids(self, config: Config) -> bool:
        """Whether the kernel knows the config, and calls it illegal for this case."""
        typed = self._spelled(config)
        with blamed(self.loaded.folder):
            return typed is not None and not self._legal(typed, self.case)

    def guess(self, config: Config) -> Plan | None:
        """The Plan of a config from another shape, if it is legal and promising here."""
        plan = self.plan(config)
        with blamed(self.loaded.folder):
            return plan if plan and self.loaded.kernel.promising(self.case, config) else None

    def refusal(self) -> str | None:
        """Why even the default config cannot run, where it cannot."""
        plan = self._render(self.default)
        half = ["shader-f16"] if self.case.has_float16 else []
        if plan is None:
            return self.capabilities.lacks(half, {})
        return self.capabilities.lacks([*half, *plan.features], plan.limits)

    def _spelled(self, config: Config) -> Config | None:
        """As the kernel spells it, unless it lacks a knob or a word."""
        tunables = self.loaded.kernel.tunables
        if config.keys() != tunables.keys():
            return None
        try:
            return {name: _typed(name, config[name], own) for name, own in tunables.items()}
        except ValueError:
            return None

    def _render(self, config: Config) -> Plan | None:
        if (typed := self._spelled(config)) is None:
            return None
        with blamed(self.loaded.folder):
            if self.case.range:
                return self._tracer(typed).plan(self.case.range.sizes)
            return self._plan(typed, self.case) if self._legal(typed, self.case) else None

    def _plan(self, config: Config, case: Case) -> Plan:
        plan = self.loaded.kernel.plan(case, config)
        if not isinstance(plan, Plan):
            raise TypeError(f"plan() must return a Plan, not {type(plan).__name__}")
        return plan

    def _tracer(self, config: Config) -> Tracer:
        if (key := config_key(config)) not in self._tracers:
            self._tracers[key] = Tracer(self.case, partial(self._legal, config), partial(self._plan, config))
        return self._tracers[key]
