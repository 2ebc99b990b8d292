"""Shows which case is running, and about how long the run has left.

A process that times has no thread for this: it writes only as a test or a case starts. A worker
appends to a file, which a thread of the controller reads.
"""

import json
import os
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import msgspec
import pytest

from perfsuite.plugin.message import detach
from perfsuite.plugin.status_line import StatusLine
from perfsuite.plugin.time_left import Duration, TimeLeft
from perfsuite.plugin.xdist import workers
from perfsuite.report.progress import Status

_LOG_EVERY_S = 60.0
_POLL_S = 0.5
_CACHED = dict[str, tuple[Annotated[float, msgspec.Meta(ge=0, le=1e9)], int]]
# Workers that another plugin set up late have no shared folder.
_NO_FILE = (OSError, KeyError)
# With these a test can write to the terminal itself.
_CAPTURE_FIXTURES = ("capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys")


def announce(config: pytest.Config, case_id: str) -> None:
    """Say that a case of the running test starts. Call it in a worker or in the controller."""
    if workers.is_worker(config):
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]  # less its phase
        with suppress(*_NO_FILE), _announcements(config).open("a", encoding="ascii") as file:
            file.write(json.dumps([test, case_id]) + "\n")
    elif progress := config.pluginmanager.get_plugin(Progress.NAME):
        progress.start_case(case_id)


def _announcements(worker: Any) -> Path:
    """`worker` is a worker's config, or its node in the controller."""
    return workers.shared_folder(worker) / f"{workers.worker_input(worker)['workerid']}.cases"


class Progress:
    NAME = "perfsuite-progress"

    def __init__(self, config: pytest.Config, *, every_test: bool) -> None:
        """Without `every_test`, it shows only the tests that use perfsuite."""
        self._config, self._every_test = config, every_test
        part = config.getoption("perf_internal_part")
        self._target: str | None = part.stem if part else None
        self._cache_key = f"perfsuite/durations-{part.stem}" if part else "perfsuite/durations"
        self._lock = threading.RLock()
        self._line: StatusLine | None = None
        self._paused = False  # something else may write, until the next test starts
        self._began = self._logged = monotonic()
        self._tests: Sequence[str] = ()
        self._started: dict[str, float] = {}  # the running tests
        self._ours: set[str] = set()
        self._case: dict[str, str] = {}
        self._cases: Counter[str] = Counter()
        self._finished: dict[str, Duration] = {}
        self._failed: set[str] = set()
        self._first: set[str] = set()  # tests that other workers run, before the rest start
        self._first_workers = self._workers = 0
        self._estimates: dict[bool, TimeLeft] = {}  # for those and for the rest, once one is shown
        self._read_bytes: dict[Path, int] = {}  # of each live worker's file
        self._poller: threading.Thread | None = None
        self._ending = threading.Event()

    def start_case(self, case_id: str) -> None:
        with self._lock:
            for test in self._started:  # with no workers, there is one
                self._note_case(test, case_id)
            self._show()

    def expect_first(self, tests: Sequence[str], workers: int) -> None:
        self._first, self._first_workers = set(tests), workers

    # Innermost, so that the line is gone before pytest ends its own.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        # A plugin that replaces the reporter draws its own progress.
        if type(reporter) is not pytest.TerminalReporter or (
            self._config.getini("console_output_style") == "classic"
        ):
            return (yield)
        self._tests = self._tests or [item.nodeid for item in session.items]
        self._line = line = StatusLine(reporter)
        try:
            return (yield)
        finally:
            self._ending.set()
            with self._lock:
                self._line = None
                line.close()
            self._save_durations()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> Generator[None, None, None]:
        with self._pytest_writing():
            self._started[nodeid], self._paused = monotonic(), False
            if self._every_test:
                self._ours.add(nodeid)
            if self._estimates:
                self._estimates[nodeid in self._first].start(nodeid)
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        with self._pytest_writing():
            if report.when == "setup" and (message := detach(report)) and message.uses_fixture:
                self._ours.add(report.nodeid)
            if report.failed:
                self._failed.add(report.nodeid)
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logfinish(self, nodeid: str) -> Generator[None, None, None]:
        with self._pytest_writing():
            self._finish(nodeid)
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if fixturedef.argname in _CAPTURE_FIXTURES:
            self._pause()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_enter_pdb(self) -> None:
        self._pause()

    pytest_testnodeready = pytest_internalerror = pytest_enter_pdb

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_exception_interact(self) -> Generator[None, None, None]:
        if self._config.getoption("usepdb", False):  # it prints the failure before it enters
            self._pause()
        return (yield)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        self._pause()  # xdist is about to count its workers, outside any hook
        with self._lock, suppress(*_NO_FILE):
            if not workers.is_compiler(node):
                self._tests, self._workers = ids, workers.worker_input(node)["workercount"]
            self._read_bytes[_announcements(node)] = 0

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:  # xdist is about to say so, outside any hook
            self._pause()
        with self._lock, suppress(*_NO_FILE):
            self._read_announcements()
            self._read_bytes.pop(_announcements(node), None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        with self._lock:
            self._finish(crashitem)

    @contextmanager
    def _pytest_writing(self) -> Iterator[None]:
        with self._lock:
            if self._line:
                self._line.erase()
            yield
            self._show()

    def _pause(self) -> None:
        with self._lock:
            if self._line:
                self._line.erase()
                self._paused = self._line.rewrites

    def _note_case(self, test: str, case_id: str) -> None:
        self._ours.add(test)
        self._case[test] = case_id
        self._cases[test] += 1

    def _finish(self, test: str) -> None:
        self._read_announcements()
        self._case.pop(test, None)
        cases = self._cases.pop(test, 0)
        if test in self._started:
            done = self._finished[test] = Duration(monotonic() - self._started.pop(test), cases)
            if self._estimates:
                self._estimates[test in self._first].finish(test, done.seconds)

    def _show(self) -> None:
        if not self._line or self._paused or self._ours.isdisjoint(self._started):
            return
        if self._read_bytes and not self._poller:
            self._poller = threading.Thread(target=self._poll, name=self.NAME, daemon=True)
            self._poller.start()
        if self._line.rewrites:
            self._line.draw(self._status())
        elif monotonic() - self._logged >= _LOG_EVERY_S:
            self._logged = monotonic()
            self._line.log(self._status())

    def _poll(self) -> None:
        while not self._ending.wait(_POLL_S):
            with self._lock:
                self._read_announcements()
                self._show()

    def _read_announcements(self) -> None:
        for path, start in self._read_bytes.items():
            with suppress(OSError), path.open("rb") as file:  # there is none before a first case
                file.seek(start)
                for line in file:
                    if line.endswith(b"\n"):
                        self._read_bytes[path] += len(line)
                        with suppress(ValueError):  # a full disk cut it short
                            self._note_case(*json.loads(line))

    def _status(self) -> Status:
        now = monotonic()
        running = {
            test: Duration(now - start, self._cases[test]) for test, start in self._started.items()
        }
        ours = [test for test in running if test in self._ours]
        return Status(
            running=[self._case.get(test, test) for test in ours],
            tests_done=len(self._finished),
            tests=len(self._tests),
            cases_started=running[ours[0]].cases,
            elapsed_s=now - self._began,
            left_s=self._seconds_left(running),
            target=self._target,
        )

    def _seconds_left(self, running: Mapping[str, Duration]) -> float | None:
        self._estimates = self._estimates or {
            first: self._time_left(first) for first in (True, False)
        }
        counts = {True: self._first_workers, False: self._workers}
        parts = [
            estimate.seconds(
                {test: one for test, one in running.items() if (test in self._first) == first},
                counts[first],
            )
            for first, estimate in self._estimates.items()
        ]
        return None if None in parts else sum(filter(None, parts))

    def _time_left(self, first: bool) -> TimeLeft:
        tests = {test for test in self._tests if (test in self._first) == first}
        estimate = TimeLeft(tests, self._earlier_durations())
        for test in (*self._finished, *self._started):
            estimate.start(test)
        for test, done in self._finished.items():
            if test in tests:
                estimate.finish(test, done.seconds)
        return estimate

    def _earlier_durations(self) -> dict[str, Duration]:
        cache = getattr(self._config, "cache", None)
        try:
            found = msgspec.convert(cache.get(self._cache_key, {}) if cache else {}, _CACHED)
        except (msgspec.ValidationError, UnicodeError):
            return {}
        return {test: Duration(*pair) for test, pair in found.items()}

    def _save_durations(self) -> None:
        cache = getattr(self._config, "cache", None)
        if cache and self._ours and not self._config.getoption("setuponly", False):
            # A failure may have ended a test early, so an earlier duration is the better one.
            whole = {test: one for test, one in self._finished.items() if test not in self._failed}
            cache.set(self._cache_key, self._finished | self._earlier_durations() | whole)
