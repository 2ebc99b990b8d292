"""`perfsuite report`."""

import io
import sys
from pathlib import Path

import click

from perfsuite.core.errors import InputError
from perfsuite.core.runs import ExitStatus, Run, exit_status
from perfsuite.report.rows import json_report
from perfsuite.report.text import text_report
from perfsuite.store.documents import write_text
from perfsuite.store.runs import read_run


@click.command()
@click.argument("run_file", metavar="RUN", type=click.Path(path_type=Path))
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file.")
def report(run_file: Path, form: str, output: Path | None) -> None:
    """Show a run file, and exit as that run did.

    RUN comes from --perf-json, or from pytest-benchmark's --benchmark-json.
    """
    try:
        run = read_run(run_file)
        text = json_report(run) if form == "json" else _coloured(run)
        if output is None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")
            click.echo(text, nl=False)
        elif output.exists() and output.samefile(run_file):
            raise InputError(f"The report would overwrite its own run file, {run_file}.")
        else:
            write_text(output, click.unstyle(text))
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(ExitStatus.BAD_INPUT)
    sys.exit(exit_status(run))


def _coloured(run: Run) -> str:
    return "".join(f"{click.style(text, fg=colour)}\n" for text, colour in text_report(run))
