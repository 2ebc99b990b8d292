"""From a verdict to a test's outcome, given what the user asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from perfsuite.core import slow_host, statistics
from perfsuite.core.baselines import Baseline, CodeBaseline
from perfsuite.core.code_verdicts import judge_code
from perfsuite.core.plain import Plain
from perfsuite.core.records import CodeRecord, Record
from perfsuite.core.tolerances import asked_for, blunted, for_noise
from perfsuite.core.units import first_few
from perfsuite.core.verdicts import ROUNDS_TO_CONFIRM, Judgement, UpdateKind, judge

Outcome = Literal["passed", "failed", "skipped"]
BodyEnd = Literal["finished", "skipped", "raised"]

# So a case with any noise to speak of is recorded at enough addresses to show all that it does.
_ERRORS_IN_A_TOLERANCE = 24
_SHARE_OF_TOLERANCE = 0.75  # what one side's interval may take, to leave room for the other's


@dataclass(frozen=True)
class Policy:
    tolerance: float | None = None
    strict: bool = False
    update: frozenset[UpdateKind] = frozenset()
    shipping: bool = False  # this run records the baselines that the project ships


class Case(Plain, frozen=True):
    """A record, its judgement and what came of it."""

    record: Record | CodeRecord
    judgement: Judgement
    outcome: Outcome
    shipped_baseline: bool = False
    recorded: bool = False  # it became a baseline
    waived: bool = False  # its test is marked xfail
    # What its test did, which holds against any baseline.
    claim: Judgement | None = None  # a missed `assert_faster`
    body: BodyEnd = "finished"

    @property
    def excused(self) -> bool:
        """Tell whether the waiver was needed."""
        return self.waived and self.outcome != "passed"

    @property
    def only_informs(self) -> bool:
        """Tell whether a bad verdict passed because its baseline is a shipped one."""
        bad = self.judgement.verdict in ("slower", "inconclusive")
        return bad and self.outcome == "passed" and not self.recorded


def needs_more_rounds(
    record: Record, baseline: Baseline | CodeBaseline | None, policy: Policy
) -> bool:
    judgement = _judge(record, baseline, policy)
    if judgement.verdict == "invalid" or record.disturbance:
        return False
    if not judgement.settled or not _fit_to_compare(record, policy):
        return True
    return bool(policy.update) and not _fit_to_keep(record, policy)


def _fit_to_compare(record: Record, policy: Policy) -> bool:
    """Any run may later be the old side of a comparison, or be accepted as the baseline."""
    times, tolerance = record.times_us, asked_for(record, policy.tolerance)
    if for_noise(times) > tolerance:  # by its nature or by one stray round: more will tell
        return len(times) >= statistics.STRAY_ONE_IN
    return statistics.estimate(times).margin <= _SHARE_OF_TOLERANCE * tolerance


def _fit_to_keep(record: Record, policy: Policy) -> bool:
    """A baseline's error, and that of its spread, is in every later verdict, so it takes more."""
    count = len(record.rounds)
    error = statistics.spread(record.times_us) / math.sqrt(count)
    precise = error * _ERRORS_IN_A_TOLERANCE <= asked_for(record, policy.tolerance)
    return precise and count >= ROUNDS_TO_CONFIRM


def decide(
    record: Record | CodeRecord,
    baseline: Baseline | CodeBaseline | None,
    policy: Policy,
    *,
    orphans: Callable[[], Sequence[str]] = tuple,
    claim: Judgement | None = None,
    body: BodyEnd = "finished",
) -> Case:
    """Settle a case. `orphans` lists entries whose tests are gone; `claim` is a missed speedup."""
    shown = _with_claim(_judge(record, baseline, policy), claim)
    shipped = baseline is not None and baseline.shipped
    foreign = shipped and not policy.shipping
    binding = shown
    if foreign and not policy.strict:
        binding = _with_claim(_judge(record, None, policy), claim)
        if binding.verdict != "new":
            shown = replace(shown, verdict=binding.verdict, reason=binding.reason)

    kinds = {binding.accepted_by}
    if foreign and binding.verdict in ("new", "same", "faster"):
        kinds |= {"new", shown.accepted_by}  # the user has no baseline of their own yet
    if kinds & policy.update:
        # A body that failed may have found the output wrong, so nothing of it is recorded.
        recorded = body != "raised"
        if recorded and isinstance(record, Record):  # its own rounds set the tolerance from now on
            noisy = blunted(asked_for(record, policy.tolerance), record.times_us)
            shown = replace(shown, noisy=noisy)
        return Case(record, shown, "passed", shipped, recorded, claim=claim, body=body)

    outcome: Outcome = "passed"
    if binding.verdict in ("slower", "invalid"):
        outcome = "failed"
    elif binding.verdict == "inconclusive":
        outcome = "failed" if policy.strict else "skipped"
    elif binding.verdict == "new":
        gone = orphans() if baseline is None else ()
        if gone:
            shown = replace(shown, reason=_renamed(gone))
        if gone or policy.strict or (baseline is not None and not foreign):
            outcome = "failed"
    return Case(record, shown, outcome, shipped, claim=claim, body=body)


def _judge(
    record: Record | CodeRecord, baseline: Baseline | CodeBaseline | None, policy: Policy
) -> Judgement:
    if isinstance(record, CodeRecord):
        assert not isinstance(baseline, Baseline)
        return judge_code(record, baseline)
    assert not isinstance(baseline, CodeBaseline)
    judgement = judge(record, baseline, policy.tolerance)
    if baseline is None:
        return judgement
    judgement = slow_host.unmasked(record, baseline, judgement)
    return slow_host.excused(record, baseline, judgement, asked_for(record, policy.tolerance))


def _with_claim(judgement: Judgement, claim: Judgement | None) -> Judgement:
    if claim is None or judgement.verdict == "invalid":
        return judgement
    if judgement.verdict == "slower" and claim.verdict == "inconclusive":
        return replace(judgement, accepted_by=None)
    reason = claim.reason
    if judgement.verdict == "slower":
        reason = f"{judgement.reason}; it also {reason}"
    return replace(judgement, verdict=claim.verdict, reason=reason, accepted_by=None)


def _renamed(gone: Sequence[str]) -> str:
    names = first_few(gone)
    return f"has no baseline, and may be a rename, since nothing measures {names} any more"
