"""Keeps pytest from printing hundreds of verdicts that the short report has counted.

Only what the terminal shows is changed: the reports, JUnit's file and the totals keep every one.
"""

import copy
from collections.abc import Callable, Collection, Generator, Iterator

import pytest

from perfsuite.compare.sides import Key, key_of
from perfsuite.model.runs import Run
from perfsuite.plugin.message import detach
from perfsuite.plugin.options import is_verbose
from perfsuite.report.failures import failure_message, shortened_failures
from perfsuite.report.selection import select

_DEFAULT_REPORT_CHARS = "fE"


class ShortFailures:
    def __init__(self, finished_run: Callable[[], Run | None]) -> None:
        self._finished_run = finished_run
        self._whole: list[pytest.TestReport] | None = None

    # pytest prints its two lists from a wrapper, which lies between this one and the next.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        run, config = self._finished_run(), terminalreporter.config
        failed = terminalreporter.stats.get("failed")
        if not (run and failed) or config.getoption("reportchars") != _DEFAULT_REPORT_CHARS:
            return (yield)
        chosen = select(run.cases, every_row=is_verbose(config))
        self._whole = terminalreporter.stats["failed"]
        if chosen.is_short:
            terminalreporter.stats["failed"] = list(_shortened(failed, chosen.explained))
        try:
            return (yield)
        finally:
            terminalreporter.stats["failed"] = failed

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_of_other_plugins(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        if self._whole is None:
            return (yield)
        shortened, terminalreporter.stats["failed"] = terminalreporter.stats["failed"], self._whole
        try:
            yield
        finally:
            terminalreporter.stats["failed"] = shortened
        if len(shortened) < len(self._whole):
            terminalreporter.line(shortened_failures(len(shortened), len(self._whole)))


def _shortened(
    reports: list[pytest.TestReport], explained: Collection[Key]
) -> Iterator[pytest.TestReport]:
    for report in reports:
        message = detach(report)
        cases = message.cases if message and message.by_verdict else ()
        failed = [case for case in cases if case.outcome == "failed"]
        kept = [case for case in failed if key_of(case) in explained]
        if len(kept) == len(failed):
            yield report
        elif kept:
            short = copy.copy(report)
            short.longrepr = failure_message(kept, more=len(failed) - len(kept))
            yield short
