"""`perfsuite run`."""

import signal
import sys
from typing import TYPE_CHECKING

import click

from perfsuite.model.runs import ExitStatus, Run, exit_status

if TYPE_CHECKING:
    import pytest


class _Watcher:
    """A pytest plugin that keeps the finished run."""

    run: Run | None = None

    def pytest_unconfigure(self, config: "pytest.Config") -> None:
        from perfsuite.plugin.controller import Controller

        controller = config.pluginmanager.get_plugin(Controller.NAME)
        self.run = controller.run if controller else None


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", metavar="[PYTEST ARGUMENTS]", nargs=-1, type=click.UNPROCESSED)
def run(arguments: tuple[str, ...]) -> None:
    """Time, compile and judge. With no path, run the shipped suite.

    \b
    Every argument goes to pytest, such as -k, -m and -v, and these:
      --perf-adopt           judge existing benchmarks, scripts too, as they stand
      --perf-script-args=... the command line for each of those scripts
      --perf-update=KINDS    record new, faster or slower cases (comma-separated), or all
      --perf-baselines=DIR   the folder of baselines (default: baselines, in the project's root)
      --perf-no-baselines    measure only, as for `perfsuite compare`
      --perf-tolerance=2%    the slowdown to allow
      --perf-strict          also fail on new and inconclusive cases, or with no GPU
      --perf-target=TARGETS  only compile, in a process for each target, such as sm_80,sm_90
      --perf-explain         print the arithmetic of each changed case
      --perf-json=FILE       write the run, for `perfsuite report`
      --perf-html=FILE       write a report to open in a browser
    """
    import pytest  # here, so that the other commands start quickly

    # A cancelled CI job then stops its workers and keeps what it measured, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    watcher = _Watcher()
    try:
        code = pytest.main(["-p", "perfsuite", "--perf-internal-run", *arguments], [watcher])
    except KeyboardInterrupt:
        sys.exit(ExitStatus.UNDECIDED)
    by_pytest = {
        pytest.ExitCode.OK: ExitStatus.OK,
        pytest.ExitCode.TESTS_FAILED: ExitStatus.FAILED,
        pytest.ExitCode.INTERRUPTED: ExitStatus.UNDECIDED,
        pytest.ExitCode.NO_TESTS_COLLECTED: ExitStatus.UNDECIDED,
    }.get(code, ExitStatus.BAD_INPUT)  # type: ignore[call-overload]
    by_run = exit_status(watcher.run) if watcher.run else ExitStatus.OK
    worst_first = (ExitStatus.BAD_INPUT, ExitStatus.FAILED, ExitStatus.UNDECIDED, ExitStatus.OK)
    sys.exit(min(by_pytest, by_run, key=worst_first.index))
