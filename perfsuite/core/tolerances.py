"""The slowdown that a case is allowed."""

import math
from collections.abc import Sequence
from statistics import median_high

from perfsuite.core import machine, statistics
from perfsuite.core.baselines import Baseline
from perfsuite.core.records import Record

_DEFAULTS = {"device": 0.02, "events": 0.05, "host": 0.25}
# Noise may widen a tolerance this far, which in ratio is halfway to twice the time.
WIDEST_FOR_NOISE = 0.4

# Rounds at neighbouring addresses are alike, so a noisy case differs from process to process by a
# part of its spread, however many rounds it has.
_SPREADS = 2.5
_BLUNT = 1.5
_MOST_ADDED = 1.25  # halfway from a tolerance of 2% to the 3% that it must catch
_BETWEEN_CARDS = 0.05


def asked_for(record: Record, of_run: float | None) -> float:
    """A case's own tolerance comes before the run's, and that before its timer's default."""
    return record.tolerance or of_run or _DEFAULTS[record.method.timer]


def blunted(tolerance: float, rounds_us: Sequence[float]) -> bool:
    """Tell whether a baseline of these rounds widens the tolerance by so much that it is news."""
    return _for_slow_rounds(tolerance, rounds_us) > _BLUNT * tolerance


def for_noise(rounds_us: Sequence[float]) -> float:
    """Return how far noise may take another process from a baseline of these rounds, either way."""
    return min(statistics.spread(rounds_us) * _SPREADS, WIDEST_FOR_NOISE)


def _for_slow_rounds(tolerance: float, rounds_us: Sequence[float]) -> float:
    """A few lucky rounds widen the spread, but are no reason to expect a slower process."""
    # Even noise can look lopsided by chance, and the whole tolerance leaves room for that.
    return min(for_noise(rounds_us), statistics.slow_spread(rounds_us) * _SPREADS + tolerance)


def widened(tolerance: float, record: Record, baseline: Baseline) -> float:
    """Allow for the baseline's noise, and for this card's clock or its being unknown."""
    noise = {
        card: _for_slow_rounds(tolerance, seen.rounds_us) for card, seen in baseline.cards.items()
    }
    own = baseline.cards.get(record.card)
    if own is None:
        times = [statistics.estimate(seen.rounds_us).value for seen in baseline.cards.values()]
        return max(tolerance, *noise.values()) + max(_BETWEEN_CARDS, max(times) / min(times) - 1)
    own_noise = noise.pop(record.card)
    # One recording can miss the rarer of two times. Other cards may have seen it, but one of them
    # may also have been recorded badly, so they can never blunt this one.
    borrowed = min(median_high(noise.values()), _BLUNT * tolerance) if noise else 0
    at_this_clock = max(tolerance + machine.clock_effect(record, own), tolerance / 2)
    return max(_with_own_noise(at_this_clock, own.rounds_us), own_noise, borrowed)


def _with_own_noise(tolerance: float, rounds_us: Sequence[float]) -> float:
    """A process also differs by what stays put between rounds. The two add as errors do."""
    noise = min(for_noise(rounds_us), statistics.slow_spread(rounds_us) * _SPREADS)
    most = min(_MOST_ADDED * tolerance, max(tolerance, WIDEST_FOR_NOISE))
    return min(math.hypot(tolerance, noise), most)
