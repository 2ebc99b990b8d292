"""A run or a comparison, in the format that was asked for."""

from perfsuite.core.comparison import Comparison
from perfsuite.core.runs import ExitStatus, Run, exit_status
from perfsuite.report import markdown
from perfsuite.report.comparison import comparison_json, comparison_text
from perfsuite.report.html import render_page
from perfsuite.report.lines import Line
from perfsuite.report.rows import json_report
from perfsuite.report.text import text_report

FORMATS = ("text", "markdown", "html", "json")


def render_comparison(found: Comparison, form: str) -> str | list[Line]:
    if form == "json":
        return comparison_json(found)
    return _from_text(comparison_text(found), found.exit_status, form)


def render_run(run: Run, form: str) -> str | list[Line]:
    if form == "json":
        return json_report(run)
    return _from_text(text_report(run), exit_status(run), form)


def _from_text(lines: list[Line], status: ExitStatus, form: str) -> str | list[Line]:
    headline = ("Passed", "Failed", "Error", "Undecided")[status]
    if form == "html":
        return render_page("report.html", status=status, headline=headline, lines=lines)
    if form == "markdown":
        items = [f"- {markdown.escape(line.text)}" for line in lines if line.text]
        return markdown.document(f"## {headline}", [markdown.Section("", items)])
    return lines
