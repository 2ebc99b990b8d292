"""Fills a page of templates/. It is one file that fetches nothing, and names in it stay text."""

import base64
import functools
import hashlib
from importlib import resources
from typing import TYPE_CHECKING

from perfsuite.core import units
from perfsuite.core.runs import ExitStatus
from perfsuite.report.lines import printable

if TYPE_CHECKING:
    import jinja2


def render_page(template: str, *, status: ExitStatus, headline: str, **context: object) -> str:
    """Fill a template that extends page.html, which opens with the status and the headline."""
    page = _environment().get_template(template)
    return page.render(status=status, headline=headline, **context)


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # here, so that the other formats and the plugin start quickly

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perfsuite.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for write in (units.byte_size, units.counted, units.figure, units.microseconds, units.percent):
        environment.filters[write.__name__] = write
    script = (resources.files("perfsuite.report") / "templates/page.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=script, script_hash=digest)
    return environment
