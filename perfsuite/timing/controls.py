"""The machine's state beside a round: fixed work whose time no change to a kernel can move."""

import statistics
import time
from collections.abc import Callable

import torch
from msgspec.structs import replace

from perfsuite.gpu import nvml
from perfsuite.gpu.query import current_uuid
from perfsuite.model.records import GpuState
from perfsuite.timing import instruments
from perfsuite.timing.host_link import LinkControls

# Changing any of these amounts would make every recorded control look shifted.
_COMPUTE_STEPS = 12_000
_MEMORY_PASSES = 4
_CPU_STEPS, _CPU_SAMPLES = 5_000, 5

_MAX_TIME_LOST = 0.2  # a desktop's compositor takes less than this


class GpuControls:
    """They take several milliseconds on the GPU, during which the host can do something else."""

    def __init__(self, evict: instruments.CacheEvictor, link: LinkControls) -> None:
        self._evict, self._link = evict, link
        self._started: Callable[[], GpuState] | None = None

    def start(self) -> None:
        self._started = self._launch()

    def finish(self) -> GpuState:
        read, self._started = self._started or self._launch(), None
        return read()

    def _launch(self) -> Callable[[], GpuState]:
        of_link = self._link.times_us()  # first, since its load changes from moment to moment
        make_event: Callable[..., torch.cuda.Event] = torch.cuda.Event
        before, computed, flushed, read = (make_event(enable_timing=True) for _ in range(4))
        # The watch holds the stream while the rest is launched, so the events see no launch gaps.
        readings = instruments.watch()
        before.record()
        instruments.multiply(_COMPUTE_STEPS)
        computed.record()
        self._evict()  # this pass pays for the lines that the call left dirty
        flushed.record()
        for _ in range(_MEMORY_PASSES):
            self._evict()
        read.record()

        def state() -> GpuState:
            found = state_from(current_uuid(), *readings.tolist())
            read.synchronize()
            spans = {"compute": (before, computed), "memory": (flushed, read)}
            times_us = {name: round(a.elapsed_time(b) * 1000, 1) for name, (a, b) in spans.items()}
            return replace(found, controls_us=times_us | of_link)

        return state


def read_state(gpu: GpuControls | None, *, on_host: bool) -> GpuState:
    """Read the GPU, if the call uses one, and the CPU, if the timer is the host's."""
    state = gpu.finish() if gpu else GpuState()
    of_cpu = {"CPU": cpu_control_us()} if on_host else {}
    return replace(state, controls_us=state.controls_us | of_cpu)


def state_from(uuid: str, cycles: int, elapsed_ns: int, lost_ns: int) -> GpuState:
    """Interpret the watch kernel's readings, and ask NVML for the rest."""
    disturbance = None
    if lost_ns > _MAX_TIME_LOST * elapsed_ns:
        disturbance = "another process is using the GPU"
    elif throttle := nvml.throttle(uuid):
        disturbance = f"the GPU is throttled by {throttle}"
    # After a jump the kernel may be on another SM, whose cycle counter differs.
    clock_mhz = None if lost_ns else round(cycles / elapsed_ns * 1000)
    return GpuState(clock_mhz, nvml.temperature_c(uuid), nvml.power_w(uuid), disturbance)


def cpu_control_us() -> float:
    def sample() -> float:
        start, total = time.perf_counter(), 0
        for step in range(_CPU_STEPS):
            total += step * step
        return time.perf_counter() - start

    return max(round(statistics.median(sample() for _ in range(_CPU_SAMPLES)) * 1e6, 1), 0.1)
