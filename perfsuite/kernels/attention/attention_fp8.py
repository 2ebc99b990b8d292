"""Attention's forward pass with both products in FP8."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.attention.attention import (
    Blocking,
    attention_work,
    by_rows,
    heads_in_a_group,
    load_rows,
    store_rows,
)
from perfsuite.kernels.gemm.alignment import empty_aligned, suits_tma
from perfsuite.kernels.quantized.low_precision import to_fp8

_E4M3 = torch.float8_e4m3fn
# Weights lie in [0, 1], where E4M3 has few values. 2**8 spreads them over its range, and cancels.
WEIGHT_EXPONENT = tl.constexpr(8)


class Quantised(NamedTuple):
    """E4M3 values with a scale for each head."""

    values: Tensor
    scales: Tensor  # [batch, heads]


def quantise(x: Tensor) -> Quantised:
    scales = (x.abs().amax((-2, -1)).float() / torch.finfo(_E4M3).max).clamp(min=2.0**-100)
    return Quantised(to_fp8(x / scales[..., None, None], _E4M3).contiguous(), scales)


def quantise_heads(q: Tensor, k: Tensor, v: Tensor) -> tuple[Quantised, Quantised, Quantised]:
    """FP8 tensor cores need both operands dense along the depth, so v is kept transposed."""
    values, scales = quantise(v.mT)
    return quantise(q), quantise(k), Quantised(aligned_rows(values).view(values.shape), scales)


def aligned_rows(x: Tensor) -> Tensor:
    """Stack all heads' rows in a matrix that TMA can address, which may take a copy with gaps."""
    rows = x.flatten(0, -2)
    return rows if suits_tma(rows) else empty_aligned(x, *rows.shape, dtype=x.dtype).copy_(rows)


def widen(x: Quantised) -> Tensor:
    return x.values.float() * x.scales[..., None, None]


def widened(q: Quantised, k: Quantised, v: Quantised) -> tuple[Tensor, Tensor, Tensor]:
    """Undo `quantise_heads`."""
    return widen(q), widen(k), widen(v).mT


@triton.jit
def _masked(scores, first, start, length, CAUSAL: tl.constexpr):  # type: ignore[no-untyped-def]
    """Only the diagonal, or a last partial block, pays for a mask."""
    if start + scores.shape[1] > (first if CAUSAL else length):
        rows, columns = first + tl.arange(0, scores.shape[0]), start + tl.arange(0, scores.shape[1])
        visible = columns[None, :] <= rows[:, None] if CAUSAL else columns[None, :] < length
        scores = tl.where(visible, scores, float("-inf"))
    return scores


@triton.jit
def _fp8_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, q_scales, k_scales, v_scales, length, scale,
    BM: tl.constexpr, BN: tl.constexpr, SIZE: tl.constexpr,
    CAUSAL: tl.constexpr, RAGGED: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    # The last queries see the most keys when causal, so they start first.
    first = (tl.num_programs(0) - 1 - tl.program_id(0) if CAUSAL else tl.program_id(0)) * BM
    head = tl.program_id(1)
    shared = head // GROUP  # the head of keys and values
    scale *= tl.load(q_scales + head) * tl.load(k_scales + shared)
    q = load_rows(queries, head, first, length, BM, SIZE, True, False)
    total = tl.zeros((BM, SIZE), tl.float32)
    weight_sum = tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    end = tl.minimum(first + BM, length) if CAUSAL else length
    tl.assume(end > 0)  # if the loop might not run, Triton 3.6's assembler serialises the WGMMAs
    for start in tl.range(0, end, BN):
        scores = tl.dot(q, load_rows(keys, shared, start, length, BN, SIZE, True, False).T)
        if CAUSAL or RAGGED:
            scores = _masked(scores, first, start, length, CAUSAL)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale - WEIGHT_EXPONENT)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        weight_sum = weight_sum * fade + tl.sum(weights, 1)
        v = values.load([shared * SIZE, start])
        total = tl.dot(weights.to(v.dtype), v.T, total * fade[:, None])
        peak = new_peak
    result = total * (tl.load(v_scales + shared) / weight_sum)[:, None]
    store_rows(out, result.to(out.dtype), head, first, length, True)


def fp8_attention(
    q: Quantised,
    k: Quantised,
    v: Quantised,
    causal: bool = False,
    *,
    blocking: Blocking | None = None,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """Attend as `flash_attention` does, with an output of `dtype`."""
    block = blocking or _blocking()
    batch, heads, length, size = q.values.shape
    if size not in (32, 64, 128):
        raise ValueError(f"The head size must be 32, 64 or 128, not {size}.")
    group = heads_in_a_group(q.values, k.values, v.values.mT)
    out = q.values.new_empty(q.values.shape, dtype=dtype)
    _fp8_forward[(triton.cdiv(length, block.queries), batch * heads)](
        by_rows(q.values, block.queries, tma=True),
        by_rows(k.values, block.keys, tma=True),
        TensorDescriptor.from_tensor(aligned_rows(v.values), [size, block.keys]),
        by_rows(out, block.queries, tma=True),
        q.scales, k.scales, v.scales, length, math.log2(math.e) / math.sqrt(size),
        block.queries, block.keys, size, causal, length % block.keys != 0, group,
        num_warps=block.warps, num_stages=block.stages,
    )  # fmt: skip
    return out


def _blocking() -> Blocking:
    if current_device().has("wgmma"):  # several programs an SM hide each other's softmax
        return Blocking(64, 64, warps=4, stages=3)
    # mma.sync keeps its operands in registers too, where larger blocks spill.
    return Blocking(128, 128, 8, 2) if current_device().has("tcgen05") else Blocking(64, 32, 8, 2)


def fp8_attention_work(q: Quantised, causal: bool = False) -> Work:
    return Work(
        flops=attention_work(q.values, causal).flops,
        bytes=(3 + 2) * q.values.numel(),  # a byte each in q, k and v, and two in the output
        dtype=_E4M3,
    )
