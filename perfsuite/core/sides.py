"""One side of a comparison: what some repeated runs, or some baselines, say of each case."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from perfsuite.core.baselines import Baseline, CodeBaseline, record_from
from perfsuite.core.devices import Device
from perfsuite.core.gate import Case
from perfsuite.core.mishaps import own_mishaps
from perfsuite.core.records import CodeRecord, Facts, Record
from perfsuite.core.runs import Mishap, Run, oldest_first
from perfsuite.core.verdicts import Judgement

_UNJUDGED = Judgement("new")


class Key(NamedTuple):
    device: str
    id: str


@dataclass(frozen=True)
class Side:
    kind: Literal["runs", "baselines"]
    # A case for each card or compiler, then an invalid one if a run had it. The judgements that
    # they carry were made against other baselines.
    cases: Mapping[Key, Sequence[Case]]
    mishaps: tuple[Mishap, ...] = ()
    errors: tuple[str, ...] = ()
    interrupted: bool = False
    lacked_gpu: bool = False  # some test needed one, and no run had one
    devices: tuple[Device, ...] = ()
    commits: tuple[str, ...] = ()  # in short, as people say them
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
    blank = CodeRecord(module=module, test=test, name=None, device=key.device, inputs=entry.inputs)
    return [
        replace(blank, compiler=compiler, kernels=kernels)
        for compiler, kernels in sorted(entry.compilers.items())
    ]


def side_of_runs(runs: Iterable[Run], benchmarks: Iterable[Run] = ()) -> Side:
    """Gather repeated runs. `benchmarks` are those read from pytest-benchmark's files."""
    runs, benchmarks = list(runs), list(benchmarks)
    ours, theirs = _distinct(runs), _distinct(benchmarks)
    stated, unstated = _by_key(ours), _by_key(theirs)
    # One run can write both kinds of file, so where both have a case, only the fuller counts.
    repeats = unstated | stated
    return Side(
        "runs",
        {key: _latest_like(cases) for key, cases in repeats.items()},
        mishaps=tuple(dict.fromkeys(mishap for run in ours for mishap in own_mishaps(run))),
        errors=tuple(dict.fromkeys(error for run in ours for error in run.errors)),
        interrupted=any(run.interrupted for run in ours),
        lacked_gpu=any(run.lacked_gpu for run in ours) and not any(run.devices for run in ours),
        devices=tuple(dict.fromkeys(device for run in ours for device in run.devices)),
        commits=tuple(dict.fromkeys(filter(None, (run.short_commit for run in ours)))),
        copies=len(runs) + len(benchmarks) - len(ours) - len(theirs),
        superseded=tuple(key for key, cases in repeats.items() if _unalike(cases)),
        unstated=frozenset(unstated.keys() - stated.keys()),
    )


def pooled(cases: Sequence[Case]) -> Case:
    """Join repeats of one case. The last gives the facts, and a claim that any missed stands."""
    last = cases[-1]
    if len(cases) == 1:
        return last
    record = last.record
    if isinstance(record, Record):
        timings = [case.record for case in cases if isinstance(case.record, Record)]
        rounds = tuple(one for each in timings for one in each.rounds)
        record = replace(record, rounds=rounds, facts=_with_counters(record.facts, timings))
    claims = [case.claim for case in cases if case.claim]
    return replace(
        last,
        record=record,
        claim=max(claims, key=lambda claim: claim.verdict == "slower", default=None),
        body=max((case.body for case in cases), key=("finished", "skipped", "raised").index),
        waived=any(case.waived for case in cases),
    )


def _with_counters(facts: Facts, repeats: Sequence[Record]) -> Facts:
    """Counting is slow, so only one of several repeats may have done it."""
    alike = (one.facts for one in reversed(repeats) if one.facts.kernels == facts.kernels)
    counters = next((one.counters for one in alike if one.counters), None)
    return facts if counters is facts.counters else replace(facts, counters=counters)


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


def _unalike(cases: Sequence[Case]) -> bool:
    return len({_manner(case) for case in cases if not is_invalid(case)}) > 1


def _latest_like(cases: Sequence[Case]) -> list[Case]:
    """Pool, for each card or compiler, the valid repeats that were measured as the newest was.

    The newest invalid repeat, if there is one, follows them.
    """
    valid = [case for case in cases if not is_invalid(case)]
    alike = [case for case in valid if _manner(case) == _manner(valid[-1])]
    variants = defaultdict(list)
    for case in [case for case in alike if not disturbance(case)] or alike:
        record = case.record
        variants[record.card if isinstance(record, Record) else record.compiler].append(case)
    return [*map(pooled, variants.values()), *[case for case in cases if is_invalid(case)][-1:]]
