"""A Plan as browsers need it."""

import re

from tuner.export.manifest import Binding, BrowserPlan, Step
from tuner.model.ids import content_id
from tuner.model.plan import Plan

# WGSL's language extensions need no directive, so only their use shows them.
_LANGUAGE_FEATURES = {
    "subgroup_id": re.compile(r"@builtin\(\s*(?:subgroup_id|num_subgroups)\b"),
    "packed_4x8_integer_dot_product": re.compile(r"\b(?:dot4[UI]8Packed|(?:un)?pack4x[UI]8(?:Clamp)?)\s*\("),
}
_REQUIRES = re.compile(r"^\s*requires\s([\w\s,]+);", re.MULTILINE)


def for_browsers(plan: Plan) -> tuple[BrowserPlan, dict[str, str]]:
    """The Plan, and its shaders by path. They differ from the verified ones by one directive at most."""
    directive = "enable subgroups;\n" if "subgroups" in plan.features else ""
    shaders, steps = {}, []
    for step in plan.passes:
        wgsl = directive + step.wgsl
        path = f"shaders/{content_id(wgsl)}.wgsl"
        shaders[path] = wgsl
        bindings = [Binding(**binding.to_json()) for binding in step.bindings]
        steps.append(Step(shader=path, bindings=bindings, grid=step.grid, constants=step.constants))
    code = "\n".join(shaders.values())
    used = {name for name, use in _LANGUAGE_FEATURES.items() if use.search(code)}
    required = re.findall(r"\w+", " ".join(_REQUIRES.findall(code)))
    exported = BrowserPlan(
        inputs=plan.inputs,
        outputs=plan.outputs,
        scratch=plan.scratch,
        features=plan.features,
        language_features=sorted(used.union(required)),
        limits=plan.limits,
        passes=steps,
    )
    return exported, shaders
