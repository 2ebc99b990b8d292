"""Judges each kernel of a call by the noise model and the thresholds that judge the whole."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from msgspec.structs import replace

from perfsuite.judge import noise, resources, sampling, thresholds
from perfsuite.model.arithmetic import Arithmetic, Expectation, KernelArithmetic, KernelGrowth
from perfsuite.model.breakdown import (
    MIN_KERNEL_SHARE,
    RESOLUTION_US,
    has_kernel_rounds,
    kernel_rounds_us,
    launch_counts,
    typical_us,
)
from perfsuite.model.records import Kernel, Record

TOLERANCE, MIN_US = 0.05, 5
# What one kernel of a step varies by beyond the step's own priors, as standard deviations.
PROCESS_PRIOR, GPU_PRIOR = 0.006, 0.01
# These follow the host link or another GPU, for which only the whole call has a control.
_FOLLOWS_OTHERS = ("Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoH", "Memcpy PtoP", "nccl")

Names = tuple[str, ...]


class _Side(NamedTuple):
    records: Sequence[Record]
    rounds_us: list[dict[str, list[float]]]  # of each process

    def processes(self, names: Names) -> list[noise.Process]:
        """Add up these kernels in each round. A process that ran none of them took no time."""
        found = []
        for record, rounds_us in zip(self.records, self.rounds_us, strict=True):
            ran = [rounds_us[name] for name in names if name in rounds_us]
            sums = [max(sum(one), RESOLUTION_US) for one in zip(*ran, strict=True)]
            found.append(noise.Process(record.card, sums or [RESOLUTION_US] * len(record.rounds)))
        return found

    def time_us(self, names: Names) -> float:
        return fmean(typical_us(one.values) for one in self.processes(names))

    @property
    def call_us(self) -> float:
        return fmean(record.time_us or 0 for record in self.records)

    @property
    def overlap_us(self) -> float:
        """The time that is counted in more than one kernel, as on several streams."""
        names = tuple({name: None for one in self.rounds_us for name in one})
        overlap_us = self.time_us(names) - self.call_us
        return overlap_us if overlap_us > MIN_KERNEL_SHARE * self.call_us else 0


def units(records: Sequence[Record]) -> tuple[list[str], Names]:
    """Return the kernels that every record launches equally often, and all the others.

    The others are judged as one, since a fusion or a new name only moves time between them.
    """
    counts = [launch_counts(record) for record in records]
    names = list({name: None for one in reversed(counts) for name in one})
    kept = [name for name in names if len({one[name] for one in counts}) == 1]
    return kept, tuple(name for name in names if name not in kept)


def judge_kernels(
    old: Sequence[Record], new: Sequence[Record], tolerance: float, controls: dict[str, float]
) -> KernelArithmetic | None:
    """Return None unless both sides timed their kernels, and there is more than one."""
    old, new = ([one for one in side if _is_judged(one)] for side in (old, new))
    if not (old and new) or all(len(one.facts.kernel_names) == 1 for one in (*old, *new)):
        return None
    before, after = (_Side(side, list(map(kernel_rounds_us, side))) for side in (old, new))
    kept, rearranged = units([*old, *new])
    every: list[Names] = [(name,) for name in kept if not name.startswith(_FOLLOWS_OTHERS)]
    every += [rearranged] if rearranged else []
    least_us = max(MIN_KERNEL_SHARE * min(before.call_us, after.call_us), MIN_US)
    times_us = {names: (before.time_us(names), after.time_us(names)) for names in every}
    judged = [names for names in every if times_us[names][1] >= least_us]
    tolerance = max(tolerance, TOLERANCE)
    # The kernels share the false alarms that one case is allowed.
    z = -NormalDist().inv_cdf(NormalDist().cdf(-thresholds.Z) / max(len(judged), 1))
    expected = resources.expectation(_unknown_work(new[-1]), controls)

    def figures(names: Names, allowed: float) -> Arithmetic:
        return _arithmetic(before, after, names, allowed, expected, z)

    def was_given_back(names: Names) -> bool:
        if names is rearranged or _variants(old[-1], names) != _variants(new[-1], names):
            return True
        gain = figures(names, 0)
        return gain.difference.estimate < gain.faster_below

    over = [names for names in judged if times_us[names][1] > times_us[names][0] * (1 + tolerance)]
    shrunk = [names for names, (was, now) in times_us.items() if over and now < was]
    given_back_us = sum(
        times_us[one][0] - times_us[one][1] for one in filter(was_given_back, shrunk)
    )
    given_back_us += max(after.overlap_us - before.overlap_us, 0) if over else 0
    grown = [KernelGrowth(names, figures(names, tolerance)) for names in over]
    return KernelArithmetic(
        len(judged), tolerance, least_us, given_back_us, _net(grown, given_back_us, least_us)
    )


def is_settled(found: KernelArithmetic) -> bool:
    """Tell whether more rounds are unlikely to take a kernel across the line of a slowdown."""
    return all(
        one.figures.difference.new.rounds >= sampling.ROUNDS_TO_CONFIRM
        and sampling.is_settled(one.figures)
        for one in found.grown
    )


def _net(
    grown: Iterable[KernelGrowth], given_back_us: float, least_us: float
) -> tuple[KernelGrowth, ...]:
    """Take what was given back from the kernels that grew, in proportion, and judge the rest."""
    grown = sorted(grown, key=lambda one: -one.growth_us)
    proven = [one for one in grown if one.figures.difference.estimate > one.figures.slower_above]
    total_us = sum(one.growth_us for one in proven)

    def judged(one: KernelGrowth) -> KernelGrowth:
        old_us = one.figures.difference.old.time_us
        net_us = old_us + one.growth_us * max(1 - given_back_us / total_us, 0)
        slower = net_us >= least_us and math.log(net_us / old_us) > one.figures.slower_above
        return replace(one, finding="slower" if slower else "moved", net_us=net_us)

    return tuple(judged(one) if one in proven else one for one in grown)


def _arithmetic(
    old: _Side, new: _Side, names: Names, tolerance: float, expected: Expectation, z: float
) -> Arithmetic:
    # What binds one kernel is unknown, so on another GPU it may differ as much as any call does.
    change = noise.difference(
        old.processes(names), new.processes(names), resources.MAX_GPU_DEVIATION**2
    )
    before, after = (
        replace(side, process_variance=side.process_variance + PROCESS_PRIOR**2)
        for side in (change.old, change.new)
    )
    of_gpu = change.gpu_variance + GPU_PRIOR**2 if change.gpu_weight else 0
    change = replace(change, old=before, new=after, gpu_variance=of_gpu)
    return thresholds.arithmetic(change, tolerance, expected, z)


def _is_judged(record: Record) -> bool:
    """Where calls differ from each other, their launches are not known."""
    return has_kernel_rounds(record) and record.facts.launches is not None


def _unknown_work(record: Record) -> Record:
    return replace(record, roofline=None, link_shares={})


def _variants(record: Record, names: Names) -> list[Kernel]:
    return [kernel for kernel in record.facts.kernels if kernel.name in names]
