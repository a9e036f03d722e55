"""Reads from a shader's text what it binds and what it needs, so that no kernel states it twice."""

import ast
import math
import operator
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from simpleeval import DEFAULT_OPERATORS, InvalidExpression, simple_eval

from tuner.kernel.plan import Binding, Pass
from tuner.kernel.strides import ceil_div

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STORAGE = re.compile(
    r"@binding\(\s*(\d+)u?\s*\)[^;]*?var\s*<\s*storage\s*(?:,\s*(read_write|read)\s*)?>\s*(\w+)"
)
_WORKGROUP_SIZE = re.compile(r"@workgroup_size\s*\((.*?)\)\s*(?:@|fn\b)", re.DOTALL)
_SHARED = re.compile(r"var\s*<\s*workgroup\s*>\s*\w+\s*:([^;]+);")
_NAMED = re.compile(r"\b(?:const|override|alias)\s+(\w+)\s*(?::[^=;]+)?=([^;]+);")
_STRUCT = re.compile(r"\bstruct\s+(\w+)\s*\{([^}]*)\}")
_SUBGROUPS = re.compile(r"@builtin\(\s*(?:num_)?subgroup|\b(?:subgroup|quad)[A-Z]\w*\s*\(")
_F16 = re.compile(r"\b(?:f16|(?:vec|mat\dx)\dh)\b")
_OPERATORS = {**DEFAULT_OPERATORS, ast.Div: operator.floordiv}
_FUNCTIONS = {"u32": int, "i32": int, "min": min, "max": max}


def make_pass(
    wgsl: str,
    grid: Sequence[int],
    *,
    buffers: Mapping[str, str] | None = None,
    tunables: Mapping[str, object] | None = None,
) -> Pass:
    """The pass that dispatches `wgsl` on a grid of one to three workgroup counts.

    A storage variable is bound to the buffer of its name, or of the name that `buffers` maps it to.
    An `override` constant takes its value from `tunables`.
    """
    # naga rejects this line and browsers require it, so only `export` writes it.
    wgsl = re.sub(r"enable\s+subgroups\s*;", "", wgsl)
    code = _COMMENT.sub("", wgsl)
    features = ["shader-f16"] if _F16.search(code) else []
    if features and not re.search(r"enable\b[^;]*\bf16", code):
        wgsl = f"enable f16;\n{wgsl}"
    if ("subgroup" in code or "quad" in code) and _SUBGROUPS.search(code):
        features.append("subgroups")

    overrides = re.findall(r"override\s+(\w+)", code)
    constants = {name: float(value) for name, value in (tunables or {}).items() if name in overrides}  # type: ignore[arg-type]
    bindings = tuple(
        Binding(int(index), (buffers or {}).get(name, name), access or "read")
        for index, access, name in _STORAGE.findall(code)
    )
    module = _Module(code, constants)
    size = module.workgroup_size()
    x, y, z = (*map(int, grid), 1, 1)[:3]
    limits = {
        "maxComputeInvocationsPerWorkgroup": math.prod(size),
        **{f"maxComputeWorkgroupSize{axis}": extent for axis, extent in zip("XYZ", size, strict=False)},
        "maxComputeWorkgroupStorageSize": module.shared_bytes(),
        "maxComputeWorkgroupsPerDimension": max(x, y, z),
        "maxStorageBuffersPerShaderStage": len(bindings),
    }
    return Pass(wgsl, bindings, (x, y, z), constants, tuple(features), limits)


def _round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def _arguments(text: str) -> list[str]:
    """Splits at the commas outside brackets. Shifts count as operators, `>>` after a name as brackets."""
    parts, depth = [""], 0
    for token in re.findall(r"<<| >> |.", text, re.DOTALL):
        depth += (token in ("<", "(")) - (token in (">", ")"))
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


class _Module:
    """The module-scope constants and types of a shader."""

    def __init__(self, code: str, constants: Mapping[str, float]) -> None:
        self._code = code
        self._constants = constants

    @cached_property
    def _named(self) -> dict[str, str]:
        return dict(_NAMED.findall(self._code))

    def workgroup_size(self) -> list[int]:
        match = _WORKGROUP_SIZE.search(self._code)
        return [self._integer(part) for part in _arguments(match[1])] if match else []

    def shared_bytes(self) -> int:
        # WebGPU rounds each workgroup variable up to 16 bytes.
        return sum(_round_up(self._layout(type_)[0], 16) for type_ in _SHARED.findall(self._code))

    def _integer(self, text: str) -> int:
        text = re.sub(r"\b(\d+|0x[0-9a-fA-F]+)[ui]\b", r"\1", text.strip())
        if text.isdigit():
            return int(text)

        def lookup(node: ast.Name) -> int:
            if node.id in self._constants:
                return int(self._constants[node.id])
            return self._integer(self._named[node.id])

        try:
            return int(simple_eval(text, operators=_OPERATORS, functions=_FUNCTIONS, names=lookup))
        except (InvalidExpression, SyntaxError, KeyError, ArithmeticError, RecursionError):
            raise ValueError(f"cannot work out the size `{text}` in the shader") from None

    def _layout(self, type_: str) -> tuple[int, int]:
        """The size and alignment of a type, by WGSL's layout rules."""
        name, _, rest = (part.strip() for part in type_.partition("<"))
        inner = _arguments(rest.removesuffix(">"))
        if name in ("f32", "u32", "i32", "bool", "atomic"):
            return 4, 4
        if name == "f16":
            return 2, 2
        if match := re.fullmatch(r"(?:vec|mat(\d)x)(\d)([fhiu]?)", name):
            element = self._layout(inner[0])[0] if inner else 2 if match[3] == "h" else 4
            rows = int(match[2])
            align = element * _round_up(rows, 2)
            return (int(match[1]) * align if match[1] else rows * element), align
        if name == "array" and len(inner) == 2:
            size, align = self._layout(inner[0])
            return _round_up(size, align) * self._integer(inner[1]), align
        if name in self._named:
            return self._layout(self._named[name])
        members = dict(_STRUCT.findall(self._code)).get(name)
        if members is None:
            raise ValueError(f"cannot work out the size of the type `{type_.strip()}` in the shader")
        end, widest = 0, 1
        for member in _arguments(members):
            size, align = self._layout(member.partition(":")[2])
            end, widest = _round_up(end, align) + size, max(widest, align)
        return _round_up(end, widest), widest
