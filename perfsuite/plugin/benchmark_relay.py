"""Keeps the `benchmark` fixture timing in the workers of `perfsuite run`.

pytest-benchmark turns itself off under xdist, because its rows would stay in the workers. Here they
ride to the controller on the tests' reports.
"""

import json
from collections.abc import Generator
from typing import Any

import pytest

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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        rows = self._config._benchmarksession.benchmarks
        if packed := [_packed(row) for row in rows if row and not row.has_error]:
            setattr(report, _ATTRIBUTE, json.dumps(packed, default=_name_of, skipkeys=True))
        rows.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not is_worker(self._config):
            rows = json.loads(getattr(report, _ATTRIBUTE, "[]"))
            self._config._benchmarksession.benchmarks.extend(new_row(**row) for row in rows)


def _packed(row: Any) -> dict[str, object]:
    return {
        "seconds": list(row.stats.data),
        "iterations": row.iterations,
        "options": row.options,
        **{label: getattr(row, label) for label in _LABELS},
    }


def _name_of(value: object) -> str:
    return getattr(value, "__name__", None) or repr(value)
