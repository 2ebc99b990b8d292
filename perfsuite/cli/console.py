"""What the commands share: their output, and how they end on bad input or Ctrl-C."""

import gc
import io
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from perfsuite.errors import FileError, InputError
from perfsuite.model.runs import ExitStatus
from perfsuite.model.verdicts import Case
from perfsuite.report.explanation import explanations
from perfsuite.report.formats import FORMATS
from perfsuite.report.lines import Line, printable
from perfsuite.store.writing import write_text

format_option = click.option(
    "--format", "form", type=click.Choice(FORMATS), default="text", show_default=True
)
output_option = click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Write to this file."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print every row, however many cases there are."
)
explain_option = click.option(
    "--perf-explain",
    "explaining",
    is_flag=True,
    help="Show the arithmetic of each changed case's verdict.",
)
tolerance_option = click.option(
    "--perf-tolerance",
    "tolerance",
    metavar="PERCENT",
    help="The slowdown to allow, such as 2% (default: by timer).",
)
baselines_option = click.option(
    "--perf-baselines",
    "baselines",
    metavar="DIR",
    help="The folder of baselines (default: the one that pytest would use here).",
)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(ExitStatus.BAD_INPUT)
    except KeyboardInterrupt:  # click would exit 1, which means a regression
        click.echo("Interrupted.", err=True)
        sys.exit(ExitStatus.UNDECIDED)
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except Exception:  # and so would Python
        traceback.print_exc()
        sys.exit(ExitStatus.BAD_INPUT)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Large runs are millions of objects with no cycles, which the collector would keep walking."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def show(report: str | Iterable[Line], output: Path | None = None) -> None:
    """Print a document in UTF-8, and coloured lines in the terminal's own encoding."""
    is_document = isinstance(report, str)
    if not isinstance(report, str):
        report = "".join(
            f"{click.style(text, fg=colour) if colour and not output else text}\n"
            for text, colour in report
        )
    if output:
        write_text(output, report)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if is_document else None, errors="backslashreplace")
    try:
        click.echo(report, nl=False)
    except OSError as error:
        # What is left in the buffer would fail again at exit, and change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
            raise FileError(f"Cannot write the report: {str(error.strerror).lower()}.") from None


def check_output(output: Path | None, inputs: Iterable[Path]) -> None:
    if output and output.exists():
        for path in inputs:
            if path.exists() and output.samefile(path):
                raise InputError(f"The report would overwrite its own input, {path}.")


def explain(cases: Iterable[Case], form: str, output: Path | None) -> None:
    """Follow a report on the terminal. Beside a document or a file, write to standard error."""
    apart = form != "text" or output is not None
    for line in [*([] if apart else [Line("")]), *explanations(cases)]:
        click.secho(line.text, fg=line.colour, err=apart)
