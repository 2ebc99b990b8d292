"""`perfsuite compare`."""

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
    tolerance_option,
    verbose_option,
    without_garbage_collection,
)
from perfsuite.compare import comparison
from perfsuite.judge.gate import Policy
from perfsuite.report.formats import render_comparison
from perfsuite.store.folders import files_of
from perfsuite.store.sides import read_side
from perfsuite.units import parse_tolerance


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@format_option
@output_option
@verbose_option
@tolerance_option
@explain_option
@click.option(
    "--perf-strict",
    "strict",
    is_flag=True,
    help="Also fail on inconclusive cases, and on those that only one side has.",
)
@click.option("--across-devices", is_flag=True, help="Compare times from different device models.")
def compare(
    old: Path,
    new: Path,
    form: str,
    output: Path | None,
    verbose: bool,
    tolerance: str | None,
    explaining: bool,
    strict: bool,
    across_devices: bool,
) -> None:
    """Judge NEW against OLD, by the rule that a run uses.

    Each is a run file, a pytest-benchmark file, a folder of repeats of either, or baselines: their
    folder, one device's subfolder, or one file in it.
    """
    with plain_errors(), without_garbage_collection():
        policy = Policy(None if tolerance is None else parse_tolerance(tolerance), strict)
        check_output(output, (*files_of(old), *files_of(new)))
        found = comparison.compare(
            read_side(old), read_side(new), policy, across_devices=across_devices
        )
        show(render_comparison(found, form, every_row=verbose or bool(output)), output)
        if explaining:
            explain(found.cases.values(), form, output)
        status = found.exit_status
        del found  # or the collector's first pass would walk it
    sys.exit(status)
