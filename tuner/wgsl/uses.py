"""Which module-scope names a declaration refers to."""

import re
from collections.abc import Collection, Iterator, Set
from functools import lru_cache

from lark import Token

from tuner.wgsl.syntax import (
    WORD,
    Item,
    Node,
    WgslSyntaxError,
    kind_of,
    parse,
    parse_declaration,
    part,
    words_in,
)

# A local, or a member that is set off from its dot.
_LOCAL = re.compile(r"(?:\b(?:let|const|var\b(?:\s*<[^>]*>)?)|\.\s)\s*\b(\w+)")
# These declare the first name that they hold, or only name an attribute.
_NAMING = ("variable", "function", "structure", "alias", "field", "attribute")


def names_used(item: Item, among: Set[str]) -> set[str]:
    """A parameter or a local may have the name of a global, and then hides it."""
    in_head, parameters = _of_head(item.head.strip())
    in_body = (item.words & among) - parameters
    # Parsing a body is slow, and only needed where something may be hidden.
    if in_body and not in_body.isdisjoint(_LOCAL.findall(item.body)):
        in_body &= _of_body(item.body)
    return set(in_body | (in_head & among))


def places_of(item: Item, among: Collection[str], *, in_body: bool = False) -> list[tuple[int, str]]:
    """Where it refers to one of these names: in its head without the margins, or else in its body."""
    if not in_body:
        found = _free(item.declaration.tree, set()) if words_in(item.head).intersection(among) else ()
    elif not (among := item.words.intersection(among) - _of_head(item.head.strip())[1]):
        return []
    elif among.isdisjoint(_LOCAL.findall(item.body)):
        return [(word.start(), word[0]) for word in WORD.finditer(item.body) if word[0] in among]
    else:
        found = _free(parse(item.body, "block"), set())
    return [(name.start_pos or 0, name.value) for name in found if name.value in among]


@lru_cache(maxsize=4096)
def _of_head(head: str) -> tuple[frozenset[str], frozenset[str]]:
    """The names that it refers to, and those of its parameters."""
    declaration = parse_declaration(head)
    return frozenset(map(str, _free(declaration.tree, set()))), frozenset(
        one.name for one in declaration.fields
    )


@lru_cache(maxsize=256)
def _of_body(body: str) -> frozenset[str]:
    try:
        return frozenset(map(str, _free(parse(body, "block"), set())))
    except (WgslSyntaxError, RecursionError):
        return words_in(body)


def _free(node: Node, hidden: set[str]) -> Iterator[Token]:
    """A variable's name goes into `hidden`, for the rest of its block."""
    kind = kind_of(node)
    if type(node) is Token:
        if kind == "NAME" and node.value not in hidden:
            yield node
        return
    own = node.children[2] if kind == "member" else part(node, "NAME") if kind in _NAMING else None
    inner = set(hidden) if kind in ("block", "for_loop") else hidden
    for child in node.children:
        if child is not own:
            yield from _free(child, inner)
    if kind == "variable":
        hidden.add(str(own))
