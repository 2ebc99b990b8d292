"""A run or a comparison, in the format that was asked for."""

from perfsuite.compare.comparison import Comparison
from perfsuite.compare.findings import worst_first
from perfsuite.compare.merging import Merged, merge
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.runs import Run
from perfsuite.report import plots, searches
from perfsuite.report.comment import markdown_report
from perfsuite.report.comparison import comparison_json, comparison_text
from perfsuite.report.digest import Digest, digest_of_comparison, digest_of_runs
from perfsuite.report.html import render_page
from perfsuite.report.lines import Line
from perfsuite.report.rows import json_report
from perfsuite.report.text import merged_text

FORMATS = ("text", "markdown", "html", "json")


def render_comparison(found: Comparison, form: str, *, every_row: bool = True) -> str | list[Line]:
    if form == "text":
        return comparison_text(found, every_row=every_row)
    if form == "json":
        return comparison_json(found)
    return _document(digest_of_comparison(found), form)


def run_page(run: Run) -> str:
    return _html(digest_of_runs(merge({"": run})))


def render_runs(merged: Merged, form: str, *, every_row: bool = True) -> str | list[Line]:
    if form == "text":
        return merged_text(merged, every_row=every_row)
    if form == "json":
        return json_report(merged.run, merged.exit_status)
    return _document(digest_of_runs(merged), form)


def _html(digest: Digest) -> str:
    ordered = worst_first(sorted(digest.cases, key=lambda case: case.record.device))
    return render_page(
        "report.html",
        status=digest.status,
        headline=digest.headline,
        qualified=digest.qualified,
        digest=digest,
        timed=[case for case in ordered if isinstance(case.record, Record)],
        compiled=[case for case in ordered if isinstance(case.record, CodeRecord)],
        rooflines=list(plots.rooflines(ordered[::-1], digest.devices)),  # the worst on top
        effects=plots.effects(digest.cases),
        exhibits=searches.exhibits,
        search_colour=searches.search_colour,
        search_result=searches.search_result,
        search_notes=searches.search_notes,
    )


def _document(digest: Digest, form: str) -> str:
    return _html(digest) if form == "html" else markdown_report(digest)
