"""Judges a stored case against another baseline than the one that it ran with."""

from msgspec.structs import replace

from perfsuite.core.baselines import Baseline, CodeBaseline
from perfsuite.core.gate import Case, Policy, decide
from perfsuite.core.records import Record


def rejudge(case: Case, baseline: Baseline | CodeBaseline | None, policy: Policy) -> Case:
    judged = decide(case.record, baseline, policy, claim=case.claim, body=case.body)
    if judged.judgement.verdict == "inconclusive" and _is_its_own_baseline(case, baseline):
        same = replace(judged.judgement, verdict="same", reason="is the same measurement")
        judged = replace(judged, judgement=same, outcome="passed")
    return replace(judged, waived=case.waived)


def _is_its_own_baseline(case: Case, baseline: Baseline | CodeBaseline | None) -> bool:
    """Tell whether the only doubt is noise, between two copies of the very same rounds."""
    record = case.record
    if not isinstance(record, Record) or not isinstance(baseline, Baseline) or baseline.shipped:
        return False
    seen, share = baseline.cards.get(record.card), record.roofline_share
    if case.claim or record.disturbance or (share and share < (record.min_share or 0)):
        return False
    alike = (record.method, record.inputs) == (baseline.method, baseline.inputs)
    rounds_us = tuple(record.times_us)
    return alike and seen is not None and len(rounds_us) > 1 and seen.rounds_us == rounds_us
