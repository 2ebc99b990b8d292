"""`perfsuite report`."""

import sys
from pathlib import Path

import click

from perfsuite.cli.console import check_output, format_option, output_option, plain_errors, show
from perfsuite.core.runs import exit_status
from perfsuite.report.formats import render_run
from perfsuite.store.runs import read_run


@click.command()
@click.argument("run_file", metavar="RUN", type=click.Path(path_type=Path))
@format_option
@output_option
def report(run_file: Path, form: str, output: Path | None) -> None:
    """Show a run file, and exit as that run did.

    RUN comes from --perf-json, or from pytest-benchmark's --benchmark-json.
    """
    with plain_errors():
        run = read_run(run_file)
        check_output(output, [run_file])
        show(render_run(run, form), output)
    sys.exit(exit_status(run))
