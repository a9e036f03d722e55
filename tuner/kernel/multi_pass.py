"""A kernel without a subclass: shaders, tunables and a reference."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from tuner.kernel.import_hints import ImportHints
from tuner.kernel.interface import Arrays, Kernel, Outputs, Tolerances
from tuner.kernel.steps import RESERVED, PerConfig, Sources, Step, for_config
from tuner.model.case import Case, Config, Shape, Value
from tuner.model.plan import Capabilities, Plan


class Options(TypedDict, total=False):
    """The optional arguments of `MultiPass`."""

    scratch: PerConfig[Mapping[str, int] | None]
    reference: Callable[..., Outputs] | None
    output: str | Sequence[str]
    tolerance: Tolerances
    domain: Mapping[str, tuple[float, float]] | None
    arrange: Callable[[Case, Arrays], Arrays] | None
    legal: Callable[[Case, Any], bool]
    import_hints: ImportHints


class MultiPass(Kernel):
    """Steps that run in order, with `scratch` buffers of so many bytes between them.

    `reference` names the inputs with its positional parameters, of which those with a default are optional,
    and the attributes with its keyword-only ones. Without it, the spec names them, and the default config's
    output is what the other configs must give. The spec names the outputs, unless `output` does. `domain`
    and `arrange` are as for `Kernel`.

    >>> MultiPass(op="Sum", tunables={"GROUPS": [64, 256]}, reference=lambda x: x.sum(keepdims=True),
    ...           scratch=lambda case, config: {"partial": 4 * config["GROUPS"]},
    ...           passes=[Step(shader="sum.wgsl", entry_point="spread", dispatch=lambda case, c: c["GROUPS"]),
    ...                   Step(shader="sum.wgsl", entry_point="gather", dispatch=1)])
    """

    def __init__(
        self,
        *,
        op: str,
        passes: PerConfig[Sequence[Step]],
        tunables: Mapping[Any, Sequence[Value]],
        scratch: PerConfig[Mapping[str, int] | None] = None,
        reference: Callable[..., Outputs] | None = None,
        output: str | Sequence[str] = (),
        tolerance: Tolerances = None,
        domain: Mapping[str, tuple[float, float]] | None = None,
        arrange: Callable[[Case, Arrays], Arrays] | None = None,
        legal: Callable[[Case, Any], bool] = lambda case, config: True,
        import_hints: ImportHints = Kernel.import_hints,
    ) -> None:
        for name in tunables.keys() & RESERVED:
            raise ValueError(
                f"the name {name} is reserved for a value that every shader sees; rename the knob"
            )
        self.op, self.domain, self.import_hints = op, domain or {}, import_hints
        self.tunables = {str(name): values for name, values in tunables.items()}
        self.outputs = (output,) if isinstance(output, str) else tuple(output)
        self.output = self.outputs[0] if self.outputs else self.output
        self.inputs, self.attributes, self._numbers = (), None, dict[str, float]()
        if reference:
            self._read_names(reference)
        self.has_reference = bool(reference) or type(self).reference is not MultiPass.reference
        self.arranges = bool(arrange) or type(self).arrange is not MultiPass.arrange
        self._sources, self._passes, self._scratch = Sources(_caller()), passes, scratch
        self._reference, self._tolerance, self._arrange, self._legal = reference, tolerance, arrange, legal

    def _read_names(self, reference: Callable[..., Outputs]) -> None:
        parameters = inspect.signature(reference).parameters.values()
        named = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        tensors = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(named) + len(tensors) < len(parameters):
            raise ValueError(
                "each of the reference's parameters names a tensor or an attribute: no *args, ** or /"
            )
        self.inputs, self.attributes = tuple(p.name for p in tensors), tuple(p.name for p in named)
        self.optional = tuple(p.name for p in tensors if p.default is not p.empty)
        self._numbers = {
            p.name: p.default if isinstance(p.default, int | float) else 0
            for p in tensors
            if p.name in self.optional
        }
        self.defaults = {p.name: p.default for p in named if p.default is not p.empty}

    def output_shape(self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]) -> None:
        for name in attrs if self.attributes is None else self.attributes:
            value = self.with_defaults(attrs).get(name)
            if value is None:
                raise ValueError(f"the attribute {name} is missing")
            if not _is_inert(value):
                raise ValueError(f"the attribute {name} must be a number, a word or a list of them")

    def legal(self, case: Case, config: Config, capabilities: Capabilities) -> bool:
        return self._legal(case, config)

    def plan(self, case: Case, config: Config) -> Plan:
        steps, attrs = for_config(self._passes, case, config), self.with_defaults(case.attrs)
        if not isinstance(steps, Sequence) or not steps or not all(isinstance(one, Step) for one in steps):
            raise TypeError("passes must be a list of tuner.kernel.Step")
        absent = {name: number for name, number in self._numbers.items() if name not in case.inputs}
        passes = [self._sources.make(step, case, config, attrs, absent) for step in steps]
        plan = Plan.of(case, passes, for_config(self._scratch, case, config))
        written = {one.buffer for step in passes for one in step.bindings if one.access == "read_write"}
        # A shader that cannot be read has no limits, and is left for the compiler to refuse.
        for name in case.outputs.keys() - written if all(step.limits for step in passes) else ():
            raise ValueError(
                f"the output {name!r} is bound to no read_write variable that the shader uses; "
                "map one to it with `buffers`"
            )
        return plan

    def reference(self, case: Case, inputs: Arrays) -> Outputs:
        assert self._reference is not None
        return self._reference(**inputs, **case.attrs)

    def arrange(self, case: Case, inputs: Arrays) -> Arrays:
        return self._arrange(case, inputs) if self._arrange else {}

    def tolerance(self, case: Case, inputs: Arrays, expected: Any) -> Tolerances:
        return self._tolerance


def _is_inert(value: object) -> bool:
    """An attribute is pasted into the shader, where text could be code."""
    if isinstance(value, list | tuple):
        return all(map(_is_inert, value))
    return isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier())


def _caller() -> Path:
    """The Python file that is making a kernel."""
    frame = inspect.currentframe()
    while frame and frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame = frame.f_back
    assert frame is not None
    return Path(frame.f_code.co_filename).absolute()
