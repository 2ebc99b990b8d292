"""Attention's backward pass, which recomputes the weights from each query's log-sum-exp."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.attention import attention
from perfsuite.kernels.attention.attention import by_rows, load_rows, store_rows


class Walk(NamedTuple):
    """A program keeps `own` rows of one side, and walks the other side `step` rows at a time."""

    own: int
    step: int  # must divide `own`, so that the diagonal falls on a block's edge
    warps: int
    stages: int


@triton.jit
def _row_dots(out_ptr, d_out_ptr, dots_ptr, count, ROWS: tl.constexpr, SIZE: tl.constexpr):  # type: ignore[no-untyped-def]
    """The softmax's gradient subtracts each output row's product with its own gradient."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    offsets, inside = rows[:, None] * SIZE + tl.arange(0, SIZE)[None, :], rows[:, None] < count
    out = tl.load(out_ptr + offsets, mask=inside).to(tl.float32)
    d_out = tl.load(d_out_ptr + offsets, mask=inside).to(tl.float32)
    tl.store(dots_ptr + rows, tl.sum(out * d_out, 1), mask=rows < count)


@triton.jit
def _load_each(source, head, rows, length, RAGGED: tl.constexpr):  # type: ignore[no-untyped-def]
    pointers = source + head.to(tl.int64) * length + rows
    return tl.load(pointers, mask=rows < length, other=0.0) if RAGGED else tl.load(pointers)


@triton.jit
def _key_gradients(  # type: ignore[no-untyped-def]
    queries, d_outs, keys, values, d_keys, d_values, log_sums, dots, length, scale, log_scale,
    OWN: tl.constexpr, STEP: tl.constexpr, SIZE: tl.constexpr, TMA: tl.constexpr,
    CAUSAL: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    """All is transposed here, keys by queries, so that no product needs a transposed result."""
    first, head = tl.program_id(0) * OWN, tl.program_id(1)
    columns = first + tl.arange(0, OWN)
    k = load_rows(keys, head, first, length, OWN, SIZE, TMA, RAGGED)
    v = load_rows(values, head, first, length, OWN, SIZE, TMA, RAGGED)
    d_k = tl.zeros((OWN, SIZE), tl.float32)
    d_v = tl.zeros((OWN, SIZE), tl.float32)
    # Queries past the end read as zero, and so do their gradients: they add nothing.
    for start in tl.range(first if CAUSAL else 0, length, STEP):
        start = tl.multiple_of(start, STEP)
        rows = start + tl.arange(0, STEP)
        q = load_rows(queries, head, start, length, STEP, SIZE, TMA, RAGGED)
        d_out = load_rows(d_outs, head, start, length, STEP, SIZE, TMA, RAGGED)
        log_sum = _load_each(log_sums, head, rows, length, RAGGED)
        weights = tl.exp2(tl.dot(k, q.T) * log_scale - log_sum[None, :])
        if CAUSAL:
            weights = tl.where(columns[:, None] <= rows[None, :], weights, 0.0)
        d_v = tl.dot(weights.to(q.dtype), d_out, d_v)
        dot = _load_each(dots, head, rows, length, RAGGED)
        d_scores = weights * (tl.dot(v, d_out.T) - dot[None, :])
        d_k = tl.dot(d_scores.to(q.dtype), q, d_k)
    store_rows(d_keys, (d_k * scale).to(k.dtype), head, first, length, TMA)
    store_rows(d_values, d_v.to(v.dtype), head, first, length, TMA)


@triton.jit
def _query_gradients(  # type: ignore[no-untyped-def]
    keys, values, queries, d_outs, d_queries, log_sums, dots, length, scale, log_scale,
    OWN: tl.constexpr, STEP: tl.constexpr, SIZE: tl.constexpr, TMA: tl.constexpr,
    CAUSAL: tl.constexpr, RAGGED: tl.constexpr,
):  # fmt: skip
    # The last queries see the most keys when causal, so they start first.
    first, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * OWN, tl.program_id(1)
    rows = first + tl.arange(0, OWN)
    q = load_rows(queries, head, first, length, OWN, SIZE, TMA, RAGGED)
    d_out = load_rows(d_outs, head, first, length, OWN, SIZE, TMA, RAGGED)
    log_sum = _load_each(log_sums, head, rows, length, RAGGED)
    dot = _load_each(dots, head, rows, length, RAGGED)
    d_q = tl.zeros((OWN, SIZE), tl.float32)
    for start in tl.range(0, tl.minimum(first + OWN, length) if CAUSAL else length, STEP):
        start = tl.multiple_of(start, STEP)
        columns = start + tl.arange(0, STEP)
        k = load_rows(keys, head, start, length, STEP, SIZE, TMA, RAGGED)
        v = load_rows(values, head, start, length, STEP, SIZE, TMA, RAGGED)
        weights = tl.exp2(tl.dot(q, k.T) * log_scale - log_sum[:, None])
        if CAUSAL:
            weights = tl.where(columns[None, :] <= rows[:, None], weights, 0.0)
        elif RAGGED:
            weights = tl.where(columns[None, :] < length, weights, 0.0)
        d_scores = weights * (tl.dot(d_out, v.T) - dot[:, None])
        d_q = tl.dot(d_scores.to(k.dtype), k, d_q)
    store_rows(d_queries, (d_q * scale).to(q.dtype), head, first, length, TMA)


def flash_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_sums: Tensor,
    d_out: Tensor,
    causal: bool = False,
    *,
    walks: tuple[Walk, Walk] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of q, k and v. With two kernels, neither needs atomics."""
    if not q.shape == k.shape == v.shape == out.shape == d_out.shape:
        raise ValueError("The backward pass needs q, k, v and the output to share one shape.")
    batch, heads, length, size = q.shape
    if size > 128:
        raise ValueError(f"The backward pass takes head sizes up to 128, not {size}.")
    q, k, v, out, d_out = (x.contiguous() for x in (q, k, v, out, d_out))
    d_q, d_k, d_v = (torch.empty_like(q) for _ in range(3))
    dots, rows = torch.empty_like(log_sums), 4096 // size
    _row_dots[(triton.cdiv(dots.numel(), rows),)](out, d_out, dots, dots.numel(), rows, size)
    tma, scale = current_device().has("tma"), 1 / math.sqrt(size)

    def launch(kernel: Any, walk: Walk, walked: Sequence[Tensor], own: Sequence[Tensor]) -> None:
        kernel[(triton.cdiv(length, walk.own), batch * heads)](
            *(by_rows(x, walk.step, tma) for x in walked),
            *(by_rows(x, walk.own, tma) for x in own),
            log_sums, dots, length, scale, scale * math.log2(math.e),
            walk.own, walk.step, size, tma, causal, length % walk.own != 0,
            num_warps=walk.warps, num_stages=walk.stages,
        )  # fmt: skip

    over_keys, over_queries = walks or _walks()
    launch(_key_gradients, over_keys, (q, d_out), (k, v, d_k, d_v))
    launch(_query_gradients, over_queries, (k, v), (q, d_out, d_q))
    return d_q, d_k, d_v


def _walks() -> tuple[Walk, Walk]:
    device = current_device()
    if device.has("wgmma"):
        return Walk(64, 64, warps=4, stages=2), Walk(64, 64, warps=4, stages=2)
    if device.has("tcgen05"):
        return Walk(128, 64, warps=8, stages=2), Walk(128, 64, warps=8, stages=3)
    return Walk(64, 32, warps=8, stages=2), Walk(64, 32, warps=4, stages=2)


def gradients(inputs: Sequence[Tensor], d_out: Tensor, *, out: Tensor) -> tuple[Tensor, ...]:
    """Run the backward pass of whichever attention made `out`, in a way that can be repeated."""
    return torch.autograd.grad(out, inputs, d_out, retain_graph=True)


def gradients_ref(inputs: Sequence[Tensor], d_out: Tensor, causal: bool = False) -> list[Tensor]:
    """Differentiate in float32, a head at a time so that the scores fit any GPU."""
    found = []
    for *head, d_head in zip(*(x.detach().flatten(0, 1) for x in (*inputs, d_out)), strict=True):
        q, k, v = (x.float().requires_grad_() for x in head)
        out = attention.naive_attention(q, k, v, causal)
        found.append(torch.autograd.grad(out, (q, k, v), d_head.float()))
    return [torch.stack(each).view(d_out.shape) for each in zip(*found, strict=True)]


def gradients_work(q: Tensor, causal: bool = False, *, recomputed: bool) -> Work:
    """The forward pass has two products. This has four, and a fifth if it recomputes the scores."""
    return Work(
        flops=attention.attention_work(q, causal).flops / 2 * (5 if recomputed else 4),
        bytes=8 * q.nbytes,  # q, k, v, the output, and the gradient of each
        dtype=q.dtype,
    )
