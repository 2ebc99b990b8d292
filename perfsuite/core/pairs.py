"""Judges what NEW has of one case against what OLD has of it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfsuite.core.baselines import (
    Baseline,
    CodeBaseline,
    Observation,
    baseline_from,
    with_card,
    with_compiler,
)
from perfsuite.core.causes import ALL_ELSE_EQUAL
from perfsuite.core.findings import GRAVEST_FIRST
from perfsuite.core.gate import Case, Policy
from perfsuite.core.records import Record
from perfsuite.core.rejudging import rejudge
from perfsuite.core.sides import disturbance, is_invalid, pooled
from perfsuite.core.verdicts import Judgement


class Judged(NamedTuple):
    case: Case
    one_round: bool = False  # on either side


def judge_pair(old: Sequence[Case], new: Sequence[Case], policy: Policy) -> Judged:
    """Judge each card or compiler of `new`, and return the gravest."""
    if is_invalid(new[-1]):
        return Judged(rejudge(new[-1], None, policy))
    valid = [case for case in old if not is_invalid(case)]
    baseline, doubt = _baseline(valid), _doubt(valid)
    moved = old[0].record.device != new[0].record.device
    if isinstance(baseline, Baseline):
        baseline = _without_readings(baseline) if moved else baseline
        strangers = [case for case in new if _variant(case) not in baseline.cards]
        new = [case for case in new if _variant(case) in baseline.cards]
        new += [pooled(strangers)] if strangers else []
    if doubt:
        new = [replace(case, claim=case.claim or doubt) for case in new]
    case = _gravest([rejudge(case, baseline, policy) for case in new])
    if moved:
        case = _with_cause(case, f"device {old[0].record.device} → {case.record.device}")
    timed = isinstance(case.record, Record) and case.judgement.ratio is not None
    return Judged(case, timed and case.judgement.interval is None)


def judge_addition(new: Sequence[Case], policy: Policy) -> Case:
    """Judge a case that only NEW has. It can still be invalid, or miss a bound of its own."""
    case = _gravest([rejudge(case, None, policy) for case in new])
    if case.judgement.verdict not in ("new", "inconclusive"):
        return case
    # With nothing to compare, noise leaves no comparison in doubt.
    outcome = "failed" if policy.strict else "passed"
    return replace(case, judgement=Judgement("new", "is only in NEW"), outcome=outcome)


def _baseline(cases: Sequence[Case]) -> Baseline | CodeBaseline | None:
    timed: Baseline | None = None
    compiled: CodeBaseline | None = None
    for record in (case.record for case in reversed(cases)):  # the first to join gives the facts
        if isinstance(record, Record):
            timed = with_card(timed, baseline_from(record))
        else:
            compiled = with_compiler(compiled, record, shipped=False)
    return timed or compiled


def _doubt(valid: Sequence[Case]) -> Judgement | None:
    """Say why OLD cannot show that nothing changed. A slowdown against it still stands."""
    if not valid:
        return Judgement("inconclusive", "is inconclusive: it was invalid in OLD")
    if why := disturbance(valid[0]):
        return Judgement("inconclusive", f"is inconclusive: OLD was disturbed ({why})")
    return None


def _without_readings(baseline: Baseline) -> Baseline:
    """Another model's clock and controls differ by nature, and must not excuse a slowdown."""
    cards = {
        card: Observation(seen.rounds_us, versions=seen.versions)
        for card, seen in baseline.cards.items()
    }
    return replace(baseline, cards=cards)


def _variant(case: Case) -> str:
    return case.record.card if isinstance(case.record, Record) else case.record.compiler


def _gravest(cases: Sequence[Case]) -> Case:
    def rank(case: Case) -> tuple[int, float]:
        return GRAVEST_FIRST.index(case.judgement.verdict), -(case.judgement.ratio or 0)

    case = min(cases, key=rank)
    if all(other.judgement.verdict == case.judgement.verdict for other in cases):
        return case
    where = f"on card {_variant(case)}" if isinstance(case.record, Record) else _variant(case)
    return replace(case, record=replace(case.record, notes=(*case.record.notes, where)))


def _with_cause(case: Case, cause: str) -> Case:
    others = [other for other in case.judgement.causes if other not in ALL_ELSE_EQUAL]
    return replace(case, judgement=replace(case.judgement, causes=(cause, *others)))
