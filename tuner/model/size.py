"""Sizes that stand for a whole range, so that a kernel's ordinary arithmetic builds expressions.

A `Size` is a polynomial in named sizes and in quotients, remainders and the like. In that form equal sizes
look the same, and `B*T*384 % 4` is plainly 0. What is the same throughout the range comes out as an int.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NoReturn

from tuner.model.expr import OPERATORS, Expr, Sizes, as_json, evaluate, is_whole, text

Bounds = tuple[int, int]
Terms = Mapping[tuple[Any, ...], int]
"""By its factors, each term's coefficient."""
# How a size stands in a shader's text, until `make_pass` puts a uniform there.
OPEN, CLOSE = "⟦", "⟧"
# It follows OPEN if the size may be negative.
SIGNED = "±"
# How a size begins once it has been made one word of WGSL.
SEALED = "tuner_size_"


class NotConstant(Exception):
    """A range's size was used where one number is needed. As a TypeError, Jinja's `int` would make it 0."""


class Trace:
    """One run of a kernel's code for a range. Where the range leaves a branch open, `sizes` decide it."""

    def __init__(self, dims: Mapping[str, Bounds], sizes: Sizes) -> None:
        self.sizes = sizes
        self.bounds: dict[Any, Bounds] = dict(dims)
        """Of each factor."""
        self.guards: dict[Any, bool] = {}
        """Each open branch's condition, and how it went."""
        self.declined: dict[Any, bool] = {}
        """Likewise for each `assume` that failed, which the template does not depend on."""
        self.moduli: dict[tuple[Any, int], None] = {}

    def size(self, expr: Expr) -> Any:
        if isinstance(expr, list | tuple):
            first, *rest = map(self.size, expr[1:])
            for operand in rest:
                first = _ON_SIZES[expr[0]](first, operand)
            return first
        return self.factor(expr, self.bounds[expr]) if isinstance(expr, str) else expr

    def factor(self, node: Any, ends: Bounds) -> Any:
        self.bounds[node] = ends
        return self.sum({(node,): 1})

    def sum(self, terms: Terms) -> Any:
        kept = {factors: terms[factors] for factors in sorted(terms, key=repr) if terms[factors]}
        low = high = 0
        for factors, coefficient in kept.items():
            ends = coefficient, coefficient
            for factor in factors:
                ends = _corners(int.__mul__, ends, self.bounds[factor])
            low, high = low + ends[0], high + ends[1]
        return low if low == high else Size(self, kept, (low, high))

    def conditions(self, *, declined: bool = False) -> list[Expr]:
        """Where the template holds or, with `declined`, where the code would go this very way."""
        taken = self.guards | self.declined if declined else self.guards
        return [as_json(node if held else ("==", node, 0)) for node, held in taken.items()]


class Formula:
    """A number that follows from named sizes. This much of it takes part in arithmetic with fractions."""

    def __init__(self, node: Expr) -> None:
        self.node = node

    @property
    def is_whole(self) -> bool:
        return is_whole(self.node)

    def __repr__(self) -> str:
        return text(self.node)

    def __str__(self) -> str:
        return f"{OPEN}{self!r}{CLOSE}"

    def __format__(self, spec: str) -> str:
        return str(self)

    def __deepcopy__(self, memo: object) -> "Formula":
        # A copy of its trace would keep the guards to itself.
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise NotConstant(f"{self!r} varies over the range, and one number is needed here")

    __index__ = __int__ = __float__ = __round__ = bit_length = bit_count = _refuse
    __or__ = __ror__ = __xor__ = __rxor__ = __rpow__ = __rlshift__ = __rrshift__ = _refuse
    # NumPy's functions look for these.
    sqrt = log = log2 = exp = rint = _refuse

    def _refuse_fraction(self, other: Any) -> Any:
        raise NotConstant(f"{self!r} is a fraction that varies over the range; divide with //")

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __pow__ = _refuse_fraction
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse_fraction

    def __bool__(self) -> bool:
        self._refuse()

    def __add__(self, other: Any) -> Any:
        return _real("+", self, other)

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __mul__(self, other: Any) -> Any:
        return _real("*", self, other)

    def __rmul__(self, other: Any) -> Any:
        return self * other

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return _Ratio(self, other) if _is_whole(self) and _is_whole(other) else _real("/", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _Ratio(other, self) if _is_whole(self) and _is_whole(other) else _real("/", other, self)


class _Ratio(Formula):
    def __init__(self, above: Any, below: Any) -> None:
        super().__init__(("/", node_of(above), node_of(below)))
        self._above, self._below = above, below

    def __floor__(self) -> Any:
        return self._above // self._below

    def __ceil__(self) -> Any:
        return -(-self._above // self._below)


class Size(Formula):
    """A whole number. A comparison gives a Size of 0 or 1, and only taking its truth adds a guard."""

    def __init__(self, trace: Trace, terms: Terms, ends: Bounds) -> None:
        super().__init__(_node(terms))
        self.trace, self.terms, self.ends = trace, terms, ends

    def __hash__(self) -> int:
        # What a kernel has cached in one trace must not serve another, which would then lack its guards.
        return hash((self.trace, self.node))

    def __str__(self) -> str:
        return f"{OPEN}{SIGNED * (self.ends[0] < 0)}{self!r}{CLOSE}"

    def __bool__(self) -> bool:
        return self.decided(otherwise=self.trace.guards)

    def decided(self, otherwise: dict[Any, bool]) -> bool:
        """Its truth at the trace's sizes. That becomes a guard or, if it is false, goes into `otherwise`."""
        if always(self):
            return True
        node: Any = self.node if self.ends == (0, 1) else ("==", ("==", self.node, 0), 0)
        held = bool(evaluate(node, self.trace.sizes))
        negated = isinstance(node, tuple) and node[0] == "==" and node[2] == 0 and _is_test(node[1])
        (self.trace.guards if held else otherwise)[node[1] if negated else node] = held != negated
        return held

    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return super().__add__(other)
        terms = dict(self.terms)
        for factors, coefficient in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return self.trace.sum(terms)

    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return super().__mul__(other)
        terms: dict[tuple[Any, ...], int] = {}
        for ours, a in self.terms.items():
            for theirs, b in _terms(other).items():
                factors = tuple(sorted(ours + theirs, key=repr))
                terms[factors] = terms.get(factors, 0) + a * b
        return self.trace.sum(terms)

    def __pow__(self, power: Any) -> Any:
        return math.prod([self] * power) if isinstance(power, int) and power >= 0 else self._refuse()

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __and__(self, mask: Any) -> Any:
        """For the masks that stand for a remainder, and for rounding down."""
        if isinstance(mask, Integral) and (mask := int(mask)) >= 0 and not mask & (mask + 1):
            return self % (mask + 1)
        return self - (self & ~mask) if isinstance(mask, int) and mask < 0 else self._refuse()

    __rand__ = __and__

    def __abs__(self) -> Any:
        return most(self, -self)  # type: ignore[arg-type]

    def __floor__(self) -> "Size":
        return self

    __ceil__ = __pos__ = __floor__

    def __floordiv__(self, other: Any) -> Any:
        return _divided(self.trace, self, other)[0]

    def __rfloordiv__(self, other: Any) -> Any:
        return _divided(self.trace, other, self)[0]

    def __mod__(self, other: Any) -> Any:
        return _divided(self.trace, self, other)[1]

    def __rmod__(self, other: Any) -> Any:
        return _divided(self.trace, other, self)[1]

    def __divmod__(self, other: Any) -> Any:
        return _divided(self.trace, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _divided(self.trace, other, self)

    def __lt__(self, other: Any) -> Any:
        return _less(self.trace, self, math.ceil(self._finite(other)))

    def __gt__(self, other: Any) -> Any:
        return _less(self.trace, math.floor(self._finite(other)), self)

    def __le__(self, other: Any) -> Any:
        return _less(self.trace, self, math.floor(self._finite(other)) + 1)

    def __ge__(self, other: Any) -> Any:
        return _less(self.trace, math.ceil(self._finite(other)) - 1, self)

    def _finite(self, other: Any) -> Any:
        """An infinity compares as any number beyond the range does."""
        if isinstance(other, float) and math.isinf(other):
            return self.ends[1] + 1 if other > 0 else self.ends[0] - 1
        return other

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Formula) and not isinstance(other, Size):
            return other._refuse_fraction(self)
        if isinstance(other, Real) and not other % 1:
            other = math.floor(float(other)) if not _is_whole(other) else other
        if not _is_whole(other) or (isinstance(other, Size) and other.trace is not self.trace):
            return False
        if not isinstance(difference := self - other, Size):
            return difference == 0
        steps = math.gcd(*(number for factors, number in difference.terms.items() if factors))
        if always(difference) or difference.terms.get((), 0) % steps:
            return False
        return _test(self.trace, ("==", self.node, node_of(other)))

    def __ne__(self, other: Any) -> Any:
        equal = self == other
        return equal == 0 if isinstance(equal, Size) else not equal


class _Test(Size):
    """What a comparison gives. In a shader it is a `bool`, as it is for a plain case."""

    def __str__(self) -> str:
        return f"({super().__str__()}u != 0u)"


def bounds(size: int) -> Bounds:
    """The least and the most that a size can be, or looser bounds."""
    return size.ends if isinstance(size, Size) else (size, size)


def largest(size: int) -> int:
    """The upper one of `bounds`."""
    return bounds(size)[1]


def always(condition: object) -> bool:
    """Whether it is known to hold, or not to be 0, at every size of the range. It adds no guard."""
    return condition.ends[0] > 0 or condition.ends[1] < 0 if isinstance(condition, Size) else bool(condition)


def maybe(condition: object) -> bool:
    """False only if it is known to fail, or to be 0, at every size of the range. It adds no guard."""
    return isinstance(condition, Size) or bool(condition)


def assume(condition: object) -> bool:
    """For a fast path: True adds a guard, but False adds none, so the other path must suit every size."""
    return condition.decided(condition.trace.declined) if isinstance(condition, Size) else bool(condition)


def least(first: int, *others: int) -> int:
    """As `min`, but it adds no guard."""
    for other in others:
        first = _extreme("min", first, other)
    return first


def most(first: int, *others: int) -> int:
    """As `max`, but it adds no guard."""
    for other in others:
        first = _extreme("max", first, other)
    return first


def node_of(number: Any) -> Expr:
    """The expression of a Formula, or a number itself."""
    if isinstance(number, Formula):
        return number.node
    return int(number) if isinstance(number, Integral) else float(number)


def _is_whole(number: object) -> bool:
    return isinstance(number, int | Size | Integral)


def _test(trace: Trace, node: Any) -> Size:
    return _Test(trace, trace.factor(node, (0, 1)).terms, (0, 1))


def _is_test(node: Any) -> bool:
    return isinstance(node, tuple) and node[0] in ("<", "==")


def _terms(number: Any) -> Terms:
    return number.terms if isinstance(number, Size) else {(): int(number)}


def _real(name: str, a: Any, b: Any) -> Any:
    if not isinstance(a, Real | Formula) or not isinstance(b, Real | Formula):
        return NotImplemented
    return Formula((name, node_of(a), node_of(b)))


def _corners(apply: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    values = [apply(x, y) for x in a for y in b]
    return min(values), max(values)


def _node(terms: Terms) -> Expr:
    def joined(name: str, parts: list[Any], neutral: int) -> Any:
        return (name, *parts) if parts[1:] else parts[0] if parts else neutral

    def side(sign: int) -> Any:
        own = [(factors, sign * number) for factors, number in terms.items() if sign * number > 0]
        own.sort(key=lambda term: not term[0])
        return joined("+", [joined("*", [*factors, *[n] * (n > 1)], 1) for factors, n in own], 0)

    added, taken = side(1), side(-1)
    return ("-", added, taken) if taken else added


def _less(trace: Trace, a: Any, b: Any) -> Any:
    low, high = bounds(b - a)
    return low > 0 if low > 0 or high <= 0 else _test(trace, ("<", node_of(a), node_of(b)))


def _extreme(name: str, a: Any, b: Any) -> Any:
    low, high = bounds(b - a)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (name == "min") else b
    trace = (a if isinstance(a, Size) else b).trace
    return trace.factor((name, node_of(a), node_of(b)), _corners(OPERATORS[name], bounds(a), bounds(b)))


def _divided(trace: Trace, a: Any, b: Any) -> tuple[Any, Any]:
    """The quotient and the remainder."""
    if not _is_whole(a) or not _is_whole(b):
        raise NotConstant(f"{a!r} and {b!r} must both be whole numbers for // and % on a range")
    if not isinstance(b, Size) and b < 0:
        # As in `-(n // -d)`, which rounds up.
        quotient, remainder = _divided(trace, -a, -b)
        return quotient, -remainder
    if not b > 0:
        raise ZeroDivisionError(f"a size of a range can only be divided by a positive number, not {b!r}")
    if not isinstance(b, Size):
        return _divided_by_number(trace, a, int(b))
    if always(a == b):
        return 1, 0
    if (exact := _exact_quotient(_terms(a), b.terms)) is not None:
        return trace.sum(exact), 0
    divisors = max(1, b.ends[0]), b.ends[1]
    return (
        trace.factor(("//", node_of(a), b.node), _corners(int.__floordiv__, bounds(a), divisors)),
        trace.factor(("%", node_of(a), b.node), (0, b.ends[1] - 1)),
    )


def _exact_quotient(terms: Terms, divisor: Terms) -> Terms | None:
    """By a divisor of one term."""
    (taken, number), *others = divisor.items()
    quotient = {}
    for factors, coefficient in terms.items():
        left = list(factors)
        if others or coefficient % number or any(left.count(one) < taken.count(one) for one in taken):
            return None if coefficient else {}
        for factor in taken:
            left.remove(factor)
        quotient[tuple(left)] = coefficient // number
    return quotient


def _divided_by_number(trace: Trace, a: Size, divisor: int) -> tuple[Any, Any]:
    whole = trace.sum(
        {factors: n // divisor for factors, n in a.terms.items() if factors and not n % divisor}
    )
    rest = {factors: n for factors, n in a.terms.items() if factors and n % divisor}
    common = math.gcd(divisor, *rest.values())
    (carried, left), period = divmod(a.terms.get((), 0), common), divisor // common
    varying = trace.sum({factors: n // common for factors, n in rest.items()})
    if not isinstance(varying, Size):
        return whole + (varying + carried) // period, (varying + carried) % period * common + left
    if all(n < 0 for n in rest.values()):
        # As in `-(-n // d)`, which rounds up.
        quotient, remainder = _divided_by_number(trace, -varying - carried + period - 1, period)
        return whole - quotient, (period - 1 - remainder) * common + left
    trace.moduli[varying.node, period] = None
    inner = varying + carried
    low, high = (end // period for end in inner.ends)
    quotient = trace.factor(("//", inner.node, period), (low, high))
    remainder = (
        inner - low * period if low == high else trace.factor(("%", inner.node, period), (0, period - 1))
    )
    return whole + quotient, remainder * common + left


_ON_SIZES: Mapping[str, Callable[[Any, Any], Any]] = {
    **OPERATORS,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": least,
    "max": most,
}
