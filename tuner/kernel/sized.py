"""Moves a range's sizes from a shader's text into a uniform, so that one shader serves them all."""

import re

from tuner.model.expr import parse
from tuner.model.size import CLOSE, OPEN, Formula

VARIABLE = "tuner_sizes"
_TYPES = {"": "u32", "u": "u32", "i": "i32", "f": "f32"}
_SIZE = re.compile(rf"{OPEN}([^{CLOSE}]*){CLOSE}([uif]?)")
_CONSTANT = re.compile(r"^const (\w+)(?:\s*:\s*(\w+))? = ([^;]+);\n?", re.MULTILINE)
_WORD = re.compile(r"//[^\n]*|(?<![\w.])\w+")
_BINDING = re.compile(r"@binding\s*\(\s*(\d+)")


def with_size_uniform(wgsl: str) -> tuple[str, dict[str, dict[str, Formula]]]:
    """The shader, and the values of the variable that it has gained."""
    fields: dict[tuple[str, str], str] = {}
    for name, _, value in _CONSTANT.findall(wgsl):
        if size := _SIZE.fullmatch(value):
            fields.setdefault((size[1], _TYPES[size[2]]), name)

    def field(size: re.Match[str]) -> str:
        return f"{VARIABLE}.{fields.setdefault((size[1], _TYPES[size[2]]), f's{len(fields)}')}"

    wgsl = _without_varying_constants(_SIZE.sub(field, wgsl))
    members = ", ".join(f"{name}: {type_}" for (_, type_), name in fields.items())
    index = max(map(int, _BINDING.findall(wgsl)), default=-1) + 1
    declaration = f"@group(0) @binding({index}) var<uniform> {VARIABLE}: TunerSizes;"
    values = {name: Formula(parse(written)) for (written, _), name in fields.items()}
    return f"{wgsl}\nstruct TunerSizes {{ {members} }}\n{declaration}\n", {VARIABLE: values}


def _without_varying_constants(wgsl: str) -> str:
    """A `const` cannot read a uniform, so its value goes where its name stood."""
    while found := next((one for one in _CONSTANT.finditer(wgsl) if VARIABLE in one[3]), None):
        name, type_, value = found.groups("")
        plain = not type_ and re.fullmatch(r"[\w.]+", value)
        wgsl = _renamed(
            wgsl[: found.start()] + wgsl[found.end() :], name, value if plain else f"{type_}({value})"
        )
    return wgsl


def _renamed(wgsl: str, name: str, value: str) -> str:
    return _WORD.sub(lambda word: value if word[0] == name else word[0], wgsl)
