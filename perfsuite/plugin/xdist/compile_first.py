"""Has `perfsuite run` do the tests that only compile on every core, before anything is timed.

Extra workers run them, and have ended before the other workers get their first test. Those then
find in Triton's cache whatever kernels the two kinds of test share.
"""

import json
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest
from xdist.scheduler import LoadScheduling

from perfsuite.hardware.cores import usable_cores
from perfsuite.plugin.overlap import Overlap, compiles_alone
from perfsuite.plugin.progress import Progress
from perfsuite.plugin.xdist import workers, xdist_private
from perfsuite.store.writing import write_text

# Starting a worker takes about as long as this many tests.
_MIN_TESTS_EACH = 4
# xdist's workers hold a test back until they know the next.
_QUEUED = 2
_LISTING = "only-compile.json"


class _Listing(NamedTuple):
    tests: list[int]  # for the compilers
    collected_in_s: float
    objection: str | None  # why the project's processes must not overlap


class CompileFirst:
    """The hooks of the controller and of the ordinary workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._began = config, time.monotonic()

    @pytest.hookimpl(tryfirst=True)  # before xdist tells the controller
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not workers.is_worker(self._config):
            return
        overlap = self._config.pluginmanager.get_plugin(Overlap.NAME)
        tests = [at for at, item in enumerate(session.items) if overlap and compiles_alone(item)]
        objection = overlap.objection(session) if overlap and tests else None
        listing = _Listing(tests, time.monotonic() - self._began, objection)
        write_text(workers.shared_folder(self._config) / _LISTING, json.dumps(listing))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return _Scheduler(config, log) if config.option.dist == "load" else None


def read_listing(worker: Any) -> _Listing:
    return _Listing(*json.loads((workers.shared_folder(worker) / _LISTING).read_bytes()))


class _Scheduler(LoadScheduling):  # type: ignore[misc]
    """The base class has the ordinary workers and their tests, and waits while compilers live."""

    def __init__(self, config: pytest.Config, log: Any) -> None:
        super().__init__(config, log)
        self.collection: list[str] | None = None
        self._to_compile: deque[int] = deque()
        self._queues: dict[Any, list[int]] = {}  # of each compiler
        self._collected: set[Any] = set()
        self._live = self._starting = 0
        self._ended: list[Any] = []

    @property
    def nodes(self) -> list[Any]:
        return [*super().nodes, *self._queues]

    @property
    def tests_finished(self) -> bool:
        return not self._live and super().tests_finished

    @property
    def has_pending(self) -> bool:
        return bool(self._live or super().has_pending)

    def add_node(self, node: Any) -> None:
        if workers.is_compiler(node):
            self._queues[node] = []
        else:
            super().add_node(node)

    def add_node_collection(self, node: Any, collection: Sequence[str], *more: Any) -> None:
        if node not in self._queues:
            super().add_node_collection(node, collection, *more)
            return
        self._starting -= 1
        if list(collection) == self.collection:
            self._collected.add(node)
        else:
            node.shutdown()

    def schedule(self) -> None:
        if self.collection is None:
            self._start_compilers()
        if not self._live:
            super().schedule()
        elif not self._starting:  # or xdist's lines about them would be mixed with the tests'
            reporter = self.config.pluginmanager.get_plugin("terminalreporter")
            if reporter and reporter.isatty and not self.config.option.no_header:
                reporter.write_line("")  # xdist ends its count of workers only for a first start
            for node in self._collected:
                self._feed(node)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if not self._live:
            super().check_schedule(node, duration)

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        if node in self._queues:
            self._queues[node].remove(item_index)
            self._feed(node)
        else:
            super().mark_test_complete(node, item_index, duration)

    def remove_node(self, node: Any) -> str | None:
        if node not in self._queues:
            crashed: str | None = super().remove_node(node)
            return crashed
        assert self.collection is not None
        queue = self._queues.pop(node)
        self._collected.discard(node)
        self._to_compile.extendleft(queue[1:])
        if xdist_private.finished_normally(node):
            xdist_private.end_process(node)
            self._ended.append(node)
            self._live -= 1
        else:  # xdist replaces it
            self._starting += 1
        if not self._live:
            self._start_the_rest()
        return self.collection[queue[0]] if queue else None

    def _start_compilers(self) -> None:
        first, ids = next(iter(self.node2collection.items()))
        chosen, _, objection = read_listing(first)
        count = min(usable_cores(), len(chosen) // _MIN_TESTS_EACH)
        if self.numnodes > 1:  # they would otherwise compile beside another GPU's timed test
            count = max(count, 1) if chosen else 0
        elif count < 2:
            count = 0
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        if count and objection and reporter:
            reporter.write_line(f"perfsuite: not compiling on every core, since {objection}")
        if objection or not count:
            return
        self.collection, self._to_compile = ids, deque(chosen)
        self.pending[:] = sorted(set(range(len(ids))).difference(chosen))
        self.maxschedchunk = self.config.getoption("maxschedchunk") or len(ids)
        self._live = self._starting = count
        progress = self.config.pluginmanager.get_plugin(Progress.NAME)
        assert progress is not None
        progress.expect_first([ids[at] for at in chosen], count)
        for _ in range(count):
            xdist_private.start_worker_like(first, **{workers.COMPILERS: count})

    def _feed(self, node: Any) -> None:
        queue = self._queues[node]
        if node.shutting_down:
            return
        while self._to_compile and len(queue) < _QUEUED:
            queue.append(self._to_compile.popleft())
            node.send_runtest_some(queue[-1:])
        if not self._to_compile:
            node.shutdown()

    def _start_the_rest(self) -> None:
        for node in self._ended:
            xdist_private.wait_for_process(node)
        self.pending[:] = sorted([*self.pending, *self._to_compile])
        for node in self.nodes:
            self.check_schedule(node)
