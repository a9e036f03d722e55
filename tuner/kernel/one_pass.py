"""The short way to a kernel of one shader."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.kernel.import_hints import ImportHints
from tuner.kernel.interface import Array, Arrays, Kernel, Tolerance
from tuner.kernel.render import Templates
from tuner.kernel.wgsl import make_pass
from tuner.model.case import Case, Config, Shape, Value
from tuner.model.plan import Capabilities, Plan

# What a shader sees beside the tunables.
_RESERVED = ("T", "shapes", "attrs", "count")


class OnePass(Kernel):
    """A shader, its tunables, its dispatch size and a NumPy reference.

    `shader` lies beside the file that makes this call. It is rendered with the tunables, `T` (f32 or
    f16), `shapes`, `attrs` and `count` (of the output); a tunable also sets the `override` of its name.
    `reference` names the inputs with its positional parameters and the attributes, with their defaults,
    with its keyword-only ones. `domain` gives the lowest and highest value of any input that the shader
    does not take over its whole range.

    >>> OnePass(op="Twice", shader="twice.wgsl.jinja", tunables={"WORKGROUP_SIZE": [256, 64]},
    ...         dispatch=lambda case, config: -(-case.output.count // config["WORKGROUP_SIZE"]),
    ...         reference=lambda x: 2 * x)
    """

    def __init__(
        self,
        *,
        op: str,
        shader: str,
        tunables: Mapping[str, Sequence[Value]],
        dispatch: Callable[[Case, Any], int | Sequence[int]],
        reference: Callable[..., Array],
        output: str = "y",
        tolerance: Tolerance | None = None,
        domain: Mapping[str, tuple[float, float]] | None = None,
        legal: Callable[[Case, Any], bool] = lambda case, config: True,
        import_hints: ImportHints = Kernel.import_hints,
    ) -> None:
        for name in tunables.keys() & _RESERVED:
            raise ValueError(
                f"the name {name} is reserved for a value that every shader sees; rename the tunable"
            )
        parameters = inspect.signature(reference).parameters.values()
        named = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        self.op, self.output, self.tunables, self.domain = op, output, tunables, domain or {}
        self.inputs = tuple(parameter.name for parameter in parameters if parameter not in named)
        self.attributes = tuple(parameter.name for parameter in named)
        self.defaults = {p.name: p.default for p in named if p.default is not p.empty}
        self._templates = Templates(inspect.currentframe().f_back.f_code.co_filename)  # type: ignore[union-attr]
        self._shader, self._dispatch, self._reference = shader, dispatch, reference
        self._tolerance, self._legal, self.import_hints = tolerance, legal, import_hints

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> None:
        for name in self.attributes or ():
            value = self.with_defaults(attrs).get(name)
            if value is None:
                raise ValueError(f"the attribute {name} is missing")
            # An attribute is pasted into the shader, where text could be code.
            if not all(
                isinstance(item, int | float) or (isinstance(item, str) and item.isidentifier())
                for item in (value if isinstance(value, list | tuple) else [value])
            ):
                raise ValueError(f"the attribute {name} must be a number, a word or a list of them")

    def legal(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        return self._legal(case, config)

    def plan(self, case: Case, config: Config) -> Plan:
        wgsl = self._templates.render(
            self._shader,
            T="f16" if case.dtype == "float16" else "f32",
            shapes={name: tensor.shape for name, tensor in case.tensors.items()},
            attrs=self.with_defaults(case.attrs),
            count=case.output.count,
            **config,
        )
        grid = np.atleast_1d(self._dispatch(case, config)).tolist()
        return Plan.of(case, [make_pass(wgsl, grid, tunables=config)])

    def reference(self, case: Case, inputs: Arrays) -> Array:
        return self._reference(**inputs, **case.attrs)

    def tolerance(self, case: Case, inputs: Arrays, expected: Array) -> Tolerance | None:
        return self._tolerance
