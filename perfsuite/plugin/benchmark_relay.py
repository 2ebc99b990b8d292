"""Keeps the `benchmark` fixture timing under `perfsuite run`, and says what became of it.

pytest-benchmark turns itself off under xdist, because its rows would stay in the workers. Here they
ride to the controller on the tests' reports.
"""

import json
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import pytest

from perfsuite.core.units import counted
from perfsuite.plugin.bridge import new_row
from perfsuite.plugin.workers import is_worker

_ATTRIBUTE = "perfsuite_benchmark_rows"
_LABELS = ("name", "fullname", "group", "param", "params", "extra_info")
# With these it starts quietly, without a warning or an error about xdist.
_TURNED_OFF = {"benchmark_disable": True, "benchmark_enable": False, "benchmark_only": False}


class BenchmarkRelay:
    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config
        self._asked = {name: getattr(config.option, name) for name in _TURNED_OFF}
        vars(config.option).update(_TURNED_OFF)
        self._first_row: int | None = None  # of the running test, if it has the fixture
        self._rows_of: dict[str, int] = {}  # for each test that has the fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        option, session = self._config.option, self._config._benchmarksession
        vars(option).update(self._asked)
        session.disabled = option.benchmark_disable and not option.benchmark_enable
        session.only = option.benchmark_only
        session.skip = session.skip and not session.only
        if is_worker(self._config):  # the controller alone saves and compares
            session.json = session.save = session.autosave = None
            session.compare = session.compare_fail = session.histogram = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if fixturedef.argname == "benchmark":
            self._first_row = len(self._config._benchmarksession.benchmarks)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Not before the teardown, in which a fixture may still add to a row's extra_info.
        if report.when != "teardown" or self._first_row is None:
            return report
        rows = self._config._benchmarksession.benchmarks
        timed = [row for row in rows[self._first_row :] if row and not row.has_error]
        self._rows_of[report.nodeid], self._first_row = len(timed), None
        if is_worker(self._config):
            packed = json.dumps(list(map(_packed, timed)), default=_name_of, skipkeys=True)
            setattr(report, _ATTRIBUTE, packed)
            rows.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _ATTRIBUTE) and not is_worker(self._config):
            rows = json.loads(getattr(report, _ATTRIBUTE))
            self._rows_of[report.nodeid] = len(rows)
            self._config._benchmarksession.benchmarks.extend(_unpacked(**row) for row in rows)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """Say, under our own summary, what became of the tests that it does not count."""
        yield
        if self._rows_of and self._config._benchmarksession.disabled:
            terminalreporter.line(
                f"--benchmark-disable left {counted(len(self._rows_of), 'test')} of the benchmark "
                "fixture untimed: give --benchmark-enable.",
                yellow=True,
            )
        elif timed := sum(map(bool, self._rows_of.values())):
            terminalreporter.line(
                f"Apart from that, pytest-benchmark timed {counted(timed, 'test')}, which "
                "perfsuite does not judge."
            )


def _packed(row: Any) -> dict[str, object]:
    calls = row.cprofile_stats
    return {
        "seconds": list(row.stats.data),
        "iterations": row.iterations,
        "options": row.options,
        "profile": calls and [(place, counts[:4]) for place, counts in calls.stats.items()],
        **{label: getattr(row, label) for label in _LABELS},
    }


def _unpacked(profile: list[Any] | None, **fields: Any) -> Any:
    row = new_row(**fields)
    if profile:
        row.cprofile_stats = SimpleNamespace(stats={tuple(at): counts for at, counts in profile})
    return row


def _name_of(value: object) -> str:
    return getattr(value, "__name__", None) or repr(value)
