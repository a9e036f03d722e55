"""What a request that fails is answered."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from tuner.errors import DatabaseError, Unsupported, UsageError
from tuner.web.pages.page import page

_CUT_OFF = "It may have been cut off when it was copied."
_log = logging.getLogger("uvicorn.error")


def _for_program(problem: Mapping[str, Any]) -> str:
    return f"{problem['loc'][1]}: {problem['msg'].removeprefix('Value error, ')}"


def _for_reader(problem: Mapping[str, Any]) -> str:
    place, name = problem["loc"][:2]
    if place == "path":
        return "This link does not hold a whole id."
    if problem["type"] == "missing":
        return f"This link lacks its {name!r}."
    return f"This link's {name!r} is not valid ({problem['msg'][0].lower()}{problem['msg'][1:]})."


def _refusal(error: Exception, *, on_page: bool) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404) if on_page:
            return 404, f"There is no page at this link. {_CUT_OFF}"
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError() if on_page:
            return 422, " ".join([*dict.fromkeys(map(_for_reader, error.errors())), _CUT_OFF])
        case RequestValidationError():
            return 422, "; ".join(map(_for_program, error.errors()))
        case DatabaseError():
            # Where the database is, and why it fails, is for the operator only.
            _log.error("%s", error)
            return 503, "the database is not available"
    return 422 if isinstance(error, UsageError | Unsupported) else 404, str(error)


def refuse(request: Request, error: Exception) -> Response:
    on_page = not request.url.path.startswith("/api/")
    status, detail = _refusal(error, on_page=on_page)
    if not on_page:
        return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    title = "This page cannot be shown" if status == 422 else HTTPStatus(status).phrase
    return page(request, "error.html", status, title=title, detail=detail)
