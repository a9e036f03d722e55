"""The read-only web application."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tuner.errors import TunerError
from tuner.version import VERSION
from tuner.web import api, pages
from tuner.web.examples import with_examples
from tuner.web.reader import Reader
from tuner.web.refusals import refuse

# With the exports' thread, as many as the pool keeps connections. More would keep opening new ones.
THREADS = 4


@asynccontextmanager
async def _share_threads(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    # An export is the one long request, so they take turns on a thread of their own.
    app.state.exports = CapacityLimiter(1)
    yield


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
        app.add_exception_handler(kind, refuse)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    document = app.openapi()
    app.openapi = lambda: with_examples(document, tuner)  # type: ignore[method-assign]
    return app
