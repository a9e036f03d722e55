"""One run of pcpp, a C preprocessor, over a shader."""

import io
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

import pcpp

from tuner.model.size import SEALED, NotConstant
from tuner.wgsl.files import read_shader, tidied
from tuner.wgsl.syntax import WgslError
from tuner.wgsl.tokens import without_comments

MAX_INCLUDE_DEPTH = 64
_NEED_A_WORD = ("define", "undef", "ifdef", "ifndef", "if", "elif", "include")


class Directives(pcpp.Preprocessor):  # type: ignore[misc]
    """The names in `expanded` are macros like any other. The rest of `values` only answer conditions.

    All of them outrank a `#define` in the shader, which is then only a default.
    """

    def __init__(self, values: Mapping[str, Any], expanded: Collection[str]) -> None:
        super().__init__()
        self.line_directive = None
        self._values = values
        self.consulted = {name: values[name] for name in expanded}
        """The values that the result depends on."""
        self.pastes = False
        """Whether any file has the operator `##`."""
        for name in expanded:
            self.define(f"{name} {values[name]}")

    def resolve(self, wgsl: str, path: Path) -> str:
        self.add_path(str(path.parent))
        self.rewrite_paths.clear()
        source, out = self._prepared(wgsl), io.StringIO()
        source.name = str(path)
        self.parse(source)
        self.write(out)
        return tidied(re.sub(r"[ \t]+\n", "\n", out.getvalue()))

    def _prepared(self, wgsl: str) -> io.StringIO:
        # WGSL's comments nest, and C's do not.
        code = without_comments(wgsl)
        self.pastes |= "##" in code
        return io.StringIO(code)

    def _value(self, name: str) -> Any:
        if name in self._values:
            self.consulted[name] = self._values[name]
        return self._values.get(name)

    def on_file_open(self, is_system_include: bool, includepath: str) -> io.StringIO:
        if self.include_depth > MAX_INCLUDE_DEPTH:
            self._refuse(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep; does one include itself?")
        return self._prepared(read_shader(Path(includepath)))

    def on_unknown_macro_in_defined_expr(self, tok: Any) -> bool:
        value = self._value(tok.value)
        return value is not None and value is not False

    def on_unknown_macro_in_expr(self, ident: str) -> int:
        if ident.startswith(SEALED):
            raise NotConstant("an #if needs one number, and asks for a size that varies over the range")
        if (value := self._value(ident) or ident == "true") != int(value):
            self._refuse(f"a condition takes whole numbers, and {ident} is {value}")
        return int(value)

    def on_directive_handle(self, directive: Any, toks: Any, ifpassthru: bool, precedingtoks: Any) -> bool:
        self.lastdirective = directive
        if directive.value in _NEED_A_WORD and not toks:
            self._refuse(f"#{directive.value} is incomplete")
        if directive.value in ("elifdef", "elifndef"):
            self._refuse(f"#{directive.value} is not supported; write #elif with defined(NAME)")
        if directive.value in ("if", "elif"):
            condition = re.sub(r"defined\s*\(?\s*\w+", "", "".join(token.value for token in toks))
            for name in re.findall(r"\w+", condition):
                if (
                    isinstance(word := self._values.get(name), str)
                    and word.isidentifier()
                    and word not in self.macros
                ):
                    self._refuse(
                        f"{name} is the word {word}, which a condition takes for 0; define a switch instead"
                    )
        if directive.value in ("define", "undef") and toks[0].value in self._values:
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        return True

    def on_directive_unknown(self, directive: Any, toks: Any, ifpassthru: bool, precedingtoks: Any) -> bool:
        if directive.value not in ("warning", "pragma"):
            line = f"#{directive.value} {''.join(token.value for token in toks)}".strip()
            self._refuse(line if directive.value == "error" else f"`{line}` is not one of C's directives")
        return True

    def on_error(self, file: str, line: int, msg: str) -> NoReturn:
        # pcpp reports whatever a condition raises as an error of its own.
        if isinstance(cause := sys.exc_info()[1], NotConstant):
            raise cause
        raise WgslError(f"{file}, line {line}: {msg}")

    def _refuse(self, cause: str) -> NoReturn:
        self.on_error(self.lastdirective.source, self.lastdirective.lineno, cause)
