"""Rendering a template as the answer to a request."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Path, Request
from fastapi.responses import HTMLResponse

from tuner.model.sums import ModelTime
from tuner.web.render import POLICY, TEMPLATES

ROWS = 100
_HEADERS = {"Content-Security-Policy": POLICY, "X-Content-Type-Options": "nosniff"}
Id = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    def relink(**changes: object) -> str:
        """This page with other parameters."""
        parameters = {**request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in parameters.items() if value not in ("", 0)})

    own_limits = {"limits": "adapter"} if request.query_params.get("limits") == "adapter" else {}

    def link(path: str, **parameters: str) -> str:
        return f"{path}?{urlencode(own_limits | parameters)}".removesuffix("?")

    def study_link(case_id: str, class_id: str, part: str = "study") -> str:
        return link(f"/{part}/{case_id}/{class_id}")

    def compare_link(case_id: str, **parameters: str) -> str:
        return link(f"/compare/{case_id}", **parameters)

    def model_link(one: ModelTime) -> str:
        return f"/model/{one.class_id}?" + urlencode({"name": one.model, "limits": one.limits})

    text = TEMPLATES.get_template(template).render(
        served=True,
        relink=relink,
        study_link=study_link,
        compare_link=compare_link,
        model_link=model_link,
        **values,
    )
    return HTMLResponse(text, status, _HEADERS)
