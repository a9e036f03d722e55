"""A model's page."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from tuner.web.inputs import Dims, Limits, Model, Served, sizes_of
from tuner.web.pages.page import Id, page
from tuner.web.views import model as views

router = APIRouter()


@router.get("/model/{class_id}")
def model(
    request: Request, tuner: Served, class_id: Id, name: Model, dim: Dims = None, limits: Limits = "portable"
) -> HTMLResponse:
    return page(
        request, "model.html", model=views.model(tuner.query(), name, class_id, limits, sizes_of(dim))
    )
