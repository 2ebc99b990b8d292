"""Attention's forward pass, on tensors of [batch, heads, length, head size]."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm.gemm import LARGE_SHARED_BYTES
from perfsuite.kernels.gemm.mma_sync import MmaSyncTwin


class Blocking(NamedTuple):
    queries: int
    keys: int  # must divide `queries`, so that the diagonal falls on a block's edge
    warps: int
    stages: int


@triton.jit
def load_rows(  # type: ignore[no-untyped-def]
    source, head, first, length,
    ROWS: tl.constexpr, SIZE: tl.constexpr, TMA: tl.constexpr, AT_EDGE: tl.constexpr,
):  # fmt: skip
    """Load ROWS rows of one head. Rows past its end read as zero."""
    if TMA:
        block = source.load([head, first, 0]).reshape(ROWS, SIZE)
    else:
        rows = first + tl.arange(0, ROWS)
        within_head = rows[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        pointers = source + head.to(tl.int64) * length * SIZE + within_head
        if AT_EDGE:
            block = tl.load(pointers, mask=rows[:, None] < length, other=0.0)
        else:
            block = tl.load(pointers)
    return block


@triton.jit
def store_rows(target, block, head, first, length, TMA: tl.constexpr):  # type: ignore[no-untyped-def]
    """Store those of a block's rows that lie within the head."""
    if TMA:
        target.store([head, first, 0], block.reshape(1, block.shape[0], block.shape[1]))
    else:
        rows, columns = first + tl.arange(0, block.shape[0]), tl.arange(0, block.shape[1])
        offsets = (head.to(tl.int64) * length + rows[:, None]) * block.shape[1] + columns[None, :]
        tl.store(target + offsets, block, mask=rows[:, None] < length)


def by_rows(x: Tensor, rows: int, tma: bool) -> object:
    """Pass a contiguous tensor to `load_rows` or `store_rows`, for blocks of that many rows."""
    if not tma:
        return x
    batch, heads, length, size = x.shape
    shape, strides = [batch * heads, length, size], [length * size, size, 1]
    return TensorDescriptor(x, shape, strides, [1, rows, size])


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    total, weight_sum, peak, q, keys, values, head, rows, begin, end, length, scale,
    BN: tl.constexpr, SIZE: tl.constexpr, TMA: tl.constexpr, CAUSAL: tl.constexpr,
    AT_EDGE: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `begin` to `end` into a running softmax, in base 2."""
    for first in tl.range(begin, end, BN):
        first = tl.multiple_of(first, BN)
        scores = tl.dot(q, load_rows(keys, head, first, length, BN, SIZE, TMA, AT_EDGE).T)
        if AT_EDGE:
            columns = first + tl.arange(0, BN)
            visible = columns[None, :] <= rows[:, None] if CAUSAL else columns[None, :] < length
            scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        weight_sum = weight_sum * fade + tl.sum(weights, 1)
        v = load_rows(values, head, first, length, BN, SIZE, TMA, AT_EDGE)
        total = tl.dot(weights.to(v.dtype), v, total * fade[:, None])
        peak = new_peak
    return total, weight_sum, peak


@triton.jit
def _flash_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, log_sums, length, scale,
    BM: tl.constexpr, BN: tl.constexpr, SIZE: tl.constexpr, TMA: tl.constexpr,
    CAUSAL: tl.constexpr, RAGGED: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    # The last queries see the most keys when causal, so they start first.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM
    head = tl.program_id(1)
    shared = head // GROUP  # the head of keys and values
    rows = first + tl.arange(0, BM)
    q = load_rows(queries, head, first, length, BM, SIZE, TMA, RAGGED)
    total = tl.zeros((BM, SIZE), tl.float32)
    weight_sum = tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)

    # Only the diagonal, or a last partial block, pays for a mask.
    edge = first if CAUSAL else length // BN * BN
    total, weight_sum, peak = _attend(
        total, weight_sum, peak, q, keys, values, shared, rows, 0, edge, length, scale,
        BN, SIZE, TMA, CAUSAL, False,
    )  # fmt: skip
    if CAUSAL or RAGGED:
        end = tl.minimum(first + BM, length) if CAUSAL else length
        total, weight_sum, peak = _attend(
            total, weight_sum, peak, q, keys, values, shared, rows, edge, end, length, scale,
            BN, SIZE, TMA, CAUSAL, True,
        )  # fmt: skip

    store_rows(out, (total * (1.0 / weight_sum)[:, None]).to(q.dtype), head, first, length, TMA)
    if log_sums is not None:
        pointers = log_sums + head.to(tl.int64) * length + rows
        tl.store(pointers, peak + tl.log2(weight_sum), mask=rows < length)


_flash_forward_mma_sync = MmaSyncTwin(_flash_forward)


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    tma: bool | None = None,
    mma_sync: bool = False,
    blocking: Blocking | None = None,
    log_sums: Tensor | None = None,
) -> Tensor:
    """Attend without storing the scores. A group of query heads may share a head of k and v.

    Loads go by TMA where the GPU has it, or as told, and `mma_sync` forgoes the newer tensor
    instructions. `log_sums` receives each query's log-sum-exp in base 2, for the backward pass.
    """
    batch, heads, length, size = q.shape
    if size not in (16, 32, 64, 128, 256):
        raise ValueError(f"The head size must be 16, 32, 64, 128 or 256, not {size}.")
    group = heads_in_a_group(q, k, v)
    if tma is None:
        tma = current_device().has("tma")
    block = blocking or _blocking(size, causal, tma)
    out = q.new_empty(q.shape)
    kernel = _flash_forward_mma_sync if mma_sync else _flash_forward
    kernel[(triton.cdiv(length, block.queries), batch * heads)](
        by_rows(q.contiguous(), block.queries, tma),
        by_rows(k.contiguous(), block.keys, tma),
        by_rows(v.contiguous(), block.keys, tma),
        by_rows(out, block.queries, tma),
        log_sums, length, math.log2(math.e) / math.sqrt(size), block.queries, block.keys, size,
        tma, causal, length % block.queries != 0, group,
        num_warps=block.warps, num_stages=block.stages,
    )  # fmt: skip
    return out


def require_queries(q: Tensor) -> None:
    if not q.numel():
        raise ValueError(f"Cannot attend with no queries: {list(q.shape)}.")


def heads_in_a_group(q: Tensor, k: Tensor, v: Tensor) -> int:
    batch, heads, length, size = q.shape
    if k.shape != v.shape or k.shape != (batch, k.shape[1], length, size) or heads % k.shape[1]:
        raise ValueError("k and v must have q's shape, but for a count of heads that divides q's.")
    return heads // k.shape[1]


def for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def _blocking(size: int, causal: bool, tma: bool) -> Blocking:
    """Hopper's, up to a size of 128, were the fastest measured. The others fit without spilling."""
    device = current_device()
    if size == 256:
        if tma and device.shared_limit >= LARGE_SHARED_BYTES:
            return Blocking(128, 64, warps=8, stages=2)
        return Blocking(32 if tma else 64, 32, warps=8, stages=2)
    if tma and device.has("wgmma"):
        if size == 128 and not causal:
            return Blocking(128, 64, warps=4, stages=2)
        return Blocking(64, 64, warps=4, stages=3)
    if tma and device.shared_limit >= LARGE_SHARED_BYTES:
        return Blocking(128, 64 if size <= 64 else 128, warps=8, stages=2)
    return Blocking(128, 64 if size <= 64 else 32, warps=8, stages=3)


def naive_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """Attend as the formula is written, with the whole matrix of scores in memory."""
    length, size = q.shape[-2:]
    scores = q @ k.mT / math.sqrt(size)
    if causal:
        future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
        scores.masked_fill_(future, -math.inf)
    return torch.softmax(scores, -1) @ v


def torch_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, backend: SDPBackend) -> Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape != k.shape
        )


def cudnn_supports(shape: tuple[int, ...], dtype: torch.dtype, causal: bool) -> bool:
    x = torch.empty(shape, dtype=dtype, device="cuda")
    params = torch.backends.cuda.SDPAParams(x, x, x, None, 0.0, causal, False)
    return torch.backends.cuda.can_use_cudnn_attention(params)


def attention_ref(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """Attend in float32, a head at a time so that the scores fit any GPU."""
    heads = zip(*(for_each_head(x, q).flatten(0, 1).float() for x in (q, k, v)), strict=True)
    outputs = [naive_attention(one_q, one_k, one_v, causal) for one_q, one_k, one_v in heads]
    return torch.stack(outputs).view(q.shape)


def attention_work(q: Tensor, causal: bool = False, *, group: int = 1) -> Work:
    batch, heads, length, size = q.shape
    pairs = length * (length + 1) // 2 if causal else length * length
    return Work(
        # Each pair of a query and a key takes two dot products: its score, and its share of v.
        flops=batch * heads * pairs * 2 * (2 * size),
        bytes=2 * q.nbytes + 2 * q.nbytes // group,  # q and the output, then k and v
        dtype=q.dtype,
    )
