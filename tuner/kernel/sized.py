"""Moves a range's sizes from a shader's text into a uniform, so that one shader serves them all."""

import re
from collections.abc import Iterator, Mapping

from tuner.model.expr import is_whole, parse
from tuner.model.size import CLOSE, OPEN, SEALED, SIGNED, Formula, NotConstant
from tuner.wgsl.scope import Scope
from tuner.wgsl.syntax import Item, WgslSyntaxError, items, text, words_in
from tuner.wgsl.tokens import with_blank_comments
from tuner.wgsl.uses import places_of

VARIABLE = "tuner_sizes"
_TYPES = {"u": "u32", "i": "i32", "f": "f32", ".": "f32", ".0": "f32", ".0f": "f32", ".f": "f32"}
_SIZE = re.compile(rf"{OPEN}({SIGNED}?)([^{CLOSE}]*){CLOSE}(?:([uif]|\.0?f?)(?!\w))?")
_SEALED = re.compile(rf"{SEALED}([\da-f]+)_([uif]32)")
_LOCAL_CONSTANT = re.compile(r"\bconst\s+(\w+)([^;]*)")
Edit = tuple[int, int, str]


def sealed(wgsl: str) -> str:
    """With each size as one word, in which neither macros nor a parser find a name or a `//` of their own."""

    def word(size: re.Match[str]) -> str:
        signed, written, suffix = size.groups()
        type_ = _TYPES[suffix or ("f" if not is_whole(parse(written)) else "i" if signed else "u")]
        return f"{SEALED}{written.encode().hex()}_{type_}"

    return _SIZE.sub(word, wgsl) if OPEN in wgsl else wgsl


def with_size_uniform(wgsl: str) -> tuple[str, dict[str, dict[str, Formula]]]:
    """A sealed shader with its sizes as fields, and the values of the variable that it has gained."""
    try:
        placed = list(_placed(with_blank_comments(wgsl)))
    except WgslSyntaxError:
        # The compiler will say what is wrong.
        placed = []
    fields: dict[str, str] = {}
    for one in (item.declaration for _, item in placed):
        if one.keyword == "const" and _SEALED.fullmatch(value := text(one.initializer)):
            fields.setdefault(value, one.name)
    taken = set(fields.values())
    spare = (name for number in range(len(fields), len(wgsl)) if (name := f"s{number}") not in taken)
    for size in _SEALED.finditer(wgsl):
        if size[0] not in fields:
            fields[size[0]] = next(spare)
    wgsl = _SEALED.sub(lambda size: f"{VARIABLE}.{fields[size[0]]}", _without_varying_constants(wgsl, placed))
    members = ", ".join(f"{name}: {word[-3:]}" for word, name in fields.items())
    declaration = f"@group(0) @binding({_free_index(placed)}) var<uniform> {VARIABLE}: TunerSizes;"
    values = {name: _formula(word) for word, name in fields.items()}
    return f"{wgsl}\nstruct TunerSizes {{ {members} }}\n{declaration}\n", {VARIABLE: values}


def _formula(word: str) -> Formula:
    size = _SEALED.search(word)
    assert size is not None
    return Formula(parse(bytes.fromhex(size[1]).decode()))


def _placed(code: str) -> Iterator[tuple[int, Item]]:
    """Each declaration, with where its head's first word stands."""
    end = 0
    for item in items(code):
        start = code.index(head := item.head.strip(), end)
        end = start + len(head) + len(item.body)
        yield start, item


def _free_index(placed: list[tuple[int, Item]]) -> int:
    declarations = [item.declaration for _, item in placed]
    scope = Scope({one.name: one for one in declarations}, {})
    indices = (scope.integer(index) for one in declarations for index in one.attributes.get("binding", ()))
    return max(indices, default=-1) + 1


def _without_varying_constants(wgsl: str, placed: list[tuple[int, Item]]) -> str:
    """A `const` cannot read a uniform, so its value goes where its name stood, or it becomes a `let`."""
    values = _varying_constants([item for _, item in placed])
    edits: list[Edit] = []
    for start, item in placed:
        head, name = item.head.strip(), item.declaration.name
        if name in values:
            end = start + len(item.head.lstrip()) + 1
            edits.append((start, end + wgsl.startswith("\n", end), ""))
        elif SEALED in (resolved := _edited(head, _inlined(places_of(item, values), values))):
            what = " ".join(filter(None, [item.declaration.keyword, name]))
            raise NotConstant(f"`{what}` needs one number, and {_formula(resolved)!r} varies over the range")
        elif body := item.body:
            own = [*_inlined(places_of(item, values, in_body=True), values), *_as_lets(body, values)]
            offset = start + len(item.head.lstrip())
            edits += [(offset + first, offset + last, new) for first, last, new in own]
    return _edited(wgsl, edits)


def _varying_constants(declared: list[Item]) -> dict[str, str]:
    """The value of each, in terms of sizes alone. They may stand in any order."""
    left = {item.declaration.name: item for item in declared if item.declaration.keyword == "const"}
    varying: set[str] = set()
    while more := {
        name for name in left.keys() - varying if SEALED in left[name].head or places_of(left[name], varying)
    }:
        varying |= more
    values: dict[str, str] = {}
    while ready := [name for name in varying if not places_of(left[name], varying)]:
        for name in ready:
            head, annotation = left[name].head.strip(), left[name].declaration.annotation
            value = _edited(head, _inlined(places_of(left[name], values), values)).partition("=")[2]
            value, type_ = value.strip(), text(annotation) if annotation else ""
            # Only a number needs converting, and an array or a struct cannot be made from its like.
            type_ = "" if type_.startswith("array") or value.startswith(f"{type_}(") else type_
            values[name] = value if not type_ and re.fullmatch(r"[\w.]+", value) else f"{type_}({value})"
        varying -= set(ready)
    return values


def _inlined(places: list[tuple[int, str]], values: Mapping[str, str]) -> list[Edit]:
    return [(start, start + len(name), values[name]) for start, name in places]


def _as_lets(body: str, values: Mapping[str, str]) -> Iterator[Edit]:
    varying = set(values)
    for constant in _LOCAL_CONSTANT.finditer(body):
        if SEALED in constant[2] or varying & words_in(constant[2]):
            varying.add(constant[1])
            yield constant.start(), constant.start() + len("const"), "let"


def _edited(code: str, edits: list[Edit]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(edits):
        parts += [code[position:start], new]
        position = end
    return "".join([*parts, code[position:]])
