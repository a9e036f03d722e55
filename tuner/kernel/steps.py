"""From a user's shader, as it is written, to the pass for one config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tuner.errors import UsageError
from tuner.kernel.fingerprint import TEMPLATE_SUFFIXES
from tuner.kernel.render import Templates
from tuner.kernel.sized import sealed
from tuner.kernel.watch import note_use
from tuner.kernel.wgsl import make_pass
from tuner.model.case import Case, Config
from tuner.model.dtypes import DTYPES
from tuner.model.plan import Pass
from tuner.model.select import did_you_mean
from tuner.model.size import Formula, NotConstant
from tuner.wgsl.files import read_shader, tidied
from tuner.wgsl.macros import Preprocessor, has_directives, with_constants
from tuner.wgsl.resizing import with_workgroup_size
from tuner.wgsl.tokens import without_comments

T = TypeVar("T")
PerConfig: TypeAlias = T | Callable[[Case, Any], T]
"""A value, or a function of the case and the config that gives it."""
Size = int | str | Sequence[int | str]
# What a template sees beside the tunables.
RESERVED = ("T", "shapes", "attrs", "count")
_TEMPLATES_ONLY = set(TEMPLATE_SUFFIXES) - {".wgsl"}
_JINJA = re.compile(r"\{[{%#]")


def for_config(given: PerConfig[T], case: Case, config: Config) -> T:
    return given(case, config) if callable(given) else given


@dataclass(frozen=True, kw_only=True)
class Step:
    """One dispatch of a shader. Each field may also be a function of `(case, config)`.

    >>> Step(shader="scan.wgsl", entry_point="add_offsets", dispatch=lambda case, config: 64)
    """

    shader: str | Path | Callable[[Case, Any], str]
    """A file, from the folder of the Python file that makes the kernel. A function gives the WGSL itself."""
    dispatch: PerConfig[int | Sequence[int]]
    """One to three counts of workgroups."""
    entry_point: PerConfig[str | None] = None
    defines: PerConfig[Mapping[str, Any] | None] = None
    """Values that reach the shader as the tunables do, and outrank them."""
    uniforms: PerConfig[Mapping[str, Any] | None] = None
    """By variable, and within a struct by member."""
    buffers: PerConfig[Mapping[str, str] | None] = None
    """By variable, its tensor or scratch buffer, where that has another name."""
    workgroup_size: PerConfig[Size | None] = None
    """In place of the shader's own: one to three numbers, or names of tunables."""


class Sources:
    """The shaders of one kernel, whose files are named from the folder of `beside`."""

    def __init__(self, beside: Path) -> None:
        self._beside, self._preprocessor = beside, Preprocessor()
        self._files: dict[Path, str | Callable[..., str]] = {}

    def make(
        self, step: Step, case: Case, config: Config, attrs: Mapping[str, Any], absent: Mapping[str, float]
    ) -> Pass:
        """`absent` has a number for each optional input that the case leaves out."""

        def given(field: PerConfig[T]) -> T:
            return for_config(field, case, config)

        values = {**config, **{str(key): _macro(key, x) for key, x in (given(step.defines) or {}).items()}}
        wgsl, entry_point = self._text(step, case, config, values, attrs), given(step.entry_point)
        if (size := given(step.workgroup_size)) is not None:
            wgsl = with_workgroup_size(wgsl, entry_point, _extents(size, values))
        counts: Any = given(step.dispatch)
        buffers = given(step.buffers) or {}
        defaults = {
            **absent,
            **{variable: absent[name] for variable, name in buffers.items() if name in absent},
        }
        uniforms = given(step.uniforms) or {}
        return make_pass(
            wgsl,
            np.atleast_1d(counts).tolist(),
            entry_point=entry_point,
            buffers=buffers,
            uniforms={**defaults, **uniforms},
            tunables={name: value for name, value in values.items() if value is not None},
            # Any other shader runs in its own runtime too, whose buffers may have no padding.
            uses_padding=not callable(step.shader)
            and callable(self._file(self._beside.parent / step.shader)),
        )

    def _text(
        self, step: Step, case: Case, config: Config, values: Mapping[str, Any], attrs: Mapping[str, Any]
    ) -> str:
        path = self._beside
        if callable(step.shader):
            if not isinstance(wgsl := step.shader(case, config), str):
                raise TypeError(f"the function `shader` must return WGSL, not {type(wgsl).__name__}")
        elif isinstance(source := self._file(path := path.parent / step.shader), str):
            return tidied(with_constants(self._preprocessor.expand(source, path, values), values))
        else:
            shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
            seen = {"T": _element(case), "shapes": shapes, "attrs": attrs, "count": case.output.count}
            wgsl = source(**seen | dict(values))
        if not has_directives(wgsl := sealed(wgsl)):
            # Its values are in place already, and one may be named like a word of WGSL, such as `workgroup`.
            values = {name: value for name, value in values.items() if not name[0].islower()}
        return self._preprocessor.expand(wgsl, path, values)

    def _file(self, path: Path) -> str | Callable[..., str]:
        """Its text, or what renders it if it is a template."""
        if path not in self._files:
            try:
                text = read_shader(path)
            except OSError as error:
                raise UsageError(f"the shader {path}: {error.strerror}") from None
            # A template's imports are named from the kernel's folder, unless it lies outside.
            normal = Path(os.path.normpath(path))
            beside = self._beside if normal.is_relative_to(self._beside.parent) else normal
            note_use(name := normal.relative_to(beside.parent).as_posix())
            if _JINJA.search(text if path.suffix in _TEMPLATES_ONLY else without_comments(text)):
                self._files[path] = partial(Templates(beside).render, name)
            else:
                self._files[path] = text
        return self._files[path]


def _element(case: Case) -> str:
    """The WGSL type of the floats that it gives, else of those that it takes, else of its output."""
    tensors = [side[name] for side in (case.outputs, case.inputs) for name in sorted(side)]
    return DTYPES[next((one.dtype for one in tensors if one.is_float), case.dtype)].wgsl


def _macro(name: object, value: Any) -> Any:
    if isinstance(value, Formula):
        raise NotConstant(f"defines: {name} is {value!r}, which varies over the range")
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, int | float | str | None) or (isinstance(plain, str) and "\n" in plain):
        raise ValueError(
            f"defines: {name} must be a number, a boolean or one line of text, not {value!r:.60}"
        )
    return sealed(plain) if isinstance(plain, str) else plain


def _extents(size: Size, values: Mapping[str, Any]) -> list[int]:
    named = [size] if isinstance(size, int | str | np.integer | Formula) else list(size)
    extents = [values.get(one, one) if isinstance(one, str) else one for one in named]
    for extent in extents:
        if isinstance(extent, Formula):
            raise NotConstant(f"workgroup_size is {extent!r}, which varies over the range")
        if not isinstance(extent, int | np.integer) or extent < 1 or len(extents) > 3:
            raise ValueError(
                f"workgroup_size takes one to three positive whole numbers or names of knobs, not {size!r}"
                + did_you_mean(str(extent), values)
            )
    return list(map(int, extents))
