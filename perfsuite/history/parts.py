"""The search in each kernel's times and in the host's, which a call's own time does not show.

Like the search in the call's times, it only proposes.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from perfsuite.history.log import DataPoint, Kind
from perfsuite.history.series import MIN_RUNS, Series
from perfsuite.history.splits import Split
from perfsuite.judge import host, kernels
from perfsuite.model.breakdown import MIN_KERNEL_SHARE
from perfsuite.model.verdicts import Judgement

CODES = ("slower_kernel", "slower_host")
_MAX_RUNS = 10  # on a side, since each has many kernels to judge

_Readings = Sequence[tuple[int, float]]  # a run's index, and a time


def rises(series: Series) -> list[Split]:
    """List one split for each run at which some kernel or the host rose past its tolerance."""
    points = [(at, series.points[at]) for at in series.kept.tolist()]
    timed = [(at, point) for at, point in points if point.kernels_us]
    found: list[Split] = []
    for name in sorted({name for _, point in timed for name in point.kernels_us}):
        readings = [(at, point.kernels_us.get(name, 0)) for at, point in timed]
        least_us = max(MIN_KERNEL_SHARE * min(one.time_us for _, one in timed), kernels.MIN_US)
        found += _rises(readings, max(series.tolerance, kernels.TOLERANCE), least_us)
    for cpu in sorted({point.timing.cpu or "" for _, point in points if point.host_us}):
        readings = [(at, us) for at, one in points if (us := one.host_us) and one.timing.cpu == cpu]
        found += _rises(readings, max(series.tolerance, host.TOLERANCE), host.MIN_GROWTH_US)
    longest_last = sorted(found, key=lambda split: len(split.new))
    return list({split.bad: split for split in longest_last}.values())


def _rises(readings: _Readings, tolerance: float, least_us: float) -> Iterator[Split]:
    """Hold each run to the lowest level since the last rise, so that small steps add up."""
    runs, times_us = [at for at, _ in readings], [us for _, us in readings]
    start, lowest_us = 0, math.inf
    for at in range(MIN_RUNS, len(runs)):
        if at - start < MIN_RUNS:
            continue
        lowest_us = min(lowest_us, median(times_us[at - MIN_RUNS : at]))
        limit_us = max(lowest_us * (1 + tolerance), least_us)
        if min(times_us[at : at + MIN_RUNS]) <= limit_us:
            continue
        middle_us = (lowest_us + median(times_us[at : at + MIN_RUNS])) / 2
        # The earlier side is the last stretch that was still at the lowest level.
        level_us = lowest_us * (1 + tolerance / 4)
        good = max(index for index in range(start, at) if times_us[index] <= level_us)
        sudden = times_us[at - 1] < middle_us
        good = at - 1 if sudden else good
        end = next((i for i in range(at + 1, len(runs)) if times_us[i] < middle_us), len(runs))
        old, new = runs[start : good + 1][-_MAX_RUNS:], runs[at:end][:_MAX_RUNS]
        kind: Kind = "latest" if len(runs) - at < MIN_RUNS else "step" if sudden else "creep"
        yield Split(kind, old, new, runs[good], runs[good + 1], runs[at])
        start, lowest_us = at, math.inf


def is_back(point: DataPoint, judgement: Judgement) -> bool:
    """Tell whether a run has lost most of what a kernel or the host had gained."""
    of_kernels, of_host = judgement.kernel_arithmetic, judgement.host_arithmetic
    times = [
        (sum(point.kernels_us.get(name, 0) for name in one.names), one.figures.difference)
        for one in (of_kernels.slower if of_kernels else ())
    ]
    if of_host and of_host.slower:
        times.append((point.host_us or math.inf, of_host.figures.difference))
    return all(us < (change.old.time_us + change.new.time_us) / 2 for us, change in times)
