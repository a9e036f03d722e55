"""Spec files for the distinct calls in an ONNX model. This module needs the `onnx` extra."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from graphlib import CycleError
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tuner.errors import Unsupported, UsageError
from tuner.kernel.catalog import Catalog
from tuner.kernel.interface import Arrays, Kernel
from tuner.model import expr
from tuner.model.case import Case, Tensor
from tuner.model.ids import content_id
from tuner.model.size import Trace
from tuner.onnx import runtime
from tuner.onnx.cases import op_of, stated_outputs
from tuner.onnx.cost import cost_of_case
from tuner.onnx.dims import Symbols, bind_dims
from tuner.onnx.formulas import Formulas
from tuner.onnx.inference import Inference
from tuner.onnx.known import GIVE_INPUTS, Call, name_of
from tuner.onnx.model_file import default_name, opsets_of, read_model
from tuner.onnx.nodes import Nodes, Outcome
from tuner.onnx.ranged import Ranged
from tuner.onnx.report import Given, ImportReport
from tuner.onnx.shapes import Tracer
from tuner.onnx.tally import Tally
from tuner.spec.models import MAX_NAME_CHARS
from tuner.spec.write import add_model, case_json

_MAX_SHAPES_CHARS = 80
# A size with no expression is traced again at more probes: so many nodes in all, which takes some seconds.
_TRACED_NODES, _MOST_PROBES = 30_000, 4096


def import_model(
    model: Path,
    out: Path,
    *,
    dims: Mapping[str, Given],
    catalog: Catalog,
    examples: Sequence[Case] = (),
    inputs: Path | Arrays | None = None,
    name: str | None = None,
) -> ImportReport:
    """Write a spec file in `out` for each op of the catalog that the model calls.

    `dims` gives the model's symbolic sizes, and so do `inputs`, which it is run on.
    `examples` are the cases of the kernels' own specs, which name the tensors that a kernel does not.
    """
    if name is not None and not (
        0 < len(name) <= MAX_NAME_CHARS and name == name.strip() and name.isprintable()
    ):
        raise UsageError(
            f"--name takes 1 to {MAX_NAME_CHARS} printable characters, with no space at the ends"
        )
    if inputs is not None and not runtime.is_installed():
        raise UsageError("--inputs needs ONNX Runtime: in the checkout, run pip install -e '.[ort]'")
    arrays = runtime.read_samples(inputs) if isinstance(inputs, Path) else inputs
    samples = None if arrays is None else {key: np.asarray(array) for key, array in arrays.items()}
    proto = read_model(model, to_run=samples is not None)
    symbols = bind_dims(proto.graph, dims, samples)
    ops = {op: loaded.kernel for op, loaded in catalog.ops.items()}
    stated = partial(_stated, ops)
    inference = Inference(proto, stated)

    def follow(symbols: Symbols) -> tuple[Nodes, list[tuple[Call, Outcome]], str]:
        formulas = Formulas(symbols, opsets_of(proto), stated)
        try:
            calls, data_mark = _traced(proto, model.parent, inference, formulas, samples)
        except CycleError:
            raise UsageError(f"{model}: not a valid ONNX model: its graph has a cycle") from None
        nodes = Nodes(catalog, examples, formulas, opsets_of(proto)[""])
        return nodes, [(call, nodes.outcome(call)) for call in calls], data_mark

    nodes, outcomes, data_mark = follow(symbols)
    if any(found.is_sampled for found in nodes.cases.values()):
        symbols = replace(symbols, drawn=min(_MOST_PROBES, _TRACED_NODES // len(outcomes)) + symbols.drawn)
        nodes, outcomes, data_mark = follow(symbols)
    name = name or default_name(model) + _sizes_mark(symbols) + data_mark

    tally, counts, first_nodes = Tally(), Counter[str](), dict[str, str]()
    for call, outcome in outcomes:
        reason = outcome.reason and outcome.reason.removesuffix("" if samples is None else GIVE_INPUTS)
        tally.add(outcome.op, name_of(call.node), outcome.cost, outcome.cases, reason)
        counts.update(outcome.cases)
        for key in outcome.cases:
            first_nodes.setdefault(key, name_of(call.node))
        if call.takes_both:
            tally.undecided.append(name_of(call.node))

    specs: dict[str, list[dict[str, Any]]] = {}
    for key, count in counts.items():
        case = nodes.cases[key].case
        if nodes.cases[key].is_sampled and len(symbols.probes) < symbols.count:
            tally.estimated.append(_name(case, key))
        specs.setdefault(case.op, []).append(
            {
                "name": _name(case, key),
                "preset": "model",
                "models": {name: count},
                "provenance": {"model": model.name, "nodes": count, "first": first_nodes[key]},
                **_content(nodes.cases[key]),
                "bench": {"metrics": _metrics(catalog.checked(case.plain), ops[case.op])},
            }
        )
    share = tally.share("operations").share
    summary = {
        "cases": len(counts),
        "dims": {dim: list(ends) for dim, ends in symbols.ranges.items()},
        "covered": share and round(share, 6),
    }
    return tally.report(name, symbols.ranges, add_model(out, name, summary, specs))


def _stated(ops: Mapping[str, Kernel], call: Call, trace: Trace) -> Sequence[Tensor | None]:
    """Where a kernel refuses a node, a library may still know its shapes."""
    with suppress(Unsupported):
        if kernel := ops.get(op_of(call.node, ops)):
            return stated_outputs(call, kernel, trace)
    return ()


def _traced(
    model: onnx.ModelProto, folder: Path, inference: Inference, formulas: Formulas, samples: Arrays | None
) -> tuple[list[Call], str]:
    """The nodes, and a mark for the model's name that tells runs apart where their data matters."""
    tracer = Tracer(inference, formulas, {})
    calls = list(tracer.calls(model.graph))
    for dim in sorted(set(formulas.symbols.doubtful) - tracer.needed_symbols):
        raise UsageError(f"--dim {dim} binds nothing: no input has this size, and no other shape needs it")
    if samples is None:
        return calls, ""
    observed = runtime.observe(model, folder, samples, calls)
    seen = list(Tracer(inference, formulas, observed).calls(model.graph))
    before, after = (
        [[call.runs, *(one.shape for one in call.outputs)] for call in run] for run in (calls, seen)
    )
    return seen, "" if before == after else f"+{content_id(after)[:6]}"


def _sizes_mark(symbols: Symbols) -> str:
    """As `@1x1..256`, so that imports at other sizes are other models."""
    sizes = [
        "..".join(map(str, symbols.ranges[size])) if size in list(symbols.ranges) else size
        for size in symbols.formulas.values()
    ]
    mark = "x".join(content_id(size)[:4] if isinstance(size, tuple) else str(size) for size in sizes)
    return mark and f"@{mark if len(mark) <= _MAX_SHAPES_CHARS else content_id(mark)[:6]}"


def _content(found: Ranged) -> dict[str, Any]:
    derived = {name: expr.text(formula) for name, formula in found.derived.items()}
    return ({"derived": derived} if derived else {}) | case_json(found.case)


def _name(case: Case, key: str) -> str:
    """The same for the same call in any model, so that imports into one folder add up."""

    def sizes(name: str) -> list[str]:
        if not case.range:
            return list(map(str, case.inputs[name].shape))
        ends = zip(case.range.shape(name, case.range.smallest), case.inputs[name].shape, strict=True)
        return [str(low) if low == high else f"{low}..{high}" for low, high in ends]

    shapes = "-".join("x".join(sizes(name)) or "scalar" for name in case.inputs)
    return f"{case.op.lower()}-{case.dtype.replace('float', 'f')}-{shapes[:_MAX_SHAPES_CHARS]}-{key[:6]}"


def _metrics(case: Case, kernel: Kernel) -> Sequence[Mapping[str, Any]]:
    bandwidth = {"type": "bandwidth", "value": cost_of_case(case, kernel).size_bytes}
    operations = kernel.import_hints.operations or str(kernel.operations(case) or "")
    return [{"type": "gflops", "value": operations}, bandwidth] if operations else [bandwidth]
