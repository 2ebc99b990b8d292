"""Judges a timing against its baseline and its roofline."""

import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from perfsuite.core import machine, statistics
from perfsuite.core.baselines import Baseline, pooled_rounds_us
from perfsuite.core.causes import added_costs, causes
from perfsuite.core.plain import Microseconds, Plain, Positive
from perfsuite.core.records import KERNELS_VARY, Record
from perfsuite.core.tolerances import WIDEST_FOR_NOISE, asked_for, blunted, for_noise, widened
from perfsuite.core.units import microseconds, percent

Verdict = Literal["same", "faster", "slower", "invalid", "new", "inconclusive"]
UpdateKind = Literal["new", "faster", "slower"]

# A case is looked at after every ROUNDS_A_LOOK rounds, until it is settled.
ROUNDS_A_LOOK = 5
ROUNDS_TO_CONFIRM = 10
MOST_ROUNDS = 40

_CAUGHT_19_IN_20 = 1.645  # standard errors past the threshold


class Judgement(Plain, frozen=True):
    verdict: Verdict
    reason: str = ""  # reads on from the case's id
    baseline_us: Microseconds | None = None
    baseline_rounds_us: tuple[Microseconds, ...] = ()
    ratio: Positive | None = None  # new time over old
    interval: tuple[float, float] | None = None  # of the ratio
    tolerance: float | None = None
    detectable: float | None = None  # the least slowdown that such a run catches 19 times in 20
    unknown_card: bool = False
    noisy: bool = False  # its baseline, or the one that it would make, has a far wider tolerance
    slow_cpu: bool = False  # its slowdown is excused, since the CPU has slowed as much
    slow_link: bool = False  # the same, by the host link
    slow_machine: bool = False  # the controls share the slowdown
    other_compiler: str | None = None  # that of the baseline, where it has none for this one
    causes: tuple[str, ...] = ()
    accepted_by: UpdateKind | None = None  # the update that would record this case
    settled: bool = True  # False while more rounds could change the verdict


def judge(record: Record, baseline: Baseline | None, tolerance: float | None = None) -> Judgement:
    if fault := fault_of(record):
        return Judgement("invalid", f"is invalid: {fault}")
    tolerance = asked_for(record, tolerance)
    changes = _key_changes(record, baseline) if baseline else []
    if baseline is None or changes:
        judgement = _judge_alone(record, changes, tolerance)
    else:
        judgement = _compare(record, baseline, tolerance)
    if record.disturbance:
        return _inconclusive(judgement, record.disturbance, settled=True)
    return _hold_to_min_share(record, judgement)


def fault_of(record: Record) -> str | None:
    """Say why a timing is invalid, if it is."""
    time_us, floor = record.time_us, record.hard_floor
    if record.fault or time_us is None:
        return record.fault or "nothing was timed"
    if floor and time_us < floor.time_us:
        return (
            f"{microseconds(time_us)} is faster than physics allows; its Work needs at least "
            f"{microseconds(floor.time_us)} ({floor.term}), so the Work is overstated or the "
            "call skips some of it"
        )
    return None


def _key_changes(record: Record, baseline: Baseline) -> list[str]:
    old = msgspec.structs.asdict(baseline.method) | {"inputs": f"({baseline.inputs})"}
    new = msgspec.structs.asdict(record.method) | {"inputs": f"({record.inputs})"}
    return [f"{key} {old[key]} → {new[key]}" for key in old if old[key] != new[key]]


def _inconclusive(judgement: Judgement, why: str, *, settled: bool = False) -> Judgement:
    return replace(
        judgement,
        verdict="inconclusive",
        reason=f"is inconclusive: {why}",
        accepted_by=None,
        settled=settled,
    )


def _judge_alone(record: Record, changes: list[str], tolerance: float) -> Judgement:
    times = record.times_us
    margin = statistics.estimate(times).margin
    judgement = Judgement(
        "new",
        "cannot be compared with its baseline: " + ", ".join(changes)
        if changes
        else "has no baseline",
        causes=tuple(changes),
        noisy=blunted(tolerance, times),
        accepted_by="new",
        settled=margin <= tolerance,
    )
    if record.fallback and (changes or record.fallback != KERNELS_VARY):
        why = f"the events timer had to stand in, because {record.fallback}"
        return _inconclusive(judgement, why, settled=True)
    if len(times) > 1 and margin > max(WIDEST_FOR_NOISE, tolerance):
        spread = percent(statistics.spread(times))
        return _inconclusive(judgement, f"its rounds vary by {spread}, too much to gate")
    return judgement


def _compare(record: Record, baseline: Baseline, tolerance: float) -> Judgement:
    observations = baseline.observations_for(record.card)
    unknown_card = record.card not in baseline.cards
    noisy = any(blunted(tolerance, seen.rounds_us) for seen in observations)
    asked, tolerance = tolerance, widened(tolerance, record, baseline)
    # A higher clock or lopsided noise lowers the bar for a slowdown, but not for a gain, nor that
    # for precision.
    noise = max(for_noise(seen.rounds_us) for seen in observations)
    coarse = max(asked, tolerance, noise)
    old = pooled_rounds_us(observations)
    new = record.times_us
    ratio = statistics.ratio(new, old)
    old_us, new_us = statistics.estimate(old).value, statistics.estimate(new).value
    bounded = math.isfinite(ratio.margin)
    threshold, changes = max(tolerance, ratio.margin), causes(record, baseline, ratio.value)
    compared = Judgement(
        "same",
        baseline_us=old_us,
        baseline_rounds_us=tuple(old),
        ratio=ratio.value,
        interval=(ratio.low, ratio.high) if bounded else None,
        tolerance=tolerance,
        detectable=threshold + _CAUGHT_19_IN_20 * ratio.error if bounded else None,
        unknown_card=unknown_card,
        noisy=noisy,
        causes=changes.listed(),
    )
    times = (
        f"{microseconds(new_us)}, baseline {microseconds(old_us)}, tolerance {percent(tolerance)}"
    )
    limit, gain = 1 + tolerance, 1 / (1 + coarse)
    confirmed = len(new) >= ROUNDS_TO_CONFIRM
    faster = ratio.value < gain and ratio.high < 1

    def changed(verdict: Literal["slower", "faster"], how: str) -> Judgement:
        return replace(
            compared,
            verdict=verdict,
            reason=f"{how}: {times}",
            causes=changes.of_change(),
            accepted_by=verdict,
            # A change that is near the tolerance gets every round before it stands.
            settled=confirmed and not (ratio.low < limit < ratio.high),
        )

    if ratio.value > limit and ratio.low > 1:
        then = baseline.machine_for(record)
        shared = machine.shared_slowdown(record, then, ratio.value, tolerance)
        # New versions that slow the controls too are what users look for, and are no excuse.
        if shared and not (changes.call or changes.versions):
            why = f"it is {percent(ratio.value - 1)} slower, but {shared} too: {times}"
            return _inconclusive(replace(compared, slow_machine=True), why)
        return changed("slower", f"is {percent(ratio.value - 1)} slower")
    if costs := added_costs(baseline.facts, record.facts, faster=faster):
        return changed("slower", f"is slower by what it costs ({', '.join(costs)})")
    if faster:
        return changed("faster", f"takes {percent(1 - ratio.value)} less time")
    if not bounded:
        return _inconclusive(compared, f"one round is too few to tell a change from noise: {times}")
    if ratio.value > limit:
        return _inconclusive(compared, f"it looks slower, but noise could explain that: {times}")
    ceiling = 1 + max(tolerance, noise)
    # Lucky rounds widen the interval upwards too. Raising them can only overstate a slowdown.
    unlucky = [max(time_us, old_us * gain) for time_us in new]
    cleared = ratio.high <= ceiling or statistics.ratio(unlucky, old).high <= ceiling
    if not cleared and ratio.margin > coarse:
        return _inconclusive(
            compared,
            f"its rounds vary by {percent(statistics.spread(new))}, against "
            f"{percent(statistics.spread(old))} in its baseline, too much to see a change: {times}",
        )
    return replace(
        compared,
        reason=f"is unchanged: {times}",
        accepted_by="new" if unknown_card else None,
        settled=cleared and ratio.value >= gain,
    )


def _hold_to_min_share(record: Record, judgement: Judgement) -> Judgement:
    if record.min_share is None or record.roofline is None or judgement.slow_machine:
        return judgement
    time = statistics.estimate(record.times_us)
    allowed_us = record.roofline.time_us / record.min_share
    if time.value <= allowed_us:
        return judgement
    shortfall = (
        f"{percent(record.roofline.time_us / time.value)} of its roofline "
        f"({record.roofline.term}), under its min_share of {percent(record.min_share)}"
    )
    if judgement.verdict == "slower":
        # No update can accept a missed share: the bound is in the test.
        return replace(judgement, reason=f"{judgement.reason}; at {shortfall}", accepted_by=None)
    if time.low <= allowed_us:
        return _inconclusive(judgement, f"it looks to be at {shortfall}, within its noise")
    return replace(
        judgement,
        verdict="slower",
        reason=f"is at {shortfall}: {microseconds(time.value)}, limit {microseconds(allowed_us)}",
        accepted_by=None,
        settled=len(record.rounds) >= ROUNDS_TO_CONFIRM,
    )


def judge_speedup(fast: Record, slow: Record, factor: float) -> Judgement | None:
    """Return what is wrong with the claim that `fast` is `factor` times faster, if anything."""
    if fault_of(fast) or fault_of(slow):
        return None  # that case already fails, for a better reason
    speedup = statistics.ratio(slow.times_us, fast.times_us)
    if speedup.value >= factor:
        return None
    fast_us, slow_us = (statistics.estimate(side.times_us).value for side in (fast, slow))
    claim = (
        f"{speedup.value:.2f}× as fast as {slow.name or slow.id}, not {factor:.4g}×: "
        f"{microseconds(fast_us)} against {microseconds(slow_us)}"
    )
    missed = Judgement("slower", f"is {claim}")
    if disturbance := fast.disturbance or slow.disturbance:
        return _inconclusive(missed, disturbance, settled=True)
    if speedup.high >= factor:
        return _inconclusive(missed, f"within its noise, it looks {claim}", settled=True)
    return missed
