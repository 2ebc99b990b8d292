"""Gathers what the tests report to the controller."""

from collections import defaultdict
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from perfsuite.compare.findings import gravity
from perfsuite.compare.sides import Key, key_of
from perfsuite.hardware.devices import Device
from perfsuite.model.records import Record
from perfsuite.model.runs import TestProblem
from perfsuite.model.searches import Search
from perfsuite.model.verdicts import Case
from perfsuite.plugin.message import Message, SkippedBy, detach


class Skip(NamedTuple):
    scope: str  # a test, a module or a folder
    by: SkippedBy
    collected: bool  # so -k and -m have selected it


class Results:
    def __init__(self) -> None:
        # By node id, so that a rerun replaces its first try.
        self.cases_by_node: dict[str, tuple[Case, ...]] = {}
        self.skips: dict[str, Skip] = {}
        self._searches: dict[str, tuple[Search, ...]] = {}
        self._problems: dict[str, TestProblem] = {}
        self._test_ids: dict[str, str] = {}
        self._awaiting_rerun: set[str] = set()
        self.errors: list[str] = []
        self.devices: set[Device] = set()
        self.lacked_gpu = self.used_fixture = self._skipped_timing = False
        self.tests_started = 0

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid not in self._awaiting_rerun:
            self.tests_started += 1
            return
        self._awaiting_rerun.remove(nodeid)
        self._problems.pop(nodeid, None)
        self.skips.pop(nodeid, None)
        # What was invalid stands, even if the next try does not get as far.
        if cases := self.cases_by_node.get(nodeid):
            invalid = (case for case in cases if case.judgement.verdict == "invalid")
            self.cases_by_node[nodeid] = tuple(invalid)
        self._searches[nodeid] = tuple(s for s in self._searches.get(nodeid, ()) if s.invalid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        nodeid = report.nodeid
        if str(report.outcome) == "rerun":
            self._awaiting_rerun.add(nodeid)
        # A crash's report has no message.
        message = detach(report) or Message(self._test_ids.get(nodeid, nodeid))
        self._test_ids[nodeid] = message.test
        self._take(nodeid, message, waived=hasattr(report, "wasxfail"))
        self._note_problem(report, message)
        # A fixture or a plugin may check the output, so this is as if the body had raised.
        failed = message.raised or (report.failed and not message.by_verdict)
        for user in (nodeid, *message.sharing_fixture) if failed else ():
            if cases := self.cases_by_node.get(user):
                self.cases_by_node[user] = tuple(
                    replace(case, recorded=False, body="raised") for case in cases
                )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(f"Cannot collect {report.nodeid}: {_reason(report)}")
        elif message := detach(report):
            self._problems[report.nodeid] = TestProblem(message.test, "skipped", _reason(report))
            self.skips[report.nodeid] = Skip(message.test, "condition", collected=False)

    @property
    def skipped_all_timing(self) -> bool:
        timed = any(isinstance(case.record, Record) for case in self.cases())
        return self._skipped_timing and not (timed or self.searches())

    def cases(self) -> list[Case]:
        """List each case once. Of repeats, as pytest-repeat makes, the worst stands."""
        repeats: dict[Key, list[Case]] = defaultdict(list)
        for of_test in self.cases_by_node.values():
            for case in of_test:
                repeats[key_of(case)].append(case)
        return [min(cases, key=_worst_first) for cases in repeats.values()]

    def searches(self) -> list[Search]:
        return [search for _, found in sorted(self._searches.items()) for search in found]

    def problems(self) -> list[TestProblem]:
        return list(dict.fromkeys(self._problems.values()))

    def _take(self, nodeid: str, message: Message, *, waived: bool) -> None:
        self.used_fixture |= message.uses_fixture
        self.lacked_gpu |= message.lacked_gpu
        self.devices.update(message.devices)
        if message.error:
            self.errors.append(message.error)
        if message.cases:
            self.cases_by_node[nodeid] = tuple(replace(c, waived=waived) for c in message.cases)
        for case_id, why in message.unmeasured.items():
            self._problems[case_id] = TestProblem(case_id, "skipped", why)
            self.skips[case_id] = Skip(case_id, "condition", collected=True)
        if message.searches:
            self._searches[nodeid] = tuple(replace(s, waived=waived) for s in message.searches)

    def _note_problem(self, report: pytest.TestReport, message: Message) -> None:
        earlier = self._problems.get(report.nodeid)
        failed_before = earlier is not None and earlier.outcome == "failed"
        if report.failed:
            if not (earlier and failed_before and not earlier.by_verdict):  # its first error stays
                self._problems[report.nodeid] = TestProblem(
                    message.test,
                    "failed",
                    _reason(report),
                    by_verdict=message.by_verdict,
                    by_search=message.by_search,
                    by_error=message.error is not None,
                )
            return
        undecided = any(case.outcome == "skipped" for case in message.cases)
        undecided |= any(search.outcome == "skipped" for search in message.searches)
        explained = failed_before or undecided or hasattr(report, "wasxfail")
        if report.skipped and message.uses_fixture and not explained:
            if message.skipped_by != "target":  # which is as if it had been deselected
                problem = TestProblem(message.test, "skipped", _reason(report))
                self._problems[report.nodeid] = problem
            self.skips[report.nodeid] = Skip(message.test, message.skipped_by, collected=True)
            self._skipped_timing |= message.times and message.skipped_by != "author"


def _worst_first(case: Case) -> tuple[int, bool, bool, int]:
    """A case is recorded only if each of its repeats would be."""
    outcome, verdict = gravity(case)
    return outcome, case.body != "raised", case.recorded, verdict


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return the one line that says why a test failed or was skipped."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if isinstance(report.longrepr, str) and report.when != "collect":
        return report.longrepr.partition("\n")[0]
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message).partition("\n")[0].removeprefix("Failed: ")
    return report.longreprtext.rpartition("\n")[2].removeprefix("E ").strip()
