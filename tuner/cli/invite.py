"""`tuner invite`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import choosing
from tuner.cli.app import AsJson, CaseNames, Db, Kernels, Limits, Op, Specs, app, open_tuner
from tuner.cli.models import show_final_sums
from tuner.device.device import DEFAULT_TIMEOUT_S
from tuner.invite import DEFAULT_PORT
from tuner.search.sampler_choice import DEFAULT


@app.command()
def invite(
    cases: CaseNames = None,
    every: choosing.Every = False,
    op: Op = None,
    preset: choosing.Preset = None,
    model: choosing.Model = None,
    spec: Specs = None,
    kernel: Kernels = None,
    overrides: choosing.Overrides = None,
    limits: Limits = "portable",
    trials: choosing.Trials = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time for each device, over all its cases.")
    ] = None,
    fresh: choosing.Fresh = False,
    sampler: choosing.Sampler = DEFAULT,
    timeout: choosing.Timeout = DEFAULT_TIMEOUT_S,
    devices: Annotated[
        int | None, typer.Option(min=1, help="End when so many devices have finished. Default: at Ctrl-C.")
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Listen here, with TLS; 0.0.0.0 is everywhere. Default: loopback."
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    certificate: Annotated[
        Path | None, typer.Option("--cert", metavar="FILE", help="Your certificate. Default: one made now.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key, unless --cert holds it.")] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The address that visitors use, as behind a proxy."),
    ] = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Print a link, and tune in the browser of each device that opens it."""
    choosing.require_a_choice(cases, every, op, preset, model)
    from tuner.cli.visitors import Board, show_link

    with open_tuner(db, spec, kernel) as tuner:
        invitation = tuner.invite(
            *cases or (),
            op=op,
            preset=preset,
            model=model,
            overrides=choosing.knobs_of(overrides),
            limits=limits,
            trials=trials,
            budget_s=budget,
            fresh=fresh,
            sampler=sampler,
            timeout_s=timeout,
            host=host,
            port=port,
            certificate=certificate,
            key=key,
            url=url,
        )
        with closing(Board(as_json=as_json, briefly=len(cases or ()) != 1)) as board:
            # Ctrl-C is the usual way to end.
            with invitation, suppress(KeyboardInterrupt):
                show_link(invitation, as_json=as_json, is_local=not (host or url))
                board.follow(invitation.news(devices))
            board.follow(invitation.news())
        board.sum_up()
        sums = tuner.sums_after(board.results, model, limits, narrowed=bool(cases or op))
    show_final_sums(sums, as_json=as_json)
    tuner.exit(board.status)
