"""The command that writes a user's own kernel folder: new."""

import json
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.app import app, pairs, written_path
from tuner.cli.output import show
from tuner.errors import UsageError
from tuner.model.case import Value
from tuner.user_paths import user_path

_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?")


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    shader: Annotated[
        Path | None, typer.Option("--from", metavar="SHADER.wgsl", help="Your shader, which stays as it is.")
    ] = None,
    entry_point: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --from, where the shader has several.")
    ] = None,
    define: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="With --from: a switch or a macro.")
    ] = None,
) -> None:
    """Write a kernel folder with a spec: a small working one, or one around your shader."""
    if shader:
        _new_around(written_path(folder), user_path(shader), entry_point, _defines(define or ()))
    elif entry_point or define:
        raise UsageError("--entry-point and --define go with --from")
    else:
        from tuner.kernel.scaffold import write_starter

        for path in write_starter(written_path(folder)):
            show(f"wrote {path}")
    show(f"next: tuner study --kernel {shlex.quote(str(folder))} --all")


def _defines(texts: Sequence[str]) -> dict[str, Value]:
    """A bare name is a switch that is on. What is no number or boolean stays text, as `vec4<f32>` does."""
    values: dict[str, Value] = {}
    for name, text in pairs("--define", [text if "=" in text else f"{text}=true" for text in texts]).items():
        if not name.isidentifier() or not text.isprintable():
            raise UsageError(f"--define takes a name and one line of text, not {name!r} and {text!r}")
        values[name] = json.loads(text) if _NUMBER_OR_BOOLEAN.fullmatch(text) else text
    return values


def _new_around(folder: Path, shader: Path, entry_point: str | None, defines: Mapping[str, Value]) -> None:
    from tuner.kernel.scaffold.around import write_around
    from tuner.kernel.scaffold.reading import read

    reading = read(shader, entry_point, defines)
    kernel, spec = write_around(folder, shader, reading)
    show(f"wrote {kernel}\nwrote {spec}")
    sides = {"inputs": (True, False), "in place": (True, True), "outputs": (False, True)}
    found: dict[str, Sequence[str]] = {
        side: [
            f"{x.variable} ({x.tensor.dtype})" for x in reading.buffers if (x.is_input, x.is_output) == use
        ]
        for side, use in sides.items()
    }
    found |= {
        "uniforms": [*reading.uniforms],
        "knobs": [*reading.knobs.tunables],
        "switches": reading.switches,
        "unused": reading.unused,
    }
    for what, names in found.items():
        if names:
            show(
                textwrap.fill(
                    ", ".join(names), 110, initial_indent=f"  {what:10}", subsequent_indent=" " * 12
                )
            )
    show(f"fill in: the shapes in {spec.name}, and each todo() in {kernel.name}")
