"""From a verdict to a test's outcome, given what the user asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from perfsuite.judge import sampling
from perfsuite.judge.code_verdicts import judge_code
from perfsuite.judge.timing import is_noisy, judge, tolerance_of
from perfsuite.model.baselines import Baseline, CodeBaseline, records_for
from perfsuite.model.reasons import Reason
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.verdicts import PASSING, BodyEnd, Case, Judgement, Outcome, UpdateKind
from perfsuite.units import first_few


@dataclass(frozen=True)
class Policy:
    tolerance: float | None = None
    strict: bool = False
    update: frozenset[UpdateKind] = frozenset()
    shipping: bool = False  # this run records the baselines that the project ships
    no_baselines: bool = False  # the user asked to measure without any


def needs_more_rounds(
    record: Record, baseline: Baseline | CodeBaseline | None, policy: Policy
) -> bool:
    judgement = _judge(record, baseline, policy)
    tolerance = tolerance_of(record, policy.tolerance)
    return sampling.needs_more_rounds(record, judgement, tolerance, recording=bool(policy.update))


def decide(
    record: Record | CodeRecord,
    baseline: Baseline | CodeBaseline | None,
    policy: Policy,
    *,
    orphans: Callable[[], Sequence[str]] = tuple,
    other_models: Callable[[], Sequence[str]] = tuple,
    claim: Judgement | None = None,
    body: BodyEnd = "finished",
) -> Case:
    """Give a case its outcome.

    orphans: lists this device's entries whose tests are gone.
    other_models: lists the other devices on which the user has recorded this case.
    claim: a missed speedup.
    """
    shown = with_claim(_judge(record, baseline, policy), claim)
    shipped = baseline is not None and baseline.shipped
    foreign = shipped and not policy.shipping
    informs = foreign and not _is_portable(record, baseline)
    binding = shown
    if informs and not policy.strict:
        binding = with_claim(_judge(record, None, policy), claim)
        if binding.verdict != "new":
            shown = replace(shown, verdict=binding.verdict, reasons=binding.reasons)

    kinds = {binding.accepted_by}
    if foreign and binding.verdict in ("new", *PASSING):
        kinds |= {"new", shown.accepted_by}  # the user has no baseline of their own yet
    if kinds & policy.update or (policy.update and binding.verdict == "changed"):
        # A body that failed may have found the output wrong, so nothing of it is recorded.
        recorded = body != "raised"
        if recorded and isinstance(record, Record):  # its own rounds set the threshold from now on
            noisy = is_noisy([record], tolerance_of(record, policy.tolerance))
            shown = replace(shown, noisy=noisy)
        return Case(record, shown, "passed", shipped, recorded, claim=claim, body=body)

    outcome: Outcome = "passed"
    if binding.verdict in ("slower", "invalid"):
        outcome = "failed"
    elif binding.verdict == "inconclusive":
        outcome = "failed" if policy.strict else "skipped"
    elif binding.verdict == "new" and not policy.no_baselines:
        if baseline is not None and not informs:  # its method or inputs changed
            outcome = "failed"
        elif baseline is None and (gone := orphans()):
            renamed = Reason("maybe_renamed", first_few(gone))
            shown, outcome = replace(shown, reasons=(renamed,)), "failed"
        elif models := other_models():
            shown, outcome = _on_other_models(record, models), "skipped"
        if policy.strict:
            outcome = "failed"
    return Case(record, shown, outcome, shipped, claim=claim, body=body)


def _is_portable(record: Record | CodeRecord, baseline: Baseline | CodeBaseline | None) -> bool:
    """One version of a compiler emits the same code on every machine."""
    if isinstance(record, CodeRecord) and isinstance(baseline, CodeBaseline):
        return record.compiler in baseline.compilers
    return False


def _judge(
    record: Record | CodeRecord, baseline: Baseline | CodeBaseline | None, policy: Policy
) -> Judgement:
    if isinstance(record, CodeRecord):
        assert not isinstance(baseline, Baseline)
        return judge_code(record, baseline)
    assert not isinstance(baseline, CodeBaseline)
    return judge(records_for(baseline, record) if baseline else (), [record], policy.tolerance)


def with_claim(judgement: Judgement, claim: Judgement | None) -> Judgement:
    if claim is None or judgement.verdict == "invalid":
        return judgement
    if judgement.verdict == "slower" and claim.verdict == "inconclusive":
        return replace(judgement, accepted_by=None)
    reasons = (
        (*judgement.reasons, *claim.reasons) if judgement.verdict == "slower" else claim.reasons
    )
    return replace(judgement, verdict=claim.verdict, reasons=reasons, accepted_by=None)


def _on_other_models(record: Record | CodeRecord, models: Sequence[str]) -> Judgement:
    reason = Reason("other_models", record.device, names={"models": ", ".join(models)})
    return Judgement("new", (reason,), accepted_by="new")


def outcome_of(judgement: Judgement, *, strict: bool) -> Outcome:
    """A changed method or input fails, since it could hide a slowdown."""
    if judgement.verdict in ("slower", "invalid") or judgement.code == "not_comparable":
        return "failed"
    if judgement.verdict in ("inconclusive", "new") and strict:
        return "failed"
    return "skipped" if judgement.verdict == "inconclusive" else "passed"
