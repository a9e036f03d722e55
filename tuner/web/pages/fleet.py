"""The fleet's page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.service.fleet import LOST_AFTER_S
from tuner.web.inputs import Offset, Served
from tuner.web.pages.page import ROWS, page
from tuner.web.paging import Window
from tuner.web.views import fleet as views

router = APIRouter()


@router.get("/fleet")
def fleet(request: Request, tuner: Served, offset: Offset = 0) -> HTMLResponse:
    view = views.fleet(tuner.query(), Window(ROWS, offset))
    return page(request, "fleet.html", fleet=view, lost_after_s=LOST_AFTER_S)
