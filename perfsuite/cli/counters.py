"""`perfsuite counters`."""

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from perfsuite.cli.console import plain_errors, show
from perfsuite.counters import collection
from perfsuite.counters.exchange import is_countable
from perfsuite.errors import InputError
from perfsuite.model.runs import ExitStatus, Run, exit_status
from perfsuite.report.counters import counters_report
from perfsuite.store.runs import write_run
from perfsuite.units import counted

if TYPE_CHECKING:
    import pytest

_AS_RUN = ("-p", "perfsuite", "--perf-internal-run", "--override-ini=perf_target=")


class _Timed:
    """A pytest plugin that keeps the finished run, and where it was written."""

    run: Run | None = None
    run_file: Path | None = None
    benchmark_file: Path | None = None

    def pytest_unconfigure(self, config: "pytest.Config") -> None:
        from perfsuite.plugin.controller import Controller
        from perfsuite.plugin.options import read_settings

        controller = config.pluginmanager.get_plugin(Controller.NAME)
        if controller and controller.run:
            self.run = controller.run
            self.run_file = read_settings(config, config.rootpath).run_file
        opened = getattr(config.option, "benchmark_json", None)
        if opened and not isinstance(opened, Path):
            self.benchmark_file = Path(opened.name)


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", metavar="[PYTEST ARGUMENTS]", nargs=-1, type=click.UNPROCESSED)
def counters(arguments: tuple[str, ...]) -> None:
    """Time cases, then read their hardware counters with Nsight Compute.

    It takes what `perfsuite run` takes. Choose a few cases with -k, since every kernel is replayed
    several times. With --perf-json=FILE, the run file holds both times and counters, and
    `perfsuite compare` gives a changed counter as a cause.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with plain_errors(), tempfile.TemporaryDirectory(prefix="perfsuite-") as folder:
        status = _time_and_count(arguments, Path(folder))
    sys.exit(status)


def _time_and_count(arguments: tuple[str, ...], folder: Path) -> ExitStatus:
    import pytest  # here, so that the other commands start quickly

    ncu = collection.working_ncu(folder)
    timed = _Timed()
    code = pytest.main([*_AS_RUN, *arguments], [timed])
    if timed.run is None:
        return ExitStatus.BAD_INPUT if code == pytest.ExitCode.USAGE_ERROR else ExitStatus.UNDECIDED
    status = exit_status(replace(timed.run, no_baselines=True))  # counting needs no baseline
    cases = sum(is_countable(case.record) for case in timed.run.cases)
    if status == ExitStatus.BAD_INPUT or code == pytest.ExitCode.INTERRUPTED or not cases:
        show("No counters were read" + (".\n" if cases else ": no case ran on a GPU.\n"))
        return status or ExitStatus.UNDECIDED

    show(f"Reading the counters of {counted(cases, 'case')} with {ncu}\n\n")
    if torch := sys.modules.get("torch"):  # under -n0, this process holds the tests' memory
        with suppress(RuntimeError):
            torch.cuda.empty_cache()
    again = [*_AS_RUN, "-p", "perfsuite.plugin.counters", "--override-ini=perf_html=", *arguments]
    with _kept(timed.benchmark_file):
        found = collection.count(ncu, timed.run, again, folder)
    show(counters_report(found.run, found.left_out, found.missed))
    if timed.run_file:
        write_run(timed.run_file, found.run)
    if found.missed and found.trouble:
        raise InputError(found.trouble)
    lacking = found.missed or len(found.left_out) == cases
    return status or (ExitStatus.UNDECIDED if lacking else ExitStatus.OK)


@contextmanager
def _kept(path: Path | None) -> Iterator[None]:
    """pytest-benchmark before 5.3 empties its file as soon as a pytest reads the option."""
    saved = path.read_bytes() if path and path.is_file() else None
    try:
        yield
    finally:
        if path and saved is not None:
            path.write_bytes(saved)
