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
    load_rows,
    store_rows,
)
from perfsuite.kernels.quantized.low_precision import to_fp8

_E4M3 = torch.float8_e4m3fn
# Weights lie in [0, 1], where E4M3 has few values. 2**8 spreads them over its range, and cancels.
_WEIGHT_EXPONENT = tl.constexpr(8)


class Quantised(NamedTuple):
    """E4M3 values with a scale for each head."""

    values: Tensor
    scales: Tensor  # [batch, heads]


def quantise(x: Tensor) -> Quantised:
    scales = (x.abs().amax((-2, -1)).float() / torch.finfo(_E4M3).max).clamp(min=2.0**-100)
    return Quantised(to_fp8(x / scales[..., None, None], _E4M3).contiguous(), scales)


def quantise_heads(q: Tensor, k: Tensor, v: Tensor) -> tuple[Quantised, Quantised, Quantised]:
    """FP8 tensor cores need both operands dense along the depth, so v is kept transposed."""
    return quantise(q), quantise(k), quantise(v.mT)


def widened(q: Quantised, k: Quantised, v: Quantised) -> tuple[Tensor, Tensor, Tensor]:
    wide_q, wide_k, wide_v = (x.values.float() * x.scales[..., None, None] for x in (q, k, v))
    return wide_q, wide_k, wide_v.mT


@triton.jit
def _fp8_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, q_scales, k_scales, v_scales, length, scale,
    BM: tl.constexpr, BN: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    first, head = tl.program_id(0) * BM, tl.program_id(1)
    scale *= tl.load(q_scales + head) * tl.load(k_scales + head)
    q = load_rows(queries, head, first, length, BM, SIZE, True, False)
    total = tl.zeros((BM, SIZE), tl.float32)
    weight_sum = tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    tl.assume(length > 0)  # if the loop might not run, Triton 3.6's assembler serialises the WGMMAs
    for start in tl.range(0, length, BN):
        scores = tl.dot(q, load_rows(keys, head, start, length, BN, SIZE, True, False).T)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale - _WEIGHT_EXPONENT)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        weight_sum = weight_sum * fade + tl.sum(weights, 1)
        v = values.load([head * SIZE, start])
        total = tl.dot(weights.to(v.dtype), v.T, total * fade[:, None])
        peak = new_peak
    result = total * (tl.load(v_scales + head) / weight_sum)[:, None]
    store_rows(out, result.to(out.dtype), head, first, length, True)


def fp8_attention(
    q: Quantised, k: Quantised, v: Quantised, *, blocking: Blocking | None = None
) -> Tensor:
    """Attend to every key, with no mask. The output is bfloat16."""
    block = blocking or _blocking()
    batch, heads, length, size = q.values.shape
    if not q.values.shape == k.values.shape == v.values.mT.shape or size not in (32, 64, 128):
        raise ValueError("q, k and v must share one shape, with a head size of 32, 64 or 128.")
    if length % block.keys:
        raise ValueError(f"The length must be a multiple of {block.keys}, not {length}.")
    out = q.values.new_empty(q.values.shape, dtype=torch.bfloat16)
    _fp8_forward[(triton.cdiv(length, block.queries), batch * heads)](
        by_rows(q.values, block.queries, tma=True),
        by_rows(k.values, block.keys, tma=True),
        TensorDescriptor.from_tensor(v.values.view(-1, length), [size, block.keys]),
        by_rows(out, block.queries, tma=True),
        q.scales, k.scales, v.scales, length, math.log2(math.e) / math.sqrt(size),
        block.queries, block.keys, size, num_warps=block.warps, num_stages=block.stages,
    )  # fmt: skip
    return out


def _blocking() -> Blocking:
    if current_device().has("wgmma"):  # several programs an SM hide each other's softmax
        return Blocking(64, 64, warps=4, stages=3)
    # mma.sync keeps its operands in registers too, where larger blocks spill.
    return Blocking(128, 128, 8, 2) if current_device().has("tcgen05") else Blocking(64, 32, 8, 2)


def fp8_attention_work(q: Quantised) -> Work:
    return Work(
        flops=attention_work(q.values).flops,
        bytes=(3 + 2) * q.values.numel(),  # a byte each in q, k and v, and two in the output
        dtype=_E4M3,
    )
