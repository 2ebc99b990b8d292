"""Runs Hopper's specialised attention with both products in FP8."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.kernels.attention import hopper_attention, rings
from perfsuite.kernels.attention.attention import heads_in_a_group, require_queries
from perfsuite.kernels.attention.attention_fp8 import Quantised
from perfsuite.kernels.attention.hopper_attention import Plan

HEAD_SIZES = (64, 128)
PLANS = Plan(), Plan(groups=3, overlap=False)
_KEYS = tl.constexpr(128)


@triton.jit
def _transpose(values, out, length, WORDS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Both tensors are taken as words of four values, since single bytes move slowly."""
    blocks = tl.cdiv(length, _KEYS)
    head, block = tl.cast(tl.program_id(0) // blocks, tl.int64), tl.program_id(0) % blocks
    across = tl.arange(0, WORDS)[:, None]
    along = block * (_KEYS // 4) + tl.arange(0, _KEYS // 4)[None, :]
    loaded = ()  # type: tuple[tl.tensor, ...]
    for place in tl.static_range(4):
        keys = along // 4 * 16 + along % 4 * 2 + place // 2 * 8 + place % 2
        pointers = values + (head * length + keys) * WORDS + across
        loaded += (tl.load(pointers, mask=keys < length, other=0),)
    for byte in tl.static_range(4):
        words = loaded[0] >> 8 * byte & 255
        for place in tl.static_range(1, 4):
            words |= (loaded[place] >> 8 * byte & 255) << 8 * place
        tl.store(out + ((head * WORDS + across) * 4 + byte) * blocks * (_KEYS // 4) + along, words)


def _transposed(values: Tensor) -> Tensor:
    """Stack all heads' transposed values, with the keys in the order of a thread's weights.

    Of 16 columns, a thread holds two pairs of one product's result, but must give the next product
    four neighbours. Reordering the values once spares the threads trading weights at every step.
    """
    words = values.contiguous().flatten(0, 1).view(torch.int32)
    heads, length, width = words.shape
    blocks = triton.cdiv(length, _KEYS.value)
    out = words.new_empty(heads * width * 4, blocks * _KEYS.value // 4)
    _transpose[(heads * blocks,)](words, out, length, width)
    return out.view(values.dtype)


def specialised_fp8_attention(
    q: Quantised, k: Quantised, v: Quantised, causal: bool = False, *, plan: Plan | None = None
) -> Tensor:
    """Attend with a head size of 64 or 128. v has k's shape, and is transposed here."""
    size = q.values.shape[3]
    if size not in HEAD_SIZES:
        raise ValueError(f"The head size must be 64 or 128, not {size}.")
    if others := {str(x.values.dtype) for x in (q, k, v)} - {str(torch.float8_e4m3fn)}:
        raise ValueError(f"The values must be E4M3, not {', '.join(sorted(others))}.")
    heads_in_a_group(q.values, k.values, v.values)
    require_queries(q.values)
    plan = plan or hopper_attention.quickest(PLANS, q.values, causal)
    out = q.values.new_empty(q.values.shape, dtype=torch.bfloat16)
    values = rings.blocks_of(_transposed(v.values), [size, plan.keys])
    scales = q.scales, k.scales, v.scales
    hopper_attention.launch(q.values, k.values, values, out, causal, plan, head_scales=scales)
    return out
