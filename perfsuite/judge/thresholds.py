"""From an estimate, its variance and the machine's expected change to a reason code."""

import math

from perfsuite.model.arithmetic import Arithmetic, Difference, Expectation
from perfsuite.model.reasons import ReasonCode

Z = 3.29  # one-sided 0.05%, for each case
# A call follows a control only roughly: this part of the expected change is its standard error.
CONTROL_ERROR = 0.2
# A run is too noisy if its threshold is this many times the usual one, or over the cap: 40%,
# which as a ratio is halfway to twice the time.
NOISE_FACTOR, MAX_THRESHOLD = 3, math.log(1.4)
# A healthy GPU steps its clock within this range. Some calls follow it, and some do not.
CLOCK_RANGE = math.log(1.03)
# A call that did not gain from a faster machine is in doubt, if it should have gained this much.
CLEAR_GAIN = math.log(1.1)

_LARGEST = 100.0  # so that absurd times in a file overflow nothing
_STEADY_MACHINE = Expectation()


def arithmetic(
    change: Difference, tolerance: float, expected: Expectation = _STEADY_MACHINE, z: float = Z
) -> Arithmetic:
    allowed = math.log1p(tolerance)

    def threshold(variance: float) -> float:
        return min(max(allowed, z * math.sqrt(variance)), _LARGEST)

    def beyond(shift: float) -> float:
        return threshold(change.variance + (CONTROL_ERROR * shift) ** 2)

    old, new = change.old, change.new
    if_as_steady = change.variance - new.variance + old.variance / old.weight * new.weight
    return Arithmetic(
        change,
        expected,
        z,
        threshold=threshold(change.variance),
        slower_above=expected.high + beyond(expected.high),
        faster_below=min(expected.low - beyond(expected.low), -allowed),
        usual_threshold=min(
            threshold(min(if_as_steady, change.variance)), max(MAX_THRESHOLD, allowed)
        ),
    )


def decide(figures: Arithmetic, tolerance: float) -> ReasonCode:
    change, expected, allowed = figures.difference, figures.expected, math.log1p(tolerance)
    estimate = change.estimate
    # A step of the clock casts no doubt. A slower machine explains only what it surely does.
    ratios = (ratio for part in expected.parts for ratio in part.controls.values())
    healthy = max(ratios, default=1) <= math.exp(CLOCK_RANGE)
    unexplained = estimate - max(expected.high if healthy else expected.low, 0)
    if estimate > figures.slower_above and estimate > allowed / 2:
        return "slower"
    if estimate > figures.slower_above and expected.high < -CLEAR_GAIN:
        return "machine_may_hide"
    if estimate < figures.faster_below:
        return "faster"
    if unexplained > figures.threshold:
        return "machine_may_explain"
    limit = min(NOISE_FACTOR * figures.usual_threshold, max(MAX_THRESHOLD, allowed))
    blind = figures.threshold > limit and unexplained + figures.z * change.error > allowed
    if blind or unexplained > figures.usual_threshold:
        return "too_noisy"
    if estimate <= allowed:
        return "unchanged"
    return (
        "slow_machine"
        if estimate - expected.low <= allowed and not change.gpu_weight
        else "unproven"
    )
