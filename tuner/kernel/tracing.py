"""Makes Plan templates, by running a kernel's own code on sizes that stand for a whole range."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar
from uuid import uuid4

import numpy as np

from tuner.errors import Unsupported
from tuner.kernel.points import Mask, points_of
from tuner.model.case import Case
from tuner.model.expr import Expr, Sizes, all_of, any_of, as_json, evaluate
from tuner.model.plan import Plan
from tuner.model.size import Trace, node_of
from tuner.model.template import Template, mapped

T = TypeVar("T")
# The ways through `legal` or `plan` for one config.
MAX_PATHS = 256


@dataclass(frozen=True)
class _Traced(Case):
    @cached_property
    def id(self) -> str:
        """Its own, so that what a kernel keeps by case is worked out again, with its guards."""
        return uuid4().hex


def traced(case: Case, sizes: Sizes, work: Callable[[Case], T]) -> tuple[T, Trace]:
    assert case.range is not None
    trace, shapes = Trace(case.range.dims, sizes), case.range.shapes
    inputs, outputs = (
        {name: replace(one, shape=tuple(map(trace.size, shapes[name]))) for name, one in side.items()}
        for side in (case.inputs, case.outputs)
    )
    return work(_Traced(case.op, inputs, outputs, case.attrs, replace(case.range, sizes=sizes))), trace


def over_range(case: Case) -> Case:
    """A sample as `plan` sees it, for a `default` or a shortlist that must know which sizes vary."""
    if case.range is None or isinstance(case, _Traced):
        return case
    return traced(case, case.range.sizes, lambda whole: whole)[0]


class Tracer:
    """One config over a range. Each way through `legal` and `plan` is taken once, when a size needs it."""

    def __init__(self, case: Case, legal: Callable[[Case], bool], plan: Callable[[Case], Plan]) -> None:
        assert case.range is not None
        self._case, self._dims, self._legal, self._plan = case, case.range.dims, legal, plan
        self._verdicts: list[tuple[Expr, bool]] = []
        self._paths: list[tuple[Expr, Template]] = []

    def plan(self, sizes: Sizes) -> Plan | None:
        """None where the config is illegal."""
        return self._path(sizes)[1].bind(sizes) if self._verdict(sizes)[1] else None

    def template(self, sizes: Sizes) -> Template | None:
        """The one of `templates` that gives `plan`."""
        body_id = self._path(sizes)[1].body.id if self._verdict(sizes)[1] else None
        return next((one for one in self.templates if one.body.id == body_id and one.holds(sizes)), None)

    @cached_property
    def templates(self) -> list[Template]:
        """All that it takes where it is legal. A fast path's comes before the general one."""
        points = points_of(self._dims)
        verdicts = list(self._explored(np.ones(len(points), bool), self._verdict))
        legal = points.tidied(any_of(*(guard for guard, held in verdicts if held)))
        alike: dict[str, list[Template]] = {}
        for _, template in self._explored(points.where(legal), self._path):
            alike.setdefault(template.body.id, []).append(template)
        merged = [
            Template(
                paths[0].body,
                points.tidied(all_of(legal, any_of(*(one.guard for one in paths)))),
                tuple(modulus for one in paths for modulus in one.moduli),
            )
            for paths in alike.values()
        ]
        return sorted(merged, key=lambda template: int(points.where(template.guard).sum()))

    def _explored(self, left: Mask, take: Callable[[Sizes], tuple[Expr, T]]) -> Iterator[tuple[Expr, T]]:
        points = points_of(self._dims)
        for _ in range(MAX_PATHS + 1):
            if not left.any():
                return
            yield (found := take(points.last(left)))
            left = left & ~points.where(found[0])
        raise Unsupported(
            f"the kernel's code takes more than {MAX_PATHS} different ways over the range; "
            "it should compute with its sizes, and not branch on each"
        )

    def _verdict(self, sizes: Sizes) -> tuple[Expr, bool]:
        found = next((one for one in self._verdicts if evaluate(one[0], sizes)), None)
        if found is None:
            legal, trace = traced(self._case, sizes, lambda case: bool(self._legal(case)))
            self._verdicts.append(found := (all_of(*trace.conditions(declined=True)), legal))
        return found

    def _path(self, sizes: Sizes) -> tuple[Expr, Template]:
        """Where the code goes the same way, and what it makes."""
        found = next((one for one in self._paths if evaluate(one[0], sizes)), None)
        if found is None:
            plan, trace = traced(self._case, sizes, self._plan)
            moduli = tuple((as_json(node), divisor) for node, divisor in trace.moduli)
            body = mapped(plan, lambda size: as_json(node_of(size)))
            template = Template(body, all_of(*trace.conditions()), moduli)
            self._paths.append(found := (all_of(*trace.conditions(declined=True)), template))
        return found
