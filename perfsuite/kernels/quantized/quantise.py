"""Quantising kernels. Each gives the same bits as its reference in torch.

A scale for the whole tensor costs a second pass, since no value can be rounded until all are seen.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.hardware.work import Work
from perfsuite.kernels.quantized import low_precision, scaled_fp8
from perfsuite.kernels.quantized.low_precision import FP4, INT4, INT4_BLOCK, MX_BLOCK, NV_BLOCK
from perfsuite.kernels.quantized.scaled_fp8 import Scaled

_VALUES_A_PROGRAM = 4096
_VALUES_A_SEARCH = 16384  # more, since each program ends with an atomic on the same word
_LONGEST_ROW = 65536  # a program holds its row in registers
_MIN_SCALE = tl.constexpr(low_precision.MIN_SCALE)
# Adding this rounds a small float to a whole number, ties to even, and leaves it in the low bits.
_ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.jit
def _find_largest(x_ptr, largest_ptr, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + places, mask=places < count, other=0.0).to(tl.float32)
    # Floats that are not negative are ordered as their bits are.
    bits = tl.max(tl.abs(x)).to(tl.int32, bitcast=True)
    tl.atomic_max(largest_ptr.to(tl.pointer_type(tl.int32)), bits, sem="relaxed")


@triton.jit
def _to_fp8(  # type: ignore[no-untyped-def]
    x_ptr, largest_ptr, values_ptr, scales_ptr, height, depth, scale_row, scale_column,
    HIGH: tl.constexpr, WIDE: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(depth, WIDE)
    tile_row, tile_column = tl.program_id(0) // across, tl.program_id(0) % across
    rows = tile_row * HIGH + tl.arange(0, HIGH)[:, None]
    columns = tile_column * WIDE + tl.arange(0, WIDE)[None, :]
    places, inside = rows.to(tl.int64) * depth + columns, (rows < height) & (columns < depth)
    x = tl.load(x_ptr + places, mask=inside, other=0.0).to(tl.float32)
    if SPAN == "tensor":
        largest = tl.load(largest_ptr)
        scale_ptrs, writes = scales_ptr, tl.program_id(0) == 0
    elif SPAN == "square":
        largest = tl.max(tl.abs(x))
        scale_ptrs, writes = scales_ptr + tl.program_id(0), None
    else:
        largest = tl.max(tl.abs(x), 1, keep_dims=True)
        scale_ptrs = scales_ptr + rows * scale_row + tile_column * scale_column
        writes = rows < height
    scales = tl.maximum(largest * (1 / 448), _MIN_SCALE)
    tl.store(scale_ptrs, scales, mask=writes)
    tl.store(values_ptr + places, (x * tl.div_rn(1.0, scales)).to(tl.float8e4nv), mask=inside)


@triton.jit
def _rounded_bits(x, DROP: tl.constexpr):  # type: ignore[no-untyped-def]
    """Round the last bits off positive floats, ties to even. Ampere has no cast to E4M3."""
    bits = x.to(tl.int32, bitcast=True)
    return (bits + (1 << DROP - 1) - 1 + (bits >> DROP & 1)) >> DROP


@triton.jit
def _e2m1(x):  # type: ignore[no-untyped-def]
    size = tl.abs(x)
    coarse = tl.minimum(size + (_ROUNDER + 2), size * 0.5 + (_ROUNDER + 4))
    nearest = tl.minimum(tl.minimum(size * 2 + _ROUNDER, _ROUNDER + 7), coarse)
    return nearest.to(tl.int32, bitcast=True) | tl.where(x < 0, 8, 0)


@triton.jit
def _to_four_bits(  # type: ignore[no-untyped-def]
    x_ptr, largest_ptr, codes_ptr, scales_ptr, tensor_scale_ptr, count,
    BLOCKS: tl.constexpr, BLOCK: tl.constexpr, FORMAT: tl.constexpr,
):  # fmt: skip
    blocks = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    inside = blocks < count
    x = tl.load(x_ptr + blocks * BLOCK + tl.arange(0, BLOCK)[None, :], mask=inside, other=0.0)
    x = x.to(tl.float32)
    largest = tl.max(tl.abs(x), 1, keep_dims=True)
    if FORMAT == "mxfp4":
        stored = tl.maximum((largest.to(tl.int32, bitcast=True) >> 23) - 2, 1)
        codes = _e2m1(x * (254 - stored << 23).to(tl.float32, bitcast=True))
    elif FORMAT == "nvfp4":
        tensor_scale = tl.maximum(tl.load(largest_ptr) * (1 / 6) * (1 / 448), _MIN_SCALE)
        tl.store(tensor_scale_ptr, tensor_scale, mask=tl.program_id(0) == 0)
        wanted = tl.maximum(tl.div_rn(largest * (1 / 6), tensor_scale), 1 / 64)
        bits = _rounded_bits(wanted, 20)
        stored = bits - (127 - 7 << 3)  # from float32's exponent bias to E4M3's
        codes = _e2m1(x * tl.div_rn(1.0, (bits << 20).to(tl.float32, bitcast=True) * tensor_scale))
    else:
        stored = _rounded_bits(tl.maximum(largest * (1 / 7), _MIN_SCALE), 16)
        scaled = x * tl.div_rn(1.0, (stored << 16).to(tl.float32, bitcast=True))
        codes = (scaled + (_ROUNDER + 8)).to(tl.int32, bitcast=True)
    tl.store(scales_ptr + blocks, stored, mask=inside)
    first, second = tl.split(codes.reshape(BLOCKS, BLOCK // 2, 2))
    pairs = blocks * (BLOCK // 2) + tl.arange(0, BLOCK // 2)[None, :]
    tl.store(codes_ptr + pairs, first | second << 4, mask=inside)


def to_scaled(x: Tensor, span: str) -> Scaled:
    x = x.contiguous()
    (rows, depth), scales = x.shape, scaled_fp8.empty_scales(x, span)
    if span == "row" and depth > _LONGEST_ROW:
        raise ValueError(f"A row may hold {_LONGEST_ROW} values at most, not {depth}.")
    high, wide = scaled_fp8.span_shape(x, span)
    wide = triton.next_power_of_2(min(wide, _VALUES_A_PROGRAM) if span == "tensor" else wide)
    if span != "square":
        high = max(_VALUES_A_PROGRAM // wide, 1)
    values = torch.empty_like(x, dtype=scaled_fp8.E4M3)
    _to_fp8[(triton.cdiv(rows, high) * triton.cdiv(depth, wide),)](
        x, _largest(x) if span == "tensor" else None, values, scales, rows, depth,
        *scales.stride(), high, wide, span, num_warps=4 if high * wide <= _VALUES_A_PROGRAM else 8,
    )  # fmt: skip
    return Scaled(values, scales, span)


def to_mxfp4(x: Tensor) -> FP4:
    return FP4(*_four_bits(x, "mxfp4", MX_BLOCK, torch.uint8))


def to_nvfp4(x: Tensor) -> FP4:
    tensor_scale = x.new_empty((), dtype=torch.float32)
    codes, scales = _four_bits(x, "nvfp4", NV_BLOCK, torch.uint8, tensor_scale)
    return FP4(codes, scales.view(scaled_fp8.E4M3), tensor_scale)


def to_int4(x: Tensor) -> INT4:
    codes, scales = _four_bits(x, "int4", INT4_BLOCK, torch.int16)
    return INT4(codes, scales.view(torch.bfloat16))


def quantise_work(x: Tensor, quantised: Scaled | FP4 | INT4) -> Work:
    """A second pass over `x` is not compulsory: a scale could be kept from the last step."""
    return Work(bytes=x.nbytes + sum(part.nbytes for part in quantised if isinstance(part, Tensor)))


def _largest(x: Tensor) -> Tensor:
    largest = x.new_zeros((), dtype=torch.float32)
    grid = (triton.cdiv(x.numel(), _VALUES_A_SEARCH),)
    _find_largest[grid](x, largest, x.numel(), _VALUES_A_SEARCH, num_warps=8)
    return largest


def _four_bits(
    x: Tensor, name: str, block: int, scale_bits: torch.dtype, tensor_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    x = x.contiguous()
    codes = x.new_empty(len(x), x.shape[1] // 2, dtype=torch.uint8)
    scales = x.new_empty(len(x), low_precision.blocks_a_row(x, block), dtype=scale_bits)
    blocks = _VALUES_A_PROGRAM // block
    _to_four_bits[(triton.cdiv(scales.numel(), blocks),)](
        x, None if tensor_scale is None else _largest(x), codes, scales, tensor_scale,
        scales.numel(), blocks, block, name,
        enable_fp_fusion=False,  # a fused multiply and add would round ties otherwise than torch
    )  # fmt: skip
    return codes, scales
