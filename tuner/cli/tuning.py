"""The commands that use the GPU: adapters, study, compare and run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.app import (
    AdapterText,
    AsJson,
    Attrs,
    CaseName,
    CaseNames,
    Db,
    Engine,
    Kernels,
    Limits,
    Op,
    Specs,
    app,
    attributes,
    open_tuner,
    pairs,
    written_path,
)
from tuner.cli.choosing import (
    Every,
    Fresh,
    Model,
    Overrides,
    Preset,
    Sampler,
    Timeout,
    Trials,
    knobs_of,
    require_a_choice,
)
from tuner.cli.models import show_final_sums
from tuner.cli.output import say, show, show_json, show_table
from tuner.cli.results import show_result
from tuner.device.device import DEFAULT_TIMEOUT_S
from tuner.errors import UsageError
from tuner.model.adapter import DEFAULT_ENGINE, Adapter, NoAdapter, driven_by, engine_named
from tuner.model.case import Case, config_text
from tuner.model.display import UNVERIFIED, duration, name_under
from tuner.model.ranges import sizes_text
from tuner.model.results import StudyResult
from tuner.model.tensor_names import TensorNames
from tuner.search.options import Problem
from tuner.search.sampler_choice import DEFAULT

_FEATURES = ("shader-f16", "subgroups", "timestamp-query")


def _features_of(adapter: Adapter) -> str:
    shapes = sorted(adapter.capabilities("adapter").matrices, reverse=True)
    named = [name for name in _FEATURES if name in adapter.features]
    return " ".join(named + [f"matrix{m}x{n}x{k}" for m, n, k in shapes])


@app.command()
def adapters(engine: Engine = DEFAULT_ENGINE, as_json: AsJson = False, db: Db = None) -> None:
    """List this machine's WebGPU adapters."""
    found = open_tuner(db).adapters(engine=engine)
    if not found:
        raise NoAdapter(engine_named(engine))
    if as_json:
        return show_json([adapter.to_json() for adapter in found])
    show_table(
        ("name", "vendor", "back end", "type", "features", "driver"),
        (
            (
                adapter.name,
                f"{adapter.kind.vendor} {adapter.kind.architecture}".strip(),
                driven_by(adapter.kind.backend, adapter.kind.engine),
                "software" if adapter.kind.software else "hardware",
                _features_of(adapter),
                adapter.driver,
            )
            for adapter in found
        ),
    )


@app.command()
def study(
    cases: CaseNames = None,
    every: Every = False,
    op: Op = None,
    preset: Preset = None,
    model: Model = None,
    spec: Specs = None,
    kernel: Kernels = None,
    adapter: AdapterText = None,
    engine: Engine = DEFAULT_ENGINE,
    overrides: Overrides = None,
    limits: Limits = "portable",
    trials: Trials = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The time for each case, or for all of an imported model."),
    ] = None,
    fresh: Fresh = False,
    sampler: Sampler = DEFAULT,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Find each case's winner: the fastest config that passes every check on this adapter."""
    require_a_choice(cases, every, op, preset, model)
    knobs = knobs_of(overrides)
    results: dict[tuple[str, str], StudyResult] = {}
    skipped = failed = status = 0
    with open_tuner(db, spec, kernel) as tuner:
        for outcome in tuner.studies(
            *cases or (),
            op=op,
            preset=preset,
            model=model,
            adapter=adapter,
            engine=engine,
            overrides=knobs,
            limits=limits,
            trials=trials,
            budget_s=budget,
            fresh=fresh,
            sampler=sampler,
            timeout_s=timeout,
        ):
            # A case comes again if its winner has failed meanwhile.
            named = (
                (outcome.entry.op, outcome.entry.name)
                if isinstance(outcome, Problem)
                else (outcome.op, outcome.case)
            )
            results.pop(named, None)
            if isinstance(outcome, Problem):
                say(str(outcome))
                skipped, failed = skipped + outcome.skipped, failed + (not outcome.skipped)
                # A case that was asked for by name must not be skipped in silence.
                status = max(status, outcome.error.exit_status if cases or not outcome.skipped else 0)
            else:
                results[named] = outcome
                if not as_json:
                    show_result(outcome, briefly=len(cases or ()) != 1)
        sums = tuner.sums_after(list(results.values()), model, limits, narrowed=bool(cases or op))
    if as_json:
        show_json([result.to_json() for result in results.values()])
    if len(results) + skipped + failed != 1:
        say(f"{len(results)} tuned, {skipped} skipped, {failed} failed")
    show_final_sums(sums, as_json=as_json)
    tuner.exit(status or int(not results))


@app.command()
def compare(
    case: CaseName,
    adapter: AdapterText = None,
    engine: Engine = DEFAULT_ENGINE,
    kernel: Kernels = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Time a case's winner against the previous winner, to see whether an edit helped."""
    with open_tuner(db, kernel=kernel) as tuner:
        found = tuner.compare(case, adapter=adapter, engine=engine)
    if as_json:
        return show_json([found.to_json()])
    low, high = found.interval
    show(f"{found.op}/{found.case} on {name_under(found.adapter, found.engine)}: {found.verdict}")
    show(f"  now     {duration(found.time_us)}  {config_text(found.config)}")
    show(f"  before  {duration(found.previous_time_us)}  {config_text(found.previous_config)}")
    for one in found.timed:
        times = f"{duration(one['time_us'])}, was {duration(one['previous_time_us'])}"
        show(f"  at      {sizes_text(one['sizes'])}: {times}")
    show(f"  ratio   {found.ratio:.3f} (95%: {low:.3f} to {high:.3f})")
    for which, verified in (("now", found.verified), ("before", found.previous_verified)):
        if not verified:
            show(f"  note    {which}: {UNVERIFIED}")
    if not found.settled:
        show("  note    the GPU was asleep, throttled or shared")


@app.command()
def run(
    op: Annotated[str, typer.Argument(help="An op, such as Clip.")],
    inputs: Annotated[
        list[str],
        typer.Option("--input", metavar="NAME=x.npy", help="An input: a file, or a number for a scalar."),
    ],
    outputs: Annotated[
        list[str], typer.Option("--output", metavar="NAME=y.npy", help="Where an output goes.")
    ],
    attrs: Attrs = None,
    adapter: AdapterText = None,
    engine: Engine = DEFAULT_ENGINE,
    kernel: Kernels = None,
    db: Db = None,
) -> None:
    """Run an op on .npy files, with the stored winner or the best guess."""
    files = pairs("--output", outputs)
    with open_tuner(db, kernel=kernel) as tuner:
        tuner.start_device(adapter, engine)
        from tuner.cli.arrays import load_input, save_array
        from tuner.run.call import prepare

        paths = {name: written_path(path, db) for name, path in files.items()}
        if len({path.resolve() for path in paths.values()}) < len(paths):
            raise UsageError("--output: each output needs a file of its own")
        arrays = {key: load_input(file) for key, file in pairs("--input", inputs).items()}
        case, _ = prepare(tuner.catalog, op, arrays, attributes(attrs))
        paths = _by_output(tuner.catalog.find(op).tensor_names, case, paths)
        result = tuner.run(op, arrays, attributes(attrs), adapter=adapter, engine=engine)
    for name, path in paths.items():
        save_array(path, result.arrays[name])
    source = result.source.replace("_", " ")
    say(f"wrote {', '.join(files.values())} with {config_text(result.config)} ({source})")
    if not result.has_reference:
        say(UNVERIFIED)


def _by_output(names: TensorNames, case: Case, paths: Mapping[str, Path]) -> dict[str, Path]:
    """Under the kernel's own names."""
    names = replace(names, outputs=tuple(case.outputs))
    for name in paths:
        if names.own(name, "outputs") not in names.outputs:
            which = "the outputs of {} are" if names.outputs[1:] else "the output of {} is"
            raise UsageError(
                f"--output: {which.format(case.op)} named {', '.join(names.outputs)}, not {name}"
            )
    try:
        return names.renamed("outputs", paths)
    except ValueError as error:
        raise UsageError(f"--output: {error}") from None
