"""Launchers for the timer's own kernels, on the current GPU."""

from pathlib import Path

import torch

from perfsuite.gpu import cuda_driver
from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.gpu.query import current_device

_SOURCE = Path(__file__).with_suffix(".cu")
MARK = CudaKernel(_SOURCE, "perfsuite_mark")
PAD = CudaKernel(_SOURCE, "perfsuite_pad")
_EVICT = CudaKernel(_SOURCE, "perfsuite_evict")
_MULTIPLY = CudaKernel(_SOURCE, "perfsuite_multiply")
_SPIN = CudaKernel(_SOURCE, "perfsuite_spin")
_WATCH = CudaKernel(_SOURCE, "perfsuite_watch")

# L2 does not replace strictly the oldest line, so one cache's worth would leave some behind.
_SCRATCH_CACHES = 4
_WATCH_NS = 5_000_000  # more than two of the time slices in which processes share a GPU
_JUMP_NS = 50_000
_THREADS, _MULTIPLY_BLOCKS_AN_SM = 256, 4


def mark() -> None:
    MARK.launch((1,), (1,))


def spin(duration_us: float) -> None:
    """Keep the current stream busy for a known time."""
    _SPIN.launch((1,), (1,), round(duration_us * 1000))


def multiply(steps: int) -> None:
    """Fill every SM with arithmetic, whose time follows `steps` and the clock."""
    blocks = _MULTIPLY_BLOCKS_AN_SM * current_device().sm_count
    _MULTIPLY.launch((blocks,), (_THREADS,), steps, 0.5)


def read(zeros: torch.Tensor) -> None:
    """Read a buffer of zeros once, through L2."""
    _EVICT.launch((8 * current_device().sm_count,), (_THREADS,), zeros, zeros.nbytes // 16)


def watch() -> torch.Tensor:
    """Watch the chip's clocks for a while. Return the cycles, the nanoseconds and those lost."""
    readings = torch.empty(3, dtype=torch.int64, device="cuda")
    _WATCH.launch((1,), (1,), readings, _WATCH_NS, _JUMP_NS)
    return readings


def release_kept_lines() -> None:
    """Let L2 drop the lines that a kernel asked it to keep, as with `evict_last`.

    They would outlast any amount of reading. This does not wait for the stream.
    """
    driver = cuda_driver.api()
    driver.cuCtxResetPersistingL2Cache()  # a GPU that refuses, such as a MIG slice, keeps none


class CacheEvictor:
    """Empties L2 of the call's data. It holds its scratch buffer for as long as it lives."""

    def __init__(self) -> None:
        size = _SCRATCH_CACHES * current_device().l2_bytes
        self.scratch = torch.zeros(size, dtype=torch.uint8, device="cuda")
        release_kept_lines()  # an earlier case's would shrink the cache for this one

    def __call__(self) -> None:
        read(self.scratch)
