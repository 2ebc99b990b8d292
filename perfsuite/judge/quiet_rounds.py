"""Judges a host-timed call again, by the rounds that other work on the CPU left alone.

Such work only ever adds time, and comes in bursts. A call then takes one of two times, in a mix
that differs from run to run, while the quicker of them stays put. No burst is taken to slow a call
by more than it slows the CPU's control.
"""

import math
from collections.abc import Callable, Sequence
from statistics import quantiles

from msgspec.structs import replace

from perfsuite.judge import sampling, thresholds
from perfsuite.model import statistics
from perfsuite.model.arithmetic import Difference
from perfsuite.model.reasons import Reason, ReasonCode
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
    first, tolerance = judgement.arithmetic, judgement.tolerance or 0
    if first is None or not all("CPU" in one.controls_us for one in (*old, *new)):
        return judgement
    old_us = first.difference.old.time_us
    if judgement.code in ("too_noisy", "machine_may_explain"):
        old_cpu_us = min(one.controls_us["CPU"] for one in old)
        kept = [_quickest(one) if _was_busy(one, old_cpu_us) else one for one in new]
        figures = thresholds.arithmetic(compare(list(map(_quickest, old)), kept), tolerance)
        # A baseline that was busy throughout has no quiet rounds to set beside these.
        was_quiet = old_cpu_us < QUIET_WITHIN * _cpu_range_us(new[-1])[0]
        alike = was_quiet or QUIET_WITHIN * figures.difference.old.time_us < old_us
        if alike and thresholds.decide(figures, tolerance) in ("unchanged", "faster"):
            cleared = replace(judgement, verdict="same", settled=sampling.is_settled(figures))
            return _because(cleared, "busy_host", figures.difference)
    elif judgement.verdict in ("same", "faster") and math.log(cpu_ratio) < -thresholds.CLEAR_GAIN:
        change = compare(list(map(_quickest, old)), list(map(_quickest, new)))
        figures = thresholds.arithmetic(change, tolerance, first.expected)
        over_any_burst = change.new.time_us > old_us * cpu_ratio * (1 + tolerance)
        if over_any_burst and thresholds.decide(figures, tolerance) == "slower":
            doubted = replace(judgement, verdict="inconclusive", accepted_by=None, settled=False)
            return _because(doubted, "old_busy_host", change)
    return judgement


def _because(judgement: Judgement, code: ReasonCode, change: Difference) -> Judgement:
    times_us = {"time_us": change.new.time_us, "other_us": change.old.time_us}
    return replace(judgement, reasons=(Reason(code, figures=times_us),))


def _quickest(record: Record) -> Record:
    limit_us = QUIET_WITHIN * max(sorted(record.times_us)[:2])
    return replace(record, rounds=tuple(one for one in record.rounds if one.time_us <= limit_us))


def _cpu_readings_us(record: Record) -> list[float]:
    return sorted(us for one in record.rounds if (us := one.state.controls_us.get("CPU")))


def _cpu_range_us(record: Record) -> tuple[float, float]:
    """Return the quickest reading and the upper quartile, since a stray one is only ever slow."""
    readings_us = _cpu_readings_us(record)
    return readings_us[0], readings_us[3 * len(readings_us) // 4]


def _was_busy(record: Record, old_cpu_us: float) -> bool:
    """Leaving out the new side's slow rounds favours it, so the CPU must account for them."""
    times_us, (least_us, busy_us) = record.times_us, _cpu_range_us(record)
    varies = statistics.stdev(_cpu_readings_us(record))
    if len(times_us) < 2 or varies < MIN_CONTROL_SPREAD * statistics.stdev(times_us):
        return False
    most_us = statistics.estimate(_quickest(record).times_us).value * busy_us
    return quantiles(times_us, method="inclusive")[2] <= most_us / min(least_us, old_cpu_us)
