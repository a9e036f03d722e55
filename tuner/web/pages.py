"""The HTML pages. They run no script and load nothing."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Path, Request
from fastapi.responses import HTMLResponse

from tuner.model.sums import ModelTime
from tuner.service.fleet.status import fleet_status
from tuner.web import views
from tuner.web.inputs import Adapter, Case, Dims, Engine, Limits, Model, Offset, Op, Served, sizes_of
from tuner.web.paging import Page, Window
from tuner.web.render import TEMPLATES

CASES, ADAPTERS, ROWS = 60, 10, 100
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
}
Id = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]
router = APIRouter(include_in_schema=False)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    def relink(**changes: object) -> str:
        """This page with other parameters."""
        return "?" + urlencode({**request.query_params, **changes})

    def study_link(case_id: str, class_id: str, part: str = "study") -> str:
        own_limits = request.query_params.get("limits") == "adapter"
        return f"/{part}/{case_id}/{class_id}" + "?limits=adapter" * own_limits

    def model_link(one: ModelTime) -> str:
        return f"/model/{one.class_id}?" + urlencode({"name": one.model, "limits": one.limits})

    text = TEMPLATES.get_template(template).render(
        served=True, relink=relink, study_link=study_link, model_link=model_link, **values
    )
    return HTMLResponse(text, status, _HEADERS)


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


@router.get("/model/{class_id}")
def model(
    request: Request, tuner: Served, class_id: Id, name: Model, dim: Dims = None, limits: Limits = "portable"
) -> HTMLResponse:
    return page(
        request, "model.html", model=views.model(tuner.query(), name, class_id, limits, sizes_of(dim))
    )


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


@router.get("/history/{case_id}/{class_id}")
def history(request: Request, tuner: Served, case_id: Id, class_id: Id, offset: Offset = 0) -> HTMLResponse:
    view = views.history(tuner.query(), case_id, class_id, Window(ROWS, offset))
    return page(request, "history.html", history=view)


@router.get("/fleet")
def fleet(request: Request, tuner: Served, offset: Offset = 0) -> HTMLResponse:
    status = fleet_status(tuner.query().database, limit=ROWS, offset=offset)
    return page(
        request, "fleet.html", fleet=status, jobs=status and Page(status.jobs, status.total, ROWS, offset)
    )
