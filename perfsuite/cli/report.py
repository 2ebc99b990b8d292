"""`perfsuite report`."""

import sys
from pathlib import Path

import click

from perfsuite.cli.console import (
    check_output,
    explain,
    explain_option,
    format_option,
    output_option,
    plain_errors,
    show,
    verbose_option,
    without_garbage_collection,
)
from perfsuite.report.formats import render_runs
from perfsuite.store.folders import files_of
from perfsuite.store.runs import read_merged


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@format_option
@output_option
@verbose_option
@explain_option
def report(
    runs: tuple[Path, ...], form: str, output: Path | None, verbose: bool, explaining: bool
) -> None:
    """Show a run file, and exit as that run did.

    RUN comes from --perf-json, or from pytest-benchmark's --benchmark-json. Several files, or a
    folder of them, merge into one report by device, which exits as the worst of them did.
    """
    with plain_errors(), without_garbage_collection():
        check_output(output, (file for path in runs for file in files_of(path)))
        merged = read_merged(runs)
        show(render_runs(merged, form, every_row=verbose or bool(output)), output)
        if explaining:
            explain(merged.run.cases, form, output)
        status = merged.exit_status
        del merged  # or the collector's first pass would walk it
    sys.exit(status)
