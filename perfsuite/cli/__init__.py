"""The `perfsuite` command."""

import click

import perfsuite
from perfsuite.cli.ab import ab
from perfsuite.cli.accept import accept
from perfsuite.cli.bisect import bisect
from perfsuite.cli.compare import compare
from perfsuite.cli.counters import counters
from perfsuite.cli.doctor import doctor
from perfsuite.cli.history import history
from perfsuite.cli.init import init
from perfsuite.cli.prune import prune
from perfsuite.cli.report import report
from perfsuite.cli.resolve import resolve
from perfsuite.cli.run import run


@click.group(
    commands=[
        *(init, run, report, compare, ab, bisect, history, counters),
        *(accept, prune, resolve, doctor),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(perfsuite.__version__, prog_name="perfsuite")
def main() -> None:
    """Performance regression tests for GPU kernels.

    \b
    Exit status:
      0  nothing regressed
      1  a regression, or a failed test
      2  bad usage or a bad file
      3  interrupted, inconclusive, or nothing was measured, compiled or compared
    """
