"""The page that compares adapter classes on a case."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import MAX_TEXT, Dims, Limits, Served, sizes_of
from tuner.web.pages.page import Id, page
from tuner.web.views import compare as views

router = APIRouter()


@router.get("/compare/{case_id}")
def compare(
    request: Request,
    tuner: Served,
    case_id: Id,
    limits: Limits = "portable",
    dim: Dims = None,
    on: Annotated[str, Query(max_length=MAX_TEXT)] = "",
) -> HTMLResponse:
    view = views.compare(tuner.query(), case_id, limits, chosen=sizes_of(dim), class_id=on or None)
    return page(request, "compare.html", comparison=view, came_from=on, limits=limits)
