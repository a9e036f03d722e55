"""The table of configs as one header for C and C++. Its types and its look-up are in the template."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from tuner.export.folder import Files
from tuner.export.manifest import Spellings, TensorType
from tuner.export.table import Call, Table, TableChoice
from tuner.kernel.catalog import MAX_RANK
from tuner.model import pci
from tuner.model.case import Value
from tuner.model.expr import Expr, evaluate
from tuner.model.ids import canonical_json
from tuner.model.matrix_units import MATRIX_FEATURE
from tuner.model.plan import SIZE_LIMITS
from tuner.model.ranges import dims_text

HEADER_FILE = "tuner_configs.h"
# All else is escaped, so that no text can end a literal, form a trigraph or depend on the file's encoding.
_NOT_PLAIN = re.compile(rb"[^\w .,:;()\[\]@+=-]")
# The others are one character as they are.
_OPERATORS = {"//": "q", "min": "l", "max": "m", "==": "="}


class _Code(str):
    """C as it stands, where a plain string is text to quote."""


def _c(value: object) -> str:
    """The initializer of a value. A tuple is a struct."""
    match value:
        case _Code():
            return value
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case str():
            data = value.encode("utf-8", "backslashreplace")
            return '"' + _NOT_PLAIN.sub(lambda byte: b"\\%03o" % byte[0][0], data).decode() + '"'
        case tuple():
            return "{" + ", ".join(map(_c, value)) + "}"
    return repr(value)


class _Arrays:
    """The header's constant arrays. Each comes after those that it points to, and equal ones are shared."""

    def __init__(self) -> None:
        self.names: dict[tuple[str, tuple[str, ...]], str] = {}
        """By element type and initializers."""

    def add(self, element: str, items: Iterable[object]) -> tuple[_Code | None, int]:
        """A pointer and a count. C has no empty arrays."""
        if not (rows := tuple(map(_c, items))):
            return None, 0
        return _Code(self.names.setdefault((element, rows), f"tuner_data_{len(self.names)}")), len(rows)


def header_files(table: Table) -> Files:
    arrays = _Arrays()
    adapters = {
        key: arrays.add(
            "tuner_adapter",
            [
                (
                    one.vendor_id,
                    one.device_id,
                    one.vendor,
                    one.architecture,
                    one.name,
                    one.software,
                    None,
                    None,
                    _Code(f"TUNER_ENGINE_{one.engine.upper()}"),
                )
            ],
        )[0]
        for key, one in table.adapters.items()
    }
    listed = [(op, call) for op, calls in table.ops.items() for call in calls]
    # Of equal choices the first is taken, so the calls as they are written come before their other forms.
    forms: list[tuple[str, Call, str | None]] = [(op, call, None) for op, call in listed]
    forms += [(op, call, count) for op, call in listed if call.leading for count in call.leading.others]
    calls = [_entry(arrays, adapters, *form) for form in forms]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    text = environment.get_template(f"{HEADER_FILE}.jinja").render(
        generator=table.generator,
        matrix_feature=MATRIX_FEATURE,
        size_limits=SIZE_LIMITS,
        max_rank=2 * MAX_RANK,
        max_dims=max(1, *(len(call.dims) for _, call in listed)),
        arrays=arrays.names,
        calls=map(_c, calls),
        chips=map(_c, _chips({one.vendor for one in table.adapters.values()})),
    )
    return [(HEADER_FILE, [text])]


def _entry(
    arrays: _Arrays, adapters: Mapping[str, _Code | None], op: str, call: Call, given: str | None
) -> tuple[object, ...]:
    """`given` is a key of the call's `leading.others`, or None for the call as it is written."""
    leading, spellings = call.leading if given else None, dict(call.attr_spellings)
    led, lead = leading.tensors if leading else (), []
    if leading and given:
        spellings |= leading.others[given]
        largest = {name: high for name, (_, high) in call.dims.items()}
        own = (dict(call.inputs) | dict(call.outputs))[led[0]].shape[: leading.count]
        lead = [(size if isinstance(size, int) else 1, evaluate(size, largest)) for size in own]

    def tensors(side: Mapping[str, TensorType]) -> tuple[_Code | None, int]:
        rows = [
            (name, one.dtype, _expressions(arrays, call, *one.shape), len(one.shape), name in led)
            for name, one in side.items()
        ]
        return arrays.add("tuner_tensor_", rows)

    return (
        *(op, *tensors(call.inputs), *tensors(call.outputs)),
        *arrays.add("tuner_bounds_", call.dims.values()),
        *(*arrays.add("tuner_bounds_", lead), int(given or 0)),
        *arrays.add("tuner_attr", _spellings(arrays, call.attrs, spellings)),
        *arrays.add("tuner_config", [_config(arrays, call, one, adapters) for one in call.choices]),
    )


def _expressions(arrays: _Arrays, call: Call, *exprs: Expr) -> _Code | None:
    def terms(expr: Expr) -> Iterator[tuple[_Code, float]]:
        if isinstance(expr, list | tuple):
            yield from [(_Code(f"'{_OPERATORS.get(expr[0], expr[0])}'"), 0)] * (len(expr) - 2)
            yield from (term for operand in expr[1:] for term in terms(operand))
        elif isinstance(expr, str):
            yield _Code("'$'"), list(call.dims).index(expr)
        else:
            yield _Code("'#'"), float(expr)

    return arrays.add("tuner_term_", [term for expr in exprs for term in terms(expr)])[0]


def _spellings(
    arrays: _Arrays, attrs: Mapping[str, Any], spellings: Spellings
) -> Iterator[tuple[object, ...]]:
    """Each value that an attribute may have."""
    values = {name: [value] for name, value in attrs.items()} | dict(spellings)
    for name, value in ((key, one) for key in sorted(values) for one in values[key]):
        if value is None:
            yield name, None, _Code("SIZE_MAX"), None
        elif (numbers := _numbers(value)) is None:
            yield name, None, 0, value if isinstance(value, str) else canonical_json(value)
        else:
            # A runtime may hold an attribute as a float, in which 1e-5 is another number.
            with np.errstate(over="ignore"):
                narrow = [float(np.float32(one)) if isinstance(one, float) else one for one in numbers]
            for each in [numbers] + [narrow] * (narrow != numbers and bool(np.isfinite(narrow).all())):
                yield name, *arrays.add("double", map(float, each)), None


def _numbers(value: Any) -> list[float] | None:
    """Those of a number or of a flat list of them."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(one, int | float) for one in items) else None


def _config(
    arrays: _Arrays, call: Call, choice: TableChoice, adapters: Mapping[str, _Code | None]
) -> tuple[object, ...]:
    needs = dict.fromkeys((*choice.features, *choice.language_features), 0) | dict(choice.limits)
    return (
        *arrays.add("tuner_knob", (_knob(name, value) for name, value in choice.config.items())),
        adapters[choice.adapter] if choice.adapter else None,
        *(choice.source, choice.verified, choice.has_reference, choice.stale, choice.time_us or 0.0),
        *arrays.add("tuner_need", needs.items()),
        choice.rank,
        dims_text(call.dims) or None,
        None if choice.when == 1 else _expressions(arrays, call, choice.when),
        None if choice.buffer_bytes is None else _expressions(arrays, call, choice.buffer_bytes),
    )


def _knob(name: str, value: Value) -> tuple[object, ...]:
    if isinstance(value, str):
        return name, _Code("TUNER_WORD"), 0, 0.0, value
    if isinstance(value, float) or abs(value) >= 2**63:
        return name, _Code("TUNER_FLOAT"), 0, float(value), _c(value)
    return (
        name,
        _Code("TUNER_BOOL" if isinstance(value, bool) else "TUNER_INT"),
        int(value),
        float(value),
        _c(value),
    )


def _chips(vendors: set[str]) -> Iterator[tuple[object, ...]]:
    """As `pci.chrome_names` tries them. Each vendor's last row takes any device."""
    for vendor_id, known in pci.vendors().items():
        if known["vendor"] in vendors:
            for group in known["devices"]:
                for architecture, ids in group["architectures"].items():
                    for device_id in ids.split():
                        yield (
                            *map(_Code, (vendor_id, group["mask"], device_id)),
                            known["vendor"],
                            architecture,
                        )
            yield _Code(vendor_id), 0, 0, known["vendor"], ""
