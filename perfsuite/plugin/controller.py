"""Builds the run from the tests' reports, writes its files and prints its summary."""

import subprocess
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

import perfsuite
from perfsuite.core.devices import Device
from perfsuite.core.errors import FileError
from perfsuite.core.gate import Case
from perfsuite.core.runs import Mishap, Run
from perfsuite.core.searches import Search
from perfsuite.plugin.bridge import BenchmarkBridge
from perfsuite.plugin.message import detach
from perfsuite.plugin.options import Settings
from perfsuite.plugin.project import Project
from perfsuite.report.formats import run_page
from perfsuite.report.text import text_report
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run
from perfsuite.store.writing import is_write_failure, write_text

_BREAKDOWNS: dict[int, str] = {
    pytest.ExitCode.INTERNAL_ERROR: "an internal error",
    pytest.ExitCode.USAGE_ERROR: "a usage error",
}


class Controller:
    NAME = "perfsuite-controller"

    def __init__(
        self, config: pytest.Config, settings: Settings, project: Project, bridge: BenchmarkBridge
    ) -> None:
        self._config, self._settings, self._project = config, settings, project
        self._bridge = bridge
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        # By node id, so that a rerun replaces its first try.
        self._cases: dict[str, tuple[Case, ...]] = {}
        self._searches: dict[str, tuple[Search, ...]] = {}
        self._mishaps: dict[str, Mishap] = {}
        self._test_ids: dict[str, str] = {}
        self._errors: list[str] = []
        self._devices: set[Device] = set()
        self._lacked_gpu = self._interrupted = self._could_not_record = False
        self._tests_started = 0
        # A run that has nothing to do with us is left alone.
        self._involved = bool(
            settings.run_command
            or settings.run_file
            or settings.html_file
            or settings.policy.strict
            or settings.policy.update
        )
        self.run: Run | None = None

    def pytest_runtest_logstart(self) -> None:
        self._tests_started += 1

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        message = detach(report)
        if report.when == "setup":
            self._mishaps.pop(report.nodeid, None)
            self._searches.pop(report.nodeid, None)
        if message:
            self._test_ids[report.nodeid] = message.test
        test = self._test_ids.get(report.nodeid, report.nodeid)  # a crash's report has no message
        expected_to_fail = hasattr(report, "wasxfail")
        if report.failed:
            by_verdict = bool(message and message.by_verdict)
            self._mishaps[report.nodeid] = Mishap(test, "failed", _reason(report), by_verdict)
        if report.failed and report.when == "teardown" and report.nodeid in self._cases:
            # A fixture may check the output, so this is as if the body had raised.
            self._cases[report.nodeid] = tuple(
                replace(case, recorded=False, body="raised") for case in self._cases[report.nodeid]
            )
        if message is None:
            return
        self._involved |= message.uses_fixture
        self._lacked_gpu |= message.lacked_gpu
        self._devices.update(message.devices)
        if message.error:
            self._errors.append(message.error)
        if message.cases:
            self._cases[report.nodeid] = tuple(
                replace(case, waived=expected_to_fail) for case in message.cases
            )
        if message.searches:
            self._searches[report.nodeid] = tuple(
                replace(search, waived=expected_to_fail) for search in message.searches
            )
        undecided = any(case.outcome == "skipped" for case in message.cases)
        undecided |= any(search.outcome == "skipped" for search in message.searches)
        if report.skipped and message.uses_fixture and not (expected_to_fail or undecided):
            self._mishaps[report.nodeid] = Mishap(test, "skipped", _reason(report))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(f"Cannot collect {report.nodeid}: {_reason(report)}")
        elif message := detach(report):
            self._mishaps[report.nodeid] = Mishap(message.test, "skipped", _reason(report))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest raises subclasses of its own to stop after a failure or a collection error.
        self._interrupted |= excinfo.type in (KeyboardInterrupt, pytest.exit.Exception)

    # Outermost, so that the rows are there before pytest-benchmark saves them.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        options = self._config.option
        looking = options.collectonly or options.setuponly or options.setupplan
        if self._involved and not looking:
            # However the run stopped early, as with -x, its file must not pass for a whole one.
            self._interrupted |= self._tests_started < session.testscollected
            if session.exitstatus in _BREAKDOWNS and not self._errors:
                self._errors.append(f"pytest stopped with {_BREAKDOWNS[session.exitstatus]}.")
            run = self.run = self._finish()
            for nodeid, cases in self._cases.items():
                self._bridge.add_rows(nodeid, cases)
            green = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
            if green and (run.errors or run.strict_failure):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.run is None:
            return
        terminalreporter.section("perfsuite")
        for text, colour in text_report(self.run):
            terminalreporter.line(text, **({colour: True} if colour else {}))
        if any(case.recorded for case in self.run.cases):
            terminalreporter.line(f"The baselines are in {self._settings.baselines}")
        elif self._settings.policy.update and self.run.errors:
            terminalreporter.line("No baseline was changed.")
            # A second error would be that the run file could not be written either.
            if self._could_not_record and self._settings.run_file and len(self.run.errors) == 1:
                terminalreporter.line(
                    f"`perfsuite accept` can record them from {self._settings.run_file}"
                )

    def _finish(self) -> Run:
        cases = [case for of_test in self._cases.values() for case in of_test]
        if self._config.pluginmanager.has_plugin("dsession"):  # workers finish in any order
            cases.sort(key=lambda case: (case.record.module, case.record.test))
        run = Run(
            cases=tuple(self._record_baselines(cases)),
            searches=tuple(one for _, found in sorted(self._searches.items()) for one in found),
            mishaps=tuple(self._mishaps.values()),
            errors=tuple(dict.fromkeys(self._errors)),
            devices=tuple(sorted(self._devices, key=lambda device: device.name)),
            strict=self._settings.policy.strict,
            lacked_gpu=self._lacked_gpu,
            interrupted=self._interrupted,
            started=self._started,
            perfsuite=perfsuite.__version__,
        )
        return self._write(run) if self._settings.run_file or self._settings.html_file else run

    def _write(self, run: Run) -> Run:
        root = self._project.root
        changes = _git(root, "status", "--porcelain", "--untracked-files=no")
        run = replace(run, commit=_git(root, "rev-parse", "HEAD"), dirty=bool(changes))
        files = ((self._settings.run_file, write_run), (self._settings.html_file, _write_page))
        for path, write in files:
            try:
                if path:
                    write(path, run)
            except FileError as error:
                run = replace(run, errors=(*run.errors, str(error)))
        return run

    def _record_baselines(self, cases: list[Case]) -> list[Case]:
        if not self._errors:  # bad input changes no baseline
            try:
                BaselineFolder(self._settings.baselines).record(
                    (case for case in cases if case.recorded),
                    shipped=self._settings.policy.shipping,
                )
            except FileError as error:
                self._errors.append(str(error))
                self._could_not_record = is_write_failure(str(error))
        return [replace(case, recorded=False) for case in cases] if self._errors else cases


def _write_page(path: Path, run: Run) -> None:
    write_text(path, run_page(run))


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return the one line that says why a test failed or was skipped."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if isinstance(report.longrepr, str) and report.when != "collect":
        return report.longrepr.partition("\n")[0]
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message).partition("\n")[0].removeprefix("Failed: ")
    return report.longreprtext.rpartition("\n")[2].removeprefix("E ").strip()


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
