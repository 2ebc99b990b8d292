"""Tiled matrix products: by pointer loads, which every card has, and persistent with TMA."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from perfsuite.core.work import Work
from perfsuite.gpu.query import current_device

# Cards with less shared memory than this, such as the L4 and the RTX line, take smaller tiles.
LARGE_SHARED_BYTES = 200 * 1024


class Tiling(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int
    group: int = 8  # rows of tiles that are walked together; 1 turns the swizzle off


@triton.jit
def swizzled_tile(index, tiles_m, tiles_n, GROUP: tl.constexpr):  # type: ignore[no-untyped-def]
    """Walk down GROUP rows before moving right, so that tiles in flight share inputs in L2."""
    band = index // (GROUP * tiles_n)
    within = index % (GROUP * tiles_n)
    rows = tl.minimum(tiles_m - band * GROUP, GROUP)
    return band * GROUP + within % rows, within // rows


@triton.jit
def store_tile(c_ptr, tile, rows, columns, m, n):  # type: ignore[no-untyped-def]
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c_ptr + rows[:, None].to(tl.int64) * n + columns[None, :], tile, mask=inside)


@triton.jit
def _gemm_pointer(  # type: ignore[no-untyped-def]
    a_ptr, b_ptr, c_ptr, m, n, k, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    WHOLE_K: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows = tile_m * BM + tl.arange(0, BM)
    columns = tile_n * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    # Past an edge the loads wrap round, which needs no mask; those results are never stored.
    a_ptrs = a_ptr + (rows % m)[:, None] * a_row + depth[None, :] * a_column
    b_ptrs = b_ptr + depth[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        if WHOLE_K:
            a = tl.load(a_ptrs)
            b = tl.load(b_ptrs)
        else:
            a = tl.load(a_ptrs, mask=depth[None, :] < k - done, other=0.0)
            b = tl.load(b_ptrs, mask=depth[:, None] < k - done, other=0.0)
        total = tl.dot(a, b, total)
        a_ptrs += BK * a_column
        b_ptrs += BK * b_row
    store_tile(c_ptr, total, rows, columns, m, n)


@triton.jit
def _gemm_tma(  # type: ignore[no-untyped-def]
    a_desc, b_desc, c_desc, m, n, k,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    B_BY_COLUMNS: tl.constexpr, PROGRAMS: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(m, BM), tl.cdiv(n, BN)
    # Flattening the two loops lets the next tile's loads start during this tile's last products.
    for index in tl.range(tl.program_id(0), tiles_m * tiles_n, PROGRAMS, flatten=True):
        tile_m, tile_n = swizzled_tile(index, tiles_m, tiles_n, GROUP)
        row, column = tile_m * BM, tile_n * BN
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            a = a_desc.load([row, step * BK])
            if B_BY_COLUMNS:
                b = b_desc.load([column, step * BK]).T
            else:
                b = b_desc.load([step * BK, column])
            total = tl.dot(a, b, total)
        c_desc.store([row, column], total.to(c_desc.dtype))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Our best product for this card and these operands."""
    if current_device().has("tma") and _suits_tma(a, b):
        return matmul_tma(a, b)
    return matmul_pointer(a, b)


def matmul_pointer(a: Tensor, b: Tensor, tiling: Tiling | None = None) -> Tensor:
    """Multiply with ordinary loads, which become cp.async. Any strides will do."""
    c, (m, n, k) = _output(a, b)
    # mma.sync holds its operands in registers, and FP8's deeper tile spills on four warps.
    warps = 8 if a.element_size() == 1 and not current_device().has("wgmma") else 4
    tile = tiling or Tiling(128, 128, 128 // a.element_size(), warps, stages=3)
    grid = (triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)
    _gemm_pointer[grid](
        a, b, c, m, n, k, *a.stride(), *b.stride(),
        tile.m, tile.n, tile.k, tile.group, k % tile.k == 0,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return c


def matmul_tma(a: Tensor, b: Tensor, tiling: Tiling | None = None) -> Tensor:
    """Multiply with one program an SM, which walks many tiles and loads them by TMA."""
    if not _suits_tma(a, b):
        raise ValueError("TMA needs dense rows, each on a 16-byte boundary.")
    c, (m, n, k) = _output(a, b)
    device = current_device()
    depth = 128 // a.element_size()
    if device.shared_limit >= LARGE_SHARED_BYTES:
        tile = tiling or Tiling(128, 256, depth, warps=8, stages=3)
    else:
        tile = tiling or Tiling(128, 128, depth // 2, warps=8, stages=3)
    by_columns = b.stride(1) != 1
    sm_count = max(device.sm_count, 1)  # the interpreter has none
    programs = min(sm_count, triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n))
    _gemm_tma[(programs,)](
        TensorDescriptor.from_tensor(a, [tile.m, tile.k]),
        TensorDescriptor.from_tensor(b.T, [tile.n, tile.k])
        if by_columns
        else TensorDescriptor.from_tensor(b, [tile.k, tile.n]),
        TensorDescriptor.from_tensor(c, [tile.m, tile.n]),
        m, n, k, tile.m, tile.n, tile.k, tile.group, by_columns, sm_count,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return c


def matmul_ref(a: Tensor, b: Tensor) -> Tensor:
    """Multiply in torch. FP8 is widened first, which is exact."""
    dtype = _output_dtype(a)
    return a.to(dtype) @ b.to(dtype)


def matmul_work(a: Tensor, b: Tensor, tiling: Tiling | None = None) -> Work:
    """Given a tiling, also count what its tiles read through L2."""
    (m, k), n = a.shape, b.shape[1]
    output_bytes = m * n * _output_dtype(a).itemsize
    reread = 0
    if tiling:
        reread = (
            a.nbytes * triton.cdiv(n, tiling.n)  # once for each column of tiles
            + b.nbytes * triton.cdiv(m, tiling.m)  # once for each row of tiles
        )
    return Work(
        flops=2 * m * n * k,
        bytes=a.nbytes + b.nbytes + output_bytes,
        dtype="tf32" if a.dtype == torch.float32 else a.dtype,
        l2_bytes=reread,
    )


def _output_dtype(a: Tensor) -> torch.dtype:
    return torch.bfloat16 if a.element_size() == 1 else a.dtype


def _output(a: Tensor, b: Tensor) -> tuple[Tensor, tuple[int, int, int]]:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0] or a.dtype != b.dtype:
        raise ValueError(f"Cannot multiply {a.dtype}{list(a.shape)} by {b.dtype}{list(b.shape)}.")
    (m, k), n = a.shape, b.shape[1]
    return a.new_empty(m, n, dtype=_output_dtype(a)), (m, n, k)


def suits_tma(x: Tensor) -> bool:
    """Tell whether a tensor descriptor can address `x`."""
    offsets = (x.storage_offset(), *x.stride()[:-1])
    return x.stride(-1) == 1 and all(offset * x.element_size() % 16 == 0 for offset in offsets)


def _suits_tma(a: Tensor, b: Tensor) -> bool:
    output_row_bytes = b.shape[1] * _output_dtype(a).itemsize
    return suits_tma(a) and suits_tma(b if b.stride(1) == 1 else b.T) and output_row_bytes % 16 == 0
