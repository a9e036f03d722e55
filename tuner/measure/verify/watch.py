"""A Plan that does the same work under watch: it notes accesses out of bounds, and data races.

A driver picks one of the outcomes that WGSL allows for these, and the output may then be right by luck.
The grid and the buffers' sizes reach a watched shader in its uniform, so one serves all sizes of a range.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from tuner.device.runs import CONTROL, CONTROL_FORM, NOTE_FORM, NOTES_BYTES, WATCH
from tuner.kernel.bindings import binding_limits
from tuner.kernel.render import Templates
from tuner.measure.verify.rewrite import (
    BAD_LOCAL_LOAD,
    BAD_STORE,
    MAX_INDICES,
    RACE,
    UNEVEN_BARRIERS,
    Accessor,
    Rewriter,
    Site,
    lengths,
    path,
    renamed,
)
from tuner.model.plan import Binding, Limits, Pass, Plan, padded
from tuner.model.strides import ceil_div
from tuner.store.rows import collector_paused
from tuner.wgsl.layout import BYTE_TYPES, MATRIX_ROLES, Tile, Type
from tuner.wgsl.module import Module
from tuner.wgsl.syntax import Declaration, Item, part, text
from tuner.wgsl.zeroing import zeroing_function

_TEMPLATES = Templates(__file__)
# Races are looked for in this many workgroups' memory, and in this many locations at a buffer's two ends.
WATCHED_GROUPS = 16
WATCHED_LOCATIONS = 1 << 18
_KEPT_SHADERS = 128
# A longer array is replaced by zeros, and known by its first elements.
_SPELLED_OUT = 16
_JUNK = {
    "f32": "bitcast<f32>(tuner_control.fill)",
    "f16": "f16(unpack2x16float(tuner_control.fill).x)",
    "u32": "tuner_control.fill",
    "i32": "bitcast<i32>(tuner_control.fill)",
    "bool": "(tuner_control.fill != 0u)",
}
_BUFFER_LIMITS = ("maxStorageBuffersPerShaderStage", "maxUniformBuffersPerShaderStage")
_BITS = {"f16": "bitcast<u32>(f32({}))", "bool": "u32({})"}


@dataclass(frozen=True)
class Finding:
    note: int
    message: str

    @property
    def is_load(self) -> bool:
        """A load out of bounds is a fault only if the result depends on it."""
        return self.note >= BAD_LOCAL_LOAD


@dataclass(frozen=True)
class _Shadow:
    """A variable that has stamps. A location is a scalar or a whole vector, as WGSL has it for races."""

    number: int
    space: str
    granule_bytes: int
    locations: int
    """Of workgroup memory. A buffer has as many as are bound."""
    place: tuple[int, int] | None
    """A buffer's group and binding."""


@dataclass(frozen=True)
class _Shader:
    wgsl: str
    binding: int
    """The first of the two that it adds."""
    sites: Sequence[Site]
    shadows: Mapping[str, _Shadow]


def watch_refusal(plan: Plan, limits: Limits) -> str | None:
    """Why a device with these limits cannot watch the Plan, which takes a further buffer of each kind."""
    for name in _BUFFER_LIMITS:
        most = max((binding_limits(step.bindings)[name] for step in plan.passes), default=0)
        if most >= limits.get(name, math.inf):
            purpose = "to be checked for bounds and races"
            return f"needs {name} of {most + 1} {purpose}, over the limit of {limits[name]}"
    return None


class Watched:
    def __init__(self, plan: Plan) -> None:
        sizes, self._original = {**plan.inputs, **plan.outputs, **plan.scratch}, plan
        self._shaders = [
            _shader(step.wgsl, tuple(step.constants.items()), step.entry_point, "subgroups" in step.features)
            for step in plan.passes
        ]
        pairs = list(zip(plan.passes, self._shaders, strict=True))
        laid_out = [_laid_out(step, shader, sizes) for step, shader in pairs]
        self.layouts = tuple(layout for layout, _ in laid_out)
        """For `Control`."""
        own = {
            WATCH: padded(max((size_bytes for _, size_bytes in laid_out), default=NOTES_BYTES)),
            CONTROL: padded(CONTROL_FORM.size + max(map(len, self.layouts), default=0)),
        }
        passes = tuple(_watched(step, shader) for step, shader in pairs)
        self.plan = replace(plan, passes=passes, scratch={**plan.scratch, **own})

    def findings(self, notes: bytes) -> list[Finding]:
        """Loads come last."""
        return [
            self._finding(note, number - 1, *rest)
            for note, (number, *rest) in enumerate(NOTE_FORM.iter_unpack(notes))
            if number
        ]

    def _finding(self, note: int, number: int, site_number: int, first: int, second: int) -> Finding:
        if note == UNEVEN_BARRIERS:
            return Finding(
                note,
                f"one invocation passes {first} barriers and another of its workgroup {second}. "
                "All must reach every barrier: none may return before one, or branch around it",
            )
        watched = self._shaders[number]
        site = watched.sites[site_number - 1]
        line = self._original.passes[number].wgsl.split("\n")[site.line - 1].strip()[:160]
        where = f"line {site.line}{f' of pass {number + 1}' if len(self._shaders) > 1 else ''}, `{line}`"
        verb = "a store to" if note == BAD_STORE else "a load from"
        if note != RACE and not second:
            what = f"{verb} {site.variable} has a stride of {first:,}, which makes the matrix overlap itself"
        elif note != RACE:
            what = f"{verb} {site.variable} is out of bounds (index {first:,}, length {second:,})"
        else:
            doing = "store different values to one element" if second else "read and write one element"
            barrier = f"with no {watched.shadows[site.variable].space}Barrier() between"
            who = f"two workgroups {doing}" if first == 2 else f"two invocations {doing} {barrier}"
            what = f"there is a data race on {site.variable} ({who})"
        return Finding(note, f"{what} at {where}")


def _watched(step: Pass, shader: _Shader) -> Pass:
    own = Binding(shader.binding, WATCH, "read_write"), Binding(shader.binding + 1, CONTROL, "uniform")
    return replace(step, wgsl=shader.wgsl, bindings=(*step.bindings, *own), zeroed=None)


def _laid_out(step: Pass, shader: _Shader, sizes: Mapping[str, int]) -> tuple[bytes, int]:
    """The rest of the template's `tuner_Control`, and the bytes that the notes and stamps take."""
    bound_bytes = {
        (one.group, one.index): len(one.values) // 2 if one.values else one.size_bytes or sizes[one.buffer]
        for one in step.bindings
    }
    total = max(1, math.prod(step.grid))
    apart = ceil_div(total, WATCHED_GROUPS)
    groups = ceil_div(total - 1, apart) + 1
    numbers, words = [groups, apart, *step.grid, total - 1], NOTES_BYTES // 4 + groups
    for shadow in shader.shadows.values():
        if shadow.place is None:
            locations = slots = shadow.locations * groups
        else:
            locations = ceil_div(bound_bytes[shadow.place], shadow.granule_bytes)
            slots = min(locations, WATCHED_LOCATIONS)
        numbers += [words, slots // 2, locations - slots, 0]
        words += 2 * slots
    return struct.pack(f"<{len(numbers)}I", *numbers), 4 * words


@lru_cache(_KEPT_SHADERS)
@collector_paused()
def _shader(
    wgsl: str, constants: tuple[tuple[str, float], ...], entry_point: str, subgroups: bool
) -> _Shader:
    module = Module(wgsl, dict(constants), entry_point)
    rewriter, entry = Rewriter(module), module.entry.declaration
    declarations = [
        _rewritten(item, entry, rewriter)
        for item in module.items
        # Other entry points may use variables that this one lacks.
        if not item.body or item.declaration.name in module.used
    ]
    declarations += rewriter.copies()
    places, shadows = module.resources(), dict[str, _Shadow]()
    for name in dict.fromkeys(one.variable for one in rewriter.accessors if one.verb == "store"):
        space, type_ = rewriter.shared[name].template[0], module.scope.type(rewriter.shared[name].annotation)
        granule = _granule_bytes(type_)
        locations, place = (
            (0, places[name]) if space == "storage" else (ceil_div(type_.size_bytes, granule), None)
        )
        shadows[name] = _Shadow(len(shadows), space, granule, locations, place)
    binding = max((index for group, index in places.values() if not group), default=0) + 1
    matrices = any(one.order for one in rewriter.accessors)
    support = _TEMPLATES.render(
        "watch.wgsl.jinja",
        binding=binding,
        RACE=RACE,
        UNEVEN_BARRIERS=UNEVEN_BARRIERS,
        MAX_INDICES=MAX_INDICES,
        counts_start=NOTES_BYTES // 4,
        notes=sorted(rewriter.notes | ({RACE} if shadows else set())),
        accessors=[_accessor(rewriter, one, shadows.get(one.variable)) for one in rewriter.accessors],
        shadows=len(shadows),
        matrices=matrices,
        entry=_entry(module, entry, subgroups=subgroups, matrices=matrices),
    )
    whole = "\n".join([*declarations, support, zeroing_function(module, renamed)])
    return _Shader(whole, binding, list(rewriter.sites), shadows)


def _attributes(entry: Declaration, *, diagnostic: bool) -> str:
    every = part(entry.tree, "attributes").children
    return " ".join(text(one) for one in every if (one.children[1] == "diagnostic") == diagnostic)


def _rewritten(item: Item, entry: Declaration, rewriter: Rewriter) -> str:
    if item.body:
        return (_as_function(entry) if item.declaration is entry else item.head) + rewriter.body(item)
    if item.declaration.name in rewriter.shared:
        return _as_shared(item.declaration)
    return item.head + ";" * (item.declaration.keyword != "struct")


def _as_shared(variable: Declaration) -> str:
    attributes, space = text(part(variable.tree, "attributes")), ", ".join(variable.template)
    return f"{attributes} var<{space}> {renamed(variable.name)}: {text(variable.annotation)};"


def _as_function(entry: Declaration) -> str:
    parameters = ", ".join(f"{one.name}: {text(one.annotation)}" for one in entry.fields)
    return f"{_attributes(entry, diagnostic=True)} fn tuner_main({parameters})"


def _entry(module: Module, entry: Declaration, *, subgroups: bool, matrices: bool) -> dict[str, object]:
    """Each built-in value is a parameter of its own, since Tint takes a struct of them as not uniform."""
    own = {one.name: module.builtin_fields(one) for one in entry.fields}
    types = {"workgroup_id": "vec3u", "local_invocation_index": "u32"}
    if matrices:
        types |= dict.fromkeys(("subgroup_id", "subgroup_invocation_id", "subgroup_size"), "u32")
    types |= {name: text(field.annotation) for fields in own.values() for name, field in fields.items()}
    size = (*module.workgroup_size(), 1, 1)[:3]
    counts = {
        "local_invocation_index": f"{math.prod(size)}u",
        "local_invocation_id": f"vec3u{size}",
        "workgroup_id": "tuner_control.grid",
        "global_invocation_id": f"vec3u{size} * tuner_control.grid",
    }
    # Shaders with subgroups count on neighbouring lanes sharing one, in order, so theirs stay as they are.
    mirrored = set() if subgroups else counts.keys() & set().union(*own.values())

    def value(name: str) -> str:
        given = f"tuner_{name}"
        if name not in mirrored:
            return given
        return f"select({given}, {counts[name]} - 1u - {given}, tuner_control.salt != 0u)"

    def argument(parameter: Declaration) -> str:
        values = ", ".join(map(value, own[parameter.name]))
        return values if "builtin" in parameter.attributes else f"{text(parameter.annotation)}({values})"

    return {
        "name": entry.name,
        "attributes": _attributes(entry, diagnostic=False),
        "parameters": [f"@builtin({name}) tuner_{name}: {type_}" for name, type_ in types.items()],
        "arguments": list(map(argument, entry.fields)),
        "mirrored": bool(mirrored),
    }


def _accessor(rewriter: Rewriter, accessor: Accessor, shadow: _Shadow | None) -> dict[str, object]:
    variable, steps, type_ = accessor.variable, accessor.steps, accessor.type
    bounds = lengths(variable, steps)
    indices = [f"tuner_k{number}" for number in range(len(bounds))]
    terms, rest = ["0u"], iter(indices)
    for step in steps:
        if shadow and step.outer.kind == "struct" and step.member:
            terms.append(f"{step.outer.members[step.member][1] // shadow.granule_bytes}u")
        elif shadow and step.outer.kind != "vector" and step.outer.element:
            terms.append(f"{next(rest)} * {step.outer.element.stride_bytes // shadow.granule_bytes}u")
    digest = "0u"
    for bits in islice(_bits(type_, "tuner_value"), _SPELLED_OUT):
        digest = f"({digest} * 0x01000193u + {bits})"
    return {
        "name": rewriter.accessors[accessor],
        "verb": accessor.verb,
        "type": type_.wgsl[len("atomic<") : -1] if type_.kind == "atomic" else type_.wgsl,
        "note": BAD_STORE if accessor.verb == "store" else rewriter.note_of(variable),
        "lengths": bounds,
        "path": path(variable, steps, indices),
        "shadow": shadow,
        "location": " + ".join(terms),
        "hash": digest,
        "junk": _junk(type_) if accessor.verb == "load" else None,
        "selectable": type_.kind in ("scalar", "vector"),
        "matrix": type_.tile and _matrix(accessor, type_.tile, path(variable, steps[:-1], indices)),
    }


def _matrix(accessor: Accessor, tile: Tile, array: str) -> dict[str, object]:
    """It lies in memory as `lines` runs of `width` elements of the array, a stride apart."""
    element = accessor.steps[-1].outer.element
    assert element is not None
    lines, across = (tile.rows, tile.columns) if accessor.order == "row_major" else (tile.columns, tile.rows)
    return {
        "array": array,
        "order": accessor.order,
        "lines": lines,
        "width": ceil_div(across * tile.component_bytes, element.stride_bytes),
        "kind": 2 * MATRIX_ROLES.index(tile.role) + (accessor.order == "col_major"),
        "junk": _JUNK[BYTE_TYPES.get(tile.component, tile.component)],
    }


def _granule_bytes(type_: Type) -> int:
    """The largest step that tells all of a variable's locations apart."""
    if type_.kind == "struct":
        return math.gcd(
            *(n for inner, offset in type_.members.values() for n in (offset, _granule_bytes(inner)))
        )
    if type_.kind != "vector" and type_.element:
        return math.gcd(type_.element.stride_bytes, _granule_bytes(type_.element))
    return type_.stride_bytes


def _bits(type_: Type, value: str) -> Iterator[str]:
    """Each scalar of a value, as a u32."""
    if type_.kind == "scalar":
        yield _BITS.get(type_.wgsl, "bitcast<u32>({})").format(value)
    for name, (inner, _) in type_.members.items():
        yield from _bits(inner, f"{value}.{name}")
    for index in range(type_.count or 0) if type_.element else ():
        yield from _bits(type_.element, f"{value}[{index}]")  # type: ignore[arg-type]


def _junk(type_: Type) -> str:
    """A value that has the run's fill in every scalar."""
    if type_.kind == "scalar":
        return _JUNK[type_.wgsl]
    parts = [inner for inner, _ in type_.members.values()]
    if type_.element and type_.count and type_.count <= _SPELLED_OUT:
        parts = [type_.element] * type_.count
    return f"{type_.wgsl}({', '.join(map(_junk, parts))})"
