"""One side of a comparison: what some repeated runs, or some baselines, say of each case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from perfsuite.hardware.devices import Device
from perfsuite.model.baselines import Baseline, CodeBaseline, code_records_from, record_from
from perfsuite.model.breakdown import rounds_aligned
from perfsuite.model.problems import own_problems
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.runs import Run, TestProblem, oldest_first
from perfsuite.model.verdicts import BodyEnd, Case, Judgement

_UNJUDGED = Judgement("new")


class Key(NamedTuple):
    device: str
    id: str


@dataclass(frozen=True)
class Side:
    kind: Literal["runs", "baselines"]
    # A case for each process, oldest first, with its judgement against other baselines.
    cases: Mapping[Key, Sequence[Case]]
    problems: tuple[TestProblem, ...] = ()
    errors: tuple[str, ...] = ()
    interrupted: bool = False
    lacked_gpu: bool = False  # some test needed one, and no run had one
    devices: tuple[Device, ...] = ()
    commits: tuple[str, ...] = ()  # in short, as people say them
    path: str = ""  # the file or folder that it was read from
    started: tuple[datetime | None, ...] = ()  # of each run
    copies: int = 0  # files that repeat another's run
    superseded: tuple[Key, ...] = ()  # older runs had another method or other inputs
    unstated: frozenset[Key] = frozenset()  # from pytest-benchmark, which has no method or inputs


def key_of(case: Case) -> Key:
    return Key(case.record.device, case.record.id)


def is_invalid(case: Case) -> bool:
    record = case.record
    untimed = isinstance(record, Record) and not record.rounds
    return case.judgement.verdict == "invalid" or bool(record.fault) or untimed


def disturbance(case: Case) -> str | None:
    return case.record.disturbance if isinstance(case.record, Record) else None


def side_of_baselines(entries: Mapping[tuple[str, str], Baseline | CodeBaseline]) -> Side:
    cases = {
        Key(*key): [Case(record, _UNJUDGED, "passed") for record in _records(Key(*key), entry)]
        for key, entry in sorted(entries.items(), key=lambda item: item[0])
    }
    return Side("baselines", cases)


def _records(key: Key, entry: Baseline | CodeBaseline) -> Sequence[Record | CodeRecord]:
    module, _, test = key.id.partition("::")
    if isinstance(entry, Baseline):
        return [
            record_from(entry, card, module=module, test=test, name=None, device=key.device)
            for card in sorted(entry.cards)
        ]
    records = code_records_from(entry, module=module, test=test, name=None, device=key.device)
    return list(records.values())


def side_of_runs(runs: Iterable[Run], benchmarks: Iterable[Run] = ()) -> Side:
    """Gather repeated runs. `benchmarks` are those read from pytest-benchmark's files."""
    runs, benchmarks = list(runs), list(benchmarks)
    ours, theirs = _distinct(runs), _distinct(benchmarks)
    stated, unstated = _by_key(ours), _by_key(theirs)
    # One run can write both kinds of file, so where both have a case, only the fuller counts.
    repeats = unstated | stated
    return Side(
        "runs",
        {key: _with_counters(cases) for key, cases in repeats.items()},
        problems=tuple(dict.fromkeys(problem for run in ours for problem in own_problems(run))),
        errors=tuple(dict.fromkeys(error for run in ours for error in run.errors)),
        interrupted=any(run.interrupted for run in ours),
        lacked_gpu=any(run.lacked_gpu for run in ours) and not any(run.devices for run in ours),
        devices=tuple(dict.fromkeys(device for run in ours for device in run.devices)),
        commits=tuple(dict.fromkeys(filter(None, (run.short_commit for run in ours)))),
        started=tuple(run.started_at for run in ours or theirs),
        copies=len(runs) + len(benchmarks) - len(ours) - len(theirs),
        superseded=tuple(key for key, cases in repeats.items() if _unalike(cases)),
        unstated=frozenset(unstated.keys() - stated.keys()),
    )


def pooled(cases: Sequence[Case]) -> Case:
    """Join repeats for a report. The last gives the facts, and a claim that any missed stands."""
    last = cases[-1]
    if len(cases) == 1:
        return last
    record = last.record
    if isinstance(record, Record):
        timings = [case.record for case in cases if isinstance(case.record, Record)]
        names = record.facts.kernel_names
        rounds = tuple(one for each in timings for one in rounds_aligned(each, names))
        record = replace(record, rounds=rounds)
    claims = [case.claim for case in cases if case.claim]
    return replace(
        last,
        record=record,
        claim=max(claims, key=lambda claim: claim.verdict == "slower", default=None),
        body=max((case.body for case in cases), key=get_args(BodyEnd).index),
        waived=any(case.waived for case in cases),
    )


def _with_counters(repeats: Sequence[Case]) -> list[Case]:
    """Counting is slow, so only one of several repeats may have done it. Lend them to the last."""
    *earlier, last = repeats
    if not isinstance(last.record, Record) or last.record.facts.counters:
        return list(repeats)
    facts = last.record.facts
    others = (case.record.facts for case in reversed(earlier) if isinstance(case.record, Record))
    counters = next((x.counters for x in others if x.counters and x.kernels == facts.kernels), None)
    record = replace(last.record, facts=replace(facts, counters=counters))
    return [*earlier, replace(last, record=record)]


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """Drop copies, which are no more evidence, and put the newest last."""
    kept: list[Run] = []
    for run in runs:
        if run not in kept:
            kept.append(run)
    return sorted(kept, key=oldest_first)


def _by_key(runs: Sequence[Run]) -> dict[Key, list[Case]]:
    repeats = defaultdict(list)
    for run in runs:
        for case in run.cases:
            repeats[key_of(case)].append(case)
    return repeats


def _manner(case: Case) -> object:
    record = case.record
    return record.inputs, record.method if isinstance(record, Record) else None


def _is_sound(case: Case) -> bool:
    """A timer that stood in is no change of method."""
    return not is_invalid(case) and not (isinstance(case.record, Record) and case.record.fallback)


def _unalike(cases: Sequence[Case]) -> bool:
    return len({_manner(case) for case in cases if _is_sound(case)}) > 1
