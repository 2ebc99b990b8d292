"""Estimates and intervals from round times.

Everything works on logarithms, so that a difference is a ratio. A mean is trimmed, so one stray
round among eight or more does not upset it.
"""

import functools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

# One-sided, for each look at a case. It does not depend on how many cases ran.
_LEVEL = 0.0005
TRIM_ONE_IN = 8
# Some kernels take one of two times, by their addresses. The rarer must show in the deviation.
STRAY_ONE_IN = 20


class Estimate(NamedTuple):
    """A time or a ratio, with the uncertainty of its logarithm."""

    value: float
    variance: float
    degrees: float

    @property
    def ci_half_width(self) -> float:
        """How far the interval reaches either way, as a fraction of the value."""
        if self.degrees < 1:
            return math.inf
        return math.expm1(min(_quantile(self.degrees) * self.error, 50))

    @property
    def error(self) -> float:
        """The standard error, as a fraction of the value."""
        return math.sqrt(self.variance)


@functools.lru_cache(maxsize=64)
def _quantile(degrees: float) -> float:
    from scipy.special import stdtrit  # slow to import, so not when the plugin loads

    return float(stdtrit(degrees, 1 - _LEVEL))


@functools.lru_cache(maxsize=1024)  # one judgement asks about the same rounds many times
def _trimmed(times: tuple[float, ...], one_in: int) -> tuple[float, int, float]:
    """Return the middle logarithms' mean and count, and the winsorised sum of squares."""
    logs = sorted(map(math.log, times))
    trim = len(logs) // one_in
    kept = logs[trim : len(logs) - trim]
    winsorised = [kept[0]] * trim + kept + [kept[-1]] * trim
    centre = fmean(winsorised)
    return fmean(kept), len(kept), sum((value - centre) ** 2 for value in winsorised)


def estimate(times: Sequence[float]) -> Estimate:
    mean, kept, squares = _trimmed(tuple(times), TRIM_ONE_IN)
    return Estimate(math.exp(mean), squares / (kept * max(kept - 1, 1)), kept - 1)


def stdev(times: Sequence[float], one_in: int = STRAY_ONE_IN) -> float:
    """Return the standard deviation of one round's logarithm, winsorised at each end."""
    *_, squares = _trimmed(tuple(times), one_in)
    return math.sqrt(squares / max(len(times) - 1, 1))


def slow_stdev(times: Sequence[float]) -> float:
    """Return the deviation of those rounds alone that are slower than the estimate."""
    centre = estimate(times).value
    squares = [math.log(time / centre) ** 2 for time in times if time > centre]
    return math.sqrt(fmean(squares or [0]))
