"""Gathers one test's records, and turns their verdicts into its outcome."""

import dataclasses
import functools
import unittest
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from perfsuite.errors import InputError
from perfsuite.gpu import usability
from perfsuite.hardware.devices import Device
from perfsuite.judge import gate
from perfsuite.judge.bounds import judge_speedup
from perfsuite.judge.code_verdicts import judge_code
from perfsuite.judge.sampling import ROUNDS_PER_BATCH
from perfsuite.model.baselines import Baseline
from perfsuite.model.records import CodeRecord, Record, Subject
from perfsuite.model.searches import Search
from perfsuite.model.steps import Choice
from perfsuite.model.verdicts import BodyEnd, Case, Judgement
from perfsuite.plugin import markers, progress, targets
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.cliffs.request import SearchRequest
from perfsuite.plugin.project import name_in_module
from perfsuite.plugin.xdist import faults
from perfsuite.plugin.xdist.gpu_locks import GpuLocks
from perfsuite.report.failures import failure_message, headline
from perfsuite.report.lines import printable
from perfsuite.report.reasons import sentence
from perfsuite.report.searches import search_headline, search_message
from perfsuite.store.baselines import Entry
from perfsuite.timing.request import Request

_VANISHED = (
    "its benchmark no longer times it; if that is meant, drop it with `perfsuite prune --run`"
)


class CaseError(AssertionError):
    """Ends a test's body because of one of its cases, such as when `assert_faster` misses."""

    def __init__(self, case_id: str, judgement: Judgement) -> None:
        super().__init__(f"{case_id} {sentence(judgement)}")
        self.case_id, self.judgement = case_id, judgement


class TestJudge:
    __test__ = False

    def __init__(self, item: pytest.Item, lookup: BaselineLookup) -> None:
        self._item, self._baselines = item, lookup
        self.module, self.test = lookup.project.module(item.path), name_in_module(item)
        self._records: dict[str, Record | CodeRecord] = {}
        self._claims: dict[str, Judgement] = {}
        self._speedups_checked: set[str] = set()
        self._left_out: dict[str, str | None] = {}  # adopted timings, with why if not by -k
        self.chose_sweep = False  # the user gave a script arguments, so any case may be absent
        self._vanished: dict[str, str] = {}
        self.concluded = False
        self.cases: list[Case] = []
        self.unmeasured: dict[str, str] = {}
        self.searches: list[Search] = []
        self.devices: set[Device] = set()
        self.lacked_gpu = False
        self.failure: BaseException | None = None  # what its verdicts or searches made it raise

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
        self.announce(request.name)
        self.add(record := self.time(request))
        return record

    def announce(self, name: str | None) -> None:
        progress.announce(self._item.config, self._id(name))

    def time(self, request: Request) -> Record:
        __tracebackhide__ = True
        faults.restart_watch(self._item.config)
        return self._time(request, self.needs_more_rounds, with_choices=True)

    def add(self, record: Record) -> None:
        self.check_unused(record.name)
        self._records[record.id] = record

    def leave_out(self, name: str | None, why: str | None) -> None:
        """Note a timing that has no record: for this reason, or else since it was not selected."""
        self._left_out[self._id(name)] = why

    def note_vanished(self) -> None:
        """Note each adopted baseline that nothing asked for, as when a script catches an error."""
        if self.chose_sweep or self._baselines.policy.update:
            return
        devices = {record.device for record in self._records.values()}
        for place in self._baselines.adopted_within(self._id(None)):
            is_here = place.device in devices or not devices
            if is_here and place.id not in self._records and place.id not in self._left_out:
                self._vanished[place.id] = _VANISHED

    def is_on_record(self, name: str | None) -> bool:
        return self._id(name) in self._recorded_ids

    def needs_more_rounds(self, record: Record) -> bool:
        return gate.needs_more_rounds(record, self._baseline(record), self._baselines.policy)

    def choices(self, name: str | None, device: str) -> Mapping[str, Choice]:
        """Return what the autotuners chose in a case's baseline."""
        case = Subject(module=self.module, test=self.test, name=name, device=device, inputs="")
        baseline = self._baseline(case)
        return baseline.facts.choices if isinstance(baseline, Baseline) else {}

    @property
    def selected_nothing(self) -> bool:
        return bool(self._left_out) and not self._records and not any(self._left_out.values())

    def search(self, request: SearchRequest) -> None:
        __tracebackhide__ = True
        self._check_running()
        from perfsuite.plugin.cliffs.probing import Prober
        from perfsuite.plugin.cliffs.searching import run_search

        prober = Prober(request, self.module, self.test, self._take_rounds)
        run_search(request, prober, self.searches.append, strict=self._baselines.policy.strict)

    def baseline_kernels_us(self, record: Record) -> dict[str, float]:
        case = gate.decide(record, self._baseline(record), self._baselines.policy)
        return case.judgement.baseline_kernels_us

    def claim_speedup(self, fast: Record, slow: Record, factor: float) -> None:
        __tracebackhide__ = True
        self._speedups_checked.add(fast.id)
        missed = judge_speedup(fast, slow, factor)
        if missed and missed.verdict == "slower":
            raise CaseError(fast.id, missed)
        if missed:
            self._claims[fast.id] = missed

    @property
    def found_invalid(self) -> bool:
        return any(map(_is_invalid, self.cases)) or any(one.invalid for one in self.searches)

    def keep_invalid(self, earlier: "TestJudge") -> None:
        """Take over what an earlier try found invalid: a call that is sometimes wrong is wrong."""
        self.cases = list(filter(_is_invalid, earlier.cases))
        self.searches = [search for search in earlier.searches if search.invalid]

    def conclude(
        self, raised: BaseException | None, in_subtests: Sequence[BaseException] = ()
    ) -> BaseException | None:
        """Judge every record, and return what the test should raise, given what its body did."""
        self.concluded = True
        errors = [*in_subtests, *([] if raised is None else [raised])]
        for error in errors:
            if isinstance(error, CaseError) and error.case_id in self._records:
                self._claims[error.case_id] = error.judgement
        body: BodyEnd = "narrowed" if self.chose_sweep or self._left_out else "finished"
        if errors:
            body = "skipped" if all(map(is_skip, errors)) else "raised"
        else:  # otherwise the test's own error says why
            self.unmeasured = {case_id: why for case_id, why in self._left_out.items() if why}
            self.unmeasured |= self._vanished
        kept = {case.record.id: case for case in self.cases}
        self.cases = [
            *kept.values(),
            *(self._decide(one, body) for one in self._records.values() if one.id not in kept),
        ]
        failed = [case for case in self.cases if case.outcome == "failed"]
        failed.sort(key=lambda case: case.judgement.verdict == "new")  # a regression comes first
        undecided = [headline(case) for case in self.cases if case.outcome == "skipped"]
        undecided += [search_headline(one) for one in self.searches if one.outcome == "skipped"]
        found = [search for search in self.searches if search.outcome == "failed"]
        if failed or found:
            message = "\n".join(filter(None, (failure_message(failed), search_message(found))))
            reported = isinstance(raised, CaseError) and raised.case_id in self._records
            unwaivable = isinstance(raised, pytest.xfail.Exception) and self.found_invalid
            if raised is None or reported or unwaivable or is_skip(raised):
                self.failure = pytest.fail.Exception(message, pytrace=False)
                return self.failure
            raised.add_note(message)
        if raised is None and undecided:
            return pytest.skip.Exception(printable("; ".join(undecided)))
        return raised

    def _check_running(self) -> None:
        if self.concluded:
            raise InputError("A case was measured after its test ended, too late to be judged.")

    def _time(
        self,
        request: Request,
        needs_more: Callable[[Record], bool],
        batch: int = ROUNDS_PER_BATCH,
        *,
        with_choices: bool = False,
    ) -> Record:
        __tracebackhide__ = True
        from perfsuite.gpu.query import has_gpu
        from perfsuite.timing import measuring

        targets.session_of(self._item.config).skip_if_standing_in()
        if request.method.timer != "host":
            usability.check()
            if not has_gpu():
                self.lacked_gpu = True
                pytest.skip(markers.NEEDS_GPU)
        turns = self._item.config.pluginmanager.get_plugin(GpuLocks.NAME)
        with turns.visiting(measuring.gpu_index(request)) if turns else nullcontext():
            if with_choices and has_gpu():
                choices = self.choices(request.name, measuring.device_key(request))
                request = dataclasses.replace(request, choices=choices)
            record, device = measuring.measure(request, needs_more, batch)
        if device:
            self.devices.add(device)
        return record

    def _take_rounds(self, request: Request, count: int) -> Record:
        __tracebackhide__ = True
        # A search's budget may be longer than the wait for a hang.
        faults.restart_watch(self._item.config)
        return self._time(request, lambda record: False, count)

    def _baseline(self, record: Subject) -> Entry | None:
        return self._baselines.baseline(record, self._item.path)

    def _id(self, name: str | None) -> str:
        return "::".join(filter(None, (self.module, self.test, name)))

    @functools.cached_property
    def _recorded_ids(self) -> set[str]:
        return {place.id for place, _ in self._baselines.entries_within(self._id(None))}

    def _decide(self, record: Record | CodeRecord, body: BodyEnd) -> Case:
        is_whole = body in ("finished", "narrowed") and not self.chose_sweep
        measured = {*self._records, *self._left_out} if is_whole else None
        case = gate.decide(
            replace(record, notes=markers.notes(self._item) + record.notes),
            self._baseline(record),
            self._baselines.policy,
            orphans=functools.partial(self._baselines.orphans, record, measured),
            other_models=functools.partial(self._baselines.other_models, record),
            claim=self._claims.get(record.id),
            body=body,
        )
        return replace(case, speedup_checked=record.id in self._speedups_checked)


def is_skip(error: BaseException) -> bool:
    return isinstance(error, pytest.skip.Exception | unittest.SkipTest)


def _is_invalid(case: Case) -> bool:
    return case.judgement.verdict == "invalid"
