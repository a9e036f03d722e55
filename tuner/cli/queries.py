"""The commands that need no GPU: cases, best, trials, show and history."""

import gc
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import output
from tuner.cli.app import (
    AdapterText,
    AsJson,
    Attrs,
    CaseName,
    CaseNames,
    Db,
    Dims,
    Kernels,
    Limits,
    OnlyEngine,
    Op,
    Specs,
    app,
    attributes,
    open_tuner,
)
from tuner.cli.models import show_model_lines, show_model_times
from tuner.cli.output import say, show_json, show_records, show_table
from tuner.cli.results import show_named, show_results
from tuner.errors import UsageError
from tuner.model.adapter import DEFAULT_ENGINE
from tuner.model.case import Shape, config_text
from tuner.model.display import (
    UNVERIFIED,
    adapter_name,
    counted,
    duration,
    factor,
    interval,
    marks,
    span_text,
    wins,
)
from tuner.model.ranges import dims_text, sizes_text
from tuner.model.timed import parse_sizes
from tuner.model.wording import tensor_text, wheres

if TYPE_CHECKING:
    from tuner.model.results import HistoryPoint, Result
    from tuner.store.snapshot import Snapshot


@app.command()
def cases(
    op: Op = None, spec: Specs = None, kernel: Kernels = None, as_json: AsJson = False, db: Db = None
) -> None:
    """List the cases, and say why any cannot be tuned."""
    tuner = open_tuner(db, spec, kernel)
    entries = tuner.cases(op=op)
    if as_json:
        show_json([entry.to_json() for entry in entries])
    else:
        rows = (
            (
                *(e.op, e.name, " ".join(tensor_text(e.case, name) for name in e.case.inputs)),
                dims_text(e.case.range.dims) if e.case.range else "",
                *(" ".join(e.case.weights), e.preset or "", e.unsupported or ""),
            )
            for e in entries
        )
        show_table(("op", "case", "inputs", "range", "weights", "preset", "not supported"), rows)
    tuner.exit()


def _shape(text: str) -> Shape:
    axes = [size for size in re.split(r"[,x\s]+", text.lower().strip("[]() ")) if size]
    if not all(re.fullmatch(r"[0-9]{1,10}", size) for size in axes):
        raise UsageError(f"--shape takes sizes such as 3,1000,1000, not {text!r}")
    return tuple(map(int, axes))


@app.command()
def best(
    names: CaseNames = None,
    adapter: AdapterText = None,
    engine: OnlyEngine = None,
    op: Op = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="N,N,...", help="An input's shape. Repeat it for each input.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="With --shape: such as float16 or int32. Default: float32.")
    ] = None,
    attrs: Attrs = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="An imported model's sum of kernel times.")
    ] = None,
    dims: Dims = None,
    limits: Limits = "portable",
    spec: Specs = None,
    kernel: Kernels = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Give the winner for each case and adapter, or a guess for what was never tuned."""
    if shape is None and (dtype or attrs):
        raise UsageError("--dtype and --attr go with --op and --shape")
    if model is not None and (names or op or shape):
        raise UsageError("--model takes no case names, --op or --shape")
    if dims and not names and model is None:
        raise UsageError("--dim goes with a case's name or with --model")
    # Rows hold no cycles and the process ends with them, so collecting would only take time.
    gc.disable()
    present = show_records if as_json else show_results
    with open_tuner(db, spec, kernel) as tuner:
        if model is not None:
            sums = tuner.model_times(
                model, dims=parse_sizes(dims or ()), adapter=adapter, engine=engine, limits=limits
            )
            return show_json([one.to_json() for one in sums]) if as_json else show_model_times(sums)
        if not names and not shape:
            present(tuner.winners(adapter=adapter, engine=engine, op=op, limits=limits))
            if not (as_json or op):
                show_model_lines(tuner.model_times(adapter=adapter, engine=engine, limits=limits))
            return None
        results = tuner.best(
            *names or (),
            adapter=adapter,
            engine=engine,
            op=op,
            shape=[_shape(text) for text in shape] if shape else None,
            dtype=dtype or "float32",
            attrs=attributes(attrs),
            dims=parse_sizes(dims or ()),
            limits=limits,
        )
        _tell_of_other_adapters(tuner.query().snapshot(), results, adapter, engine)
    (show_records if as_json else show_named)(results)


def _tell_of_other_adapters(
    snapshot: "Snapshot", results: "Sequence[Result]", adapter: str | None, engine: str | None
) -> None:
    if (adapter or engine) and results[0].class_id is None:
        wanted = " under ".join(repr(text) for text in (adapter, engine) if text)
        say(str(snapshot.nothing_matches(f"adapter matches {wanted}, so this is a guess")))
    elif adapter and all(result.engine == DEFAULT_ENGINE for result in results):
        others = sorted({kind.engine for kind in snapshot.matching(adapter, engine) if not kind.is_native})
        if others:
            say(f"{adapter!r} also matches adapters under {', '.join(others)}; --engine gives their answers")


def _notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))


@app.command()
def trials(
    case: CaseName,
    adapter: AdapterText = None,
    engine: OnlyEngine = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List a case's trials, fastest first. Only the finalists' times are precise to a percent."""
    with open_tuner(db) as tuner:
        found = tuner.trials(case, adapter=adapter, engine=engine)
        classes = tuner.query().snapshot().classes
        winners = {result.class_id: result for result in tuner.query().best([case], adapter=adapter)}
    if as_json:
        return show_json([trial.to_json() for trial in found])
    named = len({trial.class_id for trial in found}) > 1 or any(t.engine != DEFAULT_ENGINE for t in found)
    show_table(
        ("adapter", "at", "config", "status", "time", "error", "checked", "note"),
        (
            (
                str(classes[trial.class_id]) if named else "",
                sizes_text(trial.sizes),
                config_text(trial.config),
                trial.status,
                duration(trial.time_us),
                "" if trial.max_abs_error is None else f"{trial.max_abs_error:.3g}",
                trial.checked,
                _notes(
                    "winner" * wins(trial, winners.get(trial.class_id)),
                    " ".join(trial.detail["message"].split())[:200] if trial.detail else "",
                ),
            )
            for trial in found
        ),
    )


@app.command()
def show(
    case: CaseName,
    adapter: AdapterText = None,
    engine: OnlyEngine = None,
    dims: Dims = None,
    limits: Limits = "portable",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Print the winner's WGSL and dispatches, or those of each piece of a range."""
    from tuner.wgsl.describing import describe

    with open_tuner(db) as tuner:
        found = tuner.show(case, adapter=adapter, engine=engine, dims=parse_sizes(dims or ()), limits=limits)
    if as_json:
        return show_json(
            [result.to_json() | {"plan": plan.to_json(), "shaders": plan.shaders} for result, plan in found]
        )
    for result, plan in found:
        facts = [
            f"{result.op}/{result.case} on {adapter_name(result)}",
            *(
                []
                if result.piece is None
                else [f"at {span_text(result)} ({wheres(result.pieces)[result.piece]})"]
            ),
            config_text(result.config),
            *(text for name, text in marks(result).items() if name != "interpolated"),
        ]
        facts += [f"needs {feature}" for feature in plan.features]
        facts += [f"needs {name} of {value}" for name, value in plan.limits.items()]
        facts += [f"scratch buffer {name}: {size} bytes" for name, size in plan.scratch.items()]
        output.show("\n".join(f"// {line}" for fact in facts for line in fact.splitlines()))
        for number, step in enumerate(plan.passes, 1):
            about = "\n// ".join(describe(step))
            output.show(f"\n// pass {number}: {about}\n{step.wgsl}")


def _changes(point: "HistoryPoint") -> str:
    now = {"driver": point.driver, point.engine: point.engine_version}
    versions = ", ".join(now[name] for name in point.changed if now.get(name))
    return ", ".join(point.changed) + (f" ({versions})" if versions else "")


@app.command()
def history(
    case: CaseName,
    adapter: AdapterText = None,
    engine: OnlyEngine = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Show the winner's time in each study and night, and what changed between them."""
    with open_tuner(db) as tuner:
        points = tuner.history(case, adapter=adapter, engine=engine)
        classes = tuner.query().snapshot().classes
    if as_json:
        return show_json([point.to_json() for point in points])
    show_table(
        (
            "when (UTC)",
            "adapter",
            "host",
            "event",
            "at",
            "time",
            "95%",
            "/floor",
            "config",
            "changed",
            "note",
        ),
        (
            (
                f"{point.measured_at:%Y-%m-%d %H:%M}",
                classes[point.class_id].short_title,
                point.host,
                point.event,
                sizes_text(point.sizes),
                duration(point.time_us),
                interval(point.interval_us),
                factor(point.time_us, point.floor_us),
                config_text(point.config) + f" (of {counted(point.pieces, 'piece')})" * bool(point.pieces),
                _changes(point),
                _notes((point.note or "").partition("\n")[0], "" if point.verified else UNVERIFIED),
            )
            for point in points
        ),
    )
