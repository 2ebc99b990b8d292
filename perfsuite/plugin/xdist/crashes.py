"""In the controller of `perfsuite run`: turns a worker's end into a report that says why."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pytest

from perfsuite.plugin.xdist import xdist_private
from perfsuite.plugin.xdist.faults import RETIRING, crash_log_path
from perfsuite.plugin.xdist.worker_relay import EXIT, USAGE_ERROR
from perfsuite.plugin.xdist.workers import WorkerSetup, is_compiler

_NEXT_PHASE: dict[str | None, Literal["setup", "call", "teardown"]] = {
    None: "setup",
    "setup": "call",
    "call": "teardown",
}
_FRAMEWORK = re.compile(r"[/\\](_pytest|pluggy|xdist|execnet)[/\\]")


class CrashReporter:
    def __init__(self, config: pytest.Config, worker_setup: WorkerSetup) -> None:
        self._config, self._worker_setup = config, worker_setup
        self._collected: dict[str, list[str]] = {}
        self._latest: dict[str, pytest.TestReport] = {}  # by worker, while a test is under way

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self._config.option.continue_on_collection_errors:
            xdist_private.stop(self._config, "an error during collection")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        # xdist would let a replacement that differs run some tests twice, and others never.
        differs = list(ids) != next(iter(self._collected.values()), list(ids))
        if differs and not is_compiler(node):  # which is then given no test
            raise pytest.UsageError(
                "Two workers collected different tests, or in a different order: make the tests' "
                "ids and order the same in every process, or give -n0."
            )
        self._collected[node.gateway.id] = list(ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker = getattr(report, "worker_id", "")
        self._latest[worker] = report
        if report.when == "teardown":
            del self._latest[worker]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        # What would have ended a run in one process ends this one, and no worker replaces it.
        if EXIT in output:
            pytest.exit(*output[EXIT])
        if USAGE_ERROR in output:
            raise pytest.UsageError(*output[USAGE_ERROR])
        if output.get("exitstatus") == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if error and node.gateway.id not in self._collected:
            # Its replacement would meet the same end, and so would the next.
            raise pytest.UsageError(f"While collecting the tests, a worker {self._end(node)}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        node = report.node
        latest = self._latest.pop(node.gateway.id, None)
        if latest:
            report.location = latest.location
        if getattr(latest, RETIRING, False):
            report.when, report.outcome, report.longrepr = "teardown", "passed", None
        else:
            report.when = _NEXT_PHASE[latest.when if latest else None]
            report.longrepr = f"The test {self._end(node)}"
            xdist_private.count_failure(self._config)

    def _end(self, node: Any) -> str:
        assert self._worker_setup.folder is not None
        return describe_end(crash_log_path(self._worker_setup.folder, node.gateway.id))


def describe_end(path: Path) -> str:
    """Say how a worker ended, and then where, from what Python's faulthandler wrote."""
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    if timeout := re.match(r"Timeout \((.*)\)!", text):
        how = f"hung, and was stopped after {timeout[1]} (set faulthandler_timeout to change that)"
    elif fatal := re.match(r"Fatal Python error: (.*)", text):
        how = f"crashed: {fatal[1]}"
    else:
        how = "ended its process, or was killed, as happens when the host runs out of memory"
    # Each thread's stack starts with its latest call. The test's thread is the one under pytest.
    stack = next((part for part in text.split("\n\n") if "_pytest" in part), "")
    frames = []
    for frame in re.findall(r"^  File .*", stack, re.MULTILINE):
        if _FRAMEWORK.search(frame):
            break
        frames.append(frame)
    return "\n".join((f"{how}.", *reversed(frames)))
