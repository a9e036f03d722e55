"""Python values as the bytes of a WGSL type."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.model.expr import Expr, as_json
from tuner.model.select import did_you_mean
from tuner.model.size import Formula
from tuner.wgsl.layout import Type

# Among a struct's values, `"*": 0` zeroes the members that are not given.
REST = "*"
CODES = {"f32": "<f", "f16": "<e", "u32": "<I", "i32": "<i"}


class Packed(bytearray):
    """The bytes, with zeros for the values that follow a range's sizes."""

    def __init__(self, size_bytes: int) -> None:
        super().__init__(size_bytes)
        self.fields: list[tuple[int, str, Expr]] = []
        """The offset, the type and the expression of each of those."""


def packed(name: str, type_: Type, value: Any) -> Packed:
    """A struct takes a dict or a list, an array or a vector a list or one number, and a matrix its columns.

    ValueError names the member that is missing, unknown or out of range.
    """
    element, start = type_.open_end or (None, 0)
    data = Packed(start + element.stride_bytes if element else type_.size_bytes)
    _place(data, 0, name, type_, value)
    return data


def _place(data: Packed, offset: int, name: str, type_: Type, value: Any) -> None:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float) and value == 0 and type_.kind in ("struct", "matrix"):
        return
    if type_.kind == "struct":
        for member, given in _members(name, type_, value).items():
            inner, start = type_.members[member]
            _place(data, offset + start, f"{name}.{member}", inner, given)
    elif type_.element:
        if isinstance(value, int | float | Formula) and type_.kind != "matrix":
            value = [value] * (type_.count or 1)
        elements, step = _listed(name, type_, value, type_.count), type_.element.stride_bytes
        data.extend(bytes(max(0, offset + len(elements) * step - len(data))))
        for index, element in enumerate(elements):
            _place(data, offset + index * step, f"{name}[{index}]", type_.element, element)
    elif isinstance(value, Formula):
        if type_.wgsl != "f32" and (type_.wgsl not in ("u32", "i32") or not value.is_whole):
            raise ValueError(f"{name} is of type {type_.wgsl}, and cannot follow a range as {value!r:.60}")
        data.fields.append((offset, type_.wgsl, as_json(value.node)))
    else:
        whole = type_.wgsl in ("u32", "i32") and isinstance(value, float) and value.is_integer()
        try:
            struct.pack_into(CODES[type_.wgsl], data, offset, int(value) if whole else value)
        except (KeyError, OverflowError, struct.error):
            raise ValueError(f"{name} is of type {type_.wgsl}, and cannot be {value!r:.60}") from None


def _listed(name: str, type_: Type, value: Any, count: int | None) -> Sequence[Any]:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    if not is_list or not value or len(value) != (count or len(value)):
        what = "columns" if type_.kind == "matrix" else "values"
        wanted = f"a list of {count} {what}" if count else "a list of values"
        named = "a dict by member, or " if type_.kind == "struct" else ""
        raise ValueError(f"{name} is of type {type_.wgsl}, and takes {named}{wanted}, not {value!r:.60}")
    return value  # type: ignore[no-any-return]


def _members(name: str, type_: Type, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        return dict(zip(type_.members, _listed(name, type_, value, len(type_.members)), strict=True))
    given = {key: item for key, item in value.items() if key != REST}
    for key in given:
        if key not in type_.members:
            near = did_you_mean(str(key), type_.members) or f"; it has {', '.join(type_.members)}"
            raise ValueError(f"{name} has no member {key!r}{near}")
    missing = [member for member in type_.members if member not in given]
    if missing and value.get(REST) != 0:
        raise ValueError(f'{name} lacks values for {", ".join(missing)}; "{REST}": 0 sets the rest to zero')
    return given
