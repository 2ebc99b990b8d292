"""Launchers for the probes in `occupancy.cu`: coalescing, shared memory and register limits."""

import math
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.probes.probes import require, smooth_rings_ref

_SOURCE = Path(__file__).with_suffix(".cu")
# These repeat the constants of the source.
_THREADS, _GATHERED, _LONG_RING = 256, 4, 160
_WORD_BYTES = 16
MIRRORED = _THREADS * 4  # values a block

Limit = Literal["free", "bounded", "capped"]


def gather(x: Tensor) -> Tensor:
    """Copy the first column of `x`, whose width is therefore the stride."""
    require(x, torch.float32, x.dim() == 2, "[count, stride]")
    out = x.new_empty(len(x))
    blocks = math.ceil(len(x) / (_THREADS * _GATHERED))
    CudaKernel(_SOURCE, "gather").launch((blocks,), (_THREADS,), x, out, *x.shape)
    return out


def gather_ref(x: Tensor) -> Tensor:
    return x[:, 0].clone()


def gather_work(x: Tensor) -> Work:
    return Work(bytes=2 * len(x) * x.element_size())  # the values wanted, in and out


def mirror(x: Tensor, *, shared_bytes: int) -> Tensor:
    """Reverse the 16-byte words of each row, in blocks that each hold that much shared memory."""
    aligned = x.shape[1:] == (MIRRORED,) and x.storage_offset() % 4 == 0
    require(x, torch.float32, aligned, f"[blocks, {MIRRORED}]")
    least, most = _THREADS * _WORD_BYTES, current_device().shared_limit
    if not least <= shared_bytes <= most:
        raise ValueError(f"A block can have {least} to {most} shared bytes, not {shared_bytes}.")
    out = torch.empty_like(x)
    kernel = CudaKernel(_SOURCE, "mirror", shared_bytes)
    kernel.launch((len(x),), (_THREADS,), x, out, shared_bytes // _WORD_BYTES)
    return out


def mirror_ref(x: Tensor) -> Tensor:
    return x.view(len(x), _THREADS, -1).flip(1).view_as(x)


def mirror_work(x: Tensor) -> Work:
    # Each value is read and written once in HBM, and once in shared memory.
    return Work(bytes=2 * x.nbytes, shared_bytes=2 * x.nbytes)


def repair(x: Tensor, steps: int, *, limit: Limit) -> Tensor:
    """Copy `x`, but for its negative values, which take a long way through many registers.

    The kernel's registers are `free`, `bounded` by __launch_bounds__ to four blocks an SM, or
    `capped` at 32.
    """
    require(x, torch.float32, x.dim() == 1, "[count]")
    out = torch.empty_like(x)
    kernel = CudaKernel(_SOURCE, f"repair_{limit}")
    kernel.launch((math.ceil(len(x) / _THREADS),), (_THREADS,), x, out, len(x), steps)
    return out


def repair_ref(x: Tensor, steps: int) -> Tensor:
    negative = x < 0
    rings = torch.arange(1, _LONG_RING + 1, device=x.device)[:, None] * x[negative]
    return x.masked_scatter(negative, smooth_rings_ref(rings, steps)[0])


def repair_work(x: Tensor, steps: int) -> Work:
    flops = int((x < 0).sum()) * 2 * _LONG_RING * steps  # a multiply-add for each value and step
    return Work(flops=flops, bytes=2 * x.nbytes, dtype=torch.float32)
