"""Runs Hopper's specialised attention with both products in FP8."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfsuite.kernels.attention import hopper_attention, rings
from perfsuite.kernels.attention.attention import heads_in_a_group
from perfsuite.kernels.attention.attention_fp8 import Quantised, aligned_rows
from perfsuite.kernels.attention.hopper_attention import Plan

_RUN = 16  # the keys that are reordered among themselves


class Interleaved(NamedTuple):
    """Transposed values whose keys are in the order in which a thread holds their weights."""

    values: Tensor  # [batch, heads, size, length], with zeros up to a multiple of 16 keys
    scales: Tensor
    length: int


def interleave(v: Quantised) -> Interleaved:
    """Store values so that the kernel need not move the weights between threads."""
    length = v.values.shape[3]
    padded = torch.nn.functional.pad(v.values.view(torch.uint8), (0, -length % _RUN))
    reordered = padded.unflatten(3, (-1, 2, 4, 2)).transpose(4, 5).flatten(3)
    return Interleaved(reordered.view(v.values.dtype), v.scales, length)


def specialised_fp8_attention(
    q: Quantised,
    k: Quantised,
    v: Quantised | Interleaved,
    causal: bool = False,
    *,
    plan: Plan | None = None,
    turns: bool = True,
) -> Tensor:
    """Attend as `fp8_attention` does, with a head size of 64 or 128."""
    size = q.values.shape[3]
    if size not in (64, 128):
        raise ValueError(f"The head size must be 64 or 128, not {size}.")
    unpadded = v.values[..., : v.length] if isinstance(v, Interleaved) else v.values
    heads_in_a_group(q.values, k.values, unpadded.mT)
    plan = plan or Plan()
    out = q.values.new_empty(q.values.shape, dtype=torch.bfloat16)
    values = rings.blocks_of(aligned_rows(v.values), [size, plan.keys])
    hopper_attention.launch(
        q.values, k.values, values, out, causal, plan, turns=turns,
        head_scales=(q.scales, k.scales, v.scales), interleaved=isinstance(v, Interleaved),
    )  # fmt: skip
    return out
