"""A history's page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import Offset, Served
from tuner.web.pages.page import ROWS, Id, page
from tuner.web.paging import Window
from tuner.web.views import history as views

router = APIRouter()


@router.get("/history/{case_id}/{class_id}")
def history(request: Request, tuner: Served, case_id: Id, class_id: Id, offset: Offset = 0) -> HTMLResponse:
    view = views.history(tuner.query(), case_id, class_id, Window(ROWS, offset))
    return page(request, "history.html", history=view)
