"""FP8 and MXFP4: quantising, and the MXFP4 product. FP8 uses the kernels in `gemm`."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.core.work import Work
from perfsuite.gpu.query import current_device
from perfsuite.kernels.gemm import Tiling, store_tile, swizzled_tile

MX_BLOCK = 32
_E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E2M1_TOP_EXPONENT = 2
_E8M0_BIAS = 127


def to_fp8(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Round to FP8, saturating. A plain cast overflows to infinity, or in older torch to NaN."""
    largest = torch.finfo(dtype).max
    return x.clamp(-largest, largest).to(dtype)


class MXFP4(NamedTuple):
    """A matrix of [rows, depth], in blocks of 32 along its depth."""

    codes: Tensor  # two E2M1 values a byte, the first in the low nibble
    scales: Tensor  # one E8M0 power of two a block


def to_mxfp4(x: Tensor) -> MXFP4:
    rows, depth = x.shape
    if depth % MX_BLOCK:
        raise ValueError(f"MXFP4 needs rows that are a multiple of {MX_BLOCK}, not {depth}.")
    blocks = x.float().reshape(rows, -1, MX_BLOCK)
    top_exponent = torch.frexp(blocks.abs().amax(-1)).exponent - 1
    exponents = (top_exponent - _E2M1_TOP_EXPONENT).clamp(1 - _E8M0_BIAS, _E8M0_BIAS)
    scaled = (blocks / torch.exp2(exponents.float())[..., None]).reshape(rows, depth)
    values = torch.tensor(_E2M1_VALUES, device=x.device)
    nearest = torch.bucketize(scaled.abs(), (values[1:] + values[:-1]) / 2, out_int32=True)
    codes = (nearest + 8 * (scaled < 0)).to(torch.uint8)
    return MXFP4(codes[:, ::2] | codes[:, 1::2] << 4, (exponents + _E8M0_BIAS).to(torch.uint8))


def from_mxfp4(x: MXFP4) -> Tensor:
    """Widen to bfloat16, which is exact."""
    rows = x.codes.shape[0]
    magnitudes = torch.tensor(_E2M1_VALUES, device=x.codes.device)
    codes = torch.stack([x.codes & 15, x.codes >> 4], -1).reshape(rows, -1, MX_BLOCK)
    scales = torch.exp2(x.scales.float() - _E8M0_BIAS)
    values = torch.cat([magnitudes, -magnitudes])[codes.int()] * scales[..., None]
    return values.reshape(rows, -1).bfloat16()


@triton.jit
def _gemm_mxfp4(  # type: ignore[no-untyped-def]
    a_ptr, a_scale_ptr, b_ptr, b_scale_ptr, c_ptr, m, n, row_bytes, row_scales,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows = tile_m * BM + tl.arange(0, BM)
    columns = tile_n * BN + tl.arange(0, BN)
    pairs, blocks = tl.arange(0, BK // 2), tl.arange(0, BK // 32)
    a_ptrs = a_ptr + (rows % m)[:, None] * row_bytes + pairs[None, :]
    b_ptrs = b_ptr + (columns % n)[None, :] * row_bytes + pairs[:, None]
    a_scale_ptrs = a_scale_ptr + (rows % m)[:, None] * row_scales + blocks[None, :]
    b_scale_ptrs = b_scale_ptr + (columns % n)[:, None] * row_scales + blocks[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, row_bytes, BK // 2):
        a, a_scales = tl.load(a_ptrs), tl.load(a_scale_ptrs)
        b, b_scales = tl.load(b_ptrs), tl.load(b_scale_ptrs)
        total = tl.dot_scaled(a, a_scales, "e2m1", b, b_scales, "e2m1", total)
        a_ptrs += BK // 2
        b_ptrs += BK // 2
        a_scale_ptrs += BK // 32
        b_scale_ptrs += BK // 32
    store_tile(c_ptr, total, rows, columns, m, n)


def mxfp4_matmul(a: MXFP4, b: MXFP4, tiling: Tiling | None = None) -> Tensor:
    """Return a @ b.T. Where the card has no FP4 unit, Triton widens each tile to bfloat16."""
    tile = tiling or Tiling(128, 128, 128, warps=8, stages=3)
    (m, row_bytes), n = a.codes.shape, b.codes.shape[0]
    if b.codes.shape[1] != row_bytes or 2 * row_bytes % tile.k:
        raise ValueError(f"The operands must share a depth that is a multiple of {tile.k}.")
    c = a.codes.new_empty(m, n, dtype=torch.bfloat16)
    _gemm_mxfp4[(triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)](
        *(part.contiguous() for part in (*a, *b)), c, m, n, row_bytes, a.scales.shape[1],
        tile.m, tile.n, tile.k, tile.group, num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return c


def mxfp4_matmul_ref(a: MXFP4, b: MXFP4) -> Tensor:
    return from_mxfp4(a) @ from_mxfp4(b).T


def mxfp4_matmul_work(a: MXFP4, b: MXFP4) -> Work:
    (m, row_bytes), n = a.codes.shape, b.codes.shape[0]
    return Work(
        flops=2 * m * n * (2 * row_bytes),
        bytes=sum(part.nbytes for part in (*a, *b))  # 17/32 of a byte a value
        + m * n * 2,  # the output
        dtype="fp4" if current_device().has("fp4") else torch.bfloat16,
    )
