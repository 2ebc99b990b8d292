"""`perfsuite bisect`."""

import sys
from pathlib import Path

import click

from perfsuite.cli import trials
from perfsuite.cli.console import output_option, show, tolerance_option
from perfsuite.core.gate import Policy
from perfsuite.core.units import parse_tolerance
from perfsuite.report.bisection import bisection_json, bisection_text
from perfsuite.trials.bench import open_bench
from perfsuite.trials.git import find_root
from perfsuite.trials.hunts import Hunt, resolve_ends


@click.command(cls=trials.PassingCommand)
@click.argument("good")
@click.argument("bad")
@trials.build_option
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@output_option
@tolerance_option
@trials.pytest_arguments
def bisect(
    good: str,
    bad: str,
    build: str | None,
    form: str,
    output: Path | None,
    tolerance: str | None,
    arguments: tuple[str, ...],
) -> None:
    """Name the first slow commit after GOOD, up to BAD.

    It measures copies, and changes nothing in the repository. Other arguments go to pytest. It
    exits 1 if BAD is slower, and 0 if it is not.
    """
    policy = Policy(None if tolerance is None else parse_tolerance(tolerance))
    trials.check_writable(output)
    root = find_root(Path.cwd())
    ends = resolve_ends(root, good, bad)
    with open_bench(root, trials.with_tolerance(arguments, tolerance), build, trials.say) as bench:
        found = Hunt(bench, *ends, policy).run()
    show(bisection_json(found) if form == "json" else bisection_text(found), output)
    sys.exit(found.exit_status)
