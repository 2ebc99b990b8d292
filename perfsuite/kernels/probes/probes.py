"""Launchers for the probes in `probes.cu`: spills, bank conflicts and a padded transpose."""

import math
from pathlib import Path

import torch
from torch import Tensor

from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.hardware.work import Work

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 256
# These repeat the constants of the source.
RING = 64
_BANKS = 32
TABLE = _BANKS * (_BANKS + 1)
_SIDE, _ROWS_A_PASS = 32, 8


def smooth_rings(x: Tensor, steps: int, *, spill: bool) -> Tensor:
    """Smooth each column of `x`, with registers enough for it or with too few."""
    require(x, torch.float32, x.dim() == 2 and len(x) == RING, f"[{RING}, threads]")
    out = torch.empty_like(x)
    kernel = CudaKernel(_SOURCE, "ring_spilled" if spill else "ring_in_registers")
    kernel.launch((math.ceil(x.shape[1] / _THREADS),), (_THREADS,), x, out, x.shape[1], steps)
    return out


def smooth_rings_ref(x: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        x = torch.add(x, x.roll(-1, 0), alpha=1 / 32)
    return x


def smooth_rings_work(x: Tensor, steps: int) -> Work:
    return Work(flops=2 * x.numel() * steps, bytes=2 * x.nbytes, dtype=torch.float32)


def strided_sum(table: Tensor, stride: int, passes: int, blocks: int) -> Tensor:
    """Sum a row of `table` in each thread, from shared memory. Lanes are `stride` words apart."""
    require(table, torch.int32, table.shape == (TABLE,), f"[{TABLE}]")
    if not 0 <= stride <= _BANKS + 1:
        raise ValueError(f"The stride must be 0 to {_BANKS + 1}, not {stride}.")
    out = table.new_empty(blocks * _THREADS)
    CudaKernel(_SOURCE, "strided_sum").launch((blocks,), (_THREADS,), table, out, stride, passes)
    return out


def strided_sum_ref(table: Tensor, stride: int, passes: int, blocks: int) -> Tensor:
    rows = table.as_strided((_BANKS, _BANKS), (stride, 1))
    return (rows.sum(1, dtype=torch.int32) * passes).repeat(blocks * _THREADS // _BANKS)


def strided_sum_work(passes: int, blocks: int) -> Work:
    threads = blocks * _THREADS
    return Work(bytes=4 * (TABLE + threads), shared_bytes=4 * threads * passes * _BANKS)


def transpose(x: Tensor, *, padded: bool) -> Tensor:
    """Transpose through a shared tile of [32][33] words, or of [32][32]."""
    require(x, torch.float32, x.dim() == 2, "[rows, columns]")
    rows, columns = x.shape
    out = x.new_empty(columns, rows)
    kernel = CudaKernel(_SOURCE, "transpose_32x33" if padded else "transpose_32x32")
    grid = (math.ceil(columns / _SIDE), math.ceil(rows / _SIDE))
    kernel.launch(grid, (_SIDE, _ROWS_A_PASS), x, out, rows, columns)
    return out


def transpose_ref(x: Tensor) -> Tensor:
    return x.T.contiguous()


def transpose_work(x: Tensor) -> Work:
    # Each value is read and written once in HBM, and once in shared memory.
    return Work(bytes=2 * x.nbytes, shared_bytes=2 * x.nbytes)


def require(x: Tensor, dtype: torch.dtype, shaped: bool, shape: str) -> None:
    # The kernels take bare pointers, so a wrong tensor would be read out of bounds.
    if not (shaped and x.dtype == dtype and x.is_contiguous() and x.is_cuda):
        raise ValueError(f"The probe needs a contiguous CUDA tensor of {dtype}{shape}.")
