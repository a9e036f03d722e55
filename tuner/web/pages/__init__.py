"""The HTML pages. They load nothing, and work without their one script."""

from fastapi import APIRouter

from tuner.web.pages import compare, fleet, history, model, overview, study

router = APIRouter(include_in_schema=False)
for _module in (overview, model, study, history, compare, fleet):
    router.include_router(_module.router)
