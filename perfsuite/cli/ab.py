"""`perfsuite ab`."""

import sys
from pathlib import Path

import click

from perfsuite.cli import trials
from perfsuite.cli.console import format_option, output_option, show, tolerance_option
from perfsuite.core.errors import InputError
from perfsuite.core.gate import Policy
from perfsuite.core.units import parse_tolerance
from perfsuite.report.formats import render_comparison
from perfsuite.trials.matches import Match


@click.command(cls=trials.PassingCommand)
@click.option("--base", metavar="REF", help="The commit to compare the working tree with.")
@click.option("--base-python", metavar="PYTHON", help="The base's interpreter (default: this one).")
@click.option("--python", metavar="PYTHON", help="The new side's interpreter (default: this one).")
@trials.build_option
@format_option
@output_option
@click.option(
    "--keep",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Keep the run files, in DIR/old and DIR/new.",
)
@tolerance_option
@click.option(
    "--perf-strict",
    "strict",
    is_flag=True,
    help="Also fail on inconclusive cases, and on those that only one side has.",
)
@trials.pytest_arguments
def ab(
    base: str | None,
    base_python: str | None,
    python: str | None,
    build: str | None,
    form: str,
    output: Path | None,
    keep: Path | None,
    tolerance: str | None,
    strict: bool,
    arguments: tuple[str, ...],
) -> None:
    """Measure the working tree against a commit, or one environment against another.

    The sides take turns on one card, in fresh processes. It needs no baselines, and changes
    nothing in the repository. Other arguments go to pytest.
    """
    if base is None and base_python is None and python is None:
        raise InputError("Give --base REF, or --base-python A and --python B.")
    policy = Policy(None if tolerance is None else parse_tolerance(tolerance), strict)
    trials.check_writable(output)
    trials.check_writable(keep, as_folder=True)
    match = Match(
        base, base_python, python, build, trials.with_tolerance(arguments, tolerance), keep
    )
    found = match.play(policy, trials.say)
    show(render_comparison(found, form), output)
    sys.exit(found.exit_status)
