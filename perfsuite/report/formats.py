"""A run or a comparison, in the format that was asked for."""

from perfsuite.core.comparison import Comparison
from perfsuite.core.findings import gravest_first
from perfsuite.core.merging import Merged, merge
from perfsuite.core.records import CodeRecord, Record
from perfsuite.core.runs import Run
from perfsuite.report import plots, searches, tables
from perfsuite.report.comment import markdown_report
from perfsuite.report.comparison import comparison_json, comparison_text
from perfsuite.report.digest import Digest, digest_of_comparison, digest_of_runs
from perfsuite.report.failures import further_causes
from perfsuite.report.html import render_page
from perfsuite.report.lines import Line, colour_of
from perfsuite.report.rows import json_report
from perfsuite.report.text import merged_text

FORMATS = ("text", "markdown", "html", "json")


def render_comparison(found: Comparison, form: str) -> str | list[Line]:
    if form == "text":
        return comparison_text(found)
    if form == "json":
        return comparison_json(found)
    return _document(digest_of_comparison(found), form)


def run_page(run: Run) -> str:
    return _html(digest_of_runs(merge({"": run})))


def render_runs(merged: Merged, form: str) -> str | list[Line]:
    if form == "text":
        return merged_text(merged)
    if form == "json":
        return json_report(merged.run, merged.exit_status)
    return _document(digest_of_runs(merged), form)


def _html(digest: Digest) -> str:
    ordered = gravest_first(sorted(digest.cases, key=lambda case: case.record.device))
    return render_page(
        "report.html",
        status=digest.status,
        headline=digest.headline,
        digest=digest,
        timed=[case for case in ordered if isinstance(case.record, Record)],
        compiled=[case for case in ordered if isinstance(case.record, CodeRecord)],
        rooflines=list(plots.rooflines(ordered[::-1], digest.devices)),  # the gravest on top
        effects=plots.effects(digest.cases),
        rounds_of=plots.rounds,
        tables=tables,
        exhibits=searches.exhibits,
        search_colour=searches.search_colour,
        colour_of=colour_of,
        further_causes=further_causes,
    )


def _document(digest: Digest, form: str) -> str:
    return _html(digest) if form == "html" else markdown_report(digest)
