"""The HTML templates, which keep users' text as text."""

from typing import Any

import jinja2

import selbias


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("selbias.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values, version=selbias.__version__)
