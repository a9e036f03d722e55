"""Jinja templates that produce WGSL."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.environment import TemplateModule

from tuner.kernel.fingerprint import TEMPLATE_SUFFIXES
from tuner.kernel.watch import note_use
from tuner.model.size import always, assume, bounds, largest, least, maybe, most
from tuner.wgsl.files import tidied


class _Loader(FileSystemLoader):
    def get_source(self, environment: Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        # An edit to any other file would not make results stale.
        if not template.endswith(TEMPLATE_SUFFIXES):
            raise ValueError(
                f"the name of the template {template} must end in {', '.join(TEMPLATE_SUFFIXES)}"
            )
        return super().get_source(environment, template)


class _Environment(Environment):
    """Tells of each template and macro that is picked, since its name may have been computed."""

    def join_path(self, template: str, parent: str) -> str:
        note_use(template)
        return template

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, TemplateModule):
            note_use(str(argument))
        return super().getitem(obj, argument)


class Templates:
    """The `.wgsl.jinja` files beside a Python file. They may import `tuner.wgsl.jinja`.

    >>> Templates(__file__).render("copy.wgsl.jinja", count=1024)
    """

    def __init__(self, beside: str | Path) -> None:
        folders = [Path(beside).parent, Path(__file__).parent]
        self._environment = _Environment(
            loader=_Loader(folders, encoding="utf-8-sig"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
        )
        self._environment.globals |= {
            one.__name__: one for one in (always, maybe, assume, least, most, bounds, largest)
        }

    def render(self, name: str, /, **values: object) -> str:
        note_use(name)
        return tidied(self._environment.get_template(name).render(values))
