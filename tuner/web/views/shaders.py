"""A winner's shaders, as a browser compiles them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from urllib.parse import quote

from markupsafe import Markup, escape
from pygments.lexers.wgsl import WgslLexer
from pygments.token import Comment, Keyword, Name, Number

from tuner.export.browser import for_browsers
from tuner.model.plan import Pass, Plan
from tuner.model.results import Result
from tuner.store.query import Query
from tuner.wgsl.describing import describe

# Colouring is slow, and an unrolled shader can be very long.
MAX_COLOURED_CHARACTERS = 20_000
_CLASSES = {Keyword: "k", Number: "m", Comment: "c", Name.Builtin: "b", Name.Decorator: "b"}


@dataclass(frozen=True)
class Shader:
    name: str
    """Of its file, such as `piece2-pass1.wgsl`."""
    text: str
    step: Pass

    @property
    def about(self) -> list[str]:
        return describe(self.step)

    @property
    def coloured(self) -> str:
        return self.text if len(self.text) > MAX_COLOURED_CHARACTERS else _coloured(self.text)

    @property
    def data_url(self) -> str:
        return "data:text/plain;charset=utf-8," + quote(self.text, safe=" !$()*+,/:;=@[]{}").replace(
            " ", "%20"
        )


@dataclass(frozen=True)
class Program:
    """The winner's Plan, or that of one piece of a range."""

    call: Result
    needs: Sequence[str]
    """What a browser must offer beyond WebGPU's defaults."""
    shaders: Sequence[Shader]


def programs(query: Query, winner: Result) -> list[Program]:
    return [_program(call, plan) for call, plan in query.plans_of(winner)]


def _program(call: Result, plan: Plan) -> Program:
    exported, texts = for_browsers(plan)
    piece = "" if call.piece is None else f"piece{call.piece + 1}-"
    shaders = [
        Shader(f"{piece}pass{number}.wgsl", texts[shipped.shader] + _constants_note(step), step)
        for number, (step, shipped) in enumerate(zip(plan.passes, exported.passes, strict=True), 1)
    ]
    needs = [
        *(f"the feature {name}" for name in exported.features),
        *(f"the WGSL extension {name}" for name in exported.language_features),
        *(f"a {name} of {least:,}" for name, least in exported.limits.items()),
    ]
    return Program(call, needs, shaders)


def _constants_note(step: Pass) -> str:
    """Without their values an `override` keeps its initial one, which is not what was verified."""
    if not step.constants:
        return ""
    values = {key: int(value) if value % 1 == 0 else value for key, value in step.constants.items()}
    return f"\n// Create the pipeline with constants: {json.dumps(values)}\n"


@lru_cache(maxsize=64)
def _coloured(wgsl: str) -> Markup:
    """With a span only where there is a colour: Pygments' own HTML is several times as long."""
    tokens = WgslLexer().get_tokens_unprocessed(wgsl)
    parts = []
    for name, run in groupby(tokens, lambda token: _class_of(token[1])):
        text = escape("".join(token[2] for token in run))
        parts.append(f'<i class="{name}">{text}</i>' if name else text)
    return Markup("".join(parts))


@lru_cache
def _class_of(kind: tuple[str, ...]) -> str | None:
    return next((name for parent, name in _CLASSES.items() if kind[: len(parent)] == parent), None)
