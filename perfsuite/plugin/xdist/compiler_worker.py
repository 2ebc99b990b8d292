"""In an extra worker: if it cannot collect what the first one did, it leaves that one the work.

The first may hold something that a module needs as it is imported, such as a port or a lock.
"""

import signal
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress

import pytest

from perfsuite.plugin.xdist.compile_first import read_listing

# It may take this long to collect, on top of so many times what the first worker took.
_PATIENCE_S, _PATIENCE_FACTOR = 15.0, 4
_LEAST_WAIT_S = 0.1


class CompilerWorker:
    def __init__(self, config: pytest.Config) -> None:
        patience_s = _PATIENCE_S + _PATIENCE_FACTOR * read_listing(config).collected_in_s
        self._deadline, self._failed = time.monotonic() + patience_s, False

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        # A session's collection holds the others.
        limit = nullcontext() if isinstance(collector, pytest.Session) else _until(self._deadline)
        with suppress(TimeoutError), limit:
            if not (report := (yield)).failed:
                return report
        self._failed, self._deadline = True, 0
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._failed:
            items.clear()


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError

    earlier = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), _LEAST_WAIT_S))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
