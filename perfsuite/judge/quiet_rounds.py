"""Judges a host-timed call again, by the rounds that other work on the CPU left alone.

Such work only ever adds time, and comes in bursts. A call then takes one of two times, in a mix
that differs from run to run, while the quicker of them stays put.
"""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from perfsuite.judge import sampling, thresholds
from perfsuite.model import statistics
from perfsuite.model.arithmetic import Difference
from perfsuite.model.reasons import Reason
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement

# A quiet round takes at most this many times the second quickest, so that there are always two.
QUIET_WITHIN = 1.1
# The CPU's control must vary by this much of what the rounds do, or the call varies by itself.
MIN_CONTROL_SPREAD = 0.5

_Compare = Callable[[Sequence[Record], Sequence[Record]], Difference]


def with_quiet_rounds(
    judgement: Judgement,
    old: Sequence[Record],
    new: Sequence[Record],
    compare: _Compare,
    cpu_ratio: float,
) -> Judgement:
    """They may clear a case in doubt, or cast doubt on one that passed. They never convict."""
    in_doubt = judgement.code in ("too_noisy", "machine_may_explain")
    passed = judgement.verdict in ("same", "faster")
    old_was_busier = math.log(cpu_ratio) < -thresholds.CLEAR_GAIN
    if not (in_doubt or (passed and old_was_busier)):
        return judgement
    # Leaving out the new side's slow rounds favours it, so that takes a sign of a busy host.
    kept = [_quickest(one) if passed or _was_busy(one) else one for one in new]
    change, tolerance = compare(list(map(_quickest, old)), kept), judgement.tolerance or 0
    figures = thresholds.arithmetic(change, tolerance)
    code = thresholds.decide(figures, tolerance)
    times_us = {"time_us": change.new.time_us, "other_us": change.old.time_us}
    if in_doubt and code in ("unchanged", "faster"):
        reasons, settled = (Reason("busy_host", figures=times_us),), sampling.is_settled(figures)
        return replace(judgement, verdict="same", reasons=reasons, settled=settled)
    if passed and code == "slower":
        reasons = (Reason("old_busy_host", figures=times_us),)
        doubted = replace(judgement, verdict="inconclusive", reasons=reasons)
        return replace(doubted, accepted_by=None, settled=False)
    return judgement


def _quickest(record: Record) -> Record:
    limit_us = QUIET_WITHIN * max(sorted(record.times_us)[:2])
    return replace(record, rounds=tuple(one for one in record.rounds if one.time_us <= limit_us))


def _was_busy(record: Record) -> bool:
    readings_us = [us for one in record.rounds if (us := one.state.controls_us.get("CPU"))]
    least = MIN_CONTROL_SPREAD * statistics.stdev(record.times_us)
    return bool(readings_us) and statistics.stdev(readings_us) >= least
