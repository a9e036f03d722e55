"""The fleet's page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.service.fleet.status import fleet_status
from tuner.web.inputs import Offset, Served
from tuner.web.pages.page import ROWS, page
from tuner.web.paging import Page

router = APIRouter()


@router.get("/fleet")
def fleet(request: Request, tuner: Served, offset: Offset = 0) -> HTMLResponse:
    status = fleet_status(tuner.query().database, limit=ROWS, offset=offset)
    return page(
        request, "fleet.html", fleet=status, jobs=status and Page(status.jobs, status.total, ROWS, offset)
    )
