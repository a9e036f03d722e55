"""Adding generated cases to a folder of spec files, without losing anything that is there."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.errors import UsageError
from tuner.model.case import Case
from tuner.model.expr import text
from tuner.spec.document import Document
from tuner.spec.load import load_specs
from tuner.spec.models import MAX_CASES, MAX_MEMBERS

# Marks the files that may be added to.
_PROVENANCE = {"source": "tuner import"}

CaseJson = Mapping[str, Any]


def case_json(case: Case) -> dict[str, Any]:
    """The keys of a spec's case that hold its content."""
    content: dict[str, Any] = case.to_json() | {"dims": case.range and case.range.to_json()["dims"]}
    for name, tensor in (*content["inputs"].items(), *content["outputs"].items()):
        if case.range:
            tensor["shape"] = [
                size if isinstance(size, int) else text(size) for size in case.range.shapes[name]
            ]
        if not tensor["data"]:
            del tensor["data"]
    return {key: content[key] for key in ("dims", "attrs", "inputs", "outputs") if content[key]}


def add_model(
    folder: Path, name: str, summary: Mapping[str, Any], cases_by_op: Mapping[str, Sequence[CaseJson]]
) -> tuple[Path, ...]:
    """Write a file for each op, in which each case's `models` has `name`. No other case's then has.

    A file from an earlier call keeps its cases. Any other that is in the way stops the whole call.
    """
    paths = {folder / f"{op}.json": cases for op, cases in sorted(cases_by_op.items())}
    specs = {path: _merged(path, name, summary, cases) for path, cases in paths.items()}
    try:
        for path in sorted(set(folder.glob("*.json")) - paths.keys()):
            with suppress(UsageError):
                if _forget(spec := _read(path), name):
                    specs[path] = spec
        for path, spec in specs.items():
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f".{path.name}.{os.getpid()}.partial"
            partial.write_text(_format(spec) + "\n", encoding="utf-8")
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from None
    return tuple(paths)


def _read(path: Path) -> dict[str, Any]:
    try:
        spec: dict[str, Any] = Document.read(path).content
        load_specs([path], notify=lambda notice: None)
    except UsageError as error:
        raise UsageError(f"nothing was written, because a file is in the way: {error}") from None
    if spec.get("provenance") != _PROVENANCE:
        raise UsageError(f"nothing was written: {path} is not from `tuner import`; choose another --out")
    return spec


def _forget(spec: dict[str, Any], name: str) -> bool:
    """Takes a model out of the file, and says whether it was there."""
    parts = [part for part in (spec, *spec["cases"]) if name in (part.get("models") or ())]
    for part in parts:
        del part["models"][name]
    return bool(parts)


def _merged(path: Path, name: str, summary: Mapping[str, Any], cases: Sequence[CaseJson]) -> dict[str, Any]:
    empty: dict[str, Any] = {"provenance": _PROVENANCE, "models": {}, "cases": []}
    spec = _read(path) if os.path.lexists(path) else empty
    _forget(spec, name)
    spec["models"] = (spec.get("models") or {}) | {name: summary}
    present = {case["name"]: case for case in spec["cases"]}
    for case in cases:
        if old := present.get(case["name"]):
            old["models"] = (old.get("models") or {}) | case["models"]
        else:
            spec["cases"].append(case)
    if len(spec["cases"]) > MAX_CASES or len(spec["models"]) > MAX_MEMBERS:
        limits = f"{MAX_CASES:,} cases or {MAX_MEMBERS} models"
        raise UsageError(f"nothing was written: {path} would have more than {limits}")
    return spec


def _format(value: Any, depth: int = 0) -> str:
    """JSON with a line for each key of a case and for each tensor, where `indent` has one for each number."""
    if isinstance(value, list) and depth == 1:
        brackets, items = "[]", [_format(item, depth + 1) for item in value]
    elif isinstance(value, dict) and (depth in (0, 2) or (depth in (1, 3) and len(json.dumps(value)) > 90)):
        brackets, items = "{}", [f"{json.dumps(k)}: {_format(v, depth + 1)}" for k, v in value.items()]
    else:
        return json.dumps(value)
    margin = "\n" + "  " * depth
    return brackets[0] + ",".join(f"{margin}  {item}" for item in items) + margin + brackets[1]
