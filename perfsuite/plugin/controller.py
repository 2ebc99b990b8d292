"""Builds the run from the tests' reports, writes its files and prints its summary."""

import subprocess
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

import perfsuite
from perfsuite.errors import FileError, WriteError
from perfsuite.gpu import usability
from perfsuite.model.runs import ErrorKind, Run, SkippedCase
from perfsuite.model.verdicts import Case
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.bridge import BenchmarkBridge
from perfsuite.plugin.options import Settings, is_verbose, only_looks
from perfsuite.plugin.progress import Progress
from perfsuite.plugin.results import Results
from perfsuite.plugin.short_failures import ShortFailures
from perfsuite.plugin.skipped_cases import skipped_cases
from perfsuite.plugin.xdist.xdist_private import is_distributed
from perfsuite.report.explanation import explanations
from perfsuite.report.formats import run_page
from perfsuite.report.lines import joined
from perfsuite.report.text import text_report
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run
from perfsuite.store.writing import write_text

_BREAKDOWNS: dict[int, str] = {
    pytest.ExitCode.INTERNAL_ERROR: "an internal error",
    pytest.ExitCode.USAGE_ERROR: "a usage error",
}


class Controller:
    NAME = "perfsuite-controller"

    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        lookup: BaselineLookup,
        bridge: BenchmarkBridge,
    ) -> None:
        self._config, self._settings, self._lookup = config, settings, lookup
        self._bridge = bridge
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._results = Results()
        config.pluginmanager.register(self._results, "perfsuite-results")
        self._errors = self._results.errors
        self._error_kind: ErrorKind = "input"
        self._interrupted = False
        # A run that has nothing to do with us is left alone.
        self._asked_for = bool(
            settings.run_command
            or settings.run_file
            or settings.html_file
            or settings.policy.strict
            or settings.policy.update
            or config.option.perf_adopt
        )
        self.run: Run | None = None
        progress = Progress(config, every_test=self._asked_for)
        config.pluginmanager.register(progress, Progress.NAME)
        config.pluginmanager.register(ShortFailures(lambda: self.run), "perfsuite-short-failures")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest raises subclasses of its own to stop after a failure or a collection error.
        self._interrupted |= excinfo.type in (KeyboardInterrupt, pytest.exit.Exception)

    # Outermost, so that the rows are there before pytest-benchmark saves them.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        looking = only_looks(self._config)
        results = self._results
        skipped = [] if looking else self._skipped_cases()
        if (self._asked_for or results.used_fixture or skipped) and not looking:
            # However the run stopped early, as with -x, its file must not pass for a whole one.
            self._interrupted |= results.tests_started < session.testscollected
            if session.exitstatus in _BREAKDOWNS and not self._errors:
                self._errors.append(f"pytest stopped with {_BREAKDOWNS[session.exitstatus]}.")
                self._error_kind = "pytest"
            run = self.run = self._finish(skipped)
            for nodeid, cases in results.cases_by_node.items():
                self._bridge.add_rows(nodeid, cases)
            green = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
            invalid = any(case.judgement.verdict == "invalid" for case in run.cases)
            if green and (run.errors or run.strict_failure or invalid):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.run is None or self._settings.is_part:
            return
        print_summary(terminalreporter, self.run, self._settings)
        # A second error would be that the run file could not be written either.
        if self._error_kind == "writing" and self._settings.run_file and len(self.run.errors) == 1:
            terminalreporter.line(
                f"`perfsuite accept` can record them from {self._settings.run_file}"
            )

    def _skipped_cases(self) -> list[SkippedCase]:
        results = self._results
        try:
            skipped = skipped_cases(self._config, self._lookup, results)
        except FileError as error:
            self._errors.append(str(error))
            return []
        # A test's own `skipif` does not ask why torch has no GPU.
        if results.skipped_all_timing or any(one.lacked_gpu for one in skipped):
            self._errors.extend(filter(None, [usability.problem()]))
        return skipped

    def _finish(self, skipped: list[SkippedCase]) -> Run:
        results = self._results
        cases = results.cases()
        if is_distributed(self._config):  # workers finish in any order
            cases.sort(key=lambda case: (case.record.module, case.record.test))
        run = Run(
            cases=tuple(self._record_baselines(cases)),
            searches=tuple(results.searches()),
            problems=tuple(results.problems()),
            errors=tuple(dict.fromkeys(self._errors)),
            error_kind=self._error_kind,
            devices=tuple(sorted(results.devices, key=lambda device: device.name)),
            strict=self._settings.policy.strict,
            lacked_gpu=results.lacked_gpu,
            skipped_cases=tuple(skipped),
            no_baselines=self._settings.policy.no_baselines,
            interrupted=self._interrupted,
            started=self._started,
            perfsuite=perfsuite.__version__,
        )
        return self._write(run) if self._settings.run_file or self._settings.html_file else run

    def _write(self, run: Run) -> Run:
        root = self._lookup.project.root
        changes = _git(root, "status", "--porcelain", "--untracked-files=no")
        run = replace(run, commit=_git(root, "rev-parse", "HEAD"), dirty=bool(changes))
        return write_files(run, self._settings)

    def _record_baselines(self, cases: list[Case]) -> list[Case]:
        if not self._errors:  # bad input changes no baseline
            try:
                BaselineFolder(self._settings.baselines).record(
                    (case for case in cases if case.recorded),
                    shipped=self._settings.policy.shipping,
                )
            except FileError as error:
                self._errors.append(str(error))
                self._error_kind = "writing" if isinstance(error, WriteError) else "input"
        return [replace(case, recorded=False) for case in cases] if self._errors else cases


def print_summary(reporter: pytest.TerminalReporter, run: Run, settings: Settings) -> None:
    reporter.section("perfsuite")
    lines = text_report(run, every_row=is_verbose(reporter.config))
    if reporter.config.getoption("perf_explain"):
        lines = joined(explanations(run.cases), lines)
    for text, colour in lines:
        reporter.line(text, **({colour: True} if colour else {}))
    if any(case.recorded for case in run.cases):
        reporter.line(f"The baselines are in {settings.baselines}")
    elif settings.policy.update and run.errors:
        reporter.line("No baseline was changed.")


def write_files(run: Run, settings: Settings) -> Run:
    """Return the run, with an error for each file that could not be written."""
    for path, write in ((settings.run_file, write_run), (settings.html_file, _write_page)):
        try:
            if path:
                write(path, run)
        except WriteError as error:
            kind: ErrorKind = "input" if run.errors and run.error_kind != "writing" else "writing"
            run = replace(run, errors=(*run.errors, str(error)), error_kind=kind)
    return run


def _write_page(path: Path, run: Run) -> None:
    write_text(path, run_page(run))


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
