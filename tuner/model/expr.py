"""Expressions over named sizes, as JSON: a number, a name, or `[operator, operand, operand, ...]`.

A comparison gives 0 or 1, so `min` serves as "and" and `max` as "or". Dividing by zero gives zero, since a
guard is also evaluated at sizes that another one rules out. The bundle's loader has the same rules.
"""

import ast
import keyword
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

Expr: TypeAlias = "int | float | str | list[Any] | tuple[Any, ...]"
Sizes = Mapping[str, int]

# Without branches, so that they take NumPy's arrays too.
OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / (b + (b == 0)) * (b != 0),
    "//": lambda a, b: a // (b + (b == 0)) * (b != 0),
    "%": lambda a, b: a % (b + (b == 0)),
    "min": lambda a, b: a * (a <= b) + b * (b < a),
    "max": lambda a, b: a * (a >= b) + b * (b > a),
    "<": lambda a, b: (a < b) * 1,
    "==": lambda a, b: (a == b) * 1,
}
_PRECEDENCE = {"<": 0, "==": 0, "+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2}
_SYNTAX: Mapping[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Lt: "<",
    ast.Eq: "==",
}


def evaluate(expr: Expr, sizes: Mapping[str, Any]) -> Any:
    """The sizes may be arrays. An expression without names gives a number even then."""
    if isinstance(expr, list | tuple):
        return reduce(OPERATORS[expr[0]], [evaluate(operand, sizes) for operand in expr[1:]])
    return sizes[expr] if isinstance(expr, str) else expr


def names(expr: Expr) -> set[str]:
    if isinstance(expr, list | tuple):
        return set().union(*map(names, expr[1:]))
    return {expr} if isinstance(expr, str) else set()


def is_whole(expr: Expr) -> bool:
    if isinstance(expr, list | tuple):
        return expr[0] != "/" and all(map(is_whole, expr[1:]))
    return not isinstance(expr, float)


def as_json(expr: Expr) -> Expr:
    """With lists for tuples."""
    return [as_json(part) for part in expr] if isinstance(expr, list | tuple) else expr


def all_of(*conditions: Expr) -> Expr:
    return 0 if 0 in conditions else _joined("min", conditions, 1)


def any_of(*conditions: Expr) -> Expr:
    return 1 if 1 in conditions else _joined("max", conditions, 0)


def _joined(name: str, conditions: tuple[Expr, ...], neutral: int) -> Expr:
    parts: list[Expr] = []
    for one in map(as_json, conditions):
        for part in one[1:] if isinstance(one, list) and one[0] == name else [one]:
            if part != neutral and part not in parts:
                parts.append(part)
    return [name, *parts] if parts[1:] else parts[0] if parts else neutral


def text(expr: Expr, within: int = 0) -> str:
    """As `parse` reads it. `within` is the precedence that it must have to go without brackets."""
    if not isinstance(expr, list | tuple):
        return str(expr)
    name, first, *rest = expr
    if name not in _PRECEDENCE:
        return f"{name}({', '.join(map(text, expr[1:]))})"
    own = _PRECEDENCE[name]
    parts = [text(first, max(own, 1)), *(text(operand, own + 1) for operand in rest)]
    written = (name if name == "*" else f" {name} ").join(parts)
    return f"({written})" if own < within else written


def parse(written: str) -> Expr:
    """From arithmetic as Python writes it, which is only read and never run. ValueError names a mistake."""

    def read(node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = read(operand)
                return -inner if isinstance(inner, int | float) else ["-", 0, inner]
            case ast.Name(id=name):
                # Python would make the micro sign a Greek mu, which `dims` then lacks.
                return name if written.isascii() else ast.get_source_segment(written, node) or name
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in _SYNTAX:
                return [_SYNTAX[type(op)], read(left), read(right)]
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as given, keywords=[]):
                return [name, *map(read, given)]
        raise ValueError(f"{written!r:.80} may hold only names, numbers, + - * // %, min() and max()")

    if keyword.iskeyword(written := written.strip()):
        raise ValueError(f"{written!r} is a keyword of Python, and cannot name a size")
    try:
        return read(ast.parse(written, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise ValueError(f"{written!r:.80} is not a name, or arithmetic such as 'B*T + 1'") from None
