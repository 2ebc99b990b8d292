"""What one measurement or compilation found."""

from statistics import median, median_low
from typing import Annotated, Literal

import msgspec

from perfsuite.hardware.roofline import Bound
from perfsuite.hardware.work import Work
from perfsuite.model import statistics
from perfsuite.model.code import Code, Operators
from perfsuite.model.counters import Counters
from perfsuite.model.steps import BaselineChoice, Choice, Duration, InputValues, Origin
from perfsuite.schema import Count, Microseconds, Plain, Positive

TimerName = Literal["device", "events", "host"]
CacheState = Literal["cold", "warm"]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
ControlTime = Annotated[float, msgspec.Meta(ge=0.001, le=1e12)]  # in µs; one divides another
GPU_CONTROLS = ("compute", "memory")  # the others are of the CPU and the host link


KERNELS_VARY = "the call did not run the same kernels each time"
GRAPH_HIDES_WORK = "the profiler saw only part of a CUDA Graph's work"
# The reasons for the events timer to stand in that lie in the call, and so will hold next time.
FALLBACKS_OF_THE_CALL = (KERNELS_VARY, GRAPH_HIDES_WORK)
_NOT_KERNELS = ("Memcpy ", "Memset ")  # as the profiler names them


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
    code: Code | None = None  # where its binary can be read
    # Triton's constexpr arguments, warps and stages, which an autotuner may have chosen.
    settings: dict[str, str] = msgspec.field(default_factory=dict)


class Facts(Plain, frozen=True):
    """What one call does, apart from taking time. None means not known."""

    launches: Count | None = None
    syncs: Count | None = None
    peak_memory_bytes: Count | None = None
    kernels: tuple[Kernel, ...] = ()
    counters: Counters | None = None  # from `perfsuite counters`
    output_dtypes: tuple[str, ...] = ()  # of its floating-point outputs in order, as "bfloat16"
    python_calls: Count | None = None
    origins: tuple[Origin, ...] = ()
    input_values: dict[str, InputValues] = msgspec.field(default_factory=dict)  # by name
    choices: dict[str, Choice] = msgspec.field(default_factory=dict)  # by the kernel and its key
    adopted: bool = False  # only --perf-adopt measures it

    @property
    def kernel_names(self) -> list[str]:
        """List each name once, in the order of its first launch."""
        return list(dict.fromkeys(one.name for one in self.kernels))

    @property
    def kernel_launches(self) -> int:
        """Count the kernels proper: each of a CUDA Graph's, and no copy or fill."""
        return sum(one.count for one in self.kernels if not one.name.startswith(_NOT_KERNELS))

    @property
    def spill_bytes(self) -> int | None:
        return max((one.code.spill_bytes for one in self.kernels if one.code), default=None)


class GpuState(Plain, frozen=True):
    """The machine beside a round."""

    clock_mhz: Positive | None = None
    temperature_c: int | None = None
    power_w: int | None = None
    disturbance: str | None = None
    controls_us: dict[str, ControlTime] = msgspec.field(default_factory=dict)


class Round(Plain, frozen=True):
    """The unit of evidence: the median of some samples, with the inputs at one set of addresses."""

    time_us: Microseconds
    samples_us: tuple[Microseconds, ...] = ()
    span_us: Microseconds | None = None  # from the first kernel's start to the last one's end
    state: GpuState = GpuState()
    # Each of `Facts.kernel_names`, its launches added up. Only the device timer sees them, and a
    # call of one kernel has none.
    kernels_us: tuple[Duration, ...] = ()
    host_us: Microseconds | None = None  # until a call that uses the GPU returns
    cpu_control_us: ControlTime | None = None  # beside that


class Subject(Plain, frozen=True, kw_only=True, tag_field="kind"):
    """What every record says of its case."""

    module: str
    test: str
    name: str | None
    device: str  # the model's key, or the target, which names its baseline folder
    inputs: str
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    fault: str | None = None  # why it cannot count, such as a wrong output
    notes: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return "::".join(filter(None, (self.module, self.test, self.name)))


class CodeRecord(Subject, frozen=True, kw_only=True, tag="code"):
    """The kernels of one launcher or file, compiled for one target."""

    compiler: str = ""  # with its minor version, as in "triton 3.6"
    kernels: tuple[Code, ...] = ()
    # Why each autotuned configuration that does not compile fails, by its label.
    ruled_out: dict[str, str] = msgspec.field(default_factory=dict)
    # Packages that asked about the GPU as they were imported, and were not answered as the target.
    imported_early: tuple[str, ...] = ()
    operators: Operators | None = None  # None is unknown, or that there is no launcher


class Record(Subject, frozen=True, kw_only=True, tag="timing"):
    """One measurement, with all that is needed to judge it again."""

    card: str  # a hash that tells GPUs of one model apart
    method: Method
    rounds: tuple[Round, ...] = ()
    facts: Facts = Facts()
    # The part of its time on each route over the host link, by the route's control, and in
    # "kernels". Parts that overlap add up to more than 1.
    link_shares: dict[str, Share] = msgspec.field(default_factory=dict)
    checked: bool = False
    fallback: str | None = None  # why the events timer stood in for the device timer
    work: Work | None = None
    roofline: Bound | None = None
    hard_floor: Bound | None = None
    min_share: Positive | None = None
    tolerance: Positive | None = None
    seconds: float | None = None  # spent on this case, compiling included
    procedure: Count = 1  # the version of the timing procedure that made it
    cpu: str | None = None  # the key of the model of CPU that its host times are of
    # Where the test states no work. These inform, and no verdict reads them.
    estimated_work: Work | None = None
    estimated_roofline: Bound | None = None
    baseline_choice: BaselineChoice | None = None

    @property
    def fell_back_by_chance(self) -> bool:
        """Tell whether the events timer stood in for a reason that may not hold next time."""
        return self.fallback not in (None, *FALLBACKS_OF_THE_CALL)

    @property
    def times_us(self) -> list[float]:
        return [one.time_us for one in self.rounds]

    @property
    def time_us(self) -> float | None:
        return statistics.estimate(self.times_us).value if self.rounds else None

    @property
    def host_rounds_us(self) -> list[float]:
        return [one.host_us for one in self.rounds if one.host_us]

    @property
    def cpu_control_us(self) -> float | None:
        """The control that was read beside its host times."""
        readings_us = [one.cpu_control_us for one in self.rounds if one.cpu_control_us]
        return _typical("CPU", readings_us) if readings_us else None

    @property
    def host_us(self) -> float | None:
        """The time that one call keeps the host. For CPU code, that is its time."""
        times = self.host_rounds_us
        on_cpu = self.method.timer == "host" and self.card == "cpu"
        return statistics.estimate(times).value if times else self.time_us if on_cpu else None

    @property
    def roofline_share(self) -> float | None:
        time_us = self.time_us
        return self.roofline.time_us / time_us if self.roofline and time_us else None

    @property
    def clock_mhz(self) -> float | None:
        clocks = [one.state.clock_mhz for one in self.rounds if one.state.clock_mhz]
        return median(clocks) if clocks else None

    @property
    def controls_us(self) -> dict[str, float]:
        readings = [one.state.controls_us for one in self.rounds]
        names = sorted({name for one in readings for name in one})
        return {
            name: _typical(name, [one[name] for one in readings if name in one]) for name in names
        }

    @property
    def disturbance(self) -> str | None:
        return next(filter(None, (one.state.disturbance for one in self.rounds)), None)


def _typical(control: str, readings_us: list[float]) -> float:
    if control in GPU_CONTROLS:
        return median_low(readings_us)
    # A host is busy in bursts. A median would miss those that the rounds' own estimate takes in.
    return float(f"{statistics.estimate(readings_us).value:.6g}")
