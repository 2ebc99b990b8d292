"""`perfsuite ab`."""

import sys
from pathlib import Path

import click

from perfsuite.ab.command import AbCommand
from perfsuite.cli import ab_options
from perfsuite.cli.console import (
    explain,
    explain_option,
    format_option,
    output_option,
    show,
    tolerance_option,
    verbose_option,
)
from perfsuite.errors import InputError
from perfsuite.judge.gate import Policy
from perfsuite.report.formats import render_comparison
from perfsuite.units import parse_tolerance


@click.command(cls=ab_options.PassingCommand)
@click.option("--base", metavar="REF", help="The commit to compare the working tree with.")
@click.option("--base-python", metavar="PYTHON", help="The base's interpreter (default: this one).")
@click.option("--python", metavar="PYTHON", help="The new side's interpreter (default: this one).")
@ab_options.build_option
@format_option
@output_option
@click.option(
    "--keep",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Keep the run files, in DIR/old and DIR/new.",
)
@click.option(
    "--allow-empty",
    is_flag=True,
    help="Pass, with a warning, if neither side has a case that runs on this machine.",
)
@verbose_option
@tolerance_option
@explain_option
@click.option(
    "--perf-strict",
    "strict",
    is_flag=True,
    help="Also fail on inconclusive cases, and on those that only one side has.",
)
@ab_options.pytest_arguments
def ab(
    base: str | None,
    base_python: str | None,
    python: str | None,
    build: str | None,
    form: str,
    output: Path | None,
    keep: Path | None,
    allow_empty: bool,
    verbose: bool,
    tolerance: str | None,
    explaining: bool,
    strict: bool,
    arguments: tuple[str, ...],
) -> None:
    """Measure the working tree against a commit, or one environment against another.

    The sides take turns on one GPU, in fresh processes. It needs no baselines, and changes
    nothing in the repository. Other arguments go to pytest.
    """
    if base is None and base_python is None and python is None:
        raise InputError("Give --base REF, or --base-python A and --python B.")
    policy = Policy(None if tolerance is None else parse_tolerance(tolerance), strict)
    ab_options.check_writable(output)
    ab_options.check_writable(keep, as_folder=True)
    for_pytest = ab_options.with_tolerance(arguments, tolerance)
    match = AbCommand(base, base_python, python, build, for_pytest, keep, allow_empty)
    found = match.play(policy, ab_options.say)
    show(render_comparison(found, form, every_row=verbose or bool(output)), output)
    if explaining:
        explain(found.cases.values(), form, output)
    sys.exit(found.exit_status)
