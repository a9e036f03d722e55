"""Metric expressions, evaluated in simpleeval's sandbox.

The sandbox has no loops, its operators take only bounded numbers, and a dot only looks up a key. The
work is therefore linear in the length of an expression, which is limited.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from tuner.model.case import Case, Shape
from tuner.model.select import did_you_mean
from tuner.model.tensor_names import TensorNames
from tuner.spec.dtypes import STORED_BYTES

MAX_EXPRESSION_CHARS = 2000
_MAX_MAGNITUDE = 1e30
_MAX_LIST_ITEMS = 64


class MetricError(Exception):
    """The expression is malformed, or does what the sandbox does not allow."""


class MissingValue(MetricError):
    """The expression is well formed, but has no value for this case."""


def _number(value: Any) -> Any:
    if not isinstance(value, int | float):
        raise MetricError(f"{value!r:.40} is not a number")
    if not abs(value) <= _MAX_MAGNITUDE:
        raise OverflowError
    return value


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _number(function(*map(_number, operands)))


def _look_up(members: Any, key: str) -> Any:
    if not isinstance(members, Mapping):
        raise MetricError(f".{key} is not allowed: a dot may follow only args, attrs and shapes")
    try:
        return members[key]
    except KeyError:
        raise MissingValue(f"the case gives no value for {key!r}{did_you_mean(key, members)}") from None


_OPERATORS = {
    ast.Add: _numeric(operator.add),
    ast.Sub: _numeric(operator.sub),
    ast.Mult: _numeric(operator.mul),
    ast.Div: _numeric(operator.truediv),
    ast.FloorDiv: _numeric(operator.floordiv),
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _numeric(math.pow),
    ast.USub: _numeric(operator.neg),
    ast.UAdd: _numeric(operator.pos),
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {
    "numel": lambda shape: _number(math.prod(map(_number, shape))),
    "dim": lambda shape, axis: shape[axis],
    "rank": lambda shape: len(shape),
    "dtypeBytes": lambda dtype: _look_up(STORED_BYTES, str(dtype).strip().lower()),
    "ceilDiv": _numeric(lambda a, b: -(-a // b)),
    "ceil": _numeric(math.ceil),
    "floor": _numeric(math.floor),
    "pow": _numeric(math.pow),
    "min": _numeric(min),
    "max": _numeric(max),
}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Subscript, ast.Call),
    *(ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp),
)


def _readable(members: Mapping[str, Any]) -> Mapping[str, Any]:
    """The scalars and short flat lists. The sandbox would walk any other value at each mention."""

    def small(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return len(value) <= _MAX_LIST_ITEMS and all(isinstance(item, int | float) for item in value)
        return isinstance(value, int | float) or (isinstance(value, str) and len(value) <= _MAX_LIST_ITEMS)

    return MappingProxyType({key: value for key, value in members.items() if small(value)})


class _Shapes(dict[str, Shape]):
    """A case's shapes, under any name of their tensors."""

    def __init__(self, case: Case, tensor_names: TensorNames) -> None:
        super().__init__({name: tensor.shape for name, tensor in case.tensors.items()})
        self._tensor_names = tensor_names

    def __missing__(self, text: str) -> Shape:
        if (name := self._tensor_names.own(str(text))) not in self:
            raise KeyError(text)
        return self[name]


@lru_cache(maxsize=256)
def _parse(expression: str) -> ast.expr:
    if len(expression) > MAX_EXPRESSION_CHARS:
        raise MetricError(f"an expression may be at most {MAX_EXPRESSION_CHARS} characters long")
    # In Jinja a line break is only white space.
    return ast.parse(" ".join(expression.split()), mode="eval").body


def evaluate(expression: str, case: Case, variables: Mapping[str, Any], tensor_names: TensorNames) -> float:
    """The bytes or operations that `expression` counts, with `variables` as its `args`."""
    names = {
        "args": _readable(variables),
        "attrs": _readable(case.attrs),
        "shapes": MappingProxyType(_Shapes(case, tensor_names)),
        "true": True,
        "false": False,
    }
    return evaluate_names(expression, names)


def evaluate_names(expression: str, names: Mapping[str, Any]) -> float:
    """The value of `expression`, which may not be negative, over these names alone."""
    sandbox = SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS, names=names)
    sandbox.nodes = {node: sandbox.nodes[node] for node in _SYNTAX}
    sandbox.nodes[ast.Attribute] = lambda node: _look_up(sandbox.eval(expression, node.value), node.attr)
    try:
        amount = float(_number(sandbox.eval(expression, _parse(expression))))
    except SyntaxError as error:
        raise MetricError(f"{expression!r:.80} is not an expression: {error.msg}") from None
    except OverflowError:
        raise MetricError(f"a number is above {_MAX_MAGNITUDE:g}") from None
    except (RecursionError, MemoryError):  # Python's parser reports a full stack as MemoryError.
        raise MetricError("the expression is nested too deeply") from None
    except LookupError as error:
        raise MissingValue(f"the case gives no value for an index: {error}") from None
    except (InvalidExpression, ZeroDivisionError, TypeError, ValueError) as error:
        raise MetricError(str(error)) from None
    if amount < 0:
        raise MetricError(f"the amount is negative ({amount:g})")
    return amount
