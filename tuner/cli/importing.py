"""The command that writes specs for a model: import."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.app import AsJson, Kernels, app, open_tuner, pairs, written_path
from tuner.cli.output import show, show_json, show_table
from tuner.model.ranges import dims_text
from tuner.onnx.report import UNKNOWN_SHAPE, Given, ImportReport, Share, Uncovered

_NUMBER_OR_RANGE = re.compile(r"([-+]?[0-9]{1,20})(?:\s*\.\.\s*([-+]?[0-9]{1,20}))?")


@app.command("import")
def import_(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="External weights need not be there.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the spec files.")],
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="A symbolic size: 128, a range such as 1..512, or 'past + new'."),
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Arrays to run the model on, where sizes depend on data."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name in the specs. By default, from its path and sizes.")
    ] = None,
    kernel: Kernels = None,
    as_json: AsJson = False,
) -> None:
    """Write spec files for an ONNX model's distinct calls, and report how much of it they cover."""
    dims = {size: _given(text) for size, text in pairs("--dim", dim).items()}
    tuner = open_tuner(None, kernel=kernel)
    report = tuner.import_model(model, written_path(out), dims=dims, inputs=inputs, name=name)
    if as_json:
        return show_json(report.to_json())
    _show(report)
    show(
        f"{report.covered_nodes} of {report.total_nodes} nodes are covered, by {report.cases} cases in {out}"
    )
    if report.cases:
        kernels = [word for folder in kernel or () for word in ("--kernel", str(folder))]
        show(f"next: {shlex.join(['tuner', 'study', *kernels, '--spec', str(out), '--model', report.name])}")


def _given(text: str) -> Given:
    if not (numbers := _NUMBER_OR_RANGE.fullmatch(text)):
        return text
    return (int(numbers[1]), int(numbers[2])) if numbers[2] else int(numbers[1])


def _show(report: ImportReport) -> None:
    def shares(operations: int | None, size_bytes: int | None) -> tuple[str, str]:
        return _percent(report.arithmetic, operations), _percent(report.bytes, size_bytes)

    show(str(report))
    if unknown := report.arithmetic.unknown_nodes:
        show(f"The arithmetic of {unknown} node{'s' * (unknown > 1)} is unknown. The tables leave it out.")
    if report.undecided:
        choice = "--inputs, --dim FLAG=1 or a narrower range picks one"
        show(f"Both branches of If {report.undecided[0]!r} are counted; {choice}.")
    if report.estimated:
        first, *rest = report.estimated
        cases = first + (f" and {len(rest)} more" if rest else "")
        show(f"The dims of {cases} come from a sample of the model's sizes, and may be too narrow.")
    if report.dims:
        show(f"The shares are those at the largest sizes of {dims_text(report.dims)}.")
    # One lost shape is one thing to mend, whatever ops follow it.
    alike: dict[object, list[Uncovered]] = {}
    for row in (row for row in report.uncovered if not row.is_free):
        cause = row.reason[row.reason.find(UNKNOWN_SHAPE) :] if UNKNOWN_SHAPE in row.reason else row
        alike.setdefault(cause, []).append(row)
    missing = [
        (
            first.op + (f" and {len(others)} more" if others else ""),
            str(sum(row.nodes for row in (first, *others))),
            *shares(first.operations, first.size_bytes),
            str(cause) if others else first.reason,
        )
        for cause, (first, *others) in alike.items()
    ]
    covered = [
        (row.op, str(row.nodes), *shares(row.operations, row.size_bytes), str(row.cases))
        for row in report.covered
    ]
    for title, last, rows in (("missing", "reason", missing), ("covered", "cases", covered)):
        if rows:
            show("")
            show_table((title, "nodes", "arithmetic", "bytes", last), rows)
    show("")
    if free := sum(row.nodes for row in report.uncovered if row.is_free):
        show(
            f"{free} node{'s need' if free > 1 else ' needs'} no kernel, such as constants and work on shapes"
        )


def _percent(whole: Share, amount: int | None) -> str:
    if amount is None:
        return "unknown"
    return "<0.1%" if 0 < whole.of(amount) < 0.001 else f"{whole.of(amount):.1%}" if amount else "0"
