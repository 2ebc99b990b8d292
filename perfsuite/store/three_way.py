"""Merges what two branches made of one file of baselines, case by case."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import (
    Baseline,
    CodeBaseline,
    code_records_from,
    record_from,
    with_compiler,
)
from perfsuite.model.records import CodeRecord
from perfsuite.store.baseline_files import Entry
from perfsuite.store.entries import as_accepted, counting, only_adds_gpus

_T = TypeVar("_T")
_E = TypeVar("_E", Baseline, CodeBaseline)

# Why one branch's entry had to give way. The merged code was measured by neither.
Choice = Literal["faster", "better code", "other key"]


class MergedEntry(NamedTuple):
    entry: Entry
    choice: Choice | None = None


def three_way(
    base: Mapping[str, _T],
    ours: Mapping[str, _T],
    theirs: Mapping[str, _T],
    both_changed: Callable[[str], _T],
) -> dict[str, _T]:
    """Take each key from the side that changed it. A change outweighs a removal."""
    merged = {}
    for key in sorted({*ours, *theirs}):
        before, mine, other = base.get(key), ours.get(key), theirs.get(key)
        if before in (mine, other) or mine == other:
            value = other if mine == before else mine
        elif mine is None or other is None:
            value = other if mine is None else mine
        else:
            value = both_changed(key)
        if value is not None:
            merged[key] = value
    return merged


def merge_entry(base: Entry | None, ours: Entry, theirs: Entry, policy: Policy) -> MergedEntry:
    """Merge a case that both branches changed.

    Where they disagree the stricter entry stays, so that the next run fails if it is the wrong one.
    """
    if isinstance(ours, Baseline) and isinstance(theirs, Baseline):
        before = counting(base) if isinstance(base, Baseline) else None
        entry, choice = _timings(before, counting(ours), counting(theirs), policy)
        return MergedEntry(as_accepted(entry), choice)
    assert isinstance(ours, CodeBaseline)
    assert isinstance(theirs, CodeBaseline)
    assert not isinstance(base, Baseline)
    return _code(base, ours, theirs)


def _timings(
    base: Baseline | None, ours: Baseline, theirs: Baseline, policy: Policy
) -> tuple[Baseline, Choice | None]:
    changed = [side for side in (ours, theirs) if not (base and only_adds_gpus(base, side))]
    if not changed:
        return replace(ours, cards=theirs.cards | ours.cards), None
    if len(changed) == 1:
        return changed[0], None
    if _key(ours) != _key(theirs):
        return _with_the_newer_key(base, ours, theirs), "other key"
    faster, slower = sorted(changed, key=_time_us)
    if base is None and _agree(faster, slower, policy):
        return replace(faster, cards=slower.cards | faster.cards), None
    return faster, "faster"


def _agree(baseline: Baseline, other: Baseline, policy: Policy) -> bool:
    """Tell whether two first recordings of a case could be of the same code."""
    records = (
        record_from(other, card, module="", test="", name=None, device="") for card in other.cards
    )
    cases = (decide(one, baseline, Policy(policy.tolerance, strict=True)) for one in records)
    return not any(case.judgement.verdict in ("slower", "faster") for case in cases)


def _time_us(baseline: Baseline) -> float:
    return median(median(seen.rounds_us) for seen in baseline.cards.values())


def _code(base: CodeBaseline | None, ours: CodeBaseline, theirs: CodeBaseline) -> MergedEntry:
    if _key(ours) != _key(theirs):
        return MergedEntry(_with_the_newer_key(base, ours, theirs), "other key")
    disputed = []

    def records(entry: CodeBaseline) -> dict[str, CodeRecord]:
        return code_records_from(entry, module="", test="", name=None, device="")

    def better(compiler: str) -> CodeRecord:
        verdict = decide(records(theirs)[compiler], ours, Policy(strict=True)).judgement.verdict
        if verdict != "same":
            disputed.append(compiler)
        return records(theirs if verdict == "faster" else ours)[compiler]

    before = records(base) if base and _key(base) == _key(ours) else {}
    merged = replace(ours, compilers={}, operators={})
    for record in three_way(before, records(ours), records(theirs), better).values():
        merged = with_compiler(merged, record, shipped=ours.shipped)
    return MergedEntry(merged, "better code" if disputed else None)


def _key(entry: Entry) -> object:
    return entry.inputs, entry.shipped, entry.method if isinstance(entry, Baseline) else None


def _with_the_newer_key(base: _E | None, ours: _E, theirs: _E) -> _E:
    return min(
        ours, theirs, key=lambda side: (side.shipped, bool(base and _key(base) == _key(side)))
    )
