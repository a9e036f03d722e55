"""WGSL's text as tokens."""

import re
from collections.abc import Callable

from lark import Token

_COMMENT_MARK = re.compile(r"//|/\*")
_BLOCK_MARK = re.compile(r"/\*|\*/")
_LINE_END = re.compile(r"[\n\v\f\r\x85\u2028\u2029]|\Z")
_TOKEN = re.compile(
    r"""(?P<NAME>[^\W\d][^\s!-/:-@[-^`{-~\u200e\u200f]*)
      | (?P<NUMBER>0[xX][\da-fA-F.]+(?:[pP][+-]?\d+)?[iufh]? | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?[iufh]?)
      | <<=? | >>=? | && | \|\| | \+\+ | -- | -> | [-+*/%&|^<>=!]= | [^\s\u200e\u200f]""",
    re.VERBOSE,
)
_KINDS = {
    text: kind
    for kind, texts in {
        "BINARY": "+ / % | ^ < > <= >= == != << >> && ||",
        "UNARY": "! ~",
        "UNARY_OR_BINARY": "- * &",
        "UPDATE": "+= -= *= /= %= &= |= ^= <<= >>=",
        "STEP": "++ --",
        "EQUALS": "=",
        "AT": "@",
        "ARROW": "->",
        "COLON": ":",
        "SEMICOLON": ";",
        "COMMA": ",",
        "DOT": ".",
        "OPEN": "(",
        "CLOSE": ")",
        "BEGIN": "{",
        "END": "}",
        "OPEN_INDEX": "[",
        "CLOSE_INDEX": "]",
        "DIRECTIVE": "enable requires diagnostic",
        "JUMP": "return break continue discard",
        "LOOP": "loop continuing",
    }.items()
    for text in texts.split()
} | {
    word: word.upper()
    for words in (
        "var let const override fn struct alias const_assert",
        "if else while for switch case default",
    )
    for word in words.split()
}


def without_comments(wgsl: str) -> str:
    """Every line keeps its number."""
    return _comments_replaced(wgsl, lambda one: "" if one[1] == "/" else " " + "\n" * one.count("\n"))


def with_blank_comments(wgsl: str) -> str:
    """Every word keeps its place."""
    return _comments_replaced(wgsl, lambda one: " " * len(one))


def _comments_replaced(wgsl: str, replacement: Callable[[str], str]) -> str:
    """Block comments nest."""
    parts, position = [], 0
    while mark := _COMMENT_MARK.search(wgsl, position):
        parts.append(wgsl[position : mark.start()])
        position, depth = mark.end(), int(mark[0] == "/*")
        if not depth:
            position = next(_LINE_END.finditer(wgsl, position)).start()
        while depth and (inner := _BLOCK_MARK.search(wgsl, position)):
            depth, position = depth + (1 if inner[0] == "/*" else -1), inner.end()
        parts.append(replacement(wgsl[mark.start() : position]))
    return "".join([*parts, wgsl[position:]])


def tokens(code: str) -> list[Token]:
    """Of text without comments.

    As WGSL's template list discovery has it, a `<` after a name opens a template if a `>` closes it
    within the same brackets, and before anything that no template can hold.
    """
    found: list[Token] = []
    pending: list[tuple[Token, int]] = []
    depth = 0
    for match in _TOKEN.finditer(code):
        word, kind = match[0], _KINDS.get(match[0]) or match.lastgroup or "UNKNOWN"
        while word[:1] == ">" and pending and pending[-1][1] == depth:
            pending.pop()[0].type = "OPEN_TEMPLATE"
            found.append(Token("CLOSE_TEMPLATE", ">", match.start()))
            word, kind = word[1:], _KINDS.get(word[1:], "")
        if not word:
            continue
        token = Token(kind, word, match.start())
        if kind in ("OPEN", "OPEN_INDEX"):
            depth += 1
        elif kind in ("EQUALS", "UPDATE", "SEMICOLON", "BEGIN", "COLON"):
            pending, depth = [], 0
        elif word == "<" and found and found[-1].type in ("NAME", "VAR"):
            pending.append((token, depth))
        elif word in (")", "]", "&&", "||"):
            while pending and pending[-1][1] >= depth:
                pending.pop()
            depth = max(0, depth - (kind != "BINARY"))
        found.append(token)
    return found
