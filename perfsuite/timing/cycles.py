"""Calls that do more on some turns than on others, as one that flushes every eighth time.

A round's median would leave that work out, so each of their samples is the mean of a whole cycle.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median

_UNEVEN, _JITTER_US = 1.4, 2  # the slowest turn over the fastest, and the least difference
_MIN_CYCLES = 4
_MIN_CALLS, _MAX_CALLS = 48, 512
_SECONDS = 0.1
_CHANCE = 1e-3  # that noise alone makes a pattern, in each of two series of calls
_MIN_HEAVY_CALLS, _HEAVY, _SKEW = 3, 2, 1.1


def look_uneven(samples_us: Sequence[float]) -> bool:
    return max(samples_us) > _UNEVEN * min(samples_us) + _JITTER_US


def cycle_length(time_calls: Callable[[int], list[float]], call_s: float, *, exact: bool) -> int:
    """Return the number of calls to average, given a way to time consecutive ones.

    A host's noise makes some calls slow too, so there only a regular pattern counts, seen twice.
    With `exact` times, which hold nothing but the call's work, any recurring slow call does.
    """
    count = min(max(int(_SECONDS / call_s), _MIN_CALLS), _MAX_CALLS)
    times = time_calls(count)
    periods = range(2, count // _MIN_CYCLES + 1)
    chances = {period: _chance(times, period) for period in periods}
    # A multiple of the true period fits too, but on fewer cycles.
    period = min(chances, key=chances.__getitem__)
    if chances[period] * len(periods) < _CHANCE and _chance(time_calls(count), period) < _CHANCE:
        return period
    typical = median(times)
    recurring = sum(time > _HEAVY * typical for time in times) >= _MIN_HEAVY_CALLS
    return count if exact and recurring and fmean(times) > _SKEW * typical else 1


def _chance(times: Sequence[float], period: int) -> float:
    """Return how likely shuffled times are to have one turn of the cycle so steadily slow.

    Noise only ever adds time, so each turn is taken at its fastest.
    """
    turns = [times[turn::period] for turn in range(period)]
    slowest = max(turns, key=min)
    if not look_uneven([min(turn) for turn in turns]):
        return 1
    as_slow = sum(time >= min(slowest) for time in times)
    return period * math.comb(as_slow, len(slowest)) / math.comb(len(times), len(slowest))
