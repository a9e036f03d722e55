"""A shader's module-scope declarations, as far as one entry point uses them."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

from tuner.model.plan import ENTRY_POINT
from tuner.wgsl.scope import Scope
from tuner.wgsl.syntax import Declaration, Item, WgslError, WgslSyntaxError, items, text
from tuner.wgsl.tokens import without_comments
from tuner.wgsl.uses import names_used

# The same text comes again and again: at each size of a range, and for each way to write a call.
KEPT_TEXTS = 32


@lru_cache(maxsize=KEPT_TEXTS)
def _split(wgsl: str) -> tuple[str, tuple[Item, ...]]:
    code = without_comments(wgsl)
    return code, tuple(items(code))


@lru_cache(maxsize=KEPT_TEXTS)
def _reached(wgsl: str, entry_point: str) -> frozenset[str]:
    by_name = {item.declaration.name: item for item in _split(wgsl)[1]}
    found, waiting = set[str](), {entry_point}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= names_used(by_name[name], by_name.keys() - found - waiting)
    return frozenset(found)


class Module:
    """`overrides` has the values of pipeline constants. `WgslSyntaxError` if a declaration is no WGSL.

    Without `entry_point`, that is the only compute function, or else `main`.
    """

    def __init__(self, wgsl: str, overrides: Mapping[str, float], entry_point: str | None = None) -> None:
        self._wgsl = wgsl
        self.code, self.items = _split(wgsl)
        self.scope = Scope({item.declaration.name: item.declaration for item in self.items}, overrides)
        entries = {one.declaration.name: one for one in self.items if "compute" in one.declaration.attributes}
        if not entries:
            raise WgslSyntaxError("the shader has no @compute function")
        self.entry_point = entry_point or (next(iter(entries)) if len(entries) == 1 else ENTRY_POINT)
        if self.entry_point not in entries:
            raise WgslError(
                f"the shader has no compute function {self.entry_point}; "
                f"the entry point must be one of {', '.join(entries)}"
            )
        self.entry = entries[self.entry_point]

    @cached_property
    def used(self) -> frozenset[str]:
        """The names of the entry point and of all that it leads to, which WGSL calls statically accessed."""
        return _reached(self._wgsl, self.entry_point)

    def declared(self, keyword: str) -> list[Declaration]:
        return [item.declaration for item in self.items if item.declaration.keyword == keyword]

    def variables(self, space: str) -> list[Declaration]:
        """Those that the entry point uses."""
        return [one for one in self.declared("var") if one.template[:1] == [space] and one.name in self.used]

    def resources(self) -> dict[str, tuple[int, int]]:
        """The group and the index of each bound variable, used or not."""
        return {
            one.name: (self.scope.integer(group[0]), self.scope.integer(index[0]))
            for one in self.declared("var")
            if (group := one.attributes.get("group")) and (index := one.attributes.get("binding"))
        }

    def workgroup_size(self) -> list[int]:
        return list(map(self.scope.integer, self.entry.declaration.attributes.get("workgroup_size", ())))

    def builtin_fields(self, parameter: Declaration) -> dict[str, Declaration]:
        """By built-in value, in order: the entry point's parameter itself, or the members of its struct."""
        fields = [parameter]
        if "builtin" not in parameter.attributes:
            struct = self.scope.names.get(self.scope.type(parameter.annotation).wgsl)
            fields = list(struct.fields) if struct else []
        return {text(name): field for field in fields for name in field.attributes.get("builtin", ())}

    def builtins(self) -> dict[str, str]:
        """The built-in values that the entry point asks for, each with the expression that gives it."""
        return {
            name: one.name if field is one else f"{one.name}.{field.name}"
            for one in self.entry.declaration.fields
            for name, field in self.builtin_fields(one).items()
        }
