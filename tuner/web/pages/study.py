"""A study's page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import Limits, Offset, Served
from tuner.web.pages.page import ROWS, Id, page
from tuner.web.paging import Window
from tuner.web.views import study as views

router = APIRouter()


@router.get("/study/{case_id}/{class_id}")
def study(
    request: Request,
    tuner: Served,
    case_id: Id,
    class_id: Id,
    limits: Limits = "portable",
    offset: Offset = 0,
) -> HTMLResponse:
    view = views.study(tuner.query(), case_id, class_id, limits, Window(ROWS, offset))
    return page(request, "study.html", study=view)
