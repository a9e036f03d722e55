"""A study's page, and its winner's shaders as plain text."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, PlainTextResponse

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


@router.get("/study/{case_id}/{class_id}/{name}")
def shader(
    tuner: Served, case_id: Id, class_id: Id, name: str, limits: Limits = "portable"
) -> PlainTextResponse:
    text = views.shader_text(tuner.query(), case_id, class_id, limits, name)
    return PlainTextResponse(text, headers={"X-Content-Type-Options": "nosniff"})
