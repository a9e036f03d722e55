"""Adding generated cases to a folder of spec files, without losing anything that is there."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import UsageError
from tuner.model.case import Case
from tuner.spec.document import Document
from tuner.spec.load import load_specs
from tuner.spec.models import MAX_CASES

# Marks the files that may be added to.
_PROVENANCE = {"source": "tuner import"}

CaseJson = Mapping[str, Any]


def case_json(case: Case) -> dict[str, Any]:
    """The keys of a spec's case that hold its content."""
    content = case.to_json()
    for tensor in (*content["inputs"].values(), *content["outputs"].values()):
        if not tensor["data"]:
            del tensor["data"]
    return {key: content[key] for key in ("attrs", "inputs", "outputs") if content[key]}


def add_cases(folder: Path, cases_by_op: Mapping[str, Sequence[CaseJson]]) -> tuple[Path, ...]:
    """Write a file for each op. One from an earlier call keeps its cases; any other stops the whole call."""
    paths = {folder / f"{op}.json": cases for op, cases in sorted(cases_by_op.items())}
    specs = {path: _merged(path, cases) for path, cases in paths.items()}
    try:
        for path, spec in specs.items():
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f".{path.name}.{os.getpid()}.partial"
            partial.write_text(_format(spec) + "\n", encoding="utf-8")
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from None
    return tuple(specs)


def _merged(path: Path, cases: Sequence[CaseJson]) -> dict[str, Any]:
    spec: dict[str, Any] = {"provenance": _PROVENANCE, "cases": []}
    present = set()
    if os.path.lexists(path):
        try:
            spec = Document.read(path).content
            present = {entry.name for entry in load_specs([path], notify=lambda notice: None)}
        except UsageError as error:
            raise UsageError(f"nothing was written, because a file is in the way: {error}") from None
        if spec.get("provenance") != _PROVENANCE:
            raise UsageError(f"nothing was written: {path} is not from `tuner import`; choose another --out")
    spec["cases"] += [case for case in cases if case["name"] not in present]
    if len(spec["cases"]) > MAX_CASES:
        raise UsageError(f"nothing was written: {path} would have more than {MAX_CASES:,} cases")
    return spec


def _format(value: Any, depth: int = 0) -> str:
    """JSON with a line for each key of a case and for each tensor, where `indent` has one for each number."""
    if isinstance(value, list) and depth == 1:
        brackets, items = "[]", [_format(item, depth + 1) for item in value]
    elif isinstance(value, dict) and (depth in (0, 2) or (depth == 3 and len(json.dumps(value)) > 90)):
        brackets, items = "{}", [f"{json.dumps(k)}: {_format(v, depth + 1)}" for k, v in value.items()]
    else:
        return json.dumps(value)
    margin = "\n" + "  " * depth
    return brackets[0] + ",".join(f"{margin}  {item}" for item in items) + margin + brackets[1]
