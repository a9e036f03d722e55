"""A Plan as browsers need it."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from tuner.export.manifest import BrowserPlan, BrowserTemplate
from tuner.model.ids import content_id
from tuner.model.plan import Plan
from tuner.model.template import Template
from tuner.wgsl.tokens import without_comments

# WGSL's language extensions need no directive, so only their use shows them. One that is missed here
# fails to compile where it is lacking, and the module then goes on to the next Plan.
# Each pattern begins with plain text, and looks behind that for the word's start: `re` skips quickly to it.
_LANGUAGE_FEATURES = {
    "subgroup_id": re.compile(r"@\s*builtin\s*\(\s*(?:subgroup_id|num_subgroups)\b"),
    "packed_4x8_integer_dot_product": re.compile(
        r"4(?:(?<=\bdot4)[UI]8Packed|(?:(?<=\bpack4)|(?<=\bunpack4))x[UI]8(?:Clamp)?)\s*\("
    ),
    "unrestricted_pointer_parameters": re.compile(
        r"fn(?<=\bfn)\s[^{]*\bptr\s*<\s*(?:storage|uniform|workgroup)\b"
    ),
}
_REQUIRES = re.compile(r"requires(?<=\brequires)\s([\w\s,]+);")
# Every match of those has one of these. Few shaders do, and the others are spared the search.
_TELLTALES = ("subgroup_id", "num_subgroups", "dot4", "pack4", "ptr", "requires")


def for_browsers(plan: Plan) -> tuple[BrowserPlan, dict[str, str]]:
    """The Plan, and its shaders by path. They differ from the verified ones by one directive at most."""
    fields, shaders = _exported(plan, lambda wgsl: f"shaders/{content_id(wgsl)}.wgsl")
    return BrowserPlan.model_validate(fields, from_attributes=True), shaders


def template_for_browsers(template: Template) -> tuple[BrowserTemplate, dict[str, str]]:
    """Likewise, with its shaders by their keys in a pack."""
    fields, shaders = _exported(template.body, content_id)
    return BrowserTemplate.model_validate(fields, from_attributes=True), shaders


def _exported(plan: Plan, name_of: Callable[[str], str]) -> tuple[dict[str, Any], dict[str, str]]:
    # A stored pass has no features of its own. The directive does no harm in one that uses no subgroups.
    directive = "enable subgroups;\n" if "subgroups" in plan.features else ""
    shaders, steps = {}, []
    for step in plan.passes:
        wgsl = directive + step.wgsl
        shaders[name := name_of(wgsl)] = wgsl
        kept = {key: getattr(step, key) for key in ("entry_point", "bindings", "grid", "constants")}
        steps.append({"shader": name, **kept})
    fields = {key: getattr(plan, key) for key in ("inputs", "outputs", "scratch", "features", "limits")}
    return fields | {"language_features": _language_features(shaders.values()), "passes": steps}, shaders


def _language_features(shaders: Iterable[str]) -> list[str]:
    code = "\n".join(without_comments(one) for one in shaders if any(word in one for word in _TELLTALES))
    used = {name for name, use in _LANGUAGE_FEATURES.items() if use.search(code)}
    return sorted(used.union(re.findall(r"\w+", " ".join(_REQUIRES.findall(code)))))
