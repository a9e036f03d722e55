"""WGSL as Lark trees that keep every token. The rules are in `grammar.lark`.

A study reads thousands of shaders that share most of their text. So each declaration is parsed apart and
remembered, and a function's body only when it is asked for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput
from lark.lexer import Lexer

from tuner.wgsl.tokens import tokens

Node = Any
"""A `Tree` or a `Token`."""
_BRACE = re.compile(r"[{}]")
_END = re.compile(r"[{;]")
WORD = re.compile(r"(?<![\w.@])\w+")
_STRUCT = re.compile(r"\s*struct\b")


class WgslError(ValueError):
    """The shader cannot be read."""


class WgslSyntaxError(WgslError):
    """A compiler has a better message for this."""


class _Lexer(Lexer):
    def __init__(self, settings: object) -> None:
        pass

    def lex(self, code: str) -> Iterator[Token]:  # type: ignore[override]
        return iter(tokens(code))


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text("utf-8")
    # A rule's name is a Token unless it is converted, and those compare slowly.
    return Lark(
        grammar,
        parser="lalr",
        lexer=_Lexer,
        start=["declaration", "block"],
        tree_class=lambda rule, children: Tree(str(rule), children),
    )


def parse(code: str, rule: str) -> Tree[Token]:
    try:
        return _parser().parse(code, rule)
    except UnexpectedInput as error:
        near = code[code.rfind("\n", 0, error.pos_in_stream) + 1 :].partition("\n")[0].strip()
        raise WgslSyntaxError(f"cannot read `{near[:200]}` in the shader") from None


def part(node: Node, rule: str) -> Node:
    """The child that this rule or token type made, or None."""
    return next((child for child in node.children if kind_of(child) == rule), None)


def kind_of(node: Node) -> str:
    return node.type if type(node) is Token else node.data


def listed(node: Node) -> list[Node]:
    """The expressions of `arguments` or of a `template`, which may be None."""
    return node.children[1:-1:2] if node else []


def text(node: Node) -> str:
    return str(node) if type(node) is Token else " ".join(map(text, node.children))


def attributes_of(node: Node) -> dict[str, list[Node]]:
    """Each attribute's arguments, by its name."""
    found = part(node, "attributes")
    return {str(one.children[1]): listed(part(one, "arguments")) for one in found.children} if found else {}


@dataclass(frozen=True)
class Declaration:
    """A declaration without a function's body. Local ones and parameters have this form too."""

    tree: Tree[Token]
    keyword: str
    """Such as `var`, `const`, `fn` or `struct`; empty for a parameter or a member."""
    name: str
    attributes: dict[str, list[Node]]
    template: list[str]
    """A variable's address space and access."""
    annotation: Node
    """The stated type, or a function's result. Like `initializer`, it may be None."""
    initializer: Node

    @classmethod
    def of(cls, tree: Node) -> "Declaration":
        first = next(child for child in tree.children if type(child) is Token)
        annotation, initializer = part(tree, "annotation") or part(tree, "result"), part(tree, "initializer")
        return cls(
            tree,
            "" if first.type == "NAME" else str(first),
            "" if tree.data in ("directive", "assertion") else str(part(tree, "NAME")),
            attributes_of(tree),
            list(map(text, listed(part(tree, "template")))),
            annotation and annotation.children[-1],
            initializer and initializer.children[-1],
        )

    @property
    def fields(self) -> list["Declaration"]:
        """A function's parameters, or a struct's members."""
        return [Declaration.of(child) for child in self.tree.children if kind_of(child) == "field"]


@dataclass(frozen=True)
class Item:
    """A module-scope declaration in its place."""

    declaration: Declaration
    head: str
    body: str
    """A function's, with its braces. Empty for all else."""
    body_line: int

    def line_of(self, token: Token) -> int:
        """Of a token of the body."""
        return self.body_line + self.body.count("\n", 0, token.start_pos)

    @property
    def words(self) -> frozenset[str]:
        """Those of the body."""
        return words_in(self.body)


@lru_cache(maxsize=4096)
def words_in(code: str) -> frozenset[str]:
    """Without the names of members, where they are picked, and of attributes."""
    return frozenset(WORD.findall(code))


@lru_cache(maxsize=4096)
def parse_declaration(code: str) -> Declaration:
    return Declaration.of(parse(code, "declaration"))


def items(code: str) -> Iterator[Item]:
    """Of text without comments."""
    start, line = 0, 1
    while mark := _END.search(code, start):
        end, depth = mark.end(), int(mark[0] == "{")
        for brace in _BRACE.finditer(code, end) if depth else ():
            depth, end = depth + (1 if brace[0] == "{" else -1), brace.end()
            if not depth:
                break
        if depth:
            raise WgslSyntaxError("a brace of the shader is never closed")
        split = end if _STRUCT.match(code, start) else mark.start()
        head, body = code[start:split], code[split:end].removeprefix(";")
        if head.strip():
            yield Item(parse_declaration(head.strip()), head, body, line + head.count("\n"))
        start, line = end, line + code.count("\n", start, end)
