"""Tiled matrix products: by pointer loads, which every GPU has, and persistent with TMA.

The TMA kernel stores half a tile at a time, which leaves room for a fourth stage. Specialised
warps were no faster.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm import waves
from perfsuite.kernels.gemm.alignment import empty_aligned, fills_words, realigned, suits_tma
from perfsuite.kernels.gemm.mma_sync import MmaSyncTwin

# GPUs with less shared memory than this, such as the L4 and the RTX line, take smaller tiles.
LARGE_SHARED_BYTES = 200 * 1024
_WARPS_AND_STAGES = {256: (8, 4), 128: (8, 5), 64: (4, 8)}  # by the tile's width
_ROWS_TO_REPAY_A_COPY = 2048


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
    WHOLE_K: tl.constexpr, FAR: tl.constexpr,
):  # fmt: skip
    if FAR:  # 64-bit offsets cost registers, so only operands that need them have them
        a_row, a_column = tl.cast(a_row, tl.int64), tl.cast(a_column, tl.int64)
        b_row, b_column = tl.cast(b_row, tl.int64), tl.cast(b_column, tl.int64)
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows = tile_m * BM + tl.arange(0, BM)
    columns = tile_n * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    # Past an edge the loads wrap round, which needs no mask; those results are never stored.
    a_ptrs = a_ptr + (rows % m)[:, None] * a_row + depth[None, :] * a_column
    b_ptrs = b_ptr + depth[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros((BM, BN), tl.int32 if a_ptr.dtype.element_ty.is_int() else tl.float32)
    for done in range(0, k, BK):
        if WHOLE_K:
            a = tl.load(a_ptrs)
            b = tl.load(b_ptrs)
        else:
            a = tl.load(a_ptrs, mask=depth[None, :] < k - done, other=0.0)
            b = tl.load(b_ptrs, mask=depth[:, None] < k - done, other=0.0)
        total = tl.dot(a, b, total, out_dtype=total.dtype)
        a_ptrs += BK * a_column
        b_ptrs += BK * b_row
    store_tile(c_ptr, total, rows, columns, m, n)


@triton.jit(do_not_specialize=["m", "n", "k", "first", "count"])
def _gemm_tma(  # type: ignore[no-untyped-def]
    a_desc, b_desc, c_desc, m, n, k, first, count,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    B_BY_COLUMNS: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(m, BM), tl.cdiv(n, BN * PARTS)
    # Flattening the two loops lets the next tile's loads start during this tile's last products.
    for index in tl.range(tl.program_id(0), count * PARTS, tl.num_programs(0), flatten=True):
        tile_m, tile_n = swizzled_tile(first + index // PARTS, tiles_m, tiles_n, GROUP)
        row, column = tile_m * BM, (tile_n * PARTS + index % PARTS) * BN
        total = tl.zeros((BM, BN), tl.int32 if a_desc.dtype.is_int() else tl.float32)
        for step in range(tl.cdiv(k, BK)):
            a = a_desc.load([row, step * BK])
            if B_BY_COLUMNS:
                b = b_desc.load([column, step * BK]).T
            else:
                b = b_desc.load([step * BK, column])
            total = tl.dot(a, b, total, out_dtype=total.dtype)
        if c_desc.block_shape[1] == BN:
            c_desc.store([row, column], total.to(c_desc.dtype))
        else:
            left, right = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
            c_desc.store([row, column], left.to(c_desc.dtype))
            c_desc.store([row, column + BN // 2], right.to(c_desc.dtype))


_gemm_mma_sync = MmaSyncTwin(_gemm_pointer)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Our best product for this GPU and these operands. float32 is multiplied as tf32.

    Where dense rows of the output would not suit TMA, they may have gaps between them.
    """
    return matmul_realigned(a, b) if _takes_tma(a, b) else matmul_pointer(a, b)


def tuned_tiling(a: Tensor, b: Tensor) -> Tiling:
    """Return the tiling that `matmul` takes for most of the output."""
    return _tma_launches(a, b)[0][0] if _takes_tma(a, b) else _pointer_tiling(a, b)


def matmul_pointer(
    a: Tensor, b: Tensor, tiling: Tiling | None = None, *, mma_sync: bool = False
) -> Tensor:
    """Multiply with ordinary loads, which become cp.async. Any strides will do.

    `mma_sync` forgoes the newer tensor instructions.
    """
    c, (m, n, k) = _output_for(a, b)
    tile = tiling or _pointer_tiling(a, b)
    kernel = _gemm_mma_sync if mma_sync else _gemm_pointer
    kernel[(triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)](
        a, b, c, m, n, k, *a.stride(), *b.stride(),
        tile.m, tile.n, tile.k, tile.group, k % tile.k == 0,
        _reaches_far(a) or _reaches_far(b),
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return c


def _reaches_far(x: Tensor) -> bool:
    """Tell whether an offset into the matrix, or a step across it, may pass 32 bits."""
    return sum(size * stride for size, stride in zip(x.shape, x.stride(), strict=True)) >= 2**31


def _pointer_tiling(a: Tensor, b: Tensor) -> Tiling:
    if not (_loads_whole_words(a) and _loads_whole_words(b)):
        # Each value then has an address and a register of its own, and a deep tile would spill.
        return Tiling(128, 128, 32, warps=8, stages=3)
    # mma.sync holds its operands in registers, and a byte's deeper tile spills on four warps.
    warps = 8 if a.element_size() == 1 and not current_device().has("wgmma") else 4
    return Tiling(128, 128, 128 // a.element_size(), warps, stages=3)


def _loads_whole_words(x: Tensor) -> bool:
    """Triton widens a load only along a dense axis, and where it sees multiples of 16."""
    dense = 1 if x.stride(1) == 1 else 0
    counts = x.shape[dense], x.stride(1 - dense), x.storage_offset() * x.element_size()
    return x.stride(dense) == 1 and all(count % 16 == 0 for count in counts)


def matmul_tma(
    a: Tensor, b: Tensor, tiling: Tiling | None = None, *, persistent: bool = True
) -> Tensor:
    """Multiply with tiles that TMA loads. If `persistent`, one program an SM walks them all."""
    _check_operands(a, b)
    if not _both_suit_tma(a, b):
        raise ValueError("TMA needs dense rows, each on a 16-byte boundary.")
    c, (m, n, _) = _output_for(a, b, aligned=True)
    launches = [(tiling, waves.whole(m, n, tiling.m, tiling.n))] if tiling else _tma_launches(a, b)
    for tile, stretch in launches:
        _launch_tma(a, b, c, tile, stretch, persistent)
    return c


def _launch_tma(
    a: Tensor, b: Tensor, c: Tensor, tile: Tiling, stretch: waves.Stretch, persistent: bool
) -> None:
    by_columns, tiles = b.stride(1) != 1, stretch.tiles * stretch.parts
    # The fewest programs that take no more waves: an idle SM leaves its power to the others.
    programs = triton.cdiv(tiles, triton.cdiv(tiles, _sm_count())) if persistent else tiles
    # The output is staged in shared memory, where there may be room for only half a tile.
    crowded = c.element_size() == 4 or (tile.n == waves.WIDEST and tile.stages > 3)
    _gemm_tma[(programs,)](
        _operand(a, tile.m, tile.k),
        _operand(b.T, tile.n, tile.k) if by_columns else _operand(b, tile.k, tile.n),
        TensorDescriptor.from_tensor(c, [tile.m, tile.n // 2 if crowded else tile.n]),
        *c.shape, len(b), stretch.first, stretch.tiles,
        tile.m, tile.n, tile.k, tile.group, by_columns, stretch.parts,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip


def _operand(x: Tensor, rows: int, columns: int) -> TensorDescriptor:
    tiles = TensorDescriptor.from_tensor(x, [rows, columns])
    # The tensor cores truncate float32. Triton 3.6 cannot have TMA round it, and ignores this.
    tiles.round_f32_to_tf32 = x.dtype == torch.float32
    return tiles


def matmul_realigned(a: Tensor, b: Tensor) -> Tensor:
    """First copy an operand whose rows TMA cannot address.

    Pointer loads of misaligned rows take a value at a time, and lose their pipeline.
    """
    _check_operands(a, b)
    k, n = b.shape
    if b.stride(1) != 1 or b.element_size() == 1:
        a, columns = realigned(a, b.T)
        return matmul_tma(a[:, :k], columns[:, :k].T)
    # Rows of b that start in the middle of a 32-byte sector cost every row of tiles again.
    a, b = realigned(a, b, 32 if len(a) >= _ROWS_TO_REPAY_A_COPY else 16)
    # A tile that ends past a ragged edge loads slowly at every step, so a copy's zeros are
    # multiplied too, unless that would put needless gaps into the output.
    return matmul_tma(a[:, :k], b[:, :n] if fills_words(n, b.dtype) else b)[:, :n]


def _tma_launches(a: Tensor, b: Tensor) -> list[tuple[Tiling, waves.Stretch]]:
    (m, k), n = a.shape, b.shape[1]
    device, depth = current_device(), 128 // a.element_size()
    square = waves.whole(m, n, 128, 128)
    if device.shared_limit < LARGE_SHARED_BYTES:
        return [(Tiling(128, 128, depth // 2, warps=8, stages=3), square)]
    if device.has("tcgen05") and _output_dtype(a).itemsize == 4:  # both halves are staged at once
        return [(Tiling(128, 128, depth, warps=8, stages=4), square)]
    # A wide tile of 4-byte sums takes the room of a stage.
    most_stages = 3 if _output_dtype(a).itemsize == 4 or device.has("tcgen05") else 4
    launches = []
    for stretch in waves.plan(m, n, triton.cdiv(k, depth), _sm_count()):
        warps, stages = _WARPS_AND_STAGES[stretch.width]
        stages = most_stages if stretch.width == waves.WIDEST else stages
        launches.append((Tiling(waves.ROWS, stretch.width, depth, warps, stages, 16), stretch))
    return launches


def _sm_count() -> int:
    return max(current_device().sm_count, 1)  # 0 in the interpreter


def matmul_ref(a: Tensor, b: Tensor) -> Tensor:
    """Multiply in torch. FP8 and INT8 are widened first, which is exact."""
    wide = torch.float64 if a.dtype == torch.int8 else _output_dtype(a)
    return (a.to(wide) @ b.to(wide)).to(_output_dtype(a))


def cublas_for(a: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Return what multiplies such operands as `matmul` does, with the vendor's kernels."""
    if a.dtype == torch.int8:
        return torch._int_mm
    if a.element_size() > 1:
        return cublas_matmul
    one = torch.ones((), device=a.device)
    return functools.partial(
        torch._scaled_mm,
        scale_a=one,
        scale_b=one,
        out_dtype=torch.bfloat16,
        use_fast_accum=current_device().has("wgmma"),  # as Triton accumulates there
    )


def cublas_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply 16-bit matrices, or float32 ones as tf32."""
    settings = torch.backends.cuda.matmul
    before, settings.allow_tf32 = settings.allow_tf32, True
    try:
        return a @ b
    finally:
        settings.allow_tf32 = before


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
    if a.dtype == torch.int8:
        return torch.int32
    return torch.bfloat16 if a.element_size() == 1 else a.dtype


def _check_operands(a: Tensor, b: Tensor) -> None:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0] or a.dtype != b.dtype:
        raise ValueError(f"Cannot multiply {a.dtype}{list(a.shape)} by {b.dtype}{list(b.shape)}.")
    if not (a.numel() and b.numel()):
        raise ValueError(f"Cannot multiply empty matrices: {list(a.shape)} by {list(b.shape)}.")


def _output_for(
    a: Tensor, b: Tensor, *, aligned: bool = False
) -> tuple[Tensor, tuple[int, int, int]]:
    _check_operands(a, b)
    (m, k), n = a.shape, b.shape[1]
    empty = empty_aligned if aligned else Tensor.new_empty
    return empty(a, m, n, dtype=_output_dtype(a)), (m, n, k)


def _both_suit_tma(a: Tensor, b: Tensor) -> bool:
    return suits_tma(a) and suits_tma(b if b.stride(1) == 1 else b.T)


def _takes_tma(a: Tensor, b: Tensor) -> bool:
    _check_operands(a, b)
    pipelined = _loads_whole_words(a) and _loads_whole_words(b)
    return current_device().has("tma") and (_both_suit_tma(a, b) or not pipelined)
