"""Filling in the HTML templates."""

import base64
import hashlib
import json

from markupsafe import Markup

from novadist.text import percent, printable

REPORT = "report.html"


def digest(text: str) -> str:
    """As a Content Security Policy names a script or a style."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _finalise(value: object) -> str:
    return value if isinstance(value, Markup) else printable(str(value))


def render(template: str, **values: object) -> str:
    """The page from a file in `templates/`, with every value escaped. Templates draw their charts through `plots`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from novadist.reports import plots  # matplotlib takes half a second to import

    environment = Environment(
        loader=PackageLoader("novadist.reports"),
        autoescape=True,
        finalize=_finalise,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"percent": percent, "thousands": "{:,}".format, "setting": _setting}
    return environment.get_template(template).render(plots=plots, **values)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
