"""Judges a stored case against another baseline than the one that it ran with."""

from msgspec.structs import replace

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import Baseline, CodeBaseline
from perfsuite.model.verdicts import Case


def rejudge(case: Case, baseline: Baseline | CodeBaseline | None, policy: Policy) -> Case:
    judged = decide(case.record, baseline, policy, claim=case.claim, body=case.body)
    return replace(judged, waived=case.waived)
