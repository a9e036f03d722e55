"""Expressions for the sizes that vary over a model's ranges.

Symbolic inference derives them. It assumes, for example, that a slice stays within its tensor, so each
must also agree with the sizes that were traced at the probes.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tuner.kernel.points import points_of
from tuner.model import expr
from tuner.model.expr import Expr, Sizes
from tuner.model.ranges import sizes_text
from tuner.model.size import NotConstant, Trace, least, most, node_of
from tuner.onnx import symbolic
from tuner.onnx.dims import Symbols, identifier
from tuner.onnx.known import FEW_ELEMENTS, Call, Inputs, Known, Stated, label, what_it_does

Column = tuple[int, ...]
"""A size at each probe."""
# KeyError is for the names that inference makes up for sizes that it does not know.
_UNREADABLE = ValueError, KeyError, SyntaxError, RecursionError, ArithmeticError, NotConstant


class Formulas:
    def __init__(self, symbols: Symbols, opsets: Mapping[str, int], stated: Stated) -> None:
        self.symbols, self._opsets, self._stated, probes = symbols, opsets, stated, symbols.probes
        self._largest = dict(probes[0])
        self.trace = Trace(symbols.ranges, self._largest)
        # The probes, and then every size of the ranges, or a large sample of them.
        self._points: dict[str, NDArray[np.int64]] = {
            name: np.concatenate([[probe[name] for probe in probes], points_of(symbols.ranges).columns[name]])
            for name in symbols.ranges
        }
        self._everywhere: dict[bytes, Expr] = {}
        self._simplest: dict[Expr, tuple[Expr, Column]] = {}
        self._by_column: dict[Column, Expr] = {}
        self._inferred: dict[object, Sequence[symbolic.Inferred]] = {}
        self.names: dict[Expr, str] = {}
        """The model's own, for the sizes that have one."""
        for name in (*symbols.ranges, *symbols.formulas, *symbols.written):
            if (formula := name if name in symbols.ranges else symbols.formula(name)) and symbols.ranges:
                with suppress(ZeroDivisionError):
                    simplest, column = self._simplified(node_of(self.trace.size(formula)))
                    self._by_column.setdefault(column, simplest)
                    if name.isidentifier():
                        self.names.setdefault(simplest, name)

    @property
    def probes(self) -> list[Sizes]:
        """With the sizes that have no expression. The largest come first."""
        return [
            {name: int(values[index]) for name, values in self._points.items()}
            for index in range(len(self.symbols.probes))
        ]

    def is_sampled(self, formula: Expr) -> bool:
        """Whether its values are known at the probes alone."""
        return not expr.names(formula) <= self.symbols.ranges.keys()

    def ends(self, formula: Expr) -> tuple[int, int]:
        values = self._values(formula)
        return int(values.min()), int(values.max())

    def joined(self, spread: Sequence[Known], told: symbolic.Inferred | None, source: str) -> Known:
        """A tensor over the ranges, from what it is at each probe and what inference says of it."""
        first, shapes = spread[0], [known.shape for known in spread if known.shape is not None]
        for probe, known in zip(self.symbols.probes, spread, strict=True):
            if known.shape is None:
                where = f"at {sizes_text(probe)}, " if probe and (shapes or known.impossible) else ""
                return replace(known, why_unknown=where + known.why_unknown)
        if all(known is first for known in spread):
            return first
        if len(set(map(len, shapes))) > 1:
            return Known.unknown(f"the rank after {source} changes within the range; import its parts apart")
        formulas = self._chosen(shapes, told.shape if told else None)
        whole = replace(first, formulas=formulas)
        values = [known.value for known in spread if known.value is not None]
        if len(values) < len(spread):
            return replace(whole, value=None)
        if formulas is None and values[0].dtype.kind in "iub" and values[0].size <= FEW_ELEMENTS:
            rows = [list(map(int, value.flat)) for value in values]
            elements = self._chosen(rows, told.elements if told else None)
            return replace(whole, elements=elements, value_varies=elements is not None)
        return replace(whole, value_varies=not all(np.array_equal(values[0], value) for value in values))

    def outputs(
        self, node: onnx.NodeProto, inputs: Inputs, spreads: Sequence[Sequence[Known]]
    ) -> list[Known]:
        told = None
        if any(known.formulas or known.elements for known in inputs if known):
            key = what_it_does(node), tuple(one and (one.key, one.formulas, one.elements) for one in inputs)
            if key not in self._inferred:
                self._inferred[key] = self._infer(node, inputs)
            told = self._inferred[key]
        return [
            self.joined(one, told[index] if told else None, label(node)) for index, one in enumerate(spreads)
        ]

    def _infer(self, node: onnx.NodeProto, inputs: Inputs) -> Sequence[symbolic.Inferred]:
        with suppress(ValueError):
            if inferred := symbolic.infer(node, inputs, self._opsets):
                return inferred
        return [
            symbolic.Inferred(shape=tuple(expr.text(node_of(size)) for size in one.shape) if one else None)
            for one in self._stated(Call(node, inputs), self.trace)
        ]

    def _chosen(
        self, rows: Sequence[Sequence[int]], told: Sequence[int | str] | None
    ) -> tuple[Expr, ...] | None:
        """None if all are numbers. `rows` are by probe."""
        columns = list(zip(*rows, strict=True))
        texts = told if told is not None and len(told) == len(columns) else [0] * len(columns)
        formulas = tuple(map(self._formula, columns, texts))
        return None if all(isinstance(formula, int) for formula in formulas) else formulas

    def _formula(self, column: Column, told: int | str) -> Expr:
        if isinstance(told, str):
            if told not in self._simplest:
                with suppress(*_UNREADABLE):
                    self._simplest[told] = self._simplified(self._read(told))
            formula, traced = self._simplest.get(told, (0, ()))
            if traced == column:
                self._by_column.setdefault(column, formula)
                return formula
        if len(set(column)) == 1:
            return column[0]
        if column not in self._by_column:
            self._by_column[column] = self._clamped(column, told) or self._invented(column)
        return self._by_column[column]

    def _clamped(self, column: Column, told: int | str) -> "Expr | None":
        """Inference gives a slice its full length, where the tensor may end first."""
        for other, formula in self._by_column.items() if isinstance(told, int) else ():
            if column == tuple(min(size, int(told)) for size in other):
                return self._simplified(node_of(least(self.trace.size(formula), int(told))))[0]
        return None

    def _invented(self, column: Column) -> str:
        """A size of its own, which is known at the probes alone."""
        name = identifier("size", self._points)
        self._points[name] = np.resize(column, len(next(iter(self._points.values()))))
        self.trace.bounds[name], self._largest[name] = (min(column), max(column)), column[0]
        return name

    def _values(self, formula: Expr) -> NDArray[np.int64]:
        values = np.atleast_1d(expr.evaluate(formula, self._points))
        return values[: len(self.symbols.probes)] if self.is_sampled(formula) else values

    def _simplified(self, formula: Expr) -> tuple[Expr, Column]:
        """The first expression that was equal to it throughout, as `T` may be to `min(T, 512)`."""
        values, count = self._values(formula), len(self.symbols.probes)
        if values.min() == values.max():
            return int(values[0]), (int(values[0]),) * count
        return self._everywhere.setdefault(values.tobytes(), formula), tuple(values[:count].tolist())

    def _read(self, text: str) -> Expr:
        return node_of(_whole(self._fraction(ast.parse(text, mode="eval").body)))

    def _fraction(self, node: ast.expr) -> tuple[Any, Any]:
        """SymPy writes `(H - 1) // 2` as `floor(H/2 - 1/2)`, so terms have a denominator."""
        match node:
            case ast.Constant(value=int(number)):
                return number, 1
            case ast.Name(id=name):
                return self.trace.size(name), 1
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                above, below = self._fraction(operand)
                return -above, below
            case ast.BinOp(left=left, op=op, right=right):
                return _combined(op, self._fraction(left), self._fraction(right))
            case ast.Call(func=ast.Name(id=name), args=[_, *_] as arguments):
                return _applied(name.lower(), list(map(self._fraction, arguments))), 1
        raise ValueError("not arithmetic")


def _whole(fraction: tuple[Any, Any]) -> Any:
    """The probes show whether rounding it down was right."""
    return fraction[0] // fraction[1]


def _combined(op: ast.operator, left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    (a, b), (c, d) = left, right
    match op:
        case ast.Add():
            return a * d + c * b, b * d
        case ast.Sub():
            return a * d - c * b, b * d
        case ast.Mult():
            return a * c, b * d
        case ast.Div():
            return a * d, b * c
        case ast.FloorDiv():
            return a * d // (b * c), 1
        case ast.Mod():
            return _whole(left) % _whole(right), 1
        case ast.Pow() if isinstance(power := _whole(right), int) and 0 <= power <= FEW_ELEMENTS:
            return a**power, b**power
    raise ValueError("not arithmetic on sizes")


def _applied(function: str, arguments: Sequence[tuple[Any, Any]]) -> Any:
    whole = list(map(_whole, arguments))
    match function:
        case "floor":
            return whole[0]
        case "ceiling":
            return math.ceil(arguments[0][0] / arguments[0][1])
        case "mod":
            return whole[0] % whole[-1]
        case "min" | "max":
            return (least if function == "min" else most)(*whole)
    raise ValueError(f"{function} is no function of sizes")
