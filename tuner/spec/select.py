"""Finding cases by name, op and preset. The query layer uses this, so it imports nothing heavy."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from tuner.errors import UsageError
from tuner.spec.case import Entry

_SUGGESTIONS = 5


def near_names(text: str, known: Iterable[str], count: int = 1) -> list[str]:
    """The known names that `text` may be a typo of, the nearest first."""
    by_folded = {name.casefold(): name for name in known}
    return [by_folded[name] for name in difflib.get_close_matches(text.casefold(), by_folded, count)]


def did_you_mean(text: str, known: Iterable[str]) -> str:
    """A suffix for a message, empty where no known name is near."""
    return "".join(f" (did you mean {name!r}?)" for name in near_names(text, known))


def spelled_as(text: str, known: Collection[str]) -> str | None:
    """The known name that `text` is, letter case aside."""
    if text in known:
        return text
    return next((name for name in sorted(known) if name.casefold() == text.casefold()), None)


def resolve_name(text: str, known: Collection[tuple[str, str]]) -> tuple[str, str]:
    """The (op, name) that `name` or `Op/name` stands for. Letter case counts only to break a tie."""
    text = text.strip()
    spellings = {(op, name): (name, f"{op}/{name}") for op, name in sorted(known)}
    folded = text.casefold()
    matches = [pair for pair, forms in spellings.items() if folded in map(str.casefold, forms)]
    matches = [pair for pair in matches if text in spellings[pair]] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = ", ".join(spellings[pair][1] for pair in matches)
        raise UsageError(f"case {text!r} is ambiguous; choose one of: {choices}")

    names = list(dict.fromkeys(label if "/" in text else name for name, label in spellings.values()))
    containing = [name for name in names if folded in name.casefold()]
    near = list(dict.fromkeys(containing + near_names(text, names, _SUGGESTIONS)))[:_SUGGESTIONS]
    hint = f"did you mean {', '.join(near)}?" if near else "`tuner cases` lists the cases"
    raise UsageError(f"unknown case {text!r}; {hint}")


def select(
    entries: Sequence[Entry], names: Sequence[str], *, op: str | None, preset: str | None
) -> list[Entry]:
    """The named entries among those that pass the filters, or all that pass if none is named."""
    passing = list(entries)
    if op is not None:
        op = _choose("op", op, {entry.op for entry in entries})
        passing = [entry for entry in passing if entry.op == op]
    if preset is not None:
        preset = _choose("preset", preset, {entry.preset for entry in passing if entry.preset})
        passing = [entry for entry in passing if entry.preset == preset]
    if not names:
        return passing

    by_name = {(entry.op, entry.name): entry for entry in passing}
    kept = {entry.name.casefold() for entry in passing}
    for entry in entries:
        if entry.name.casefold() not in kept and (entry.name in names or entry.label in names):
            reason = f"its op is not {op}" if op not in (None, entry.op) else f"its preset is not {preset}"
            raise UsageError(f"case {entry.label} is filtered out: {reason}")
    return [by_name[pair] for pair in dict.fromkeys(resolve_name(name, by_name) for name in names)]


def _choose(what: str, text: str, known: Collection[str]) -> str:
    found = spelled_as(text.strip(), known)
    if found is None:
        listed = ", ".join(sorted(known)) or "none"
        raise UsageError(f"no case has the {what} {text!r}{did_you_mean(text, known)}; known: {listed}")
    return found
