"""Fills a page of templates/. It is one file that fetches nothing, and names in it stay text."""

import base64
import functools
import hashlib
from importlib import resources
from typing import TYPE_CHECKING

from perfsuite import units
from perfsuite.compare.sides import key_of
from perfsuite.model.runs import ExitStatus
from perfsuite.report import case_view, plots, tables
from perfsuite.report.failures import further_causes
from perfsuite.report.lines import colour_of, printable
from perfsuite.report.links import fragment
from perfsuite.report.reasons import sentence
from perfsuite.report.rows import row_for

if TYPE_CHECKING:
    import jinja2

_SCRIPTS = ("page.js", "runs.js", "views.js")


def render_page(
    template: str, *, status: ExitStatus, headline: str, qualified: bool = False, **context: object
) -> str:
    """Fill a template that extends page.html. A pass that is `qualified` is not shown in green."""
    page = _environment().get_template(template)
    return page.render(status=status, headline=headline, qualified=qualified, **context)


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
    for helper in (colour_of, fragment, further_causes, key_of, row_for, sentence):
        environment.globals[helper.__name__] = helper
    folder = resources.files("perfsuite.report") / "templates"
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(
        script=script, script_hash=digest, case_view=case_view, plots=plots, tables=tables
    )
    return environment
