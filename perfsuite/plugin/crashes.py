"""In the controller of `perfsuite run`: turns a worker's end into a report that says why."""

import re
from pathlib import Path
from typing import Any, Literal

import pytest

from perfsuite.plugin.faults import RETIRING, last_words
from perfsuite.plugin.workers import Crew

_NEXT_PHASE: dict[str | None, Literal["setup", "call", "teardown"]] = {
    None: "setup",
    "setup": "call",
    "call": "teardown",
}
_FRAMEWORK = re.compile(r"[/\\](_pytest|pluggy|xdist|execnet)[/\\]")


class CrashReporter:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._collected: set[str] = set()
        self._latest: dict[str, pytest.TestReport] = {}  # by worker, while a test is under way

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._collected.add(node.gateway.id)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker = getattr(report, "worker_id", "")
        self._latest[worker] = report
        if report.when == "teardown":
            del self._latest[worker]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        if output.get("exitstatus") == pytest.ExitCode.USAGE_ERROR:
            # Before 3.9, xdist drops the message and reports that no tests ran.
            missing = f"file, folder or test not found among: {' '.join(node.config.args)}"
            raise pytest.UsageError(*output.get("usage_error", [missing]))
        if error and not output and node.gateway.id not in self._collected:
            # Its replacement would meet the same end, and so would the next.
            raise pytest.UsageError(f"While collecting the tests, a worker {self._end(node)}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        node = report.node
        latest = self._latest.pop(node.gateway.id, None)
        if latest:
            report.location = latest.location
        if getattr(latest, RETIRING, False) or was_interrupted(node):
            report.when, report.outcome, report.longrepr = "teardown", "passed", None
        else:
            report.when = _NEXT_PHASE[latest.when if latest else None]
            report.longrepr = f"The test {self._end(node)}"

    def _end(self, node: Any) -> str:
        assert self._crew.folder is not None
        return describe_end(last_words(self._crew.folder, node.gateway.id))


def was_interrupted(node: Any) -> bool:
    return bool(getattr(node, "workeroutput", {}).get("exitstatus") == pytest.ExitCode.INTERRUPTED)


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
