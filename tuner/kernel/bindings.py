"""What each variable of a shader is bound to: a buffer of the Plan, or values of its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.model.plan import Access, Binding, Limits, Variable, padded
from tuner.wgsl.layout import round_up
from tuner.wgsl.module import Module
from tuner.wgsl.syntax import Declaration, text
from tuner.wgsl.usage import Usage
from tuner.wgsl.values import packed

_LENGTH_OF = re.compile(r"\barrayLength\s*\([\s(&*]*(\w+)")


def bindings_of(
    module: Module, buffers: Mapping[str, str], values: Mapping[str, Any], *, exact: bool
) -> tuple[Binding, ...]:
    """For the variables that the entry point uses. ValueError names one that cannot be bound."""
    places = {name: place for name, place in module.resources().items() if name in module.used}
    measured = set(_LENGTH_OF.findall(module.code)) if "arrayLength" in module.code else set()
    # A length that is asked for through a pointer may be that of any array.
    measured = set(places) if exact or not measured <= module.resources().keys() else measured
    bindings, taken = [], dict[tuple[int, int], str]()
    for name, (group, index) in places.items():
        if (other := taken.setdefault((group, index), name)) != name:
            raise ValueError(
                f"{other} and {name} are both used, and both are @group({group}) @binding({index})"
            )
        declaration = module.scope.names[name]
        access, type_ = access_of(declaration), module.scope.type(declaration.annotation)
        if name in values:
            if access == "read_write" and name in Usage(module).written:
                raise ValueError(f"the shader writes to {name}, so it must be a tensor of the case")
            given = packed(name, type_, values[name])
            data = given.ljust(round_up(len(given), 16 if access == "uniform" else 4), b"\0")
            variable = Variable(name, len(data))
            bindings.append(
                Binding(index, name, access, group, data.hex(), None, variable, tuple(given.fields))
            )
            continue
        variable = Variable(name, type_.size_bytes)
        if type_.open_end:
            element, start = type_.open_end
            step = element.stride_bytes
            variable = Variable(
                name, round_up(start + step, type_.align_bytes), step if name in measured else None
            )
        bindings.append(Binding(index, buffers.get(name, name), access, group, variable=variable))
    return tuple(bindings)


def access_of(variable: Declaration) -> Access:
    """ValueError for what is no buffer."""
    space, *access = variable.template or [""]
    if space == "storage":
        return "read_write" if "read_write" in access else "read"
    if space == "uniform":
        return "uniform"
    form = f"var<{space}>" if space else text(variable.annotation).split()[0]
    raise ValueError(f"{variable.name} is a {form}, which is not supported; only buffers can be bound")


def binding_limits(bindings: Sequence[Binding]) -> Limits:
    uniforms = [one.variable for one in bindings if one.access == "uniform" and one.variable]
    return {
        "maxStorageBuffersPerShaderStage": len(bindings) - len(uniforms),
        "maxUniformBuffersPerShaderStage": len(uniforms),
        "maxUniformBufferBindingSize": max((padded(one.least_bytes) for one in uniforms), default=0),
        "maxBindGroups": max((one.group + 1 for one in bindings), default=0),
        "maxBindingsPerBindGroup": max((one.index + 1 for one in bindings), default=0),
    }
