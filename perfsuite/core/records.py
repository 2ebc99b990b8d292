"""What one measurement found."""

from typing import Literal

import msgspec

from perfsuite.core import statistics
from perfsuite.core.plain import Count, Microseconds, Plain, Positive
from perfsuite.core.roofline import Bound
from perfsuite.core.work import Work

TimerName = Literal["device", "events", "host"]
CacheState = Literal["cold", "warm"]


class Method(Plain, frozen=True):
    """How a case was timed. Times taken by different methods are not compared."""

    timer: TimerName
    cache: CacheState
    sustained: bool
    move: bool


class Kernel(Plain, frozen=True):
    """A kernel, copy or fill that the call ran `count` times."""

    name: str
    count: Count = 1
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: Count | None = None
    shared_bytes: Count | None = None
    spill_bytes: Count | None = None  # local memory for each thread, where it can be read


class Facts(Plain, frozen=True):
    """What one call does on the GPU, apart from taking time. None means not known."""

    launches: Count | None = None
    syncs: Count | None = None
    peak_memory_bytes: Count | None = None
    kernels: tuple[Kernel, ...] = ()

    @property
    def spill_bytes(self) -> int | None:
        known = [kernel.spill_bytes for kernel in self.kernels if kernel.spill_bytes is not None]
        return max(known, default=None)


class CardState(Plain, frozen=True):
    """The card beside a round."""

    clock_mhz: Positive | None = None
    temperature_c: int | None = None
    power_w: int | None = None
    disturbance: str | None = None


class Round(Plain, frozen=True):
    """The unit of evidence: the median of some samples, with the inputs at one set of addresses."""

    time_us: Microseconds
    samples_us: tuple[Microseconds, ...] = ()
    span_us: Microseconds | None = None  # from the first kernel's start to the last one's end
    state: CardState = CardState()


class Record(Plain, frozen=True):
    """One measurement, with all that is needed to judge it again."""

    module: str
    test: str
    name: str | None
    device: str  # the model's key, which names its baseline folder
    card: str  # a hash that tells cards of one model apart
    method: Method
    inputs: str
    rounds: tuple[Round, ...] = ()
    facts: Facts = Facts()
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    checked: bool = False
    fault: str | None = None  # why the time cannot count, such as a wrong output
    fallback: str | None = None  # why the events timer stood in for the device timer
    work: Work | None = None
    roofline: Bound | None = None
    hard_floor: Bound | None = None
    min_share: Positive | None = None
    tolerance: Positive | None = None
    notes: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return "::".join(filter(None, (self.module, self.test, self.name)))

    @property
    def times_us(self) -> list[float]:
        return [one.time_us for one in self.rounds]

    @property
    def time_us(self) -> float | None:
        return statistics.estimate(self.times_us).value if self.rounds else None

    @property
    def roofline_share(self) -> float | None:
        time_us = self.time_us
        return self.roofline.time_us / time_us if self.roofline and time_us else None

    @property
    def clock_mhz(self) -> float | None:
        clocks = sorted(one.state.clock_mhz for one in self.rounds if one.state.clock_mhz)
        return clocks[len(clocks) // 2] if clocks else None

    @property
    def disturbance(self) -> str | None:
        return next(filter(None, (one.state.disturbance for one in self.rounds)), None)
