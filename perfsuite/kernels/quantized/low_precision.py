"""FP8, FP4 and INT4: the formats, quantising in torch, and the block-scaled FP4 product."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm.gemm import Tiling, store_tile, swizzled_tile

MX_BLOCK, NV_BLOCK, INT4_BLOCK = 32, 16, 128
MIN_SCALE = 2.0**-100  # so that zeros divide
_E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E2M1_TOP_EXPONENT = 2
E8M0_BIAS = 127


def to_fp8(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Round to FP8, saturating. A plain cast overflows to infinity, or in older torch to NaN."""
    largest = torch.finfo(dtype).max
    return x.clamp(-largest, largest).to(dtype)


class FP4(NamedTuple):
    """A matrix of [rows, depth], with one scale for each block along its depth."""

    codes: Tensor  # two E2M1 values a byte, the first in the low nibble
    scales: Tensor  # MXFP4: E8M0 powers of two, as bytes. NVFP4: E4M3.
    tensor_scale: Tensor | None = None  # NVFP4's

    @property
    def block(self) -> int:
        return 2 * self.codes.shape[1] // self.scales.shape[1]


def to_mxfp4(x: Tensor) -> FP4:
    """Quantise in blocks of 32. Values over 6 times their block's scale saturate."""
    blocks = _blocks(x, MX_BLOCK)
    largest = blocks.abs().amax(-1).clamp(min=torch.finfo(torch.float32).tiny)
    top_exponent = torch.frexp(largest).exponent - 1
    exponents = (top_exponent - _E2M1_TOP_EXPONENT).clamp(1 - E8M0_BIAS, E8M0_BIAS)
    scales = (exponents + E8M0_BIAS).to(torch.uint8)
    return FP4(_encode(blocks, torch.exp2(exponents.float())), scales)


def to_nvfp4(x: Tensor) -> FP4:
    """Quantise in blocks of 16, with a scale for the tensor that fits the blocks' into E4M3."""
    blocks = _blocks(x, NV_BLOCK)
    e4m3 = torch.finfo(torch.float8_e4m3fn)
    wanted = blocks.abs().amax(-1) * (1 / _E2M1_VALUES[-1])
    tensor_scale = (wanted.amax() * (1 / e4m3.max)).clamp(min=MIN_SCALE)
    scales = to_fp8((wanted / tensor_scale).clamp(min=e4m3.tiny), torch.float8_e4m3fn)
    return FP4(_encode(blocks, scales.float() * tensor_scale), scales, tensor_scale)


def from_fp4(x: FP4) -> Tensor:
    """Widen to float32."""
    rows = x.codes.shape[0]
    magnitudes = torch.tensor(_E2M1_VALUES, device=x.codes.device)
    codes = _nibbles(x.codes, x.block)
    if x.tensor_scale is None:
        scales = torch.exp2(x.scales.float() - E8M0_BIAS)
    else:
        scales = x.scales.float() * x.tensor_scale
    return (torch.cat([magnitudes, -magnitudes])[codes.int()] * scales[..., None]).reshape(rows, -1)


class INT4(NamedTuple):
    """A matrix of [rows, depth], with one scale for each 128 values along its depth."""

    codes: Tensor  # two a byte, the first in the low nibble: each is its value plus 8
    scales: Tensor  # bfloat16


def to_int4(x: Tensor) -> INT4:
    """Quantise to the whole numbers from -7 to 7."""
    blocks = _blocks(x, INT4_BLOCK)
    scales = (blocks.abs().amax(-1) * (1 / 7)).clamp(min=MIN_SCALE).bfloat16()
    return INT4(_paired(_divided(blocks, scales.float()).round() + 8), scales)


def from_int4(x: INT4) -> Tensor:
    """Widen to float32."""
    return ((_nibbles(x.codes, INT4_BLOCK) - 8.0) * x.scales.float()[..., None]).flatten(1)


def blocks_a_row(x: Tensor, block: int) -> int:
    _, depth = x.shape
    if depth % block:
        raise ValueError(f"The rows must be a multiple of {block} long, not {depth}.")
    return depth // block


def _blocks(x: Tensor, block: int) -> Tensor:
    return x.float().reshape(len(x), blocks_a_row(x, block), block)


def _divided(blocks: Tensor, scales: Tensor) -> Tensor:
    # By the reciprocal, as a kernel does it, so that the two agree to the bit.
    return (blocks * scales.reciprocal()[..., None]).flatten(1)


def _encode(blocks: Tensor, scales: Tensor) -> Tensor:
    """Round to the nearest E2M1 value, ties to the even code."""
    scaled = _divided(blocks, scales)
    size = scaled.abs()
    # The values are a half apart up to 2, one apart up to 4, and two apart from there.
    nearest = (2 * size).round().minimum(size.round() + 2).minimum((size / 2).round() + 4)
    return _paired(nearest.clamp(max=7).to(torch.uint8) | (scaled < 0).to(torch.uint8) << 3)


def _paired(codes: Tensor) -> Tensor:
    codes = codes.to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


def _nibbles(codes: Tensor, block: int) -> Tensor:
    return torch.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1, block)


@triton.jit
def _gemm_fp4(  # type: ignore[no-untyped-def]
    a_ptr, a_scale_ptr, a_tensor_scale_ptr, b_ptr, b_scale_ptr, b_tensor_scale_ptr, c_ptr,
    m, n, row_bytes, row_scales,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows = tile_m * BM + tl.arange(0, BM)
    columns = tile_n * BN + tl.arange(0, BN)
    pairs, blocks = tl.arange(0, BK // 2), tl.arange(0, BK // BLOCK)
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
        a_scale_ptrs += BK // BLOCK
        b_scale_ptrs += BK // BLOCK
    if a_tensor_scale_ptr is not None:
        total *= tl.load(a_tensor_scale_ptr) * tl.load(b_tensor_scale_ptr)
    store_tile(c_ptr, total, rows, columns, m, n)


def fp4_matmul(a: FP4, b: FP4, tiling: Tiling | None = None) -> Tensor:
    """Return a @ b.T. With no FP4 unit, Triton widens MXFP4 to bfloat16, and refuses NVFP4."""
    tile = tiling or _tiling()
    (m, row_bytes), n = a.codes.shape, b.codes.shape[0]
    if b.codes.shape[1] != row_bytes or a.block != b.block or 2 * row_bytes % tile.k:
        raise ValueError(f"The operands must share a format, and a depth that {tile.k} divides.")
    c = a.codes.new_empty(m, n, dtype=torch.bfloat16)
    _gemm_fp4[(triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)](
        a.codes.contiguous(), a.scales.contiguous(), a.tensor_scale,
        b.codes.contiguous(), b.scales.contiguous(), b.tensor_scale,
        c, m, n, row_bytes, a.scales.shape[1], tile.m, tile.n, tile.k, tile.group, a.block,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return c


def _tiling() -> Tiling:
    device = current_device()
    if device.has("fp4"):
        return Tiling(128, 128, 128, warps=8, stages=3)
    # Widening happens in registers, so a deeper tile would spill.
    return Tiling(128, 128, 64, warps=4 if device.has("wgmma") else 8, stages=3)


def fp4_matmul_ref(a: FP4, b: FP4) -> Tensor:
    return from_fp4(a) @ from_fp4(b).T


def fp4_matmul_work(a: FP4, b: FP4) -> Work:
    (m, row_bytes), n = a.codes.shape, b.codes.shape[0]
    return Work(
        flops=2 * m * n * (2 * row_bytes),
        bytes=sum(x.codes.nbytes + x.scales.nbytes for x in (a, b))  # 17/32 or 9/16 of a byte each
        + m * n * 2,  # the output
        dtype="fp4" if current_device().has("fp4") else torch.bfloat16,
    )
