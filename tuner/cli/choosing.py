"""The options with which `study` and `invite` choose cases and configs."""

from collections.abc import Sequence
from typing import Annotated

import typer

from tuner.cli.app import pairs
from tuner.errors import UsageError
from tuner.search.sampler_choice import NAMES

Every = Annotated[bool, typer.Option("--all", help="Every case of the specs.")]
Preset = Annotated[str | None, typer.Option(help="Only cases of this preset.")]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Tune this imported model's cases, within one budget.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=a,b", help="Try only these values of a knob.")
]
Trials = Annotated[
    int | None, typer.Option(help="Stop a case's search at this many trials, earlier runs' included.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure everything again. The history stays.")]
Sampler = Annotated[
    str,
    typer.Option(metavar="NAME", help=f"What chooses the configs in a large space: {', '.join(NAMES)}."),
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="A config counts as hung after this long.")]


def require_a_choice(cases: Sequence[str] | None, every: bool, *filters: str | None) -> None:
    if every and cases:
        raise UsageError("give case names or --all, not both")
    if not (cases or every or any(filters)):
        raise UsageError(
            "name a case, or give --all, --model, --op or --preset; `tuner cases` lists the cases"
        )


def knobs_of(overrides: Sequence[str] | None) -> dict[str, list[str]]:
    return {name: text.split(",") for name, text in pairs("--set", overrides).items()}
