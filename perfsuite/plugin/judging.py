"""Gathers one test's records, and turns their verdicts into its outcome."""

import functools
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from perfsuite.core import gate
from perfsuite.core.code_verdicts import judge_code
from perfsuite.core.devices import Device
from perfsuite.core.errors import InputError
from perfsuite.core.records import CodeRecord, Record, Subject
from perfsuite.core.verdicts import Judgement, judge_speedup
from perfsuite.plugin import markers
from perfsuite.plugin.card_turns import CardTurns
from perfsuite.plugin.ledger import Ledger
from perfsuite.plugin.project import name_in_module
from perfsuite.report.failures import failure_message, headline
from perfsuite.report.lines import printable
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
        self.devices: set[Device] = set()
        self.lacked_gpu = False
        self.failure: BaseException | None = None  # what its verdicts made the test raise

    def check_unused(self, name: str | None) -> None:
        """Check that one more case, of this name, can be judged."""
        if self._concluded:
            raise InputError("A case was measured after its test ended, too late to be judged.")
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
        from perfsuite.gpu.query import has_gpu
        from perfsuite.timing import rounds

        if request.method.timer != "host" and not has_gpu():
            self.lacked_gpu = True
            pytest.skip(markers.NEEDS_GPU)
        turns = self._item.config.pluginmanager.get_plugin(CardTurns.NAME)
        with turns.visiting(rounds.card_index(request)) if turns else nullcontext():
            record, device = rounds.measure(request, self._needs_more_rounds)
        self._records[record.id] = record
        if device:
            self.devices.add(device)
        return record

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
        undecided = [case for case in self.cases if case.outcome == "skipped"]
        if failed:
            reported = isinstance(raised, CaseError) and raised.case_id in self._records
            if raised is None or reported or isinstance(raised, pytest.skip.Exception):
                self.failure = pytest.fail.Exception(failure_message(failed), pytrace=False)
                return self.failure
            raised.add_note(failure_message(failed))
        if raised is None and undecided:
            return pytest.skip.Exception(printable("; ".join(map(headline, undecided))))
        return raised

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
