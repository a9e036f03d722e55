"""The values that `/docs` fills in. It sends them all at once, so each call's examples must fit together."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from tuner.errors import DatabaseError
from tuner.store.query import Query


def _stored_case(query: Query) -> str:
    with suppress(DatabaseError):
        for listing in query.snapshot().listings.values():
            return listing.label
    return "clip-f16-8m"


def with_examples(document: dict[str, Any], query: Query) -> dict[str, Any]:
    """A copy of the OpenAPI document."""
    case = {"case": _stored_case(query)}
    examples: dict[str, dict[str, Any]] = {
        "/api/best": {"op": "Clip", "shape": ["3,1000,1000"]},
        "/api/trials": case,
        "/api/history": case,
    }
    document = deepcopy(document)
    for path, values in examples.items():
        for parameter in document["paths"][path]["get"]["parameters"]:
            if parameter["name"] in values:
                parameter["example"] = values[parameter["name"]]
    return document
