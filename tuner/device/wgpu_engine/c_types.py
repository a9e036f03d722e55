"""Shortens wgpu's start, most of which is cffi reading the names of C types."""

import copy
import re
from typing import Any

from cffi.cparser import Parser


def parse_only_named_typedefs() -> None:
    """cffi parses all of the header's typedefs again before each new type name, and wgpu uses dozens.

    The typedefs that a text does not name cannot change its meaning. This reaches into cffi, so it does
    nothing to a version that is built otherwise.
    """
    if not (hasattr(Parser, "_parse") and hasattr(Parser(), "_declarations")):
        return
    parse = Parser._parse

    def parse_narrowly(parser: Any, text: str) -> Any:
        named, narrow = {f"typedef {word}" for word in re.findall(r"\w+", text)}, copy.copy(parser)
        narrow._declarations = {key: parser._declarations[key] for key in named & parser._declarations.keys()}
        return parse(narrow, text)

    Parser._parse = parse_narrowly
