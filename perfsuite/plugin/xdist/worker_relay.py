"""In a worker of `perfsuite run`: passes on what pytest-xdist would drop or choke on."""

import os
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

# Keys of the worker's output. xdist itself sets and reads the second from 3.9 on.
EXIT, USAGE_ERROR = "perfsuite_exit", "usage_error"
_SENDABLE = (str, int, float, bool, type(None))


class WorkerRelay:
    def __init__(self, config: Any) -> None:
        self._output: dict[str, object] = config.workeroutput
        self._shows_output = config.getoption("capture") in ("no", "tee-sys")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            code = excinfo.value.returncode
            self._output[EXIT] = (str(excinfo.value.msg), None if code is None else int(code))

    def pytest_sessionfinish(self) -> None:
        if isinstance(error := sys.exception(), pytest.UsageError):
            self._output[USAGE_ERROR] = list(map(str, error.args))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Such as NumPy's scalars. JUnit writes every property as text anyway.
        report.user_properties = [
            (str(name), value if type(value) in _SENDABLE else str(value))
            for name, value in report.user_properties
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # The controller would import the warning's class, and may not have its module.
        category = warning_message.category
        if category.__module__.partition(".")[0] not in ("builtins", "pytest", "_pytest"):
            warning_message.message = f"{category.__name__}: {warning_message.message}"
            warning_message.category = next(
                base for base in category.__mro__ if base.__module__ == "builtins"
            )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        with self._output_shown():
            return (yield)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @contextmanager
    def _output_shown(self) -> Iterator[None]:
        """A worker's standard output is thrown away, so a test's goes to standard error."""
        if not self._shows_output:
            yield
            return
        assert sys.__stdout__ is not None
        sys.__stdout__.flush()
        discarded = os.dup(1)
        os.dup2(2, 1)
        try:
            yield
        finally:
            sys.__stdout__.flush()
            os.dup2(discarded, 1)
            os.close(discarded)
