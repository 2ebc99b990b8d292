"""How much evidence to take. It decides when measuring stops, and never a verdict."""

import math

from perfsuite.model import statistics
from perfsuite.model.arithmetic import Arithmetic
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement

# A case is judged after every batch of rounds, until it is settled.
ROUNDS_PER_BATCH = 5
ROUNDS_TO_CONFIRM = 10
MAX_ROUNDS = 40

_MAX_INTERVAL = 0.75  # of the tolerance, which leaves room for the other side's
# So that a case with any noise is recorded at enough addresses to show all the times that it takes.
_ERRORS_IN_A_TOLERANCE = 24
_DEVIATIONS_IN_A_TOLERANCE = 2.5
_ERRORS_FROM_THE_LINE = 2


def is_settled(figures: Arithmetic) -> bool:
    """Tell whether more rounds are unlikely to take the estimate across the line of a slowdown."""
    change = figures.difference
    reach = figures.z * math.sqrt(change.new.round_variance * change.new.weight)
    unchanged = figures.faster_below <= change.estimate <= figures.slower_above
    confirmed = unchanged or change.new.rounds >= ROUNDS_TO_CONFIRM
    return confirmed and abs(change.estimate - figures.slower_above) >= reach


def needs_more_rounds(
    record: Record, judgement: Judgement, tolerance: float, *, recording: bool
) -> bool:
    if judgement.verdict == "invalid" or record.disturbance:
        return False
    if not judgement.settled or not _is_fit_to_compare(record.times_us, tolerance):
        return True
    return recording and not _is_fit_to_record(record.times_us, tolerance)


def needs_more_processes(judgement: Judgement) -> bool:
    """Tell whether the estimate is so near the line of a slowdown that another could cross it."""
    figures = judgement.arithmetic
    if figures is None or not judgement.settled or judgement.code == "unproven":
        return True
    grown = judgement.kernel_arithmetic.grown if judgement.kernel_arithmetic else ()
    return any(
        abs(one.difference.estimate - one.slower_above)
        < _ERRORS_FROM_THE_LINE * one.difference.error
        for one in (figures, *(kernel.figures for kernel in grown))
    )


def _is_fit_to_compare(times_us: list[float], tolerance: float) -> bool:
    """Any run may later be the old side of a comparison, or be accepted as the baseline."""
    if statistics.stdev(times_us) * _DEVIATIONS_IN_A_TOLERANCE > tolerance:
        return len(times_us) >= statistics.STRAY_ONE_IN  # enough to tell noise from one outlier
    return statistics.estimate(times_us).ci_half_width <= _MAX_INTERVAL * tolerance


def _is_fit_to_record(times_us: list[float], tolerance: float) -> bool:
    """A baseline's error, and that of its deviation, is in every later verdict."""
    error = statistics.stdev(times_us) / math.sqrt(len(times_us))
    return error * _ERRORS_IN_A_TOLERANCE <= tolerance and len(times_us) >= ROUNDS_TO_CONFIRM
