"""A range's conditions and sizes in words."""

from collections import defaultdict
from collections.abc import Sequence

from tuner.model.case import Case
from tuner.model.expr import Expr, Sizes, text
from tuner.model.ranges import Piece, sizes_text

_SPANS_SHOWN = 12


def tensor_text(case: Case, name: str) -> str:
    """With the names of its sizes, where it has any."""
    tensor = case.tensors[name]
    return tensor.dtype + case.range.shape_text(name) if case.range else str(tensor)


def _is_test(expr: Expr) -> bool:
    return isinstance(expr, list | tuple) and (
        expr[0] in ("<", "==") or (expr[0] in ("min", "max") and all(map(_is_test, expr[1:])))
    )


def _bound(test: Expr, holds: bool) -> tuple[str, str, int] | None:
    """Of a comparison with a number: what is compared, `from` or `to`, and the last value that passes."""
    match test:
        case ["==", inner, 0] if _is_test(inner):
            return _bound(inner, not holds)
        case ["<", int(number), size]:
            return (text(size), "from", number + 1) if holds else (text(size), "to", number)
        case ["<", size, int(number)]:
            return (text(size), "to", number - 1) if holds else (text(size), "from", number)
    return None


def _all_of(tests: Sequence[Expr], holds: bool) -> list[str]:
    """A size's two bounds make one phrase."""
    ends, others = defaultdict[str, dict[str, int]](dict), []
    for test in tests:
        if bound := _bound(test, holds):
            size, side, value = bound
            ends[size][side] = (max if side == "from" else min)(value, ends[size].get(side, value))
        else:
            others.append(_words(test, holds, within="and"))

    def phrase(size: str, low: int | None, high: int | None) -> str:
        if low is None or high is None:
            return f"{size} up to {high}" if low is None else f"{size} from {low}"
        return f"{size} = {low}" if low == high else f"{size} from {low} to {high}"

    return [*(phrase(size, one.get("from"), one.get("to")) for size, one in ends.items()), *others]


def _words(test: Expr, holds: bool = True, within: str = "") -> str:
    no = "" if holds else "not "
    match test:
        case ["==", inner, 0] if _is_test(inner):
            return _words(inner, not holds, within)
        case ["min" | "max" as name, *tests] if _is_test(test):
            word = "and" if (name == "min") == holds else "or"
            parts = _all_of(tests, holds) if word == "and" else [_words(one, holds, word) for one in tests]
            joined = f" {word} ".join(parts)
            return f"({joined})" if parts[1:] and within not in ("", word) else joined
        case ["==", ["%", size, int(divisor)], 0]:
            return f"{text(size)} {no}a multiple of {divisor}"
        case ["==", left, right]:
            return f"{text(left, 1)} {'=' if holds else 'other than'} {text(right, 1)}"
        case ["<", left, right] if not _bound(test, holds):
            return f"{text(left, 1)} {no}under {text(right, 1)}"
        case ["<", _, _]:
            return _all_of([test], holds)[0]
    return f"{text(test, 1)} {'other than' if holds else '='} 0"


def where_text(when: Expr) -> str:
    """Such as `T from 5 to 64 and T a multiple of 4`."""
    return ("every size" if when else "no size") if isinstance(when, int | float) else _words(when)


def wheres(pieces: Sequence[Piece]) -> list[str]:
    """For each piece, read from the top: the first that fits applies."""
    return [
        "otherwise"
        if number and number == len(pieces) - 1
        else "else " * bool(number) + where_text(p["when"])
        for number, p in enumerate(pieces)
    ]


def listed_sizes(sizes: Sequence[Sizes], most: int = _SPANS_SHOWN) -> str:
    """Such as `T=1..17, 31, 64`, or `(B, T)=(1, 1), (2, 8)`. The middle of a long list is left out."""
    if not any(sizes):
        return ""
    names = sorted(sizes[0])
    rows = sorted({tuple(one[name] for name in names) for one in sizes})
    if len(rows) == 1:
        return sizes_text(sizes[0])
    spans: list[list[tuple[int, ...]]] = []
    for row in rows:
        if spans and (*spans[-1][-1][:-1], spans[-1][-1][-1] + 1) == row:
            spans[-1].append(row)
        else:
            spans.append([row])
    form = "({})" if names[1:] else "{}"
    parts = [
        form.format(", ".join(map(str, span[0])) + f"..{span[-1][-1]}" * (len(span) > 1)) for span in spans
    ]
    if len(parts) > most:
        parts = [*parts[: most // 2], "...", *parts[-(most // 2) :]]
    return f"{form.format(', '.join(names))}={', '.join(parts)}"
