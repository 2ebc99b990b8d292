"""In a worker of `perfsuite run`: pins a fault on its own test, and keeps it from the next ones."""

import faulthandler
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from perfsuite.gpu.cards import has_context
from perfsuite.plugin.xdist import workers

_DEFAULT_HANG_S = 600.0
# Set on the report after which a worker ends itself.
RETIRING = "perfsuite_retiring"


def crash_log_path(folder: Path, worker: str) -> Path:
    """Return the file in which a dying worker leaves the signal or timeout, and its stack."""
    return folder / f"{worker}.crash"


def hang_seconds(config: pytest.Config) -> float:
    with suppress(ValueError):  # pytest's faulthandler plugin is turned off
        return float(config.getini("faulthandler_timeout") or 0) or _DEFAULT_HANG_S
    return _DEFAULT_HANG_S


def restart_watch(config: pytest.Config) -> None:
    """Note that the test is making progress."""
    if guard := config.pluginmanager.get_plugin(FaultGuard.NAME):
        guard.watch()


@contextmanager
def unwatched(config: pytest.Config) -> Iterator[None]:
    """Wait for another process, which has its own limit."""
    faulthandler.cancel_dump_traceback_later()
    try:
        yield
    finally:
        restart_watch(config)


class FaultGuard:
    NAME = "perfsuite-fault-guard"

    def __init__(self, config: pytest.Config) -> None:
        worker = workers.worker_input(config)["workerid"]
        self._file = crash_log_path(workers.shared_folder(config), worker).open("ab")
        self._replaceable = workers.is_replaceable(config)
        self._retiring, self._only_compiles = False, workers.is_compiler(config)
        self._hang_s = hang_seconds(config)

    def pytest_sessionstart(self) -> None:
        faulthandler.enable(self._file, all_threads=False)

    def pytest_unconfigure(self) -> None:
        self._file.close()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        self.watch()
        return (yield)

    pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self.watch()
        yield
        if self._may_use_gpu():
            _wait_for_gpu()  # or the fault of a kernel still running would fail the next test

    def pytest_runtest_logfinish(self) -> None:
        faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._replaceable:
            error = call.excinfo.value if call.excinfo else None
            broken = self._may_use_gpu() and not _context_works()
            self._retiring = self._retiring or is_out_of_memory(error) or broken
            # A fault first seen in teardown has failed no test yet, so it stays a crash.
            if self._retiring and error is not None:
                setattr(report, RETIRING, True)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # xdist reports a worker's end as a crash of its current test. That report takes the place
        # of this last one, so the test is counted once.
        if self._retiring and report.when == "teardown":
            os.write(self._file.fileno(), b"Fatal Python error: the GPU can no longer be used\n")
            os._exit(1)

    def _may_use_gpu(self) -> bool:
        """Waiting for the GPU would give each of many compilers a context."""
        return not self._only_compiles or has_context()

    def watch(self) -> None:
        """Start the wait for a hang anew."""
        # Its thread needs no GIL, so it ends a hang in C or in a kernel too.
        faulthandler.dump_traceback_later(self._hang_s, exit=True, file=self._file)


def _wait_for_gpu() -> None:
    __tracebackhide__ = True
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        cuda.synchronize()


def _context_works() -> bool:
    try:
        _wait_for_gpu()
    except RuntimeError:
        return False
    return True


def is_out_of_memory(error: BaseException | None) -> bool:
    """What filled the memory may live on, in a cache or in the traceback."""
    on_gpu = isinstance(error, RuntimeError) and "out of memory" in str(error)
    return on_gpu or isinstance(error, MemoryError)
