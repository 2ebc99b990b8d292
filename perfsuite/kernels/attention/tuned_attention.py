"""Our best attention for the GPU and the shape: with specialised warps, or in plain Triton."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from perfsuite.gpu import triton_release
from perfsuite.gpu.query import current_device
from perfsuite.kernels.attention import attention, attention_backward, attention_fp8
from perfsuite.kernels.attention.attention_fp8 import Quantised

if not triton_release.too_old_for_tuned_kernels():
    from perfsuite.kernels.attention import hopper_attention, hopper_attention_fp8
    from perfsuite.kernels.attention.hopper_attention_backward import specialised_backward

SMALL_TILES = attention.Blocking(64, 64, warps=4, stages=3)


def forward(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, *, log_sums: Tensor | None = None
) -> Tensor:
    attention.require_queries(q)
    if not _is_hopper_half(q) or q.shape[3] not in hopper_attention.PLANS:
        return attention.flash_attention(q, k, v, causal, log_sums=log_sums)
    # Where the specialised kernel leaves half of the SMs idle, smaller tiles spread better.
    if q.shape[3] < 256 and 2 * hopper_attention.tile_count(q) <= current_device().sm_count:
        return attention.flash_attention(q, k, v, causal, blocking=SMALL_TILES, log_sums=log_sums)
    return hopper_attention.specialised_attention(q, k, v, causal, log_sums=log_sums)


def forward_in_fp8(q: Quantised, k: Quantised, v: Quantised, causal: bool = False) -> Tensor:
    """v has k's shape here, and is transposed within the call."""
    if _is_hopper() and q.values.shape[3] in hopper_attention_fp8.HEAD_SIZES:
        return hopper_attention_fp8.specialised_fp8_attention(q, k, v, causal)
    return attention_fp8.fp8_attention(q, k, v._replace(values=v.values.mT), causal)


def backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_sums: Tensor,
    d_out: Tensor,
    causal: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    specialised = _is_hopper_half(q) and q.shape[3] == 128
    kernel = specialised_backward if specialised else attention_backward.flash_backward
    return kernel(q, k, v, out, log_sums, d_out, causal)


def _is_hopper_half(q: Tensor) -> bool:
    return q.element_size() == 2 and _is_hopper()


def _is_hopper() -> bool:
    suited = current_device().has("wgmma")
    if suited:
        triton_release.require_for("Hopper's attention")
    return suited


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        log_sums = q.new_empty(q.shape[:-1], dtype=torch.float32)
        out = forward(q, k, v, causal, log_sums=log_sums)
        ctx.save_for_backward(q, k, v, out, log_sums)
        ctx.causal = causal
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, log_sums = ctx.saved_tensors
        return *backward(q, k, v, out, log_sums, d_out, ctx.causal), None


def trainable(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """Attend for autograd, keeping one number a query where naive attention keeps a row."""
    apply: Callable[..., Tensor] = _Attention.apply
    return apply(q, k, v, causal)


def repeated(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """Attend with grouped heads by first copying k and v for each head of the group."""
    return forward(q, attention.for_each_head(k, q), attention.for_each_head(v, q), causal)
