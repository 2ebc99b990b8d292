"""Gives the judge what OLD and NEW have of one case, and makes a row of its answer."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfsuite.compare.sides import is_invalid, pooled
from perfsuite.judge import gate
from perfsuite.judge.code_verdicts import judge_code
from perfsuite.judge.timing import judge, usable
from perfsuite.model.baselines import CodeBaseline, with_compiler
from perfsuite.model.reasons import Reason
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.verdicts import WORST_FIRST, Case, Judgement


def judge_pair(old: Sequence[Case], new: Sequence[Case], policy: gate.Policy) -> Case:
    """Each side has a case for each process. With no `old`, only NEW's own bounds are judged."""
    timed = isinstance(new[-1].record, Record)
    case = _timing(old, new, policy.tolerance) if timed else _code(old, new)
    judgement = gate.with_claim(case.judgement, case.claim)
    if not old and judgement.verdict in ("new", "inconclusive"):
        # With nothing to compare, noise leaves no comparison in doubt.
        judgement = Judgement("new", (Reason("only_in_new"),))
    outcome = gate.outcome_of(judgement, strict=policy.strict)
    return replace(
        case, judgement=judgement, outcome=outcome, shipped_baseline=False, recorded=False
    )


def _timing(old: Sequence[Case], new: Sequence[Case], tolerance: float | None) -> Case:
    before, after = (
        [c.record for c in side if isinstance(c.record, Record)] for side in (old, new)
    )
    judgement = judge(before, after, tolerance)
    if judgement.verdict == "invalid":
        shown = [case for case in new if is_invalid(case)] or new
        return replace(shown[-1], judgement=judgement)
    counted, known = usable(after), {one.card for one in usable(before)}
    judged = [
        one for one in counted if (one.card not in known) == judgement.unknown_card
    ] or counted
    ids = set(map(id, judged))
    case = replace(pooled([one for one in new if id(one.record) in ids]), judgement=judgement)
    if len(judged) == len(counted):
        return case
    return _with_note(case, f"on GPU {', '.join(sorted({one.card for one in judged}))}")


def _code(old: Sequence[Case], new: Sequence[Case]) -> Case:
    """Judge each compiler of `new`, and return the worst."""
    if invalid := [case for case in new if is_invalid(case)]:
        return invalid[-1]
    baseline: CodeBaseline | None = None
    for repeats in _by_compiler(old).values():
        record = repeats[-1].record
        assert isinstance(record, CodeRecord)
        baseline = with_compiler(baseline, record, shipped=False)
    judged = {}
    for compiler, repeats in _by_compiler(new).items():
        case = pooled(repeats)
        assert isinstance(case.record, CodeRecord)
        judgement = judge_code(case.record, baseline)
        if old and baseline is None and judgement.verdict == "new":
            judgement = Judgement("inconclusive", (Reason("old_invalid"),))
        judged[compiler] = replace(case, judgement=judgement)
    worst = min(judged, key=lambda one: WORST_FIRST.index(judged[one].judgement.verdict))
    agree = len({case.judgement.verdict for case in judged.values()}) == 1
    return judged[worst] if agree else _with_note(judged[worst], worst)


def _by_compiler(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """Keep the valid repeats that have the newest one's inputs."""
    valid = [case for case in cases if not is_invalid(case)]
    found: dict[str, list[Case]] = {}
    for case in valid:
        if isinstance(case.record, CodeRecord) and case.record.inputs == valid[-1].record.inputs:
            found.setdefault(case.record.compiler, []).append(case)
    return found


def _with_note(case: Case, note: str) -> Case:
    return replace(case, record=replace(case.record, notes=(*case.record.notes, note)))
