"""A Plan template: a Plan for a range of sizes, with expressions where they matter."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from tuner.model.expr import Expr, Sizes, evaluate
from tuner.model.ids import content_id
from tuner.model.plan import Binding, Pass, Plan, size_limits


def mapped(plan: Plan, convert: Callable[[Any], Any]) -> Plan:
    """With each buffer's size, each grid and each binding's size converted."""

    def bound(one: Binding) -> Binding:
        return one if one.size_bytes is None else replace(one, size_bytes=convert(one.size_bytes))

    def step(one: Pass) -> Pass:
        x, y, z = map(convert, one.grid)
        return replace(one, grid=(x, y, z), bindings=tuple(map(bound, one.bindings)))

    inputs, outputs, scratch = (
        {name: convert(size) for name, size in side.items()}
        for side in (plan.inputs, plan.outputs, plan.scratch)
    )
    return Plan(inputs, outputs, scratch, tuple(map(step, plan.passes)), plan.features, plan.limits)


@dataclass(frozen=True)
class Template:
    body: Plan
    """It has an Expr for each buffer's size, grid and `size_bytes`, and lacks the limits on buffers."""
    guard: Expr = 1
    """The template holds only for sizes at which this is not 0."""
    moduli: tuple[tuple[Expr, int], ...] = field(default=(), compare=False)
    """What its kernel divided, and by what number. They tell its tiles, and are never stored."""

    @cached_property
    def id(self) -> str:
        return content_id(self.to_json())

    @property
    def shaders(self) -> dict[str, str]:
        return self.body.shaders

    def holds(self, sizes: Sizes) -> bool:
        return bool(evaluate(self.guard, sizes))

    def bind(self, sizes: Sizes) -> Plan:
        """The Plan for sizes at which it holds."""
        plan = mapped(self.body, lambda expr: evaluate(expr, sizes))
        passes = tuple(
            replace(step, bindings=tuple(_filled(one, sizes) for one in step.bindings))
            for step in plan.passes
        )
        buffers = [*plan.inputs.values(), *plan.outputs.values(), *plan.scratch.values()]
        return replace(plan, passes=passes, limits={**size_limits(max(buffers)), **plan.limits})

    def to_json(self) -> dict[str, Any]:
        return {**self.body.to_json(), "guard": self.guard}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], shaders: Mapping[str, str]) -> Self:
        body = {key: value for key, value in content.items() if key != "guard"}
        return cls(Plan.from_json(body, shaders), content["guard"])


def _filled(binding: Binding, sizes: Sizes) -> Binding:
    if not binding.fields:
        return binding
    data = bytearray.fromhex(binding.values or "")
    for offset, type_, expr in binding.fields:
        value = evaluate(expr, sizes)
        # Integers wrap, as in WGSL. Adding 0 clears the sign of a zero, as the loader does.
        struct.pack_into(
            *(("<f", data, offset, value + 0) if type_ == "f32" else ("<I", data, offset, value % 2**32))
        )
    return replace(binding, values=data.hex(), fields=())
