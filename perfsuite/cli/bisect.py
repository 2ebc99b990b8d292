"""`perfsuite bisect`."""

import sys
from pathlib import Path

import click

from perfsuite.ab.bisect import Bisector, resolve_ends
from perfsuite.ab.git import find_root
from perfsuite.ab.workspace import open_workspace
from perfsuite.cli import ab_options
from perfsuite.cli.console import explain, explain_option, output_option, show, tolerance_option
from perfsuite.judge.gate import Policy
from perfsuite.report.bisection import bisection_json, bisection_text
from perfsuite.units import parse_tolerance


@click.command(cls=ab_options.PassingCommand)
@click.argument("good")
@click.argument("bad")
@ab_options.build_option
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@output_option
@tolerance_option
@explain_option
@ab_options.pytest_arguments
def bisect(
    good: str,
    bad: str,
    build: str | None,
    form: str,
    output: Path | None,
    tolerance: str | None,
    explaining: bool,
    arguments: tuple[str, ...],
) -> None:
    """Name the first slow commit after GOOD, up to BAD.

    It measures copies, and changes nothing in the repository. Other arguments go to pytest. It
    exits 1 if BAD is slower, and 0 if it is not.
    """
    policy = Policy(None if tolerance is None else parse_tolerance(tolerance))
    ab_options.check_writable(output)
    root = find_root(Path.cwd())
    ends = resolve_ends(root, good, bad)
    with open_workspace(
        root, ab_options.with_tolerance(arguments, tolerance), build, ab_options.say
    ) as workspace:
        found = Bisector(workspace, *ends, policy).run()
    show(bisection_json(found) if form == "json" else bisection_text(found), output)
    if explaining:
        explain(found.comparison.cases.values(), form, output)
    sys.exit(found.exit_status)
