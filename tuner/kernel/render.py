"""Jinja templates that produce WGSL."""

import re
from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tuner.kernel.source import TEMPLATE_SUFFIXES


class _Loader(FileSystemLoader):
    def get_source(self, environment: Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        # An edit to any other file would not make results stale.
        if not template.endswith(TEMPLATE_SUFFIXES):
            raise ValueError(
                f"the name of the template {template} must end in {', '.join(TEMPLATE_SUFFIXES)}"
            )
        return super().get_source(environment, template)


class Templates:
    """The `.wgsl.jinja` files beside a Python file. They may import `tuner.wgsl.jinja`.

    >>> Templates(__file__).render("copy.wgsl.jinja", count=1024)
    """

    def __init__(self, beside: str | Path) -> None:
        folders = [Path(beside).parent, Path(__file__).parent]
        self._environment = Environment(
            loader=_Loader(folders, encoding="utf-8-sig"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
        )

    def render(self, name: str, /, **values: object) -> str:
        text = self._environment.get_template(name).render(values)
        return re.sub(r"\n\n\n+", "\n\n", text).strip() + "\n"
