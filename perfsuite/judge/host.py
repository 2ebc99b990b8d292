"""Judges the time that a call keeps the host."""

import math
from collections.abc import Sequence
from statistics import geometric_mean, quantiles

from perfsuite.judge import noise, thresholds
from perfsuite.model.arithmetic import Expectation, HostArithmetic
from perfsuite.model.breakdown import RESOLUTION_US
from perfsuite.model.reasons import Cause, CauseKind
from perfsuite.model.records import Record

TOLERANCE, MIN_GROWTH_US = 1.0, 50
ROUNDS_TO_CONFIRM = 15  # a busy host is slow for a while


def judge_host(
    old: Sequence[Record], new: Sequence[Record], tolerance: float
) -> HostArithmetic | None:
    """Return None unless both sides timed the host beside the GPU."""
    old, new = ([one for one in side if len(one.host_rounds_us) > 1] for side in (old, new))
    if not (old and new):
        return None
    # Times on one model of CPU are compared, if the sides have one in common.
    cpu = next((one.cpu for one in reversed(new) if any(x.cpu == one.cpu for x in old)), None)
    if cpu:
        old, new = ([one for one in side if one.cpu == cpu] for side in (old, new))
    ratio, waited_us = _control_ratio(old, new), _waited_us(old[-1], new[-1])
    own_us = [[max(us - waited_us, RESOLUTION_US) for us in one.host_rounds_us] for one in new]
    # Which GPU it drives makes no difference to the host.
    change = noise.difference(
        [noise.Process("", one.host_rounds_us) for one in old],
        [noise.Process("", times_us) for times_us in own_us],
    )
    shift = math.log(max(ratio, 1))
    figures = thresholds.arithmetic(change, max(tolerance, TOLERANCE), Expectation(0, shift))
    return HostArithmetic(
        figures,
        control_ratio=ratio,
        waited_us=waited_us,
        # Other work on the host only ever adds time, so the quicker rounds must be slow too.
        quartile_us=quantiles([us for one in own_us for us in one], method="inclusive")[0],
        limit_us=max(
            change.old.time_us * math.exp(figures.slower_above),
            change.old.time_us * math.exp(shift) + MIN_GROWTH_US,
        ),
        same_cpu=bool(cpu),
    )


def is_settled(found: HostArithmetic) -> bool:
    new = found.figures.difference.new
    return not found.same_cpu or new.time_us <= found.limit_us or new.rounds >= ROUNDS_TO_CONFIRM


def host_changes(found: HostArithmetic | None) -> list[Cause]:
    """Name a host time that doubled or halved, whatever explains that, apart from waiting."""
    if found is None:
        return []
    old_us, new_us = found.figures.difference.old.time_us, found.figures.difference.new.time_us
    less_us, more_us = sorted((old_us, new_us))
    if more_us < max(less_us * (1 + TOLERANCE), less_us + MIN_GROWTH_US):
        return []
    if new_us < old_us and found.waited_us:
        return []
    kind: CauseKind = "host_time" if found.same_cpu else "host_time_other_cpu"
    changes = [Cause(kind, old_us, new_us + found.waited_us)]
    if found.same_cpu and found.figures.expected.high > thresholds.CLEAR_GAIN and new_us > old_us:
        changes.append(Cause("control", 1, found.control_ratio, "CPU"))
    return changes


def _control_ratio(old: Sequence[Record], new: Sequence[Record]) -> float:
    before, after = ([us for one in side if (us := one.cpu_control_us)] for side in (old, new))
    return geometric_mean(after) / geometric_mean(before) if before and after else 1


def _waited_us(old: Record, new: Record) -> float:
    """Return how much longer the host may now wait for the GPU, in a sync or on a full queue."""
    host_us, was_us, now_us = new.host_us or 0, _gpu_us(old), _gpu_us(new)
    if (new.facts.syncs or 0) > (old.facts.syncs or 0):
        return min(now_us, host_us)
    return now_us - was_us if 0 < now_us - was_us < host_us else 0


def _gpu_us(record: Record) -> float:
    if record.method.timer == "host":  # its time holds the host's
        return sum(origin.time_us for origin in record.facts.origins)
    return record.time_us or 0
