"""Keeps the `benchmark` fixture timing under `perfsuite run`, and says what became of it.

pytest-benchmark turns itself off under xdist, because its rows would stay in the workers. Here they
ride to the controller on the tests' reports.
"""

import json
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from perfsuite.plugin.benchmark_private import new_row, packed, session_of, turn_on
from perfsuite.plugin.xdist.workers import is_worker
from perfsuite.units import counted

_ATTRIBUTE = "perfsuite_benchmark_rows"
# With these it starts quietly, without a warning or an error about xdist.
_TURNED_OFF = {"benchmark_disable": True, "benchmark_enable": False, "benchmark_only": False}


class BenchmarkRelay:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._asked = {name: getattr(config.option, name) for name in _TURNED_OFF}
        vars(config.option).update(_TURNED_OFF)
        self._first_row: int | None = None  # of the running test, if it has the fixture
        self._rows_of: dict[str, int] = {}  # for each test that has the fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        vars(self._config.option).update(self._asked)
        turn_on(self._config, saving=not is_worker(self._config))  # the controller alone saves

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if fixturedef.argname == "benchmark":
            self._first_row = len(session_of(self._config).benchmarks)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Not before the teardown, in which a fixture may still add to a row's extra_info.
        if report.when != "teardown" or self._first_row is None:
            return report
        rows = session_of(self._config).benchmarks
        timed = [row for row in rows[self._first_row :] if row and not row.has_error]
        self._rows_of[report.nodeid], self._first_row = _unjudged(timed), None
        if is_worker(self._config):
            text = json.dumps(list(map(packed, timed)), default=_name_of, skipkeys=True)
            setattr(report, _ATTRIBUTE, text)
            rows.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _ATTRIBUTE) and not is_worker(self._config):
            rows = [new_row(**row) for row in json.loads(getattr(report, _ATTRIBUTE))]
            self._rows_of[report.nodeid] = _unjudged(rows)
            session_of(self._config).benchmarks.extend(rows)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """Say, under our own summary, what became of the tests that it does not count."""
        yield
        if self._rows_of and session_of(self._config).disabled:
            terminalreporter.line(
                f"--benchmark-disable left {counted(len(self._rows_of), 'test')} of the benchmark "
                "fixture untimed: give --benchmark-enable.",
                yellow=True,
            )
        elif timed := sum(map(bool, self._rows_of.values())):
            terminalreporter.line(
                f"Apart from that, pytest-benchmark timed {counted(timed, 'test')}, which "
                "perfsuite does not judge. --perf-adopt would."
            )


def _unjudged(rows: Iterable[Any]) -> int:
    return sum("perfsuite" not in row.extra_info for row in rows)


def _name_of(value: object) -> str:
    return getattr(value, "__name__", None) or repr(value)
