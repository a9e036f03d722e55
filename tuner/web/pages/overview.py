"""The overview."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import Adapter, Case, Engine, Limits, Offset, Op, Served
from tuner.web.pages.page import page
from tuner.web.paging import Window
from tuner.web.views import overview as views

CASES, ADAPTERS = 60, 10
router = APIRouter()


@router.get("/")
def overview(
    request: Request,
    tuner: Served,
    adapter: Adapter = "",
    engine: Engine = "",
    op: Op = "",
    case: Case = "",
    limits: Limits = "portable",
    regressed: bool = False,
    offset: Offset = 0,
    column: Offset = 0,
) -> HTMLResponse:
    wanted = views.Filter(adapter, op, case, limits, regressed, engine)
    view = views.overview(tuner.query(), wanted, Window(CASES, offset), Window(ADAPTERS, column))
    return page(request, "overview.html", overview=view)
