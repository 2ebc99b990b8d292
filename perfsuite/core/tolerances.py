"""The slowdown that a case is allowed."""

from collections.abc import Sequence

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
    return min(for_noise(rounds_us), statistics.slow_spread(rounds_us) * _SPREADS + tolerance)


def widened(tolerance: float, record: Record, baseline: Baseline) -> float:
    """Allow for the baseline's own noise, and for this card's clock or its being unknown."""
    observations = baseline.observations_for(record.card)
    noise = max(_for_slow_rounds(tolerance, seen.rounds_us) for seen in observations)
    if record.card in baseline.cards:
        return max(tolerance + machine.clock_effect(record, observations[0]), tolerance / 2, noise)
    times = [statistics.estimate(seen.rounds_us).value for seen in observations]
    return max(tolerance, noise) + max(_BETWEEN_CARDS, max(times) / min(times) - 1)
