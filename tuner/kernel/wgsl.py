"""Reads from a shader's text what it binds and what it needs, so that no kernel states it twice."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from tuner.model.plan import Binding, Pass
from tuner.wgsl.layout import round_up
from tuner.wgsl.module import Module
from tuner.wgsl.syntax import WgslSyntaxError, text
from tuner.wgsl.zeroing import with_zeroing

_SUBGROUPS = re.compile(r"@\s*builtin\s*\(\s*(?:num_)?subgroup|\b(?:subgroup|quad)[A-Z]\w*\s*\(")
_F16 = re.compile(r"\b(?:f16|(?:vec|mat\dx)\dh|\d[\d.e]*h)\b")


def make_pass(
    wgsl: str,
    grid: Sequence[int],
    *,
    buffers: Mapping[str, str] | None = None,
    tunables: Mapping[str, object] | None = None,
    needs_zeros: bool = True,
) -> Pass:
    """The pass that dispatches `wgsl` on a grid of one to three workgroup counts.

    A storage variable is bound to the buffer of its name, or of the name that `buffers` maps it to.
    An `override` constant takes its value from `tunables`. A shader that writes its workgroup memory
    before it reads it may say `needs_zeros=False`, and is then timed without the zeroing.
    """
    # naga rejects this line and browsers require it, so only `export` writes it.
    wgsl = re.sub(r"enable\s+subgroups\s*;", "", wgsl)
    x, y, z = (*map(int, grid), 1, 1)[:3]
    constants: dict[str, float] = {}
    try:
        module = Module(wgsl, constants)
    except WgslSyntaxError:
        # Only this config fails, and with the compiler's own message.
        return Pass(wgsl, (), (x, y, z))
    overrides = {declaration.name: declaration for declaration in module.declared("override")}
    for name, value in (tunables or {}).items():
        if name in overrides:
            constants[module.scope.override_key(overrides[name])] = float(value)  # type: ignore[arg-type]

    code, directive = module.code, ""
    features = ["shader-f16"] if _F16.search(code) else []
    if features and not any("f16" in one.tree.children for one in module.declared("enable")):
        directive = "enable f16;\n"
    if ("subgroup" in code or "quad" in code) and _SUBGROUPS.search(code):
        features.append("subgroups")

    bindings, size = tuple(_bindings(module, buffers or {})), module.workgroup_size()
    shared = [module.scope.type(variable.annotation) for variable in module.variables("workgroup")]
    limits = {
        "maxComputeInvocationsPerWorkgroup": math.prod(size),
        **{f"maxComputeWorkgroupSize{axis}": extent for axis, extent in zip("XYZ", size, strict=False)},
        # WebGPU rounds each workgroup variable up to 16 bytes.
        "maxComputeWorkgroupStorageSize": sum(round_up(type_.size_bytes, 16) for type_ in shared),
        "maxComputeWorkgroupsPerDimension": max(x, y, z),
        "maxStorageBuffersPerShaderStage": len(bindings),
    }
    zeroed = directive + with_zeroing(module) if needs_zeros and shared and size else None
    return Pass(directive + wgsl, bindings, (x, y, z), constants, tuple(features), limits, zeroed)


def _bindings(module: Module, buffers: Mapping[str, str]) -> Iterator[Binding]:
    for variable in module.declared("var"):
        if not (variable.attributes.get("group") and variable.attributes.get("binding")):
            continue
        group, index = (module.scope.integer(variable.attributes[name][0]) for name in ("group", "binding"))
        name, (space, *access) = variable.name, variable.template or [""]
        if space == "storage" and group == 0:
            yield Binding(index, buffers.get(name, name), "read_write" if "read_write" in access else "read")
        elif module.mentions(name):
            form = f"var<{space}>" if space else text(variable.annotation).split()[0]
            what = f"in @group({group})" if space == "storage" else f"a {form}"
            raise ValueError(f"{name} is {what}; only var<storage> in @group(0) can be bound")
