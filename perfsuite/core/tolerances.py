"""The slowdown that a case is allowed."""

from collections.abc import Sequence

from perfsuite.core import machine, statistics
from perfsuite.core.baselines import Baseline
from perfsuite.core.records import Method, Record

_DEFAULTS = {"device": 0.02, "events": 0.05, "host": 0.25}
# Noise may widen a tolerance this far, which in ratio is halfway to twice the time.
WIDEST_FOR_NOISE = 0.4

# The device timer's rounds are independent, so more of them pin a noisy case down. The other
# timers' rounds share whatever the host was doing, and only their spread says how far that goes.
_STANDARD_ERRORS, _SPREADS = 8, 3
_BLUNT = 1.5
_BETWEEN_CARDS = 0.05


def asked_for(record: Record, of_run: float | None) -> float:
    """A case's own tolerance comes before the run's, and that before its timer's default."""
    return record.tolerance or of_run or _DEFAULTS[record.method.timer]


def blunted(tolerance: float, rounds_us: Sequence[float], method: Method) -> bool:
    """Tell whether a baseline of these rounds widens the tolerance by so much that it is news."""
    return _for_noise(rounds_us, method) > _BLUNT * tolerance


def _for_noise(rounds_us: Sequence[float], method: Method) -> float:
    widest = min(statistics.spread(rounds_us) * _SPREADS, WIDEST_FOR_NOISE)
    if method.timer != "device":
        return widest
    return min(statistics.estimate(rounds_us).error * _STANDARD_ERRORS, widest)


def widened(tolerance: float, record: Record, baseline: Baseline) -> float:
    """Allow for the baseline's own noise, and then for this card's clock or its being unknown."""
    observations = baseline.observations_for(record.card)
    noise = (_for_noise(seen.rounds_us, baseline.method) for seen in observations)
    tolerance = max(tolerance, *noise)
    if record.card in baseline.cards:
        return max(tolerance + machine.clock_effect(record, observations[0]), tolerance / 2)
    times = [statistics.estimate(seen.rounds_us).value for seen in observations]
    return tolerance + max(_BETWEEN_CARDS, max(times) / min(times) - 1)
