"""Reads from a shader's text what it binds and what it needs, so that no kernel states it twice."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from tuner.kernel.bindings import binding_limits, bindings_of
from tuner.kernel.sized import sealed, with_size_uniform
from tuner.model.matrix_units import MATRIX_FEATURE
from tuner.model.plan import COMPUTE_LIMITS, ENTRY_POINT, Grid, Pass
from tuner.model.select import did_you_mean
from tuner.model.size import SEALED, Size, bounds
from tuner.wgsl.layout import round_up
from tuner.wgsl.matrices import EXTENSION, has_matrices, products_of
from tuner.wgsl.module import Module
from tuner.wgsl.syntax import WgslSyntaxError
from tuner.wgsl.zeroing import with_zeroing

_SUBGROUPS = re.compile(r"@\s*builtin\s*\(\s*(?:num_)?subgroup|\b(?:subgroup|quad)[A-Z]\w*\s*\(")
_F16 = re.compile(r"\b(?:f16|(?:vec|mat\dx)\dh|\d[\d.e]*h)\b")
_ENABLE = re.compile(r"\benable\s+([\w\s,]*\bsubgroups\b[\w\s,]*);")


def make_pass(
    wgsl: str,
    grid: Sequence[int],
    *,
    entry_point: str | None = None,
    buffers: Mapping[str, str] | None = None,
    uniforms: Mapping[str, Any] | None = None,
    tunables: Mapping[str, object] | None = None,
    needs_zeros: bool = True,
    uses_padding: bool = True,
) -> Pass:
    """The pass that dispatches `wgsl` on a grid of one to three workgroup counts.

    Without `entry_point` that is the only compute function, or else `main`. A variable that it uses gets
    its values from `uniforms`, or is bound to the buffer of its name, or of the name that `buffers` maps
    it to. An `override` constant takes its value from `tunables`, by its name or its `@id`. A shader that
    writes its workgroup memory before it reads it may say `needs_zeros=False`, and is then timed without
    the zeroing. With `uses_padding=False` an array ends where its tensor does, as it does in any case if the
    shader asks for its length. A size of a range that stands in the text becomes a field of a uniform.
    """
    if SEALED in (wgsl := sealed(wgsl)):
        wgsl, sizes = with_size_uniform(wgsl)
        uniforms = {**(uniforms or {}), **sizes}
    wgsl, counts = _ENABLE.sub(_without_subgroups, wgsl) if "subgroups" in wgsl else wgsl, _grid(grid)
    constants: dict[str, float] = {}
    try:
        module = Module(wgsl, constants, entry_point)
    except WgslSyntaxError:
        # Only this config fails, and with the compiler's own message.
        return Pass(wgsl, (), counts, entry_point=entry_point or ENTRY_POINT)
    constants |= _constants(module, tunables or {})

    features, directive = _features(module)

    bindings = bindings_of(module, buffers or {}, uniforms or {}, exact=not uses_padding)
    size = module.workgroup_size()
    shared = [module.scope.type(variable.annotation) for variable in module.variables("workgroup")]
    limits = {
        "maxComputeInvocationsPerWorkgroup": math.prod(size),
        **{f"maxComputeWorkgroupSize{axis}": extent for axis, extent in zip("XYZ", size, strict=False)},
        # WebGPU rounds each workgroup variable up to 16 bytes.
        "maxComputeWorkgroupStorageSize": sum(round_up(type_.size_bytes, 16) for type_ in shared),
        "maxComputeWorkgroupsPerDimension": max(map(_widest, counts)),
        **binding_limits(bindings),
    }
    zeroed = directive + with_zeroing(module) if needs_zeros and shared and size else None
    return Pass(
        directive + wgsl, bindings, counts, constants, tuple(features), limits, zeroed, module.entry_point
    )


def _features(module: Module) -> tuple[list[str], str]:
    """Those that the shader needs, and the `enable` directives that it lacks for them."""
    code, features, extensions = module.code, [], []
    enabled = {str(word) for one in module.declared("enable") for word in one.tree.children}
    if _F16.search(code):
        features.append("shader-f16")
        extensions.append("f16")
    if EXTENSION in enabled or has_matrices(code):
        features += ["subgroups", MATRIX_FEATURE, *products_of(module)]
        extensions.append(EXTENSION)
    elif ("subgroup" in code or "quad" in code) and _SUBGROUPS.search(code):
        features.append("subgroups")
    return features, "".join(f"enable {name};\n" for name in extensions if name not in enabled)


def _without_subgroups(directive: re.Match[str]) -> str:
    """naga rejects that word and browsers require it, so only `export` writes it."""
    rest = [name for name in re.findall(r"\w+", directive[1]) if name != "subgroups"]
    return f"enable {', '.join(rest)};" if rest else ""


def _grid(counts: Sequence[int]) -> Grid:
    def whole(count: Any) -> bool:
        return isinstance(count, Size) or (isinstance(count, Real) and 0 <= float(count) < 2**32)

    if not 0 < len(counts) < 4 or not all(map(whole, counts)):
        raise ValueError(f"a dispatch is one to three counts of workgroups, not {counts!r:.60}")
    x, y, z = (*(count if isinstance(count, Size) else int(count) for count in counts), 1, 1)[:3]
    return x, y, z


def _widest(count: int) -> int:
    """A count that varies over a range gets a guard, so that no size takes it past the usual limit unseen."""
    usual = COMPUTE_LIMITS["maxComputeWorkgroupsPerDimension"]
    return min(usual, bounds(count)[1]) if count <= usual else bounds(count)[1]


def _constants(module: Module, values: Mapping[str, object]) -> dict[str, float]:
    """By the key that a pipeline knows each override by."""
    overrides = module.declared("override")
    keys = {
        name: key for one in overrides for key in [module.scope.override_key(one)] for name in (one.name, key)
    }
    constants = {}
    for name, value in values.items():
        if name in keys:
            try:
                constants[keys[name]] = float(value)  # type: ignore[arg-type]
            except (TypeError, ValueError):
                raise ValueError(f"the override {name} takes a number or a boolean, not {value!r}") from None
    for one in overrides:
        if one.initializer is None and keys[one.name] not in constants and one.name in module.used:
            raise ValueError(
                f"the override {one.name} has no value{did_you_mean(one.name, values)}; "
                "give it one in `tunables` or `defines`"
            )
    return constants
