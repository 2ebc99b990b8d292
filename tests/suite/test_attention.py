"""Attention: FlashAttention never stores the scores, which saves both time and memory."""

import functools

import pytest
import torch
from torch.nn.attention import SDPBackend

from perfsuite import current_device
from perfsuite.kernels import attention

HEADS = 16
# Naive attention rounds its scores to 16 bits before the softmax, which the others do not.
NAIVE_RTOL = 2e-2

over_masks = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
over_shapes = pytest.mark.parametrize(
    ("length", "head_size", "dtype"),
    [
        pytest.param(4096, 64, torch.bfloat16, id="4096-64-bf16"),
        pytest.param(4096, 128, torch.bfloat16, id="4096-128-bf16"),
        pytest.param(4096, 128, torch.float16, id="4096-128-fp16"),
    ],
)


class Heads:
    """Random queries, keys and values, and a way to time any kernel on them."""

    def __init__(self, perf, card, shape, dtype, causal):
        self._perf, self._card = perf, card
        self._args = (*(torch.randn(shape, device="cuda", dtype=dtype) for _ in "qkv"), causal)
        self._expect = attention.attention_ref(*self._args)
        self._work = attention.attention_work(self._args[0], causal)

    def measure(self, name, fn, rtol=None):
        return self._perf.measure(
            fn,
            *self._args,
            expect=self._expect,
            rtol=rtol,
            work=self._work,
            min_share=self._card.share(name),
            name=name,
        )


def batch_that_fits(card, batch, length):
    # Naive attention holds two 16-bit matrices of scores at once, and a third must not hurt.
    return card.fit(batch, 3 * HEADS * length * length * 2)


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@over_masks
@over_shapes
def test_forward(perf, card, length, head_size, dtype, causal):
    """Our kernel, by TMA and by pointers, beside naive attention and torch's two back ends."""
    shape = (batch_that_fits(card, 4, length), HEADS, length, head_size)
    heads = Heads(perf, card, shape, dtype, causal)
    naive = heads.measure("naive", attention.naive_attention, NAIVE_RTOL)
    tuned = heads.measure("tuned", attention.flash_attention)
    if current_device().has("tma"):  # elsewhere, the tuned kernel is the pointer one
        heads.measure("pointer", functools.partial(attention.flash_attention, tma=False))
    flash = functools.partial(attention.torch_attention, backend=SDPBackend.FLASH_ATTENTION)
    heads.measure("flash", flash)
    if card.measured or attention.cudnn_supports(shape, dtype, causal):
        cudnn = functools.partial(attention.torch_attention, backend=SDPBackend.CUDNN_ATTENTION)
        heads.measure("cudnn", cudnn)
    tuned.assert_faster(naive, card.bound(5.7, elsewhere=1.5))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("length", [2048])
def test_memory(perf, card, length):
    """At twice the length, our kernel needs twice the memory and naive attention four times."""
    batch = batch_that_fits(card, 2, 2 * length)
    ours, naive = [], []
    for n in (length, 2 * length):
        heads = Heads(perf, card, (batch, HEADS, n, 128), torch.bfloat16, causal=False)
        ours.append(heads.measure(f"tuned-{n}", attention.flash_attention))
        naive.append(heads.measure(f"naive-{n}", attention.naive_attention, NAIVE_RTOL))
    assert ours[1].peak_memory_bytes / ours[0].peak_memory_bytes == pytest.approx(2, rel=0.05)
    assert naive[1].peak_memory_bytes / naive[0].peak_memory_bytes == pytest.approx(4, rel=0.05)


@over_masks
@over_shapes
def test_tuned_code(codegen, target, length, head_size, dtype, causal):
    """The running softmax stays in registers, beside the target's best loads and products."""
    q = torch.empty(4, HEADS, length, head_size, dtype=dtype, device="meta")
    code = codegen.compile(attention.flash_attention, q, q, q, causal, target=target.name)
    assert code.uses(target.copy)
    assert code.uses(target.mma)
    assert code.spill_bytes == 0


@over_masks
@pytest.mark.parametrize("head_size", [64, 128])
def test_pointer_code(codegen, tma_target, head_size, causal):
    """The Ampere path still pipelines its loads on the cards that have TMA."""
    q = torch.empty(4, HEADS, 4096, head_size, dtype=torch.bfloat16, device="meta")
    pointer = functools.partial(attention.flash_attention, tma=False)
    code = codegen.compile(pointer, q, q, q, causal, target=tma_target.name)
    assert code.uses("cp_async")
    assert code.uses(tma_target.mma)
