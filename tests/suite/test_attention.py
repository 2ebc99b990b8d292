"""Attention: FlashAttention never stores the scores, which saves both time and memory."""

import functools

import pytest
import torch
from torch.nn.attention import SDPBackend

from perfsuite import current_device
from perfsuite.kernels import shapes
from perfsuite.kernels.attention import (
    attention,
    attention_backward,
    attention_fp8,
    tuned_attention,
)

pytestmark = pytest.mark.usefixtures("recent_triton")

HEADS = 16
# Naive attention rounds its scores to 16 bits before the softmax, which the others do not.
NAIVE_RTOL = 2e-2
# E4M3 keeps four significant bits of each weight, and then of q, k and v as well.
FP8_KERNEL_RTOL, FP8_ERROR = 0.04, 0.08
FLASH = functools.partial(attention.torch_attention, backend=SDPBackend.FLASH_ATTENTION)
CUDNN = functools.partial(attention.torch_attention, backend=SDPBackend.CUDNN_ATTENTION)
premerge = functools.partial(pytest.param, marks=pytest.mark.premerge)

from_autograds_thread = pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS")
over_masks = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
over_shapes = pytest.mark.parametrize(
    ("length", "head_size", "dtype"),
    [
        pytest.param(4096, 64, torch.bfloat16, id="4096-64-bf16"),
        pytest.param(4096, 128, torch.bfloat16, id="4096-128-bf16"),
        pytest.param(4096, 128, torch.float16, id="4096-128-fp16"),
    ],
)


def ampere_style(q, k, v, causal=False):
    """FlashAttention-2's design: each warp owns some queries, with cp.async and mma.sync."""
    # The fastest on Hopper of those that do not spill.
    blocking = attention.Blocking(128, 128, 8, 2) if current_device().has("wgmma") else None
    return attention.flash_attention(q, k, v, causal, tma=False, mma_sync=True, blocking=blocking)


class Heads:
    """Random queries, keys and values, and a way to time any kernel on them."""

    def __init__(self, perf, card, shape, dtype, causal, group=1):
        self._perf, self._card = perf, card
        q, k, v = (torch.randn(shape, device="cuda", dtype=dtype) for _ in "qkv")
        self.args = (q, k[:, ::group].contiguous(), v[:, ::group].contiguous(), causal)
        self.expect = attention.attention_ref(*self.args)
        self._work = attention.attention_work(q, causal, group=group)

    def measure(self, name, fn, rtol=None):
        return self._perf.measure(
            fn,
            *self.args,
            expect=self.expect,
            rtol=rtol,
            work=self._work,
            min_share=self._card.share(name),
            name=name,
        )


class Backward:
    """Random inputs and an output's gradient, and a way to time any attention's backward pass."""

    def __init__(self, perf, card, shape, causal):
        self._perf, self._card, self._causal = perf, card, causal
        *inputs, self._d_out = (
            torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(4)
        )
        self._inputs = [x.requires_grad_() for x in inputs]
        self._expect = attention_backward.gradients_ref(self._inputs, self._d_out, causal)
        self.memory = {}  # what the forward pass kept, and the most that the backward one added

    def measure(self, name, forward, rtol=None):
        before = torch.cuda.memory_allocated()
        out = forward(*self._inputs, self._causal)
        kept = torch.cuda.memory_allocated() - before
        backward = self._perf.measure(
            functools.partial(attention_backward.gradients, out=out),
            self._inputs,
            self._d_out,
            expect=self._expect,
            rtol=rtol,
            work=attention_backward.gradients_work(out, self._causal, recomputed=name != "naive"),
            min_share=self._card.share(name),
            name=name,
        )
        self.memory[name] = kept + backward.peak_memory_bytes
        return backward


def batch_that_fits(card, batch, length):
    # Naive attention holds two 16-bit matrices of scores at once, and a third must not hurt.
    return card.fit(batch, 3 * HEADS * length * length * 2)


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@over_masks
@over_shapes
def test_forward(perf, card, length, head_size, dtype, causal):
    """Specialised warps, plain TMA and pointer loads, beside naive attention and torch's two."""
    shape = (batch_that_fits(card, 4, length), HEADS, length, head_size)
    heads = Heads(perf, card, shape, dtype, causal)
    naive = heads.measure("naive", attention.naive_attention, NAIVE_RTOL)
    tuned = heads.measure("tuned", tuned_attention.forward)
    if current_device().has("wgmma"):  # elsewhere, no warps are specialised
        plain = heads.measure("plain", attention.flash_attention)
        tuned.assert_faster(plain, card.bound(1.11 if head_size == 128 else 0.97, elsewhere=0.8))
    if current_device().has("tma"):  # elsewhere, the tuned kernel is the pointer one
        heads.measure("pointer", functools.partial(attention.flash_attention, tma=False))
    heads.measure("flash", FLASH)
    if card.measured or attention.cudnn_supports(shape, dtype, causal):
        heads.measure("cudnn", CUDNN)
    tuned.assert_faster(naive, card.bound(7.2, h200=5, elsewhere=1.5))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("length", [premerge(2048)])
def test_memory(perf, card, length):
    """At twice the length, our kernel needs twice the memory and naive attention four times."""
    batch = batch_that_fits(card, 2, 2 * length)
    ours, naive = [], []
    for n in (length, 2 * length):
        heads = Heads(perf, card, (batch, HEADS, n, 128), torch.bfloat16, causal=False)
        ours.append(heads.measure(f"tuned-{n}", tuned_attention.forward))
        naive.append(heads.measure(f"naive-{n}", attention.naive_attention, NAIVE_RTOL))
    assert ours[1].peak_memory_bytes / ours[0].peak_memory_bytes == pytest.approx(2, rel=0.05)
    assert naive[1].peak_memory_bytes / naive[0].peak_memory_bytes == pytest.approx(4, rel=0.05)
    ours[1].assert_faster(naive[1], card.bound(7.4, h200=4.9, elsewhere=1.5))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@from_autograds_thread
@pytest.mark.parametrize("causal", [False, premerge(True)], ids=["full", "causal"])
@pytest.mark.parametrize("length", [4096])
def test_backward(perf, card, length, causal):
    """Recomputing the scores takes more FLOPs than storing them, and far less time and memory."""
    shape = (batch_that_fits(card, 2, length), HEADS, length, 128)
    backward = Backward(perf, card, shape, causal)
    naive = backward.measure("naive", attention.naive_attention, NAIVE_RTOL)
    tuned = backward.measure("tuned", tuned_attention.trainable)
    h100, h200 = (9.2, 4.6) if causal else (3.4, 1.55)
    tuned.assert_faster(naive, card.bound(h100, h200=h200, elsewhere=1.1))
    assert backward.memory["tuned"] < backward.memory["naive"] / 10


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@over_masks
@pytest.mark.parametrize("length", shapes.ATTENTION)
def test_forward_by_length(perf, card, length, causal):
    """Short rows show what a tile costs to start and finish, and long ones its inner loop."""
    shape = shapes.ATTENTION[length]
    heads = Heads(perf, card, shape, torch.bfloat16, causal)
    heads.measure("tuned", tuned_attention.forward)
    if card.measured or attention.cudnn_supports(shape, torch.bfloat16, causal):
        heads.measure("cudnn", CUDNN)


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@from_autograds_thread
@over_masks
@pytest.mark.parametrize("length", shapes.ATTENTION)
def test_backward_by_length(perf, card, length, causal):
    """Our backward pass beside torch's two back ends."""
    shape = shapes.ATTENTION[length]
    backward = Backward(perf, card, shape, causal)
    backward.measure("tuned", tuned_attention.trainable)
    backward.measure("flash", FLASH)
    if card.measured or attention.cudnn_supports(shape, torch.bfloat16, causal):
        backward.measure("cudnn", CUDNN)


@pytest.mark.requires_gpu("bf16", "tma", "wgmma")
@pytest.mark.hopper
@pytest.mark.parametrize("length", [premerge(4096)])
def test_generations(perf, card, length):
    """The same algorithm by TMA and WGMMA, against Ampere's cp.async and mma.sync."""
    heads = Heads(perf, card, (2, HEADS, length, 128), torch.bfloat16, causal=False)
    ampere = heads.measure("ampere", ampere_style)
    flash = heads.measure("flash", FLASH)  # FlashAttention-2 itself, which is better tuned
    hopper = heads.measure("hopper", tuned_attention.forward)
    for older in (ampere, flash):
        hopper.assert_faster(older, card.bound(1.75, h200=1.35, elsewhere=0.9))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize(("batch", "length"), [premerge(32, 512), (1, 4096)])
def test_grouped_queries(perf, card, batch, length):
    """Query heads read their group's keys and values where they lie, with no copy for each head."""
    shape = (batch, 2 * HEADS, length, 128)
    heads = Heads(perf, card, shape, torch.bfloat16, causal=True, group=4)
    repeated = heads.measure("repeated", tuned_attention.repeated)
    tuned = heads.measure("tuned", tuned_attention.forward)
    if card.measured:  # cuDNN takes groups on only some GPUs
        heads.measure("cudnn", CUDNN)
    # Arithmetic grows with the square of the length and the copies only with the length.
    h100, h200 = (2.6, 2.1) if length < 1024 else (1.23, 1.13)
    tuned.assert_faster(repeated, card.bound(h100, h200=h200, elsewhere=1))
    assert tuned.peak_memory_bytes < repeated.peak_memory_bytes / 2


@pytest.mark.requires_gpu("bf16", "fp8")
@pytest.mark.hopper
@pytest.mark.parametrize("length", [premerge(4096)])
def test_fp8(perf, card, length):
    """FP8 costs precision, and speeds only the products, not the softmax between them."""
    heads = Heads(perf, card, (2, HEADS, length, 128), torch.bfloat16, causal=False)
    bf16 = heads.measure("bf16", attention.flash_attention)  # the same design, in plain Triton
    quantised = attention_fp8.quantise_heads(*heads.args[:3])
    fp8 = perf.measure(
        attention_fp8.fp8_attention,
        *quantised,
        expect=attention.attention_ref(*attention_fp8.widened(*quantised)),
        rtol=FP8_KERNEL_RTOL,
        work=attention_fp8.fp8_attention_work(quantised[0]),
        min_share=card.share("fp8"),
        name="fp8",
    )
    error = attention_fp8.fp8_attention(*quantised) - heads.expect
    assert error.norm() < FP8_ERROR * heads.expect.norm()
    fp8.assert_faster(bf16, card.bound(1.22, h200=0.86, elsewhere=0.6))


@pytest.mark.requires_gpu("bf16", "fp8", "wgmma")
@pytest.mark.hopper
@over_masks
@pytest.mark.parametrize("length", [4096])
def test_tuned_fp8(perf, card, length, causal):
    """With specialised warps, FP8 gains even though each call first transposes the values."""
    heads = Heads(perf, card, (4, HEADS, length, 128), torch.bfloat16, causal)
    bf16 = heads.measure("bf16", tuned_attention.forward)
    quantised = [attention_fp8.quantise(x) for x in heads.args[:3]]
    fp8 = perf.measure(
        tuned_attention.forward_in_fp8,
        *quantised,
        causal,
        expect=attention.attention_ref(*map(attention_fp8.widen, quantised), causal),
        rtol=FP8_KERNEL_RTOL,
        work=attention_fp8.fp8_attention_work(quantised[0], causal),
        min_share=card.share("fp8"),
        name="fp8",
    )
    fp8.assert_faster(bf16, card.bound(1.1, elsewhere=0.8))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@over_masks
@pytest.mark.parametrize("length", [4096])
def test_wide_heads(perf, card, length, causal):
    """Heads of 256 leave room for only half as many keys a step."""
    heads = Heads(perf, card, (4, HEADS // 2, length, 256), torch.bfloat16, causal)
    heads.measure("tuned", tuned_attention.forward)
    if card.measured:  # it takes such heads on only some GPUs
        heads.measure("flash", FLASH)


@over_masks
@over_shapes
def test_tuned_code(codegen, target, length, head_size, dtype, causal):
    """The running softmax stays in registers, beside the target's best loads and products."""
    q = torch.empty(4, HEADS, length, head_size, dtype=dtype, device="meta")
    code = codegen.compile(tuned_attention.forward, q, q, q, causal, target=target.name)
    assert code.uses(target.copy)
    assert code.uses(target.mma)
    assert code.spill_bytes == 0


@over_masks
@pytest.mark.parametrize("head_size", [64, 128])
def test_pointer_code(codegen, tma_target, head_size, causal):
    """The Ampere path still pipelines its loads on the GPUs that have TMA."""
    q = torch.empty(4, HEADS, 4096, head_size, dtype=torch.bfloat16, device="meta")
    pointer = functools.partial(attention.flash_attention, tma=False)
    code = codegen.compile(pointer, q, q, q, causal, target=tma_target.name)
    assert code.uses("cp_async")
    assert code.uses(tma_target.mma)


def meta_heads(heads=HEADS):
    return torch.empty(2, heads, 4096, 128, dtype=torch.bfloat16, device="meta")


@over_masks
def test_backward_code(codegen, target, causal):
    """Two gradients and a block of weights all stay in registers, or in tensor memory."""
    x = meta_heads()
    log_sums = torch.empty(x.shape[:-1], device="meta")
    args = (x, x, x, x, log_sums, x, causal)
    code = codegen.compile(tuned_attention.backward, *args, target=target.name)
    assert code.uses(target.copy)
    assert code.uses(target.mma)
    # With specialised warps the registers are full, and the mask spills a few words.
    assert code.spill_bytes <= (32 if causal and target.mma == "wgmma" else 0)


def test_ampere_style_code(codegen, target):
    """The twin really lacks TMA and the newer tensor instructions."""
    code = codegen.compile(ampere_style, *[meta_heads()] * 3, target=target.name)
    assert code.uses("cp_async")
    assert code.uses("mma_sync")
    assert not any(map(code.uses, ("tma", "wgmma", "tcgen05")))


def test_grouped_queries_code(codegen, target):
    """Sharing heads costs the kernel nothing."""
    q, k = meta_heads(), meta_heads(HEADS // 4)
    code = codegen.compile(tuned_attention.forward, q, k, k, True, target=target.name)
    assert code.uses(target.mma)
    assert code.spill_bytes == 0


def test_fp8_code(codegen, fp8_target):
    """The products run on the FP8 units."""
    quantised = attention_fp8.quantise_heads(*[meta_heads()] * 3)
    code = codegen.compile(attention_fp8.fp8_attention, *quantised, target=fp8_target.name)
    assert code.uses("fp8")
    assert code.uses(fp8_target.mma)
    assert code.spill_bytes == 0
    assert code.kernels[0].wgmma_loop_waits <= 2  # more, and the assembler has serialised them


@over_masks
def test_hopper_code(codegen, causal):
    """Heads of 256, FP8, and the sums that training keeps must all fit a warpgroup's registers."""
    wide = torch.empty(4, HEADS // 2, 4096, 256, dtype=torch.bfloat16, device="meta")
    narrow = torch.empty(4, HEADS, 4096, 128, dtype=torch.bfloat16, device="meta")
    for name, fn, x in (
        ("wide", tuned_attention.forward, wide),
        ("fp8", tuned_attention.forward_in_fp8, attention_fp8.quantise(narrow)),
        ("training", tuned_attention.trainable, narrow),
    ):
        code = codegen.compile(fn, x, x, x, causal, target="sm_90", name=name)
        assert (code.uses("wgmma"), code.spill_bytes) == (True, 0)


@over_masks
@pytest.mark.parametrize("head_size", [64, 128])
def test_plain_code(codegen, head_size, causal):
    """On Hopper, the plain kernels serve the shapes that the specialised ones do not."""
    x = torch.empty(4, HEADS, 4096, head_size, dtype=torch.bfloat16, device="meta")
    gradients_of = (x, x, x, x, torch.empty(x.shape[:-1], device="meta"), x)
    for name, fn, args in (
        ("forward", attention.flash_attention, (x, x, x)),
        ("backward", attention_backward.flash_backward, gradients_of),
    ):
        code = codegen.compile(fn, *args, causal, target="sm_90", name=name)
        assert (code.uses("tma"), code.uses("wgmma"), code.spill_bytes) == (True, True, 0)


@over_masks
@pytest.mark.parametrize("tma", [True, False], ids=["tma", "pointer"])
def test_plain_fp16_code(codegen, tma, causal):
    """The twins that are timed in fp16 keep to their registers, as those in bf16 do."""
    x = torch.empty(4, HEADS, 4096, 128, dtype=torch.float16, device="meta")
    plain = functools.partial(attention.flash_attention, tma=tma)
    code = codegen.compile(plain, x, x, x, causal, target="sm_90")
    assert (code.uses("tma"), code.uses("wgmma"), code.spill_bytes) == (tma, True, 0)
