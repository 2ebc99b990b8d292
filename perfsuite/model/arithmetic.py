"""The figures behind a timing's verdict. Changes and deviations are natural logarithms."""

import math
from typing import Literal

from perfsuite.schema import Count, Microseconds, Plain, Positive


class SideNoise(Plain, frozen=True):
    """One side's time, and how well it is known."""

    time_us: Microseconds
    processes: Count
    gpus: Count
    rounds: Count
    deviation: float  # the standard deviation of one round
    round_variance: float  # of one process's mean, from its rounds
    process_variance: float
    weight: float  # the sum of the squared weights: 1 ÷ processes, where they weigh the same

    @property
    def variance(self) -> float:
        return (self.round_variance + self.process_variance) * self.weight


class Difference(Plain, frozen=True):
    """The change from the old side to the new, with its variance by level."""

    old: SideNoise
    new: SideNoise
    gpu_variance: float = 0.0  # of one GPU
    gpu_weight: float = 0.0  # 1 ÷ old GPUs + 1 ÷ new GPUs, or 0 on the same GPUs
    resource_variance: float = 0.0  # what memory, power and placement add on another GPU

    @property
    def estimate(self) -> float:
        return math.log(self.new.time_us) - math.log(self.old.time_us)

    @property
    def variance(self) -> float:
        of_gpus = self.gpu_variance * self.gpu_weight + self.resource_variance
        return self.old.variance + self.new.variance + of_gpus

    @property
    def error(self) -> float:
        return math.sqrt(self.variance)


class Part(Plain, frozen=True):
    """A share of the call's time, and the ratios of the controls that it may follow."""

    share: float
    controls: dict[str, Positive]
    known: bool = True  # False if it may follow any of them, or none


class Expectation(Plain, frozen=True):
    """The least and the greatest change that the machine alone would make."""

    low: float = 0.0
    high: float = 0.0
    parts: tuple[Part, ...] = ()


class Arithmetic(Plain, frozen=True):
    difference: Difference
    expected: Expectation
    z: float
    threshold: float  # the larger of the tolerance and z standard errors
    slower_above: float  # the estimates beyond which the verdict is a change
    faster_below: float
    usual_threshold: float  # the threshold, were the new side no noisier than the old


class KernelGrowth(Plain, frozen=True):
    """A kernel that reads over its tolerance, or all those whose launches changed, as one."""

    names: tuple[str, ...]
    figures: Arithmetic
    finding: Literal["slower", "moved", "unproven"] = "unproven"
    net_us: float | None = None  # its time, less its part of what the other kernels gave back

    @property
    def growth_us(self) -> float:
        return self.figures.difference.new.time_us - self.figures.difference.old.time_us


class KernelArithmetic(Plain, frozen=True):
    judged: Count
    tolerance: Positive
    least_us: float  # the time from which a kernel is judged
    given_back_us: float = 0
    grown: tuple[KernelGrowth, ...] = ()  # the most first

    @property
    def slower(self) -> tuple[KernelGrowth, ...]:
        return tuple(one for one in self.grown if one.finding == "slower")


class HostArithmetic(Plain, frozen=True):
    figures: Arithmetic  # of the host's own time, without `waited_us`
    control_ratio: Positive
    waited_us: float  # how much longer it may now wait for the GPU
    quartile_us: float  # the lower one of the new rounds
    limit_us: float
    same_cpu: bool

    @property
    def slower(self) -> bool:
        least_us = min(self.quartile_us, self.figures.difference.new.time_us)
        return self.same_cpu and least_us > self.limit_us
