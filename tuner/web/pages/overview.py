"""The overview."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import Adapter, Case, Engine, Limits, Offset, Op, Served
from tuner.web.pages.page import page
from tuner.web.paging import Window
from tuner.web.views import overview as views
from tuner.web.views.sorting import Column, Order, Sort

CASES, GPUS = 60, 10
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
    sort: Column = "case",
    order: Order | None = None,
    by: Adapter = "",
    offset: Offset = 0,
    column: Offset = 0,
) -> HTMLResponse:
    wanted = views.Filter(adapter, engine, op, case, regressed, limits)
    windows = Window(CASES, offset), Window(GPUS, column)
    view = views.overview(tuner.query(), wanted, *windows, Sort.of(sort, order, by))
    return page(request, "overview.html", overview=view)
