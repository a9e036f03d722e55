"""The read-only web application, and what it answers when a request fails."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tuner.errors import DatabaseError, TunerError, Unsupported, UsageError
from tuner.version import VERSION
from tuner.web import api, pages
from tuner.web.pages.page import page
from tuner.web.reader import Reader

# With the exports' thread, as many as the pool keeps connections. More would keep opening new ones.
THREADS = 4
_log = logging.getLogger("uvicorn.error")


@asynccontextmanager
async def _share_threads(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    # An export is the one long request, so they take turns on a thread of their own.
    app.state.exports = CapacityLimiter(1)
    yield


def _refusal(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 422, "; ".join(f"{problem['loc'][1]}: {problem['msg']}" for problem in error.errors())
        case DatabaseError():
            # Where the database is, and why it fails, is for the operator only.
            _log.error("%s", error)
            return 503, "the database is not available"
    return 422 if isinstance(error, UsageError | Unsupported) else 404, str(error)


def _refuse(request: Request, error: Exception) -> Response:
    status, detail = _refusal(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    return page(request, "error.html", status, title=HTTPStatus(status).phrase, detail=detail)


def create_app(tuner: Reader, *, hosts: Sequence[str]) -> FastAPI:
    """`hosts` are the names that a request's Host header may have; `*` allows any."""
    app = FastAPIOffline(
        redoc_url=None,
        lifespan=_share_threads,
        title="tuner",
        version=VERSION,
        summary="Tuned WebGPU kernel configs, read-only.",
        description="Only where `verified` is true was a config checked against its kernel's reference.",
        # Swagger UI would show a badge from its makers' site.
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.tuner = tuner
    app.include_router(api.router)
    app.include_router(pages.router)
    for kind in (TunerError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    return app
