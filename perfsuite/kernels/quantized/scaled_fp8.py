"""E4M3 matrices with a scale for each tensor, channel or block, and their product."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm.alignment import suits_tma
from perfsuite.kernels.gemm.gemm import LARGE_SHARED_BYTES, Tiling, store_tile, swizzled_tile
from perfsuite.kernels.quantized.low_precision import MIN_SCALE, to_fp8

E4M3 = torch.float8_e4m3fn
BLOCK = 128
# What shares a scale in the tokens and in the weights. A strip is 1×128, and a square 128×128.
RECIPES = {
    "tensor": ("tensor", "tensor"),
    "channel": ("row", "row"),
    "block": ("strip", "square"),
}


class Scaled(NamedTuple):
    """A matrix of [rows, depth]."""

    values: Tensor
    scales: Tensor  # float32, one for each span down and across, in the layout that cuBLAS takes
    span: str


def span_shape(x: Tensor, span: str) -> tuple[int, int]:
    """Return the rows and columns of `x` that share a scale."""
    rows, depth = x.shape
    shapes = {
        "tensor": (rows, depth),
        "row": (1, depth),
        "strip": (1, BLOCK),
        "square": (BLOCK, BLOCK),
    }
    if span not in shapes:
        raise ValueError(f"The span must be one of {', '.join(shapes)}, not {span!r}.")
    high, wide = shapes[span]
    if rows % high or depth % wide:
        raise ValueError(f"[{rows}, {depth}] is not made of whole spans of [{high}, {wide}].")
    return high, wide


def to_scaled(x: Tensor, span: str) -> Scaled:
    """Quantise in torch, so that each span's largest value lands on E4M3's."""
    high, wide = span_shape(x, span)
    spans = x.reshape(len(x) // high, high, -1, wide)
    largest = spans.abs().amax((1, 3), keepdim=True).float()
    scales = (largest * (1 / torch.finfo(E4M3).max)).clamp(min=MIN_SCALE)
    values = to_fp8(spans * scales.reciprocal(), E4M3).reshape(x.shape).contiguous()
    return Scaled(values, empty_scales(x, span).copy_(scales[:, 0, :, 0]), span)


def empty_scales(x: Tensor, span: str) -> Tensor:
    high, wide = span_shape(x, span)
    down, across = len(x) // high, x.shape[1] // wide
    if span == "strip":  # a tile reads a column of these at each step
        return x.new_empty(across, down, dtype=torch.float32).T
    return x.new_empty(down, across, dtype=torch.float32)


def from_scaled(x: Scaled) -> Tensor:
    """Widen to float32."""
    high, wide = span_shape(x.values, x.span)
    spans = x.values.float().reshape(len(x.values) // high, high, -1, wide)
    return (spans * x.scales[:, None, :, None]).reshape(x.values.shape)


@triton.jit
def _load(  # type: ignore[no-untyped-def]
    matrix, row, column, height, depth, HIGH: tl.constexpr, WIDE: tl.constexpr
):
    if isinstance(matrix, tl.tensor):  # a pointer, on a GPU with no TMA
        rows, columns = row + tl.arange(0, HIGH)[:, None], column + tl.arange(0, WIDE)[None, :]
        tile = tl.load(matrix + rows % height * depth + columns, mask=columns < depth, other=0.0)
    else:
        tile = matrix.load([row, column])
    return tile


@triton.jit
def _store(matrix, tile, row, column, m, n):  # type: ignore[no-untyped-def]
    if isinstance(matrix, tl.tensor):
        rows, columns = row + tl.arange(0, tile.shape[0]), column + tl.arange(0, tile.shape[1])
        store_tile(matrix, tile, rows, columns, m, n)
    else:
        matrix.store([row, column], tile.to(matrix.dtype))


@triton.jit
def _scaled_once(  # type: ignore[no-untyped-def]
    a, b, c, a_scale_ptr, b_scale_ptr, m, n, k,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    BY_CHANNEL: tl.constexpr, PROGRAMS: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(m, BM), tl.cdiv(n, BN)
    for index in tl.range(tl.program_id(0), tiles_m * tiles_n, PROGRAMS, flatten=True):
        tile_m, tile_n = swizzled_tile(index, tiles_m, tiles_n, GROUP)
        row, column = tile_m * BM, tile_n * BN
        total = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            tokens = _load(a, row, step * BK, m, k, BM, BK)
            total = tl.dot(tokens, _load(b, column, step * BK, n, k, BN, BK).T, total)
        if BY_CHANNEL:
            rows, columns = row + tl.arange(0, BM), column + tl.arange(0, BN)
            total *= tl.load(a_scale_ptr + rows, mask=rows < m)[:, None]
            total *= tl.load(b_scale_ptr + columns, mask=columns < n)[None, :]
        else:
            total *= tl.load(a_scale_ptr) * tl.load(b_scale_ptr)
        _store(c, total, row, column, m, n)


@triton.jit
def _scaled_by_block(  # type: ignore[no-untyped-def]
    a, b, c, a_scale_ptr, b_scale_ptr, m, n, k,
    BM: tl.constexpr, BLOCK: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = swizzled_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BLOCK), GROUP)
    row, column = tile_m * BM, tile_n * BLOCK
    rows, steps = row + tl.arange(0, BM), k // BLOCK
    a_scale_ptrs, b_scale_ptr = a_scale_ptr + rows % m, b_scale_ptr + tile_n * steps
    total = tl.zeros((BM, BLOCK), tl.float32)
    a_next, b_next = tl.load(a_scale_ptrs), tl.load(b_scale_ptr)
    for step in range(steps):
        scales = a_next * b_next
        # Triton pipelines only the operands, so the scales are fetched a step ahead by hand.
        ahead = tl.minimum(step + 1, steps - 1)
        a_next, b_next = tl.load(a_scale_ptrs + ahead * m), tl.load(b_scale_ptr + ahead)
        tokens = _load(a, row, step * BLOCK, m, k, BM, BLOCK)
        weights = _load(b, column, step * BLOCK, n, k, BLOCK, BLOCK)
        total += tl.dot(tokens, weights.T) * scales[:, None]
    _store(c, total, row, column, m, n)


def empty_product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """Allocate a @ b.T, if TMA can address all three."""
    out = a.new_empty(len(a), len(b), dtype=dtype)
    if not all(map(suits_tma, (a, b, out))):
        raise ValueError("The operands and the output need rows of whole 16-byte words.")
    return out


def linear(x: Scaled, weights: Scaled, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Return x @ weights.T."""
    a, b = x.values.contiguous(), weights.values.contiguous()
    (m, k), n = a.shape, len(b)
    if (x.span, weights.span) not in RECIPES.values() or b.shape[1] != k:
        raise ValueError(
            f"Cannot multiply {list(a.shape)} scaled by {x.span} and {list(b.shape)} "
            f"scaled by {weights.span}."
        )
    c = empty_product(a, b, dtype)
    by_block = x.span == "strip"
    tile = _tiling(by_block)
    matrices = [a, b, c]
    if current_device().has("tma"):
        boxes = [tile.m, tile.k], [tile.n, tile.k], [tile.m, tile.n]
        matrices = list(map(TensorDescriptor.from_tensor, matrices, boxes))
    arguments = (*matrices, x.scales.T.contiguous(), weights.scales.contiguous(), m, n, k)
    tiles = triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n)
    options = {"num_warps": tile.warps, "num_stages": tile.stages}
    if by_block:
        _scaled_by_block[(tiles,)](*arguments, tile.m, BLOCK, tile.group, **options)
    else:
        programs = max(current_device().sm_count, 1)  # the interpreter has none
        _scaled_once[(min(programs, tiles),)](
            *arguments, tile.m, tile.n, tile.k, tile.group, x.span == "row", programs, **options
        )
    return c


def _tiling(by_block: bool) -> Tiling:
    device = current_device()
    if device.shared_limit < LARGE_SHARED_BYTES:
        return Tiling(64, 128, BLOCK, warps=8, stages=3)
    if by_block:
        return Tiling(128, BLOCK, BLOCK, warps=8, stages=4)
    return Tiling(128, 256, BLOCK, warps=8, stages=3)


def linear_cublas(x: Scaled, weights: Scaled) -> Tensor:
    """torch's product, accumulating as ours does. It takes block scales on Hopper alone."""
    fast = current_device().has("wgmma") and x.span != "strip"
    return torch._scaled_mm(
        x.values, weights.values.T, x.scales, weights.scales.T,
        out_dtype=torch.bfloat16, use_fast_accum=fast,
    )  # fmt: skip


def linear_ref(x: Scaled, weights: Scaled) -> Tensor:
    return from_scaled(x) @ from_scaled(weights).T


def linear_work(x: Scaled, weights: Scaled) -> Work:
    (m, k), n = x.values.shape, len(weights.values)
    return Work(
        flops=2 * m * n * k,
        bytes=sum(side.values.nbytes + side.scales.nbytes for side in (x, weights))
        + m * n * 2,  # the output
        dtype=E4M3,
    )
