"""Fingerprints of a kernel folder, from its text alone: the query layer runs no kernel's code."""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from tuner import paths
from tuner.hashing import content_id

ENTRY_FILE = "kernel.py"
TEMPLATE_SUFFIXES = (".wgsl", ".jinja", ".jinja2", ".j2")
# Marks of folders that are no part of a kernel: an environment, an exported bundle.
_FOREIGN = ("pyvenv.cfg", "manifest.json")
_BUILT_IN = "built-in:"


@dataclass(frozen=True)
class Source:
    location: str
    """A path, or `built-in:NAME`, which means the same on every machine."""
    python: str
    """Changes with the Python code, but not with its comments, docstrings, layout or `tunables`."""
    whole: str
    """Changes with the shaders too."""
    files: str
    """Changes with any byte. While it holds, so do the others, which take much longer to work out."""

    @property
    def built_in(self) -> bool:
        return self.location.startswith(_BUILT_IN)


@dataclass(frozen=True)
class Files:
    """A kernel folder's Python files and shaders, by their paths within it."""

    location: str
    contents: Mapping[str, bytes]

    @cached_property
    def id(self) -> str:
        return content_id({name: hashlib.sha256(data).hexdigest() for name, data in self.contents.items()})

    @cached_property
    def source(self) -> Source:
        python = {name: _code_id(data) for name, data in self.contents.items() if name.endswith(".py")}
        shaders = {
            name: content_id(data.decode("utf-8-sig", "replace").splitlines())
            for name, data in self.contents.items()
            if name not in python
        }
        return Source(self.location, content_id(python), content_id([python, shaders]), self.id)


def location_of(folder: Path) -> str:
    return _BUILT_IN + folder.name if folder.parent == paths.KERNELS else str(folder)


def read_files(location: str) -> Files | None:
    """None where this machine does not have the folder."""
    folder = (
        paths.KERNELS / location.removeprefix(_BUILT_IN) if location.startswith(_BUILT_IN) else Path(location)
    )
    try:
        return Files(location, dict(_files(folder))) if (folder / ENTRY_FILE).is_file() else None
    except OSError:
        return None


def read_source(location: str) -> Source | None:
    files = read_files(location)
    return files.source if files else None


def _files(folder: Path, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for path in folder.iterdir():
        if path.is_dir():
            if not (
                path.name.startswith(".")
                or path.is_symlink()
                or any((path / mark).exists() for mark in _FOREIGN)
            ):
                yield from _files(path, f"{prefix}{path.name}/")
        elif path.suffix in (".py", *TEMPLATE_SUFFIXES) and not path.name.startswith("."):
            yield prefix + path.name, path.read_bytes()


@lru_cache(maxsize=256)
def _code_id(code: bytes) -> str:
    try:
        text = repr(_essence(ast.parse(code))).encode()
    except (SyntaxError, ValueError):
        text = code
    return hashlib.sha256(text).hexdigest()


def _essence(node: object) -> object:
    """A syntax tree as nested lists. Empty fields are left out, as Python versions differ in them."""
    if isinstance(node, list):
        return [_essence(item) for item in node if not _ignored(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = (value for _, value in ast.iter_fields(node) if value is not None and value != [])
    return [type(node).__name__, *map(_essence, fields)]


def _ignored(node: object) -> bool:
    match node:
        case ast.Expr(value=ast.Constant()):
            return True
        case (
            ast.keyword(arg=str(name))
            | ast.Assign(targets=[ast.Name(id=name) | ast.Attribute(attr=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
        ):
            return name.lower() == "tunables"
    return False
