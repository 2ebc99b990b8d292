"""Estimates and intervals from round times.

Everything works on logarithms, so that a difference is a ratio. The test is Yuen's: Welch's
t-test on trimmed means, which one stray round among eight or more does not upset.
"""

import functools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

# One-sided, for each look at a case. It does not depend on how many cases ran.
_LEVEL = 0.0005
_TRIM_ONE_IN = 8
# Some kernels take one of two times, by their addresses. The rarer must still show in the spread.
_STRAY_ONE_IN = 20


class Estimate(NamedTuple):
    """A time or a ratio, with the uncertainty of its logarithm."""

    value: float
    variance: float
    degrees: float

    @property
    def margin(self) -> float:
        """How far the interval reaches either way, as a fraction of the value."""
        if self.degrees < 1:
            return math.inf
        return math.expm1(min(_quantile(self.degrees) * self.error, 50))

    @property
    def error(self) -> float:
        """The standard error, as a fraction of the value."""
        return math.sqrt(self.variance)

    @property
    def low(self) -> float:
        return self.value / (1 + self.margin)

    @property
    def high(self) -> float:
        return self.value * (1 + self.margin)


@functools.lru_cache(maxsize=64)
def _quantile(degrees: float) -> float:
    from scipy.special import stdtrit  # slow to import, so not when the plugin loads

    return float(stdtrit(degrees, 1 - _LEVEL))


def _trimmed(times: Sequence[float], one_in: int) -> tuple[list[float], float]:
    """Return the middle logarithms, and the sum of squares with the others moved to their ends."""
    logs = sorted(map(math.log, times))
    trim = len(logs) // one_in
    kept = logs[trim : len(logs) - trim]
    winsorised = [kept[0]] * trim + kept + [kept[-1]] * trim
    centre = fmean(winsorised)
    return kept, sum((value - centre) ** 2 for value in winsorised)


def estimate(times: Sequence[float]) -> Estimate:
    kept, squares = _trimmed(times, _TRIM_ONE_IN)
    degrees = len(kept) - 1
    return Estimate(math.exp(fmean(kept)), squares / (len(kept) * max(degrees, 1)), degrees)


def ratio(numerator: Sequence[float], denominator: Sequence[float]) -> Estimate:
    top, bottom = estimate(numerator), estimate(denominator)
    variance = top.variance + bottom.variance
    degrees = min(top.degrees, bottom.degrees)
    if degrees >= 1 and variance > 1e-100:
        degrees = max(
            degrees,  # rounding must not take Welch's degrees under their lower limit
            variance**2 / (top.variance**2 / top.degrees + bottom.variance**2 / bottom.degrees),
        )
    return Estimate(top.value / bottom.value, variance, degrees)


def spread(times: Sequence[float]) -> float:
    """Return the standard deviation of one round, as a fraction of its time."""
    return math.sqrt(_trimmed(times, _STRAY_ONE_IN)[1] / max(len(times) - 1, 1))
