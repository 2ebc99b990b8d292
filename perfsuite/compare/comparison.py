"""What changed from OLD to NEW."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from perfsuite.compare.borrowed_causes import with_causes_from_code
from perfsuite.compare.pairing import pair, timer_of
from perfsuite.compare.pairs import judge_pair
from perfsuite.compare.sides import Key, Side
from perfsuite.errors import InputError
from perfsuite.judge.gate import Policy
from perfsuite.model.problems import possible_tests
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.runs import ExitStatus, Run, TestProblem, exit_status
from perfsuite.model.verdicts import Case


class Versions(NamedTuple):
    old: list[str]
    new: list[str]


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    strict: bool
    cases: Mapping[Key, Case]  # all of NEW's
    only_old: Sequence[Key]
    only_new: Sequence[Key]
    lost: Mapping[Key, TestProblem]  # those only in OLD whose tests failed or were skipped in NEW
    across: Mapping[Key, Sequence[Key]]  # those only in NEW that OLD has on another model
    versions: Mapping[str, Versions]
    # What a command that made the runs knows of them, set with `dataclasses.replace`.
    names: tuple[str, str] | None = None  # of OLD and NEW, such as a ref
    notes: tuple[str, ...] = ()  # shown among the warnings
    doubts: tuple[str, ...] = ()  # the same, and they turn a pass into exit status 3
    may_compare_nothing: bool = False  # OLD is known to have no case that could be compared

    @property
    def one_round(self) -> set[Key]:
        return {key for key, case in self.cases.items() if case.judgement.code == "one_round"}

    @property
    def compared(self) -> int:
        return len(self.cases) - len(self.only_new)

    @property
    def exit_status(self) -> ExitStatus:
        new = self.new
        run = Run(tuple(self.cases.values()), new.problems, new.errors, interrupted=new.interrupted)
        status = exit_status(run)
        if self.may_compare_nothing and status == ExitStatus.UNDECIDED and not new.interrupted:
            status = ExitStatus.OK  # with no case in OLD, none is inconclusive
        if status == ExitStatus.BAD_INPUT:
            return status
        # An interrupted run lacks cases for that reason alone.
        if self.lost or (self.strict and self.only_old and not new.interrupted):
            return ExitStatus.FAILED
        in_doubt = self.doubts or self._missed_its_gpu
        judged = self.compared or self.may_compare_nothing
        decided = status == ExitStatus.FAILED or (judged and not in_doubt)
        return status if decided else ExitStatus.UNDECIDED

    @property
    def _missed_its_gpu(self) -> bool:
        """If one side found the GPU, its times were meant to be compared."""
        found = bool(self.old.devices or self.new.devices)
        return (self.old.lacked_gpu or self.new.lacked_gpu) and (self.strict or found)


def compare(old: Side, new: Side, policy: Policy, *, across_devices: bool = False) -> Comparison:
    old_of, across = pair(old, new, across_devices=across_devices)
    cases = {}
    versions: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for key, after in new.cases.items():
        if key not in old_of:
            cases[key] = judge_pair((), after, policy)
            continue
        before = old.cases[old_of[key]]
        if type(before[0].record) is not type(after[0].record):
            raise InputError(
                f"{key.id} on {key.device} is a timing on one side and code on the other."
            )
        if key in new.unstated:
            after = _measured_like(after, before[-1])
        elif old_of[key] in old.unstated:
            before = _measured_like(before, after[-1])
        cases[key] = judge_pair(before, after, policy)
        for name, was, now in _version_changes(before, cases[key]):
            versions[name].add((was, now))
    paired = set(old_of.values())
    only_old = [key for key in old.cases if key not in paired]
    return Comparison(
        old,
        new,
        policy.strict,
        with_causes_from_code(cases, new.devices),
        only_old,
        only_new=[key for key in new.cases if key not in old_of],
        lost=_lost(old, new, only_old),
        across=across,
        versions={
            name: Versions(*(sorted(set(side)) for side in zip(*changes, strict=True)))
            for name, changes in sorted(versions.items())
        },
    )


def _measured_like(cases: Sequence[Case], other: Case) -> list[Case]:
    """Take what pytest-benchmark's file does not state from the other side. It has the timer."""
    assert isinstance(other.record, Record)
    found = []
    for case in cases:
        assert isinstance(case.record, Record)
        method = replace(other.record.method, timer=case.record.method.timer)
        record = replace(case.record, method=method, inputs=other.record.inputs)
        found.append(replace(case, record=record))
    return found


def _version_changes(old: Sequence[Case], new: Case) -> Iterator[tuple[str, str, str]]:
    record, nearest = new.record, new.judgement.other_compiler
    olds = [case.record for case in old]
    if isinstance(record, CodeRecord):
        compiler = nearest or record.compiler
        olds = [one for one in olds if isinstance(one, CodeRecord) and one.compiler == compiler]
        if nearest and not (record.versions and olds[0].versions):  # a baseline has no more
            tool, _, version = record.compiler.partition(" ")
            yield tool, nearest.removeprefix(f"{tool} "), version
    else:
        olds = [one for one in olds if isinstance(one, Record) and one.card == record.card] or olds
    for one in olds:
        for name, version in record.versions.items():
            if one.versions.get(name, version) != version:
                yield name, one.versions[name], version


def _lost(old: Side, new: Side, only_old: Sequence[Key]) -> dict[Key, TestProblem]:
    # A test that was skipped in one run and failed in another counts as failed.
    problems = {one.test: one for one in sorted(new.problems, key=lambda m: m.outcome == "failed")}
    ran_on = {_hardware(new, key) for key in new.cases}
    lost = {}
    for key in only_old:
        kind, model = _hardware(old, key)
        # Baselines hold several models, and a run on one says nothing of the others.
        if model and (kind, model) not in ran_on and any(kind == other for other, _ in ran_on):
            continue
        if test := next((test for test in possible_tests(key.id) if test in problems), None):
            lost[key] = problems[test]
    return lost


def _hardware(side: Side, key: Key) -> tuple[str, str | None]:
    timer = timer_of(side, key)
    if timer is None:
        return "compiler", None
    gpu, _, cpu = key.device.partition("+")
    return "cpu" if timer == "host" and not cpu else "gpu", gpu
