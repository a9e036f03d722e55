"""The values that `/docs` fills in. It sends them all at once, so each call's examples must fit together."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from tuner.errors import DatabaseError
from tuner.web.reader import Reader


def _stored_case(tuner: Reader) -> dict[str, Any]:
    with suppress(DatabaseError):
        for listing in tuner.query().snapshot().listings.values():
            return {"case": listing.label}
    return {}


def _simple_call(tuner: Reader) -> dict[str, Any]:
    """The first of the specs' calls that an op and one shape describe."""
    for case in (entry.case for entry in tuner.cases() if not entry.unsupported):
        if not case.attrs and [one.dtype for one in case.inputs.values()] == ["float32"]:
            return {"op": case.op, "shape": [",".join(map(str, one.shape)) for one in case.inputs.values()]}
    return {}


def with_examples(document: dict[str, Any], tuner: Reader) -> dict[str, Any]:
    """A copy of the OpenAPI document."""
    case = _stored_case(tuner)
    examples = {"/api/best": _simple_call(tuner), "/api/trials": case, "/api/history": case}
    document = deepcopy(document)
    for path, values in examples.items():
        for parameter in document["paths"][path]["get"]["parameters"]:
            if parameter["name"] in values:
                parameter["example"] = values[parameter["name"]]
    return document
