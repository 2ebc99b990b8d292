"""What a timing must meet whatever its baseline: the hard floor, `min_share`, `assert_faster`."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from perfsuite.judge import noise
from perfsuite.judge.sampling import ROUNDS_TO_CONFIRM
from perfsuite.judge.thresholds import Z
from perfsuite.model.reasons import Reason
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement


def processes(records: Sequence[Record]) -> list[noise.Process]:
    return [noise.Process(one.card, one.times_us) for one in records]


def fault_of(record: Record) -> Reason | None:
    """Say why a timing is invalid, if it is."""
    time_us, floor = record.time_us, record.hard_floor
    if record.fault:
        return Reason("fault", record.fault)
    if time_us is None:
        return Reason("nothing_timed")
    if floor and time_us < floor.time_us:
        return Reason("under_floor", floor.term, {"time_us": time_us, "limit_us": floor.time_us})
    return None


def with_min_share(judgement: Judgement, records: Sequence[Record]) -> Judgement:
    """No update can accept a missed share, since the bound is in the test."""
    min_share, roofline = records[-1].min_share, records[-1].roofline
    if min_share is None or roofline is None:
        return judgement
    timed, limit_us = noise.side(processes(records)), roofline.time_us / min_share
    if timed.time_us <= limit_us:
        return judgement
    share = roofline.time_us / timed.time_us
    figures = {"share": share, "min_share": min_share, "time_us": timed.time_us}
    missed = Reason("under_min_share", roofline.term, figures | {"limit_us": limit_us})
    judgement = replace(judgement, accepted_by=None)
    if judgement.verdict == "slower":
        return replace(judgement, reasons=(*judgement.reasons, missed))
    by_machine = max(judgement.arithmetic.expected.high, 0) if judgement.arithmetic else 0
    excess = math.log(timed.time_us / limit_us) - by_machine
    if timed.rounds < 2 or excess <= Z * math.sqrt(timed.variance):
        near = replace(missed, code="near_min_share")
        return replace(judgement, verdict="inconclusive", reasons=(near,), settled=False)
    confirmed = timed.rounds >= ROUNDS_TO_CONFIRM
    return replace(judgement, verdict="slower", reasons=(missed,), settled=confirmed)


def judge_speedup(fast: Record, slow: Record, factor: float) -> Judgement | None:
    """Return what is wrong with the claim that `fast` is `factor` times faster, if anything."""
    if fault_of(fast) or fault_of(slow):
        return None  # that case already fails, for a better reason
    change = noise.difference(processes([fast]), processes([slow]))
    shortfall = math.log(factor) - change.estimate
    if shortfall <= 0:
        return None
    if disturbance := fast.disturbance or slow.disturbance:
        return Judgement("inconclusive", (Reason("disturbed", disturbance),))
    figures = {"factor": factor, "time_us": change.old.time_us, "other_us": change.new.time_us}
    missed = Reason("missed_speedup", slow.name or slow.id, figures)
    if shortfall <= Z * change.error:
        return Judgement("inconclusive", (replace(missed, code="near_speedup"),))
    return Judgement("slower", (missed,))
