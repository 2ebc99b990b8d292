"""The variance model: log time = case + GPU + process + round.

It takes any positive values that were read once a round, such as a call's time or one kernel's.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from perfsuite.model import statistics
from perfsuite.model.arithmetic import Difference, Expectation, SideNoise

# The priors, as standard deviations. `benchmarks/replay.py` says which runs they were chosen on.
PROCESS_PRIOR = 0.002
# Consecutive rounds are correlated, so a part of their deviation never averages out in a process.
PROCESS_PRIOR_OF_ROUNDS = 0.5
GPU_PRIOR = 0.009
# The rounds that the mean leaves out can raise the deviation this far.
MAX_DEVIATION_BY_OUTLIERS = 0.03
# Each prior counts as this many degrees of freedom beside the observed ones.
PROCESS_PRIOR_WEIGHT = 2
GPU_PRIOR_WEIGHT = 8


class Process(NamedTuple):
    """One process's values, one a round."""

    gpu: str
    values: Sequence[float]


def difference(
    old: Sequence[Process],
    new: Sequence[Process],
    resource_variance: float = 0,
    expected: Mapping[str, Expectation] = {},
) -> Difference:
    """Estimate the change. Where `old` has all of `new`'s GPUs, each is compared with itself.

    `resource_variance` is added for one new GPU. `expected` is how far each GPU's controls may
    put it from its side's mean, which is then no part of the variance between GPUs.
    """
    old_gpus, new_gpus = _by_gpu(old), _by_gpu(new)
    if new_gpus.keys() <= old_gpus.keys():
        return Difference(side([one for one in old if one.gpu in new_gpus]), side(new))
    means = [_unexplained(gpus, expected) for gpus in (old_gpus, new_gpus)]
    return Difference(
        side(old),
        side(new),
        gpu_variance=_shrunk(GPU_PRIOR**2, GPU_PRIOR_WEIGHT, means),
        gpu_weight=1 / len(old_gpus) + 1 / len(new_gpus),
        resource_variance=resource_variance / len(new_gpus),
    )


def side(processes: Sequence[Process]) -> SideNoise:
    """Weigh the GPUs equally, and each GPU's processes equally, whatever their rounds."""
    gpus = list(_by_gpu(processes).values())
    if repeated := [one.values for one in processes if len(one.values) > 1]:
        deviation = math.sqrt(fmean([_deviation(values) ** 2 for values in repeated]))
        round_variance = fmean([statistics.estimate(values).variance for values in repeated])
    else:  # pytest-benchmark's files have one round each
        deviation = statistics.stdev([one.values[0] for one in processes])
        round_variance = deviation**2
    prior = PROCESS_PRIOR**2 + (PROCESS_PRIOR_OF_ROUNDS * deviation) ** 2
    means = [[_mean([one]) for one in gpu] for gpu in gpus]
    return SideNoise(
        time_us=math.exp(fmean(map(fmean, means))),
        processes=len(processes),
        gpus=len(gpus),
        rounds=sum(len(one.values) for one in processes),
        deviation=deviation,
        round_variance=round_variance,
        process_variance=_shrunk(prior, PROCESS_PRIOR_WEIGHT, means, explained=round_variance),
        weight=sum(1 / len(gpu) for gpu in gpus) / len(gpus) ** 2,
    )


def _unexplained(
    gpus: Mapping[str, Sequence[Process]], expected: Mapping[str, Expectation]
) -> list[float]:
    means = {gpu: _mean(processes) for gpu, processes in gpus.items()}
    centre, left = fmean(means.values()), []
    for gpu, mean in means.items():
        machine = expected.get(gpu, Expectation())
        left.append(mean - min(max(mean - centre, machine.low), machine.high))
    return left


def _deviation(values: Sequence[float]) -> float:
    """Unusually fast rounds are no reason to expect a slower process."""
    trimmed = statistics.stdev(values, statistics.TRIM_ONE_IN)
    most = max(trimmed, MAX_DEVIATION_BY_OUTLIERS)
    return min(statistics.stdev(values), statistics.slow_stdev(values), most)


def _by_gpu(processes: Iterable[Process]) -> dict[str, list[Process]]:
    found = defaultdict(list)
    for one in processes:
        found[one.gpu].append(one)
    return found


def _mean(processes: Sequence[Process]) -> float:
    return fmean([math.log(statistics.estimate(one.values).value) for one in processes])


def _shrunk(
    prior: float, weight: float, groups: Sequence[Sequence[float]], explained: float = 0
) -> float:
    """Average a prior with the variance within `groups`, less what a lower level explains."""
    degrees = sum(len(group) - 1 for group in groups)
    centres = map(fmean, groups)
    squares = sum((x - mid) ** 2 for xs, mid in zip(groups, centres, strict=True) for x in xs)
    return (weight * prior + max(squares - degrees * explained, 0)) / (weight + degrees)
