"""Launchers for the timer's own kernels, on the current GPU."""

from pathlib import Path

import torch

from perfsuite.core.records import CardState
from perfsuite.gpu import nvml
from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.gpu.query import current_device, current_uuid

_SOURCE = Path(__file__).with_suffix(".cu")
MARK = CudaKernel(_SOURCE, "perfsuite_mark")
PAD = CudaKernel(_SOURCE, "perfsuite_pad")
_EVICT = CudaKernel(_SOURCE, "perfsuite_evict")
_SPIN = CudaKernel(_SOURCE, "perfsuite_spin")
_WATCH = CudaKernel(_SOURCE, "perfsuite_watch")

# L2 does not replace strictly the oldest line, so one cache's worth would leave some behind.
_SCRATCH_CACHES = 4
_WATCH_NS = 5_000_000  # more than two of the time slices in which processes share a card
_JUMP_NS = 50_000
_MOST_TIME_LOST = 0.2  # a desktop's compositor takes less than this


def mark() -> None:
    MARK.launch((1,), (1,))


def spin(duration_us: float) -> None:
    """Keep the current stream busy for a known time."""
    _SPIN.launch((1,), (1,), round(duration_us * 1000))


class CacheEvictor:
    """Empties L2 of the call's data. It holds its scratch buffer for as long as it lives."""

    def __init__(self) -> None:
        device = current_device()
        size = _SCRATCH_CACHES * device.l2_bytes
        self._scratch = torch.zeros(size, dtype=torch.uint8, device="cuda")
        self._blocks = 8 * device.sm_count

    def __call__(self) -> None:
        _EVICT.launch((self._blocks,), (256,), self._scratch, self._scratch.numel() // 16)


def card_state() -> CardState:
    """Read the clock on the chip, look for a busy neighbour, and ask NVML for the rest."""
    readings = torch.empty(3, dtype=torch.int64, device="cuda")
    _WATCH.launch((1,), (1,), readings, _WATCH_NS, _JUMP_NS)
    uuid = current_uuid()
    throttle, temperature, power = nvml.throttle(uuid), nvml.temperature_c(uuid), nvml.power_w(uuid)
    cycles, elapsed_ns, lost_ns = readings.tolist()
    disturbance = None
    if lost_ns > _MOST_TIME_LOST * elapsed_ns:
        disturbance = "another process is using the GPU"
    elif throttle:
        disturbance = f"the GPU is throttled by {throttle}"
    # After a jump the kernel may be on another SM, whose cycle counter differs.
    clock_mhz = None if lost_ns else round(cycles / elapsed_ns * 1000)
    return CardState(clock_mhz, temperature, power, disturbance)
