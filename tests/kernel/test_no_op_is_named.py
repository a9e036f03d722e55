"""What is particular to an op belongs to its kernel, so that a user's op can do what a built-in one can."""

import ast
import re
from pathlib import Path

import pytest

import tuner

PACKAGE = Path(tuner.__file__).parent
# It evaluates the ops that ONNX models compute their shapes with.
TRACING = "onnx/inference.py"
# It counts the arithmetic of ONNX's ops where they have no kernel.
COUNTING = "onnx/cost.py"


def words_in(code):
    """Of identifiers and strings, but for docstrings, help texts and Python's own `ast.Add`."""

    def parts(node):
        match node:
            case ast.Expr(ast.Constant()) | ast.keyword("help") | ast.Attribute(ast.Name("ast")):
                return
            case str():
                yield from re.findall(r"\w+", node)
            case list():
                for item in node:
                    yield from parts(item)
            case ast.AST():
                for _, value in ast.iter_fields(node):
                    yield from parts(value)

    return set(parts(ast.parse(code)))


def test_only_the_tracing_names_an_op(catalog):
    named = {
        path.relative_to(PACKAGE).as_posix(): words_in(path.read_text("utf-8")) & catalog.ops.keys()
        for path in PACKAGE.rglob("*.py")
    }
    assert named.pop(TRACING)
    del named[COUNTING]
    assert {path: ops for path, ops in named.items() if ops} == {}


@pytest.mark.parametrize(
    "code", ["op == 'Log'", "'Exp Log'.split()", "f'Log/{name}'", "class Log: ...", "ops.Log", "dict(Log=1)"]
)
def test_a_name_is_found_however_it_is_written(code):
    assert "Log" in words_in(code)
