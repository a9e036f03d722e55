"""Which part of a folder's text bears on one of its ops.

All of it does, but for what provably belongs to other ops: their entries in the lists that make `KERNELS`,
and the definitions, templates and macros that only those entries lead to.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tuner.kernel import syntax
from tuner.kernel.fingerprint import SHARED_TEMPLATE
from tuner.model.ids import content_id

_TAG = r"\{%[-+]?\s*"
# A macro that holds no other, with the comment above it.
_MACRO = re.compile(
    rf"^\s*(?:\{{#(?:(?!#\}}).)*#\}}\s*)?({_TAG}macro\s+(\w+)(?:(?!{_TAG}macro\b).)*?{_TAG}endmacro\b[^}}]*\}})\s*",
    re.MULTILINE | re.DOTALL,
)


class Piece(NamedTuple):
    """A top-level statement, a macro, or a template without its macros."""

    file: str
    name: str | None
    words: set[str]
    fingerprint: str


class Part(NamedTuple):
    python: str
    shaders: str
    tunables: list[syntax.Tunables]


def _reached(pieces: Sequence[Piece], words: Iterable[str]) -> set[str]:
    """These words, and those of every piece that they lead to."""
    found, count = set(words), -1
    while len(found) > count:
        count = len(found)
        found.update(*(piece.words for piece in pieces if piece.name in found))
    return found


def _kept(pieces: Sequence[Piece], ours: set[str], theirs: set[str]) -> tuple[list[Piece], set[str]]:
    """The pieces that are not theirs alone, and the words that are theirs."""
    theirs = _reached(pieces, theirs)
    ours = _reached(pieces, ours.union(*(piece.words for piece in pieces if piece.name not in theirs)))
    return [piece for piece in pieces if piece.name not in theirs or piece.name in ours], theirs


def _id(pieces: Sequence[Piece]) -> str:
    return content_id([[piece.file, piece.fingerprint] for piece in pieces])


class Family:
    """`contents` are Python files and templates, by name."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = dict(sorted(contents.items()))
        self._nodes = {
            statement: (name, list(syntax.walk(statement)))
            for name, code in self._contents.items()
            if name.endswith(".py")
            for statement in syntax.statements(code)
        }
        self._all = [node for _, nodes in self._nodes.values() for node in nodes]
        self._tunables = syntax.tunables_in(self._all)
        # `x.transpose` can only mean a function of the folder's if one of its modules is imported whole.
        self._dotted = syntax.binds_a_module(self._all, self._contents)
        self._pieces = {statement: self._piece(statement, ()) for statement in self._nodes}

    def _piece(self, statement: ast.stmt, without: Collection[ast.AST]) -> Piece:
        file, nodes = self._nodes[statement]
        text = (
            "" if statement in self._tunables else syntax.fingerprint(statement, {*without, *self._tunables})
        )
        words = syntax.words(syntax.walk(statement, without) if without else nodes, attributes=self._dotted)
        return Piece(file, syntax.defined(statement), words, text)

    @cached_property
    def _entangled(self) -> bool:
        return syntax.is_entangled(list(self._nodes), self._all)

    @cached_property
    def may_cache(self) -> bool:
        """Whether what one op reads may serve another, which then never opens the file."""
        return self._entangled or any("cache" in (syntax.name_read(node) or "").lower() for node in self._all)

    def part(self, op: str, used: Iterable[str] = ()) -> Part:
        """`used` names templates and macros that the op was seen to use, whoever they seem to belong to."""
        others = self._others(op)
        dropped = {entry for entries in others.values() for entry in entries}
        pieces = {**self._pieces, **{table: self._piece(table, dropped) for table in others}}
        labels = {str(self._label(entry)) for entry in dropped}
        theirs = syntax.words(node for entry in dropped for node in syntax.walk(entry))
        python, theirs = _kept(list(pieces.values()), set(), theirs)
        tunables = [
            self._tunables[node]
            for statement, piece in pieces.items()
            if piece in python
            for node in (
                syntax.walk(statement, dropped) if statement in others else self._nodes[statement][1]
            )
            if node in self._tunables
        ]

        def files_of(ops: Collection[str]) -> set[str]:
            names = {name.casefold() for name in ops}
            return {file for file in self._contents if file.partition(".")[0].casefold() in names}

        ours = {op, *files_of([op]), *used}.union(*(piece.words for piece in python))
        shaders, _ = _kept(self._templates, ours, {SHARED_TEMPLATE, *theirs, *labels, *files_of(labels)})
        return Part(_id(python), _id(shaders), tunables)

    @cached_property
    def _templates(self) -> list[Piece]:
        def piece(file: str, name: str, text: str) -> Piece:
            words = {*re.findall(r"\w+", text), *re.findall(r"[\w./-]+", text)}
            return Piece(file, name, words, content_id(text))

        texts = {
            name: "\n".join(data.decode("utf-8-sig", "replace").splitlines())
            for name, data in self._contents.items()
            if not name.endswith(".py")
        }
        # The filter `attr` would look a macro up unseen.
        whole = any(re.search(r"\|\s*attr\b", text) for text in texts.values())
        pieces = []
        for file, text in texts.items():
            if not whole and file != SHARED_TEMPLATE:
                pieces += [piece(file, name, macro) for macro, name in _MACRO.findall(text)]
                text = _MACRO.sub("", text)
            pieces.append(piece(file, file, text))
        return pieces

    def _others(self, op: str) -> dict[ast.stmt, list[ast.expr]]:
        """By list: the entries of other ops that can have no effect on this one."""
        entries = [entry for table in self._tables.values() for entry in table]
        if len(entries) < 2 or op not in map(self._label, entries) or self._entangled:
            return {}
        ours = {op, *syntax.containers(list(self._nodes))}

        def apart(entry: ast.expr) -> bool:
            nodes = list(syntax.walk(entry))
            binds = any(isinstance(node, ast.NamedExpr) for node in nodes)
            named = syntax.words(syntax.walk(entry, self._tunables))
            return self._label(entry) not in (None, op) and not binds and not ours & named

        return {table: list(filter(apart, entries)) for table, entries in self._tables.items()}

    def _definition(self, name: str | None) -> ast.stmt | None:
        found = [
            statement
            for statement, piece in self._pieces.items()
            if piece.name == name and not isinstance(statement, ast.ImportFrom)
        ]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _tables(self) -> dict[ast.stmt, list[ast.expr]]:
        """`KERNELS`, and the lists whose only use is to give it one kernel for each entry."""
        reads = [syntax.name_read(node) for node in self._all]

        def tables(name: str, uses: int) -> Iterator[tuple[ast.stmt, list[ast.expr]]]:
            statement = self._definition(name)
            if statement and reads.count(name) == uses and (found := syntax.assignment(statement)):
                if isinstance(found[1], ast.List | ast.Tuple):
                    yield statement, found[1].elts
                for source in _sources(found[1]):
                    yield from tables(source, 1)

        return dict(tables("KERNELS", 0))

    def _label(self, node: ast.AST | None, depth: int = 0) -> str | None:
        """An entry's op, as in `Op("Exp", ...)`, `OnePass(op="Exp")` or `Softmax(SOFTMAX)`."""
        match node:
            case _ if depth > 4:
                return None
            case ast.Constant(value=str(text)):
                return text if depth else None
            case ast.Name(id=name):
                return self._label(self._definition(name), depth + 1)
            case ast.Assign(value=value) | ast.AnnAssign(value=value):
                return self._label(value, depth)
            case ast.ClassDef(body=body):
                values = dict(filter(None, map(syntax.assignment, body)))
                return self._label(values.get("op"), depth + 1)
            case ast.Call(func=callee, args=arguments, keywords=keywords):
                named = [keyword.value for keyword in keywords if keyword.arg in ("op", "name")]
                return self._label([*named, *arguments, callee][0], depth + 1)
        return None


def _sources(kernels: ast.expr) -> Iterator[str]:
    """The lists that an expression goes through entry by entry."""
    match kernels:
        case ast.Name(id=name):
            yield name
        case ast.List(elts=items) | ast.Tuple(elts=items):
            for item in items:
                if isinstance(item, ast.Starred):
                    yield from _sources(item.value)
        case (
            ast.ListComp(generators=[ast.comprehension(iter=inner)])
            | ast.GeneratorExp(generators=[ast.comprehension(iter=inner)])
            | ast.Call(func=ast.Name(id="map"), args=[_, inner])
            | ast.Call(func=ast.Name(id="list"), args=[inner])
        ):
            yield from _sources(inner)
