"""Gathers one test's records, and turns their verdicts into its outcome."""

import functools
from collections.abc import Callable
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from perfsuite.core import gate
from perfsuite.core.code_verdicts import judge_code
from perfsuite.core.devices import Device
from perfsuite.core.errors import InputError
from perfsuite.core.records import CodeRecord, Record, Subject
from perfsuite.core.searches import Search
from perfsuite.core.verdicts import ROUNDS_A_LOOK, Judgement, judge_speedup
from perfsuite.plugin import markers
from perfsuite.plugin.card_turns import CardTurns
from perfsuite.plugin.faults import FaultGuard
from perfsuite.plugin.ledger import Ledger
from perfsuite.plugin.project import name_in_module
from perfsuite.plugin.search_request import SearchRequest
from perfsuite.report.failures import failure_message, headline
from perfsuite.report.lines import printable
from perfsuite.report.searches import search_headline, search_message
from perfsuite.store.baselines import Entry
from perfsuite.timing.request import Request


class CaseError(AssertionError):
    """Ends a test's body because of one of its cases, such as when `assert_faster` misses."""

    def __init__(self, case_id: str, judgement: Judgement) -> None:
        super().__init__(f"{case_id} {judgement.reason}")
        self.case_id, self.judgement = case_id, judgement


class TestJudge:
    __test__ = False

    def __init__(self, item: pytest.Item, ledger: Ledger) -> None:
        self._item, self._ledger = item, ledger
        self.module, self.test = ledger.project.module(item.path), name_in_module(item)
        self._records: dict[str, Record | CodeRecord] = {}
        self._claims: dict[str, Judgement] = {}
        self._concluded = False
        self.cases: list[gate.Case] = []
        self.searches: list[Search] = []
        self.devices: set[Device] = set()
        self.lacked_gpu = False
        self.failure: BaseException | None = None  # what its verdicts made the test raise

    def check_unused(self, name: str | None) -> None:
        """Check that one more case, of this name, can be judged."""
        self._check_running()
        if any(record.name == name for record in self._records.values()):
            which = "with no name" if name is None else f"named {name!r}"
            raise InputError(f"This test has two measurements {which}: give each its own name=.")

    def add_code(self, record: CodeRecord) -> None:
        __tracebackhide__ = True
        self._records[record.id] = record
        if record.fault:  # there is no code for the rest of the test to look at
            raise CaseError(record.id, judge_code(record, None))

    def measure(self, request: Request) -> Record:
        __tracebackhide__ = True
        self.check_unused(request.name)
        record = self._time(request, self._needs_more_rounds)
        self._records[record.id] = record
        return record

    def search(self, request: SearchRequest) -> None:
        __tracebackhide__ = True
        self._check_running()
        from perfsuite.plugin.probing import Prober
        from perfsuite.plugin.searching import run_search

        prober = Prober(request, self.module, self.test, self._take_rounds)
        run_search(request, prober, self.searches.append, strict=self._ledger.policy.strict)

    def claim_speedup(self, fast: Record, slow: Record, factor: float) -> None:
        __tracebackhide__ = True
        missed = judge_speedup(fast, slow, factor)
        if missed and missed.verdict == "slower":
            raise CaseError(fast.id, missed)
        if missed:
            self._claims[fast.id] = missed

    def conclude(self, raised: BaseException | None) -> BaseException | None:
        """Judge every record, and return what the test should raise, given what its body did."""
        self._concluded = True
        if isinstance(raised, CaseError) and raised.case_id in self._records:
            self._claims[raised.case_id] = raised.judgement
        self.cases = [self._decide(record, raised) for record in self._records.values()]
        failed = [case for case in self.cases if case.outcome == "failed"]
        failed.sort(key=lambda case: case.judgement.verdict == "new")  # a regression comes first
        undecided = [headline(case) for case in self.cases if case.outcome == "skipped"]
        undecided += [search_headline(one) for one in self.searches if one.outcome == "skipped"]
        found = [search for search in self.searches if search.outcome == "failed"]
        if failed or found:
            message = "\n".join(filter(None, (failure_message(failed), search_message(found))))
            reported = isinstance(raised, CaseError) and raised.case_id in self._records
            if raised is None or reported or isinstance(raised, pytest.skip.Exception):
                failure = pytest.fail.Exception(message, pytrace=False)
                # What a search finds holds against any baselines, as a test's own error does.
                self.failure = None if found else failure
                return failure
            raised.add_note(message)
        if raised is None and undecided:
            return pytest.skip.Exception(printable("; ".join(undecided)))
        return raised

    def _check_running(self) -> None:
        if self._concluded:
            raise InputError("A case was measured after its test ended, too late to be judged.")

    def _time(
        self, request: Request, needs_more: Callable[[Record], bool], batch: int = ROUNDS_A_LOOK
    ) -> Record:
        __tracebackhide__ = True
        from perfsuite.gpu.query import has_gpu
        from perfsuite.timing import rounds

        if request.method.timer != "host" and not has_gpu():
            self.lacked_gpu = True
            pytest.skip(markers.NEEDS_GPU)
        turns = self._item.config.pluginmanager.get_plugin(CardTurns.NAME)
        with turns.visiting(rounds.card_index(request)) if turns else nullcontext():
            record, device = rounds.measure(request, needs_more, batch)
        if device:
            self.devices.add(device)
        return record

    def _take_rounds(self, request: Request, count: int) -> Record:
        __tracebackhide__ = True
        # A search's budget may be longer than the wait for a hang.
        if guard := self._item.config.pluginmanager.get_plugin(FaultGuard.NAME):
            guard.watch()
        return self._time(request, lambda record: False, count)

    def _baseline(self, record: Subject) -> Entry | None:
        return self._ledger.baseline(record, self._item.path)

    def _needs_more_rounds(self, record: Record) -> bool:
        return gate.needs_more_rounds(record, self._baseline(record), self._ledger.policy)

    def _decide(self, record: Record | CodeRecord, raised: BaseException | None) -> gate.Case:
        body: gate.BodyEnd = "finished"
        if raised is not None:
            body = "skipped" if isinstance(raised, pytest.skip.Exception) else "raised"
        return gate.decide(
            replace(record, notes=markers.notes(self._item) + record.notes),
            self._baseline(record),
            self._ledger.policy,
            orphans=functools.partial(
                self._ledger.orphans, record, None if raised else self._records
            ),
            claim=self._claims.get(record.id),
            body=body,
        )
